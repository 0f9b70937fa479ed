"""New tensors: from data, from one value, or evenly spaced.

Besides their own arguments, these ops take those of `Options`.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any, Self, TypedDict, TypeVar, Unpack

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, Shape, dense, extent
from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.bounds import Bounds, set_bounds
from mpsarray.core.copies import copy_as, copy_dense, make_full
from mpsarray.core.devices import Device, as_device, get_default_device
from mpsarray.core.dtypes import DType, Scalar, as_dtype, get_default_dtype
from mpsarray.core.formats import (
    Constant,
    MemoryFormat,
    Order,
    in_logical_order,
    in_memory_order,
    order_for,
)
from mpsarray.core.levels import lift
from mpsarray.core.op import Op, Result, ZeroIfEmpty, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import (
    MAX_ELEMENTS,
    Size,
    as_int,
    as_ints,
    check_shape,
    given_ints,
)
from mpsarray.core.storage import (
    Tensor,
    expect,
    from_host,
    shape_of,
)
from mpsarray.core.writes import deliver
from mpsarray.ops._sequences import as_array, from_nested
from mpsarray.ops.interop import from_dlpack
from mpsarray.ops.rules import as_exact_real, as_number, as_real
from mpsarray.ops.views import Ints

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "empty_permuted", "empty_strided",
    "eye", "from_numpy", "full", "full_like", "linspace", "logspace", "meshgrid", "ones",
    "ones_like", "scalar_tensor", "tensor", "tril_indices", "triu_indices", "zeros", "zeros_like",
]  # fmt: skip


class TensorLayout(Constant):
    """How a tensor keeps its elements. There are no sparse tensors."""

    strided = enum.auto()


class Options(TypedDict, total=False):
    """What kind of tensor to make. All memory is as good as pinned."""

    dtype: DType | None
    device: Device | str | int | None
    requires_grad: bool
    layout: TensorLayout | None
    pin_memory: bool | None
    memory_format: MemoryFormat | None


Sizes = tuple[Any, ...]
"""Ints, or one sequence of them, yet to be checked."""
_KEYWORDS = Options.__optional_keys__
_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS = [
    Parameter(key, Parameter.KEYWORD_ONLY, default=False if key == "requires_grad" else None)
    for key in Options.__annotations__
]


def shows_options(function: _F) -> _F:
    """Have `inspect` and `help` name the keywords that `**options` stands for."""
    signature = Signature.from_callable(function)
    *named, _ = signature.parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *_OPTIONS])
    return function


def infer_new(name: str, *args: Any) -> Result:
    """For an op that takes numbers, then a dtype, a device, and sizes or one sequence of them."""
    at = [type(arg) for arg in args].index(DType)
    dtype, device, shape = args[at], args[at + 1], check_shape(name, as_ints(name, args[at + 2 :]))
    return Result(shape, dtype, device=device, shape=shape, dtype=dtype)


ZEROS = ZeroIfEmpty("zeros", "", infer_new)
EYE = ZeroIfEmpty("eye", "", infer_new)
ARANGE = ZeroIfEmpty("arange", "start~ step~", infer_new)
LINSPACE = ZeroIfEmpty("linspace", "start~ end~ base~", infer_new)
TRIANGLE = ZeroIfEmpty("triangle_indices", "rows~ columns~ offset~ lower~", infer_new)


def as_sizes(name: str, sizes: Sizes, size: Ints | None) -> Sizes:
    """Sizes that came either by position or by keyword."""
    return sizes if sizes and size is None else given_ints(name, sizes, size)


class Factory:
    """One call's checked options. Those left out follow `like` or `out`, then the defaults."""

    __slots__ = (
        "device",
        "dtype",
        "like",
        "memory_format",
        "model",
        "name",
        "out",
        "requires_grad",
    )

    def __init__(
        self,
        name: str,
        options: Options,
        out: Tensor | None = None,
        like: Tensor | None = None,
        dtype: DType | None = None,
    ) -> None:
        model, device = like if out is None else out, None
        if model is not None:
            where = expect(name, model)._storage.place
            dtype, device = where.dtype, where.device
        self.name, self.out, self.model = name, out, like
        self.like = like if name.endswith("_like") else None
        self.memory_format = options.get("memory_format")
        if not options:
            self.dtype, self.device = dtype or get_default_dtype(), device or get_default_device()
            self.requires_grad = False
            return
        if not _KEYWORDS.issuperset(options):
            raise TypeError(f"{name}: unexpected keyword {min(options.keys() - _KEYWORDS)!r}")
        if "layout" in options and options["layout"] not in (None, TensorLayout.strided):
            raise TypeError(f"{name}: the only layout is strided, got {options['layout']!r}")
        self.dtype = as_dtype(name, options.get("dtype"), dtype)
        self.device = as_device(options.get("device"), device)
        self.requires_grad = options.get("requires_grad", False)
        if out is not None and self.dtype is not dtype:
            raise RuntimeError(f"{name}: dtype {self.dtype} does not match the output's {dtype}")
        if self.requires_grad and self.dtype.category < 2:
            raise RuntimeError(f"{name}: a tensor of {self.dtype} cannot have gradients")

    def order(self, sizes: Sizes) -> Order | None:
        """The order in memory of the result's dimensions, or None for row-major."""
        if self.like is not None:
            return order_for(self.name, self.like._layout, self.memory_format)
        if self.memory_format is None:
            return None
        if self.memory_format is MemoryFormat.preserve_format or self.out is not None:
            raise RuntimeError(f"{self.name}: memory_format has to name an order, and excludes out")
        return order_for(self.name, dense(as_ints(self.name, sizes)), self.memory_format)

    def make(self, op: Op, shape: Shape, *operands: Any, bounds: Bounds | None = None) -> Tensor:
        """What the call returns, by an op that `infer_new` describes."""
        result = apply(op.named(self.name), *operands, self.dtype, self.device, *shape)
        return self.finish(set_bounds(result, bounds))

    def fill(self, sizes: Sizes, value: Scalar) -> Tensor:
        """What the call returns, if all of its elements are `value`."""
        name, dtype = self.name, self.dtype
        if order := self.order(sizes):
            shape = as_ints(name, sizes)
            sizes = tuple([shape[dim] for dim in order])
        if type(value) is int and not value and dtype.category > 1:
            result = apply(ZEROS.named(name), dtype, self.device, *sizes)
        else:
            result = make_full(name, as_ints(name, sizes), value, dtype, self.device)
        return self._deliver(in_logical_order(result, order) if order else result)

    def finish(self, result: Tensor) -> Tensor:
        """What the call returns, given the new tensor."""
        if (self.like is not None or self.memory_format is not None) and (
            order := self.order(result._layout.shape)
        ):
            result = in_logical_order(copy_dense(self.name, in_memory_order(result, order)), order)
        return self._deliver(result)

    def _deliver(self, result: Tensor) -> Tensor:
        if self.model is not None and self.model._spec.place.levels and self.name != "new_tensor":
            result = lift(result, self.model)
        if self.out is not None:
            result = deliver(self.name, result, self.out)
        return result.requires_grad_() if self.requires_grad else result


Where = Device | str | int | None


def from_numpy(array: HostArray) -> Tensor:
    """A `cpu` tensor that shares the memory of a NumPy array, so each sees the other's writes.

    >>> import numpy as np
    >>> array = np.zeros(2)
    >>> mp.from_numpy(array)[0] = 5
    >>> array.tolist()
    [5.0, 0.0]
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    return sharing("from_numpy", array)


def _share_memory(name: str, data: Any) -> Tensor | None:
    """A tensor on the memory of `data`, if that is a tensor or an array."""
    if isinstance(data, Tensor):
        return data
    if type(data) is list:
        return None
    if not isinstance(data, np.ndarray | np.generic) and hasattr(data, "__dlpack__"):
        return from_dlpack(data)
    array = as_array(data)
    return None if array is None else sharing(name, array)


def _copy_data(name: str, data: Any, dtype: DType | None, device: Where) -> Tensor:
    """A new tensor of `data`, with no history."""
    if dtype is not None:
        dtype = dtypes.as_dtype(name, dtype)
    if (type(data) is float or type(data) is int) and -(2**63) <= data < 2**63:
        own = dtype or dtypes.scalar_dtype(data)
        if own.is_floating_point if type(data) is float else own is dtypes.int64:
            return make_full(name, (), data, own, as_device(device))
    source = _share_memory(name, data)
    if source is None:
        return from_host(from_nested(name, data, dtype), as_device(device))
    home = source.device if source is data else None
    return copy_as(name, source, dtype or source.dtype, as_device(device, home))


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: Where = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, an array, a tensor, or nested sequences.

    Args:
        dtype: By default an array's own, the default dtype for floats, and int64 for ints.
        device: Where to put it.
        requires_grad: Whether autograd records the ops on it.

    >>> mp.tensor([[1, 2.5], [3, 4]]).tolist()
    [[1.0, 2.5], [3.0, 4.0]]
    """
    result = _copy_data("tensor", data, dtype, device)
    return result.requires_grad_() if requires_grad else result


def _convert_data(
    name: str, data: Any, dtype: DType | None, device: Where, copy: bool | None
) -> Tensor:
    source = _share_memory(name, data)
    if source is None:
        if copy is False:
            raise ValueError(f"{name}: a {type(data).__name__} cannot be shared without a copy")
        return _copy_data(name, data, dtype, device)
    home = source.device if source is data or copy is False else None
    dtype, target = dtypes.as_dtype(name, dtype, source.dtype), as_device(device, home)
    if copy is False and (dtype is not source.dtype or target is not source.device):
        raise ValueError(
            f"{name}: {source.dtype} on {source.device} cannot become {dtype} on {target} "
            "without a copy"
        )
    return source.to(target, dtype, copy=bool(copy))


def as_tensor(data: Any, dtype: DType | None = None, device: Where = None) -> Tensor:
    """`tensor`, but sharing memory and history if the dtype and the device allow it."""
    return _convert_data("as_tensor", data, dtype, device, None)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Where = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor`, which always copies if `copy` is true, and raises if it must but may not."""
    if hasattr(type(obj), "_as_tensor"):  # An UntypedStorage, whose bytes are reinterpreted.
        obj = obj._as_tensor(dtype)
    result = _convert_data("asarray", obj, dtype, device, copy)
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


@shows_options
def zeros(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of zeros.

    Args:
        sizes: The shape, as separate ints or as one sequence.
        dtype, device, requires_grad: As in `tensor`. The default dtype is float32 unless changed.

    >>> mp.zeros(2, 1).tolist()
    [[0.0], [0.0]]
    """
    return Factory("zeros", options, out).fill(as_sizes("zeros", sizes, size), 0)


@shows_options
def ones(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of ones.

    Args:
        sizes: The shape, as separate ints or as one sequence.

    >>> mp.ones((1, 2), dtype=mp.int64).tolist()
    [[1, 1]]
    """
    return Factory("ones", options, out).fill(as_sizes("ones", sizes, size), 1)


@shows_options
def empty(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor whose values are yet to be written."""
    return Factory("empty", options, out).fill(as_sizes("empty", sizes, size), 0)


@shows_options
def full(
    size: Ints,
    fill_value: Scalar | Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor filled with one value.

    Args:
        size: The shape.
        fill_value: The value, whose type decides the dtype unless that is given.

    >>> mp.full((2,), 7).tolist()
    [7, 7]
    """
    value = as_number("full", "fill_value", fill_value)
    new = Factory("full", options, out, dtype=dtypes.scalar_dtype(value))
    return new.fill((size,), value)


@shows_options
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Zeros, with the shape, dtype and device of `input`."""
    return Factory("zeros_like", options, like=input).fill(shape_of("zeros_like", input), 0)


@shows_options
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Ones, with the shape, dtype and device of `input`."""
    return Factory("ones_like", options, like=input).fill(shape_of("ones_like", input), 1)


@shows_options
def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`empty`, with the shape, dtype and device of `input`."""
    return Factory("empty_like", options, like=input).fill(shape_of("empty_like", input), 0)


@shows_options
def full_like(input: Tensor, fill_value: Scalar | Tensor, **options: Unpack[Options]) -> Tensor:
    """One value, with the shape, dtype and device of `input`."""
    shape, value = shape_of("full_like", input), as_number("full_like", "fill_value", fill_value)
    return Factory("full_like", options, like=input).fill(shape, value)


@shows_options
def new_zeros(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """Zeros, with this tensor's dtype and device."""
    return Factory("new_zeros", options, like=input).fill(as_sizes("new_zeros", sizes, size), 0)


@shows_options
def new_ones(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """Ones, with this tensor's dtype and device."""
    return Factory("new_ones", options, like=input).fill(as_sizes("new_ones", sizes, size), 1)


@shows_options
def new_empty(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """`empty`, with this tensor's dtype and device."""
    return Factory("new_empty", options, like=input).fill(as_sizes("new_empty", sizes, size), 0)


@shows_options
def new_full(
    input: Tensor, size: Ints, fill_value: Scalar | Tensor, **options: Unpack[Options]
) -> Tensor:
    """One value, with this tensor's dtype and device."""
    shape, value = (size,), as_number("new_full", "fill_value", fill_value)
    return Factory("new_full", options, like=input).fill(shape, value)


@shows_options
def new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`, with this tensor's dtype and device."""
    new = Factory("new_tensor", options, like=input)
    return new.finish(_copy_data("new_tensor", data, new.dtype, new.device))


@shows_options
def eye(
    n: int, m: int | None = None, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """The identity matrix: ones on the diagonal, and zeros elsewhere.

    Args:
        n, m: The numbers of rows and of columns. By default it is square.

    >>> mp.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    shape = as_int("eye", n), as_int("eye", n if m is None else m)
    return Factory("eye", options, out).make(EYE, shape, bounds=(0, 1))


def construct(name: str, args: tuple[Any, ...], dtype: DType, device: Where) -> Tensor:
    """PyTorch's older constructors, which take sizes, a `Size`, data, or a tensor to alias."""
    first = args[0] if args else 0
    if len(args) > 1 or isinstance(first, int | np.integer | Size):
        return make_full(name, as_ints(name, args or (0,)), 0, dtype, as_device(device))
    if isinstance(first, float | complex):
        raise TypeError(f"{name}: expected sizes or a sequence, got {first}. Use tensor({first}).")
    if not isinstance(first, Tensor):
        return _convert_data(name, first, dtype, device, None)
    if first.dtype is not dtype:
        raise TypeError(f"{name}: expected a tensor of {dtype}, got {first.dtype}. Use .to().")
    return first.to(device)[...]


def _count_steps(start: float, end: float, step: float) -> int:
    """How many steps from `start` stay short of `end`."""
    if not (step > 0 or step < 0):
        raise RuntimeError(f"arange: the step must be nonzero, got {step}")
    if not (abs(start) < math.inf and abs(end) < math.inf):
        raise RuntimeError(f"arange: the range from {start} to {end} is not finite")
    if end != start and (end > start) != (step > 0):
        raise RuntimeError(f"arange: a step of {step} leads from {start} away from {end}")
    whole = isinstance(end - start + step, int)
    count = -((start - end) // step) if whole else (end - start) / step
    if count >= MAX_ELEMENTS:
        raise RuntimeError(f"arange: {start} to {end} by {step} has too many elements")
    return math.ceil(count)


@lru_cache(maxsize=1024, typed=True)
def _measure_range(
    first: float, limit: float, stride: float, dtype: DType
) -> tuple[int, float, tuple[int, int] | None]:
    """The length and step of an `arange`, and its least and greatest values if all are whole."""
    check_kind("arange", dtype, "uif")
    count = _count_steps(first, limit, stride)
    if dtype.category == 1:
        # PyTorch truncates the arguments, and for int64 counts again afterwards.
        if not 1 <= abs(stride) < math.inf:
            raise ValueError(f"arange: a step of {stride} is no step for {dtype}")
        first, stride = int(first), int(stride)
        count = _count_steps(first, int(limit), stride) if dtype is dtypes.int64 else count
    stride = stride if count > 1 else 1
    last = first + (count - 1) * stride
    low, high = (first, last) if first < last else (last, first)
    if dtype.category == 1:
        widest = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64
        least, most = dtypes.INTEGER_RANGE[widest]
        if count and not least <= low <= high <= most:
            raise RuntimeError(f"arange: values from {first} to {last} overflow {widest}")
    whole = dtype.category == 1 or (first % 1 == stride % 1 == 0 and max(-low, high) < 2**53)
    return count, stride, (int(low), int(high)) if whole else None


@shows_options
def arange(
    start: float | Tensor | None = None,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A vector of `start`, `start + step` and so on, up to but not including `end`.

    Each value is computed on its own and rounded once, so errors do not add up.

    Args:
        start, end: A single argument is `end`, and the start is then 0.
        dtype: By default int64 if all arguments are ints, and else the default float.

    >>> mp.arange(1, 2.5, 0.5).tolist()
    [1.0, 1.5, 2.0]
    """
    if start is None or end is None:
        start, end = 0, start if end is None else end
    first = as_exact_real("arange", "start", start)
    limit, stride = as_exact_real("arange", "end", end), as_exact_real("arange", "step", step)
    whole = isinstance(first, int) and isinstance(limit, int) and isinstance(stride, int)
    new = Factory("arange", options, out, dtype=dtypes.int64 if whole else None)
    count, stride, bounds = _measure_range(first, limit, stride, new.dtype)
    kind = float if bounds is None else int
    return new.make(ARANGE, (count,), kind(first), kind(stride), bounds=bounds)


def _linspace(
    name: str,
    ends: Sequence[Any],
    steps: int,
    base: float | None,
    out: Tensor | None,
    options: Options,
) -> Tensor:
    for value in ends:
        if isinstance(value, Tensor) and value.ndim:
            raise RuntimeError(f"{name}: start and end must be 0-d, got shape {tuple(value.shape)}")
    start, end = (
        as_number(name, "an end", v.detach() if isinstance(v, Tensor) else v) for v in ends
    )
    is_complex = isinstance(start + end, complex)
    new = Factory(name, options, out, dtype=dtypes.scalar_dtype(0j if is_complex else 0.0))
    check_kind(name, new.dtype, "uifc")
    if is_complex and not new.dtype.is_complex:
        raise RuntimeError(f"{name}: values from {start} to {end} cannot be stored in {new.dtype}")
    bounds = None
    if new.dtype.category == 1:
        for value in (start, end):
            dtypes.fit_scalar(name, value, new.dtype)
        start, end = int(start.real), int(end.real)
        if base is None and abs(start) + abs(end) < 2**52:
            bounds = min(start, end), max(start, end)
    return new.make(LINSPACE, (as_int(name, steps),), start, end, base, bounds=bounds)


@shows_options
def linspace(
    start: Scalar | Tensor,
    end: Scalar | Tensor,
    steps: int,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A vector of evenly spaced values.

    Args:
        start, end: The first value and the last, which is included.
        steps: The number of values.

    >>> mp.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    return _linspace("linspace", (start, end), steps, None, out, options)


@shows_options
def logspace(
    start: Scalar | Tensor,
    end: Scalar | Tensor,
    steps: int,
    base: float = 10.0,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""
    return _linspace(
        "logspace", (start, end), steps, as_real("logspace", "base", base), out, options
    )


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Views of the vectors, each repeated along the others. "xy" swaps the first two dimensions."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    vectors = [expect("meshgrid", vector) for vector in given]
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    if len({vector.dtype for vector in vectors}) != 1 or any(v.ndim > 1 for v in vectors):
        found = [(tuple(vector.shape), vector.dtype) for vector in vectors]
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, got {found}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].numel() for axis in axes]
    return tuple(
        vector.reshape([size if dim == axis else 1 for dim, size in enumerate(shape)]).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


def _triangle_indices(
    name: str, row: int, col: int, offset: int, options: Options, *, lower: bool
) -> Tensor:
    new = Factory(name, options, dtype=dtypes.int64)
    check_kind(name, new.dtype, "ui")
    rows, columns = as_int(name, row), as_int(name, col)
    for size in (rows, columns):
        dtypes.fit_scalar(name, check_shape(name, (size,))[0] - 1, new.dtype)
    offset = max(-rows, min(as_int(name, offset), columns))
    # The elements up to a diagonal are a triangle, less the corners that the matrix cuts off.
    k = offset - (not lower)
    t = [max(n, 0) * (n + 1) // 2 for n in (rows + k, k, rows + k - columns, k - columns)]
    below = t[0] - t[1] - t[2] + t[3]
    shape = 2, below if lower else rows * columns - below
    return new.make(
        TRIANGLE, shape, rows, columns, offset, lower, bounds=(0, max(rows, columns) - 1)
    )


@shows_options
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and below a diagonal."""
    return _triangle_indices("tril_indices", row, col, offset, options, lower=True)


@shows_options
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and above a diagonal."""
    return _triangle_indices("triu_indices", row, col, offset, options, lower=False)


@shows_options
def scalar_tensor(s: Scalar, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor that holds `s`, in the default float unless `dtype` is given."""
    return Factory("scalar_tensor", options).fill(((),), as_number("scalar_tensor", "s", s))


def _make_strided(new: Factory, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    shape, strides = check_shape(new.name, as_ints(new.name, size)), as_ints(new.name, stride)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"{new.name}: strides {strides} do not fit shape {shape}")
    count = 0 if 0 in shape else extent(Layout(shape, strides, 0))[1] + 1
    memory = zeros(count, dtype=new.dtype, device=new.device)
    return new.finish(memory.as_strided(shape, strides).detach())


@shows_options
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty`, with these strides."""
    return _make_strided(Factory("empty_strided", options), size, stride)


@shows_options
def new_empty_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]
) -> Tensor:
    """`empty_strided`, with the dtype and device of `input`."""
    return _make_strided(Factory("new_empty_strided", options, like=input), size, stride)


@shows_options
def empty_permuted(
    size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]
) -> Tensor:
    """`empty`, with its dimensions in this order in memory, from the widest stride."""
    new = Factory("empty_permuted", options)
    shape, order = as_ints(new.name, size), as_ints(new.name, physical_layout)
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(f"{new.name}: {order} is no order of the dimensions of shape {shape}")
    stored = dense(tuple([shape[dim] for dim in order])).strides
    return _make_strided(new, shape, [stored[order.index(dim)] for dim in range(len(shape))])


class Methods:
    new_empty_strided = new_empty_strided
    new_empty = new_empty
    new_full = new_full
    new_ones = new_ones
    new_tensor = new_tensor
    new_zeros = new_zeros

    def __new__(cls, *args: Any, device: Where = None) -> Self:
        given = len(args) == 1 and isinstance(args[0], Tensor)
        dtype = args[0].dtype if given else dtypes.get_default_dtype()
        result: Any = construct("Tensor", args, dtype, device)
        result.__class__ = cls
        return result  # type: ignore[no-any-return]

    def new(self: Any, *args: Any, device: Where = None) -> Tensor:
        """`Tensor(...)`, with this tensor's dtype and device."""
        return construct("new", args, self.dtype, as_device(device, self.device))
