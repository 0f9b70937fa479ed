"""SciPy's Fourier transforms, which unlike NumPy's are vectorised over several dimensions."""

from __future__ import annotations

from typing import Any

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.threads import get_num_threads
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape

_THREADS_FROM = 1 << 16


@primitive
def fourier(array: HostArray, kind: str, sizes: Shape, dims: Shape, norm: str) -> Any:
    import scipy.fft

    if not dims:
        return array
    workers = get_num_threads() if array.size >= _THREADS_FROM else 1
    if len(dims) == 1:  # These spend far less time on their arguments.
        return getattr(scipy.fft, kind[:-1])(array, sizes[0], dims[0], norm, workers=workers)
    return getattr(scipy.fft, kind)(array, sizes, dims, norm, workers=workers)
