"""New tensors: from data, from one value, or evenly spaced."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape, dense
from mpsarray.core import dtypes, graph
from mpsarray.core.arrays import sharing
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import converted, filled, gathered
from mpsarray.core.devices import CPU, Device, Place, as_device, get_default_device, place
from mpsarray.core.dtypes import DType, Scalar, as_dtype, get_default_dtype
from mpsarray.core.formats import (
    Constant,
    MemoryFormat,
    Order,
    in_logical_order,
    in_memory_order,
    order_for,
)
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import (
    MAX_ELEMENTS,
    MAX_RANK,
    Size,
    as_int,
    before_empty,
    check_shape,
    given_ints,
)
from mpsarray.core.storage import (
    Tensor,
    as_scalar,
    check_fits,
    expect,
    from_host,
    host,
    shape_of,
    wrap,
)
from mpsarray.core.writes import deliver
from mpsarray.ops.interop import from_dlpack
from mpsarray.ops.rules import as_exact_real, as_number, as_real
from mpsarray.ops.views import Ints

__all__ = [
    "arange",
    "as_tensor",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tensor",
    "tril_indices",
    "triu_indices",
    "zeros",
    "zeros_like",
]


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


_KEYWORDS = Options.__optional_keys__
_checked = lru_cache(maxsize=1024)(check_shape)


class Factory:
    """One call's checked options. Those left out follow `like` or `out`, then the defaults."""

    __slots__ = ("device", "dtype", "like", "memory_format", "name", "out", "requires_grad")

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
        self.name, self.out = name, out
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

    def order(self, shape: Shape) -> Order | None:
        """The order in memory of the result's dimensions, or None for row-major."""
        if self.like is not None:
            return order_for(self.name, self.like._layout, self.memory_format)
        if self.memory_format is None:
            return None
        if self.memory_format is MemoryFormat.preserve_format or self.out is not None:
            raise RuntimeError(f"{self.name}: memory_format has to name an order, and excludes out")
        return order_for(self.name, dense(shape), self.memory_format)

    def finish(self, result: Tensor) -> Tensor:
        """What the call returns, given the new tensor."""
        if result._layout is result._storage.layout and (order := self.order(result._layout.shape)):
            result = in_logical_order(gathered(self.name, in_memory_order(result, order)), order)
        if self.out is not None:
            result = deliver(self.name, result, self.out)
        return result.requires_grad_() if self.requires_grad else result


def as_shape(name: str, packed: tuple[Any, ...], keyword: Any = None) -> tuple[int, ...]:
    """A shape that came as separate ints, as one sequence, or by keyword."""
    return _checked(name, given_ints(name, packed, keyword))


_NUMBERS = frozenset({bool, int, float, complex})
_SEQUENCES = frozenset({list, tuple, range})
_NUMPY_SCALARS = {dtype.host.type: dtype for dtype in dtypes.ALL}
_PLAIN = frozenset({*_NUMBERS, *_SEQUENCES, *_NUMPY_SCALARS})


def as_array(value: Any) -> HostArray | None:
    """The NumPy array that an object stands for, if it offers one."""
    if isinstance(value, np.ndarray):
        return value
    offers = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return np.asanyarray(value) if offers else None


def _plain(name: str, item: Any) -> Any:
    """An item as a number, a sequence or an array with dimensions."""
    if type(item) in _PLAIN:
        return item
    if isinstance(item, Tensor):
        values = host(item)
        # PyTorch reads a tensor of one element as a number, whatever its shape.
        return values.reshape(())[()] if values.size == 1 else values
    if isinstance(item, str | bytes):
        raise TypeError(f"{name}: expected numbers, got {type(item).__name__} {item[:20]!r}")
    if (array := as_array(item)) is not None:
        return host(sharing(name, array))[()]
    if isinstance(item, Sequence):
        return list(item)
    if (number := as_scalar(item)) is None:
        raise RuntimeError(f"{name}: could not infer the dtype of {type(item).__name__}")
    return number


def _holds_itself(data: Any) -> bool:
    inside, done, stack = {id(data)}, set(), [(data, iter(data))]
    while stack:
        for item in stack[-1][1]:
            if id(item) in inside:
                return True
            if isinstance(item, list | tuple) and id(item) not in done:
                inside.add(id(item))
                stack.append((item, iter(item)))
                break
        else:
            finished = id(stack.pop()[0])
            inside.remove(finished)
            done.add(finished)
    return False


def _misshapen(name: str, data: Any, cause: str, kind: type[Exception] = ValueError) -> Exception:
    if _holds_itself(data):
        return ValueError(f"{name}: the data holds a list that contains itself")
    return kind(f"{name}: the data is {cause}")


def _shape(name: str, data: Any) -> Shape:
    """The shape that the first item of each level promises."""
    sizes, item = [], _plain(name, data)
    while type(item) in _SEQUENCES:
        sizes.append(len(item))
        if len(sizes) > MAX_RANK:
            raise _misshapen(name, data, f"nested over {MAX_RANK} deep")
        item = _plain(name, item[0]) if item else 0
    return check_shape(name, (*sizes, *getattr(item, "shape", ())))


def _leaves(name: str, data: Any, shape: Shape) -> tuple[Sequence[Any], set[DType]]:
    """The numbers in row-major order, or arrays of one shape that hold them, and their dtypes."""
    level: Sequence[Any] = [data]
    for dim in range(len(shape) + 1):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            level = [_plain(name, item) for item in level]
            if all(type(item) is np.ndarray and item.shape == shape[dim:] for item in level):
                return level, {dtypes.FROM_HOST[item.dtype] for item in level}
            level = [list(item) if type(item) is np.ndarray else item for item in level]
            kinds = set(map(type, level))
        if kinds - _SEQUENCES if dim < len(shape) else kinds & _SEQUENCES:
            cause = f"ragged: it mixes numbers and sequences at depth {dim}"
            raise _misshapen(name, data, cause, TypeError)
        if dim < len(shape):
            if others := set(map(len, level)) - {shape[dim]}:
                cause = f"ragged: dimension {dim} has lengths {shape[dim]} and {min(others)}"
                raise _misshapen(name, data, cause)
            level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    if not kinds <= _NUMBERS:  # NumPy checks the range of Python's numbers only.
        level = [item.item() if isinstance(item, np.generic) else item for item in level]
    return level, {_NUMPY_SCALARS.get(kind) or dtypes.scalar_dtype(kind()) for kind in kinds}


def _fitted(name: str, value: Scalar, dtype: DType) -> Scalar:
    if type(value) is int and dtype is not dtypes.uint64 and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name}: an int of {value.bit_length()} bits overflows {dtype}")
    # PyTorch lets only a negative int wrap around, and only in the narrower unsigned dtypes.
    if dtype.kind == "u" and value.real <= -1 and (type(value) is float or dtype is dtypes.uint64):
        error = RuntimeError if type(value) is float else OverflowError
        raise error(f"{name}: {value} cannot be converted to {dtype} without overflow")
    return dtypes.fitted(name, value, dtype)


def from_nested(name: str, data: Any, dtype: DType | None) -> HostArray:
    """A new array of the numbers in `data`, in `dtype` or else in the one that they promote to."""
    shape = _shape(name, data)
    check_fits(name, before_empty(shape), place(CPU, dtype or dtypes.int64))
    values, found = _leaves(name, data, shape)
    own = functools.reduce(dtypes.promote_types, found) if found else dtypes.get_default_dtype()
    dtype = dtype or own
    if own.is_complex and dtype.kind not in "bc":
        raise TypeError(f"{name}: complex numbers cannot be stored in {dtype}")
    try:
        array: HostArray = NUMPY.run("from_values", values, dtype.host)
    except (OverflowError, ValueError):
        if dtype.category != 1:
            raise OverflowError(f"{name}: an int is too large to convert to {dtype}") from None
        array = np.array([_fitted(name, value, dtype) for value in values], dtype.host)
    return array.reshape(shape)


Where = Device | str | int | None


def from_numpy(array: HostArray) -> Tensor:
    """A `cpu` tensor that shares the memory of `array`."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    return sharing("from_numpy", array)


def _existing(name: str, data: Any) -> Tensor | None:
    """A tensor on the memory of `data`, if that is a tensor or an array."""
    if isinstance(data, Tensor):
        return data
    if type(data) is list:
        return None
    if not isinstance(data, np.ndarray | np.generic) and hasattr(data, "__dlpack__"):
        return from_dlpack(data)
    array = as_array(data)
    return None if array is None else sharing(name, array)


def _copied(name: str, data: Any, dtype: DType | None, device: Where) -> Tensor:
    """A new tensor of `data`, with no history."""
    if dtype is not None:
        dtype = dtypes.as_dtype(name, dtype)
    if type(data) is float and (dtype is None or dtype.is_floating_point):
        where = place(as_device(device), dtype or dtypes.get_default_dtype())
        return wrap(where.backend.run("scalar", data, where.dtype.host), where)
    if type(data) is int and dtype in (None, dtypes.int64) and -(2**63) <= data < 2**63:
        where = place(as_device(device), dtypes.int64)
        result = wrap(where.backend.run("scalar", data, where.dtype.host), where)
        result._storage.bounds = data, data
        return result
    source = _existing(name, data)
    if source is None:
        return from_host(from_nested(name, data, dtype), as_device(device))
    home = source.device if source is data else None
    return converted(name, source, dtype or source.dtype, as_device(device, home))


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: Where = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A copy of a number, an array, a tensor, or nested sequences of those.

    Arrays keep their dtype. Python's floats take the default one, and its ints take int64.

    >>> mp.tensor([[1, 2.5], [3, 4]]).tolist()
    [[1.0, 2.5], [3.0, 4.0]]
    """
    result = _copied("tensor", data, dtype, device)
    return result.requires_grad_() if requires_grad else result


def _shared(name: str, data: Any, dtype: DType | None, device: Where, copy: bool | None) -> Tensor:
    source = _existing(name, data)
    if source is None:
        if copy is False:
            raise ValueError(f"{name}: a {type(data).__name__} cannot be shared without a copy")
        return _copied(name, data, dtype, device)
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
    return _shared("as_tensor", data, dtype, device, None)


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
    result = _shared("asarray", obj, dtype, device, copy)
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


def _constant(new: Factory, shape: Shape, value: Scalar) -> Tensor:
    if order := new.order(shape):
        shape = tuple([shape[dim] for dim in order])
    return new.finish(
        in_logical_order(filled(new.name, shape, value, new.dtype, new.device), order)
    )


def zeros(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of zeros."""
    return _constant(Factory("zeros", options, out), as_shape("zeros", sizes, size), 0)


def ones(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor of ones."""
    return _constant(Factory("ones", options, out), as_shape("ones", sizes, size), 1)


def empty(
    *sizes: Ints, size: Ints | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor whose values are yet to be written."""
    return _constant(Factory("empty", options, out), as_shape("empty", sizes, size), 0)


def full(
    size: Ints,
    fill_value: Scalar | Tensor,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of one value, which gives the dtype unless that is named."""
    value = as_number("full", "fill_value", fill_value)
    new = Factory("full", options, out, dtype=dtypes.scalar_dtype(value))
    return _constant(new, as_shape("full", (size,)), value)


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Zeros, with the shape, dtype and device of `input`."""
    return _constant(Factory("zeros_like", options, like=input), shape_of("zeros_like", input), 0)


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """Ones, with the shape, dtype and device of `input`."""
    return _constant(Factory("ones_like", options, like=input), shape_of("ones_like", input), 1)


def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`empty`, with the shape, dtype and device of `input`."""
    return _constant(Factory("empty_like", options, like=input), shape_of("empty_like", input), 0)


def full_like(input: Tensor, fill_value: Scalar | Tensor, **options: Unpack[Options]) -> Tensor:
    """One value, with the shape, dtype and device of `input`."""
    shape, value = shape_of("full_like", input), as_number("full_like", "fill_value", fill_value)
    return _constant(Factory("full_like", options, like=input), shape, value)


def new_zeros(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """Zeros, with this tensor's dtype and device."""
    shape = as_shape("new_zeros", sizes, size)
    return _constant(Factory("new_zeros", options, like=input), shape, 0)


def new_ones(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """Ones, with this tensor's dtype and device."""
    return _constant(Factory("new_ones", options, like=input), as_shape("new_ones", sizes, size), 1)


def new_empty(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    """`empty`, with this tensor's dtype and device."""
    shape = as_shape("new_empty", sizes, size)
    return _constant(Factory("new_empty", options, like=input), shape, 0)


def new_full(
    input: Tensor, size: Ints, fill_value: Scalar | Tensor, **options: Unpack[Options]
) -> Tensor:
    """One value, with this tensor's dtype and device."""
    shape, value = as_shape("new_full", (size,)), as_number("new_full", "fill_value", fill_value)
    return _constant(Factory("new_full", options, like=input), shape, value)


def new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`, with this tensor's dtype and device."""
    new = Factory("new_tensor", options, like=input)
    return new.finish(_copied("new_tensor", data, new.dtype, new.device))


def eye(
    n: int, m: int | None = None, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal and zeros elsewhere."""
    new = Factory("eye", options, out)
    shape = check_shape("eye", (as_int("eye", n), as_int("eye", n if m is None else m)))
    if 0 in shape:
        return _constant(new, shape, 0)
    where = place(new.device, new.dtype)
    check_fits("eye", shape, where)
    result = wrap(where.backend.run("eye", *shape, new.dtype.host), where)
    return new.finish(bounded(result, (0, 1)))


def construct(name: str, args: tuple[Any, ...], dtype: DType, device: Where) -> Tensor:
    """PyTorch's older constructors, which take sizes, a `Size`, data, or a tensor to alias."""
    first = args[0] if args else 0
    if len(args) > 1 or isinstance(first, int | np.integer | Size):
        return filled(name, as_shape(name, args or (0,)), 0, dtype, as_device(device))
    if isinstance(first, float | complex):
        raise TypeError(f"{name}: expected sizes or a sequence, got {first}. Use tensor({first}).")
    if not isinstance(first, Tensor):
        return _shared(name, first, dtype, device, None)
    if first.dtype is not dtype:
        raise TypeError(f"{name}: expected a tensor of {dtype}, got {first.dtype}. Use .to().")
    return graph.view("alias", first.to(device), lambda layout: layout)


def _count(start: float, end: float, step: float) -> int:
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
def _steps(
    first: float, limit: float, pace: float, where: Place
) -> tuple[int, float, tuple[int, int] | None]:
    """The length and step of an `arange`, and its least and greatest values if all are whole."""
    dtype = where.dtype
    check_kind("arange", dtype, "uif")
    count = _count(first, limit, pace)
    if dtype.category == 1:
        # PyTorch truncates the arguments, and for int64 counts again afterwards.
        if not 1 <= abs(pace) < math.inf:
            raise ValueError(f"arange: a step of {pace} is no step for {dtype}")
        first, pace = int(first), int(pace)
        count = _count(first, int(limit), pace) if dtype is dtypes.int64 else count
    pace = pace if count > 1 else 1
    last = first + (count - 1) * pace
    low, high = (first, last) if first < last else (last, first)
    if dtype.category == 1:
        widest = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64
        least, most = dtypes.INTEGER_RANGE[widest]
        if count and not least <= low <= high <= most:
            raise RuntimeError(f"arange: values from {first} to {last} overflow {widest}")
    check_fits("arange", (count,), where)
    whole = dtype.category == 1 or (first % 1 == pace % 1 == 0 and max(-low, high) < 2**53)
    return count, pace, (int(low), int(high)) if whole else None


def arange(
    start: float | Tensor | None = None,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`start`, `start + step` and so on, short of `end`. A single argument is `end`.

    Each value is computed on its own and rounded once, so errors do not add up.

    >>> mp.arange(1, 2.5, 0.5).tolist()
    [1.0, 1.5, 2.0]
    """
    if start is None or end is None:
        start, end = 0, start if end is None else end
    first = as_exact_real("arange", "start", start)
    limit, pace = as_exact_real("arange", "end", end), as_exact_real("arange", "step", step)
    whole = isinstance(first, int) and isinstance(limit, int) and isinstance(pace, int)
    new = Factory("arange", options, out, dtype=dtypes.int64 if whole else None)
    where = place(new.device, new.dtype)
    count, pace, bounds = _steps(first, limit, pace, where)
    if bounds is None:  # A GPU lacks the float64 that fractional steps need.
        values = NUMPY.run("ramp", float(first), float(pace), count, new.dtype.host)
        return new.finish(from_host(values, new.device))
    array = where.backend.run("arange", int(first), int(pace), count, new.dtype.host)
    return new.finish(bounded(wrap(array, where), bounds))


def _spaced(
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
    shape = check_shape(name, (as_int(name, steps),))
    check_fits(name, shape, place(new.device, new.dtype))
    if new.dtype.category == 1 and base is None:
        for value in (start, end):
            dtypes.fitted(name, value, new.dtype)
        start, end = int(start.real), int(end.real)
    values = NUMPY.run("spaced", start, end, shape[0], base, new.dtype.host)
    return new.finish(from_host(values, new.device))


def linspace(
    start: Scalar | Tensor,
    end: Scalar | Tensor,
    steps: int,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`steps` evenly spaced values, of which the first is `start` and the last is `end`.

    >>> mp.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    return _spaced("linspace", (start, end), steps, None, out, options)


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
    return _spaced("logspace", (start, end), steps, as_real("logspace", "base", base), out, options)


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


def _triangle(
    name: str, row: int, col: int, offset: int, options: Options, *, lower: bool
) -> Tensor:
    new = Factory(name, options, dtype=dtypes.int64)
    check_kind(name, new.dtype, "ui")
    rows, columns = as_int(name, row), as_int(name, col)
    for size in (rows, columns):
        dtypes.fitted(name, check_shape(name, (size,))[0] - 1, new.dtype)
    offset = max(-rows, min(as_int(name, offset), columns))
    top, bottom = (max(0, -offset), rows) if lower else (0, min(rows, columns - offset))
    wide = place(CPU, dtypes.int64)
    used = bottom - top if columns else 0
    check_fits(name, (2, used * min(used, columns) // 2 + used), wide)
    lines = np.arange(top, top + used)
    edge = np.clip(lines + (offset + lower), 0, columns)
    counts = edge if lower else columns - edge
    check_fits(name, (2, int(counts.sum(dtype=float))), wide)
    indices = np.empty((2, counts.sum()), new.dtype.host)
    indices[0] = np.repeat(lines, counts)
    row_ends = edge if lower else columns
    indices[1] = np.arange(indices.shape[1]) + np.repeat(row_ends - counts.cumsum(), counts)
    return new.finish(from_host(indices, new.device))


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and below a diagonal."""
    return _triangle("tril_indices", row, col, offset, options, lower=True)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and above a diagonal."""
    return _triangle("triu_indices", row, col, offset, options, lower=False)


class Methods:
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
