"""The standard's functions. Each public name of this module is part of the namespace."""

from __future__ import annotations

import contextlib as _contextlib
import typing as _typing

import numpy as _np

import mpsarray as mp
from mpsarray.array_api import _common
from mpsarray.core import dtypes as _dtypes
from mpsarray.core import shapes as _shapes
from mpsarray.core.storage import expect as _expect

if _typing.TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from mpsarray import Tensor
    from mpsarray.array_api._common import Axes
    from mpsarray.core.devices import Device
    from mpsarray.core.dtypes import DType, Scalar

    Operand = Tensor | Scalar
    Shape = int | tuple[int, ...]

# These agree with the standard as they are.
e, inf, nan, newaxis, pi = mp.e, mp.inf, mp.nan, mp.newaxis, mp.pi
from_dlpack, moveaxis, tile = mp.from_dlpack, mp.moveaxis, mp.tile
sin, cos, tan, asin, acos, atan = mp.sin, mp.cos, mp.tan, mp.asin, mp.acos, mp.atan
sinh, cosh, asinh, acosh, atanh = mp.sinh, mp.cosh, mp.asinh, mp.acosh, mp.atanh
exp, log, log1p, log2, log10 = mp.exp, mp.log, mp.log1p, mp.log2, mp.log10
sqrt, square, reciprocal = mp.sqrt, mp.square, mp.reciprocal
abs, negative, positive, sign, signbit = mp.abs, mp.negative, mp.positive, mp.sgn, mp.signbit
ceil, floor, trunc = mp.ceil, mp.floor, mp.trunc
real, imag, conj = mp.real, mp.imag, mp.conj
isfinite, isinf, isnan = mp.isfinite, mp.isinf, mp.isnan
logical_not, bitwise_invert = mp.logical_not, mp.bitwise_not


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of an array, a buffer, a number or nested sequences, shared where it can be."""
    if not isinstance(obj, mp.Tensor | _np.ndarray | _np.generic | list | tuple | int | float):
        with _contextlib.suppress(TypeError):
            obj = obj if hasattr(obj, "__dlpack__") else _np.asarray(memoryview(obj))
    return mp.asarray(obj, dtype=dtype, device=device, copy=copy)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """`start`, `start + step` and so on, short of `stop`. Empty if the step leads away."""
    if stop is None:
        start, stop = 0, start
    if (stop < start and step > 0) or (stop > start and step < 0):
        start = stop = stop * 0 + start * 0  # A float at either end still makes the result one.
    return mp.arange(start, stop, step, dtype=dtype, device=device)


def linspace(
    start: Scalar,
    stop: Scalar,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, or to one step before it."""
    if endpoint or _shapes.as_int("linspace", num) <= 0:
        return mp.linspace(start, stop, num, dtype=dtype, device=device)
    return mp.linspace(start, stop, num + 1, dtype=dtype, device=device)[:-1]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    if _shapes.as_int("eye", k) == 0:
        return mp.eye(n_rows, n_cols, dtype=dtype, device=device)
    result = mp.zeros(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device)
    result.diagonal(k).fill_(1)
    return result


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> list[Tensor]:
    """Views of the vectors, each repeated along the others. "xy" swaps the first two axes."""
    return list(mp.meshgrid(*arrays, indexing=indexing)) if arrays else []


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return mp.tril(x, k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return mp.triu(x, k)


def _from_shape(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(
        shape: Shape, *, dtype: DType | None = None, device: Device | None = None
    ) -> Tensor:
        return op(shape, dtype=dtype, device=device)

    function.__doc__ = op.__doc__
    return function


empty, zeros, ones = _from_shape(mp.empty), _from_shape(mp.zeros), _from_shape(mp.ones)
empty_like, zeros_like, ones_like = mp.empty_like, mp.zeros_like, mp.ones_like
full_like = mp.full_like


def full(
    shape: Shape, fill_value: Scalar, *, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """One value, in `shape`."""
    return mp.full(shape, fill_value, dtype=dtype, device=device)


def _binary(op: Callable[..., Tensor]) -> Callable[[Operand, Operand], Tensor]:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return op(*_common.level_ranks(x1, x2))

    function.__doc__ = op.__doc__
    return function


add = _binary(mp.add)
atan2 = _binary(mp.atan2)
bitwise_and = _binary(mp.bitwise_and)
bitwise_left_shift = _binary(mp.bitwise_left_shift)
bitwise_or = _binary(mp.bitwise_or)
bitwise_right_shift = _binary(mp.bitwise_right_shift)
bitwise_xor = _binary(mp.bitwise_xor)
copysign = _binary(mp.copysign)
divide = _binary(mp.divide)
equal = _binary(mp.eq)
greater = _binary(mp.greater)
greater_equal = _binary(mp.greater_equal)
hypot = _binary(mp.hypot)
less = _binary(mp.less)
less_equal = _binary(mp.less_equal)
logaddexp = _binary(mp.logaddexp)
logical_and = _binary(mp.logical_and)
logical_or = _binary(mp.logical_or)
logical_xor = _binary(mp.logical_xor)
maximum = _binary(mp.maximum)
minimum = _binary(mp.minimum)
multiply = _binary(mp.multiply)
nextafter = _binary(mp.nextafter)
not_equal = _binary(mp.not_equal)
pow = _binary(mp.pow)
remainder = _binary(mp.remainder)
subtract = _binary(mp.subtract)


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`, except that with an infinite operand it is `x1 / x2`, as the standard prefers."""
    x1, x2 = _common.level_ranks(x1, x2)
    result = mp.floor_divide(x1, x2)
    if not result.is_floating_point():
        return result
    first, second = [mp.asarray(x, dtype=result.dtype, device=result.device) for x in (x1, x2)]
    return mp.where(first.isinf() | second.isinf(), mp.div(x1, x2).detach(), result)


def expm1(x: Tensor, /) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""
    result = mp.expm1(x)
    # The standard wants no negative zero in the real part. Adding -0.0 changes nothing.
    return result + complex(0.0, -0.0) if result.is_complex() else result


def tanh(x: Tensor, /) -> Tensor:
    """The hyperbolic tangent."""
    result = mp.tanh(x)
    if not result.is_complex():
        return result
    # At an infinite real part C gives the zero the sign of `sin(2 * imag)`, the standard of `imag`.
    limit = mp.complex(result.real, mp.copysign(0.0, x.imag))
    return mp.where(x.real.isinf(), limit, result)


def round(x: Tensor, /) -> Tensor:
    """The nearest whole number, for each part of a complex one. Ties go to the even neighbour."""
    if _expect("round", x).is_complex():
        return mp.complex(x.real.round(), x.imag.round())
    return x.round()


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` held between the limits, in its own dtype."""
    if _expect("clip", x).dtype in _dtypes.INTEGER_RANGE:
        lowest, highest = _dtypes.INTEGER_RANGE[x.dtype]
        min = None if isinstance(min, int) and min <= lowest else min
        max = None if isinstance(max, int) and max >= highest else max
    return x.clone() if min is None and max is None else mp.clamp(x, min, max).to(x.dtype)


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """Views of the tensors in their common shape."""
    return list(mp.broadcast_tensors(*arrays))


def broadcast_to(x: Tensor, /, shape: tuple[int, ...]) -> Tensor:
    """A view of `x`, repeated to `shape`."""
    return mp.broadcast_to(x, shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along `axis`, or flattened and joined."""
    return mp.cat([mp.ravel(x) for x in arrays]) if axis is None else mp.cat(arrays, axis)


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    """A view with a new axis of size 1."""
    return mp.unsqueeze(x, axis)


def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """A copy reversed along `axis`, or along all."""
    return mp.flip(x, tuple(range(_expect("flip", x).ndim)) if axis is None else axis)


def permute_dims(x: Tensor, /, axes: tuple[int, ...]) -> Tensor:
    """A view with the axes in another order."""
    return mp.permute(x, axes)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, or each element, repeated in place."""
    return mp.repeat_interleave(x, repeats, axis)


def reshape(x: Tensor, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Tensor:
    """The elements in `shape`: a view if possible, unless `copy` demands or forbids one."""
    result = mp.reshape(mp.clone(x) if copy else x, shape)
    if copy is False and result._storage is not x._storage:
        raise ValueError(
            f"reshape: shape {tuple(x.shape)} with strides {x.stride()} cannot become {shape} "
            "without a copy"
        )
    return result


def roll(x: Tensor, /, shift: Shape, *, axis: Axes = None) -> Tensor:
    """A copy shifted cyclically along `axis`, or in row-major order. One shift serves all axes."""
    if isinstance(axis, tuple) and not isinstance(shift, tuple):
        shift = (shift,) * len(axis)
    return mp.clone(x) if axis == shift == () else mp.roll(x, shift, axis)


def squeeze(x: Tensor, /, axis: Shape) -> Tensor:
    """A view without these axes, which must have size 1."""
    axes = _shapes.as_dims("squeeze", axis, _expect("squeeze", x).ndim)
    if {x.size(item) for item in axes} - {1}:
        raise ValueError(f"squeeze: axis {axis} of shape {tuple(x.shape)} must have size 1")
    return x.squeeze(axes) if axes else x


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    return mp.stack(arrays, axis)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices along `axis` at `indices`. Negative ones count from the end."""
    if _expect("take", indices).dtype.category != 1:
        raise TypeError(f"take: expected integer indices, got {indices.dtype}")
    if indices.dtype is mp.uint8:  # Indexing would read these as a mask.
        indices = indices.int()
    return x[(*[slice(None)] * _common.only_axis("take", x, axis), indices)]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each of `indices`, the element of `x` at the same place but for `axis`."""
    return mp.take_along_dim(x, indices, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Views of the slices along `axis`."""
    return mp.unbind(x, axis)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero, as one vector for each axis."""
    if not _expect("nonzero", x).ndim:
        raise ValueError("nonzero: a 0-d tensor has no positions")
    return mp.nonzero(x, as_tuple=True)


def searchsorted(
    x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where in the ascending vector `x1` each element of `x2` belongs."""
    if isinstance(x2, mp.Tensor) and not x2.ndim:  # It would yield to the dtype of `x1`.
        return searchsorted(x1, x2[None], side=side, sorter=sorter)[0]
    return mp.searchsorted(x1, x2, side=side, sorter=sorter)


@_typing.overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@_typing.overload
def where(condition: Tensor, x1: Tensor | Scalar, x2: Tensor | Scalar, /) -> Tensor: ...
def where(condition: Tensor, x1: Any = None, x2: Any = None, /) -> Tensor | tuple[Tensor, ...]:
    """`x1` where `condition` holds, and `x2` elsewhere.

    Without them it is `nonzero`: no part of the standard, but scikit-learn's `roc_curve` needs it.
    """
    return mp.where(condition, *_common.level_ranks(x1, x2))


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """A sorted copy. Sorting is always stable."""
    return mp.sort(x, axis, descending, stable=stable).values


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x`. Sorting is always stable."""
    return mp.argsort(x, axis, descending, stable=stable)


def _distinct(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct elements in order, the place of each element among them, and their counts."""
    if not _expect("unique", x).is_complex():
        values, inverse, counts = mp.unique(x, True, True, True)
        return values, inverse, counts
    pairs, inverse, counts = mp.unique(mp.view_as_real(x.reshape(-1)), True, True, True, dim=0)
    return mp.complex(pairs[:, 0], pairs[:, 1]), inverse.reshape(x.shape), counts


def unique_all(x: Tensor, /) -> _common.UniqueAll:
    """The distinct elements, where each first occurs, the inverse, and the counts."""
    values, inverse, counts = _distinct(x)
    first = inverse.reshape(-1).argsort(stable=True)[counts.cumsum(0) - counts]
    return _common.UniqueAll(values, first, inverse, counts)


def unique_counts(x: Tensor, /) -> _common.UniqueCounts:
    """The distinct elements, and how often each occurs."""
    values, _, counts = _distinct(x)
    return _common.UniqueCounts(values, counts)


def unique_inverse(x: Tensor, /) -> _common.UniqueInverse:
    """The distinct elements, and the place of each element of `x` among them."""
    return _common.UniqueInverse(*_distinct(x)[:2])


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, in order. Every NaN is distinct."""
    values: Tensor = _distinct(x)[0] if _expect("unique", x).is_complex() else mp.unique(x)
    return values


def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers add up in 64 bits."""
    return _common.reduce(mp.sum, x, axis, keepdims, dtype=_common.total_dtype("sum", x, dtype))


def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers multiply in 64 bits."""
    return _common.reduce(mp.prod, x, axis, keepdims, dtype=_common.total_dtype("prod", x, dtype))


def _reduction(op: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _common.reduce(op, x, axis, keepdims)

    function.__doc__ = doc
    return function


max = _reduction(mp.amax, "The largest element. NaN wins.")
min = _reduction(mp.amin, "The smallest element. NaN wins.")
mean = _reduction(mp.mean, "The mean.")
argmax = _reduction(mp.argmax, "Where the largest element first occurs.")
argmin = _reduction(mp.argmin, "Where the smallest element first occurs.")


def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance: squared deviations over their count less `correction`."""
    return _common.reduce(mp.var, x, axis, keepdims, correction=correction)


def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _common.reduce(mp.std, x, axis, keepdims, correction=correction)


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _common.reduce(mp.all, x, axis, keepdims).bool()


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _common.reduce(mp.any, x, axis, keepdims).bool()


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return _common.reduce(mp.sum, _expect("count_nonzero", x).bool(), axis, keepdims)


def _scan(name: str, op: Callable[..., Tensor], initial: int, doc: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        /,
        *,
        axis: int | None = None,
        dtype: DType | None = None,
        include_initial: bool = False,
    ) -> Tensor:
        axis = _common.only_axis(name, x, axis)
        totals = op(x, axis, dtype=_common.total_dtype(name, x, dtype))
        if not include_initial:
            return totals
        shape = [1 if dim == axis else size for dim, size in enumerate(totals.shape)]
        return mp.cat([totals.new_full(shape, initial), totals], axis)

    function.__doc__ = doc
    return function


cumulative_sum = _scan("cumulative_sum", mp.cumsum, 0, "The running sums along `axis`.")
cumulative_prod = _scan("cumulative_prod", mp.cumprod, 1, "The running products along `axis`.")


def diff(
    x: Tensor,
    /,
    n: int = 1,
    *,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times.

    The standard has `n` only as a keyword, but scikit-learn's `roc_curve` passes it by position.
    """
    return mp.diff(x, n, axis, prepend, append)
