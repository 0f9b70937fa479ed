"""NumPy's sums of exponentials."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.reduction import Axes, extreme, total
from mpsarray.backends.protocol import HostArray


def _subtract_max(array: HostArray, dim: int) -> Any:
    array = wide(array)
    return np.subtract(array, extreme(array, (dim,), True, True) if array.size else 0)


@primitive
def logsumexp(array: HostArray, dims: Axes, keepdim: bool) -> Any:
    array = wide(array)
    peak = extreme(array.real, dims, True, True) if array.size else 0
    peak = np.where(np.isfinite(peak), peak, 0).astype(array.real.dtype, copy=False)
    terms = np.subtract(array, peak, out=...)
    result = np.log(total(np.exp(terms, out=terms), *dims)) + peak
    return result if keepdim else result.squeeze(dims)


@primitive
def softmax(array: HostArray, dim: int) -> Any:
    terms = _subtract_max(array, dim)
    np.exp(terms, out=terms)
    return np.divide(terms, total(terms, dim), out=terms)


@primitive
def log_softmax(array: HostArray, dim: int) -> Any:
    shifted = _subtract_max(array, dim)
    return np.subtract(shifted, np.log(total(np.exp(shifted), dim)), out=shifted)


@primitive
def softmax_backward(gradient: HostArray, result: HostArray, dim: int) -> Any:
    gradient, result = wide(gradient), wide(result)
    work = np.multiply(gradient, result)
    np.subtract(gradient, total(work, dim), out=work)
    return np.multiply(work, result, out=work)


@primitive
def log_softmax_backward(gradient: HostArray, result: HostArray, dim: int) -> Any:
    gradient, work = wide(gradient), np.exp(wide(result))
    work *= total(gradient, dim)
    return np.subtract(gradient, work, out=work)
