"""Reductions over dimensions."""

from __future__ import annotations

from mpsarray.core import dtypes
from mpsarray.core.dispatch import call
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import track
from mpsarray.core.shapes import Dims, reduced_dims
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver

__all__ = ["sum"]


def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`, or of everything. Bools and integers are summed in int64."""
    shape, own = expect("sum", input)._layout.shape, input.dtype
    dims = reduced_dims("sum", dim, len(shape))
    dtype = dtypes.as_dtype("sum", dtype, dtypes.int64 if own.category < 2 else own)
    result = call("sum", input, dims, keepdim, dtypes.widened(dtype), dtype=dtype)
    kept = [1 if d in dims else size for d, size in enumerate(shape)]
    return deliver("sum", track("sum", result, (input, lambda g: g.view(kept).expand(shape))), out)


class Methods:
    sum = sum
