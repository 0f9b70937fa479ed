"""Judges a result against a reference in higher precision."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from mpsarray import Tensor, backend_name
from mpsarray.backends import choice
from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.dtypes import DType
from mpsarray.core.nested import leaves
from mpsarray.core.storage import host
from mpsarray.testing.rows import Row, mapped

_WIDE = {"b": np.bool_, "u": np.int64, "i": np.int64, "f": np.float64, "c": np.complex128}


def require(condition: Any, message: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


def upcast(array: HostArray) -> HostArray:
    """A copy in the widest dtype of its kind."""
    dtype = dtypes.FROM_HOST[array.dtype]
    return array.astype(np.uint64 if dtype is dtypes.uint64 else _WIDE[dtype.kind])


def on_host(result: Any) -> Any:
    """`result` with NumPy's arrays and dtypes for mpsarray's."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return np.array(host(leaf))
        return leaf.host if isinstance(leaf, DType) else leaf

    return mapped(convert, result)


def largest(*values: Any) -> float:
    """The largest finite magnitude in the arrays among `values`."""
    arrays = [np.asarray(v) for v in leaves(values) if isinstance(v, np.ndarray | np.generic)]
    sizes = [np.abs(upcast(array).astype(complex)) for array in arrays]
    return max((float(size.max(initial=0, where=np.isfinite(size))) for size in sizes), default=0)


def noise_like(rng: np.random.Generator, array: HostArray) -> HostArray:
    """Random values of an array's shape and dtype, with each part within 1 of zero."""
    real, imaginary = rng.uniform(-1, 1, (2, *array.shape))
    return np.array(real + 1j * imaginary if array.dtype.kind == "c" else real).astype(array.dtype)


def inner(first: Any, second: Any) -> float:
    """The real inner product of two lists of arrays."""
    return float(sum(np.vdot(a, b).real for a, b in zip(first, second, strict=True)))


def _allowed(row: Row, dtype: DType, size: HostArray) -> Any:
    """The error that the row allows in elements of this size."""
    eps = row.eps
    if dtype in dtypes.HALVES:
        eps = row.half_bound
    elif dtype.to_real() is dtypes.float64:
        eps *= 2  # The reference is no more precise than the result.
    elif choice.GPU == "mps" and backend_name() == "mlx":
        eps = max(eps, row.metal_eps)
    info = ml_dtypes.finfo(dtype.host)  # type: ignore[no-untyped-call]
    # GPUs flush what is subnormal in float32 to zero.
    floor = info.smallest_subnormal if dtype is dtypes.float16 else info.tiny
    return eps * float(info.eps) * size + (float(floor) if eps else 0)


def _compare_arrays(row: Row, got: HostArray, wanted: HostArray, scale: Any) -> None:
    require(got.shape == wanted.shape, f"shape {got.shape}, expected {wanted.shape}")
    dtype = dtypes.FROM_HOST[got.dtype]
    if dtype.category < 2:
        wraps = dtype.category == 1 and wanted.dtype.kind in "iu"
        good, allowed = got == (wanted.astype(got.dtype) if wraps else wanted), np.array(0)
    else:
        require(dtype.is_complex or wanted.dtype.kind != "c", f"{dtype}, expected a complex dtype")
        rounded, got = upcast(wanted.astype(got.dtype)), upcast(got)
        wanted = wanted.astype(got.dtype)
        allowed = _allowed(row, dtype, np.fmax(abs(wanted), 0 if scale is None else scale))
        good = (got == rounded) | (np.isnan(got) & np.isnan(wanted))
        good |= np.isfinite(wanted) & np.isfinite(got) & (abs(got - wanted) <= allowed)
        if dtype.is_complex:
            good |= ~np.isfinite(got) & ~np.isfinite(rounded)
    if not good.all():
        at = tuple(map(int, np.argwhere(~good)[0]))
        raise AssertionError(
            f"{np.count_nonzero(~good)} of {good.size} elements of {dtype} are wrong. At {at}: "
            f"{got[at]}, expected {wanted[at]} within {np.broadcast_to(allowed, got.shape)[at]:.3g}"
        )


def compare(row: Row, got: Any, wanted: Any, scale: Any = None) -> None:
    """Require `got`, on the host, to be `wanted` within the row's bound, item by item."""
    if isinstance(got, list | tuple):
        require(len(got) == len(wanted), f"{len(got)} results, expected {len(wanted)}")
        scales = scale if isinstance(scale, list | tuple) else [scale] * len(got)
        for item in zip(got, wanted, scales, strict=True):
            compare(row, *item)
    elif isinstance(got, np.ndarray | float | complex):
        with np.errstate(all="ignore"):
            _compare_arrays(row, np.asarray(got), np.asarray(wanted), scale)
    else:
        require(got == wanted, f"{got!r}, expected {wanted!r}")
