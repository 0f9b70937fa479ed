"""New tensors, from data or from one value.

Besides their own arguments, these ops take `dtype`, `device`, `requires_grad`, `layout`,
`pin_memory` and `memory_format`.
"""

from __future__ import annotations

from typing import Any, Self, Unpack

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes, graph
from mpsarray.core.arrays import sharing
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import converted, filled
from mpsarray.core.devices import Device, as_device, place
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.formats import in_logical_order
from mpsarray.core.shapes import Size, as_int, check_shape
from mpsarray.core.storage import Tensor, check_fits, from_host, shape_of, wrap
from mpsarray.ops._factory import Factory, Options, as_shape
from mpsarray.ops._nested import as_array, from_nested
from mpsarray.ops.interop import from_dlpack
from mpsarray.ops.rules import as_number
from mpsarray.ops.views import Ints

__all__ = [
    "as_tensor",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "tensor",
    "zeros",
    "zeros_like",
]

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
