"""The Array API standard, 2024.12, on the same tensors and ops as the rest of the package.

An op that agrees with the standard already is exported as it is. The functions here promote as
the standard does, while a tensor's operators always promote as PyTorch's do.

>>> x = mp.tensor([1, 2], dtype=mp.int8)
>>> xp = x.__array_namespace__()
>>> xp.add(x, xp.asarray(1)).dtype, (x + xp.asarray(1)).dtype
(mpsarray.int64, mpsarray.int8)
"""

from mpsarray.array_api import fft as fft
from mpsarray.array_api import linalg as linalg
from mpsarray.array_api._dtypes import *
from mpsarray.array_api._functions import *
from mpsarray.array_api.linalg import matmul as matmul
from mpsarray.array_api.linalg import matrix_transpose as matrix_transpose
from mpsarray.array_api.linalg import tensordot as tensordot
from mpsarray.array_api.linalg import vecdot as vecdot
from mpsarray.ops.interop import ARRAY_API_VERSIONS as _VERSIONS

__array_api_version__ = _VERSIONS[-1]

del annotations, mp  # type: ignore[name-defined]  # noqa: F821  (imports of `_functions`)
