"""Joining tensors into one, cutting one into views, and giving several the same dimensions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, overload

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes, graph
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.devices import CPU, Device, Place, place
from mpsarray.core.dispatch import call, lowered
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.layout import sliced
from mpsarray.core.shapes import Size, as_dim, as_int, as_ints, broadcast, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, known_bounds
from mpsarray.core.writes import deliver
from mpsarray.ops._applying import on_cpu

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_shapes",
    "broadcast_tensors",
    "cat",
    "chunk",
    "concat",
    "concatenate",
    "hstack",
    "split",
    "stack",
    "tensor_split",
    "unbind",
    "vstack",
]

_VIEW_BYTES = 256
"""The least memory that a view takes, even an empty one."""


def keep_bounds(result: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """Note the range of a new tensor whose elements all come from `sources`."""
    ends: list[int] = []
    for source in sources:
        if (bounds := known_bounds(source)) is None:
            return result
        ends += bounds
    return bounded(result, (min(ends), max(ends)))


def _listed(
    name: str, tensors: Sequence[Tensor], error: type[Exception] = RuntimeError
) -> list[Tensor]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}"
        )
    if not tensors:
        raise error(f"{name}: expected at least one tensor")
    return list(tensors)


class _Joint(NamedTuple):
    """All that follows from the shapes and places of the tensors to be joined."""

    shape: Shape
    dim: int
    dtype: dtypes.DType
    device: Device
    alike: bool
    """Whether all have that dtype, and none is empty."""


def _stacked(shapes: Sequence[Shape], dim: int) -> tuple[Shape, int]:
    first = shapes[0]
    dim = as_dim("stack", dim, len(first) + 1)
    for shape in shapes:
        if shape != first:
            raise RuntimeError(f"stack: shapes {first} and {shape} differ")
    return (*first[:dim], len(shapes), *first[dim:]), dim


def _chained(name: str, shapes: Sequence[Shape], dim: int) -> tuple[Shape, int]:
    if () in shapes:
        raise RuntimeError(f"{name}: tensor {shapes.index(())} is 0-d, and cannot be concatenated")
    # As in PyTorch, an empty vector may stand beside tensors of any shape.
    shapes = [shape for shape in shapes if shape != (0,)]
    if not shapes:
        return (0,), 0
    first, total = shapes[0], 0
    dim = as_dim(name, dim, len(first))
    before, after = first[:dim], first[dim + 1 :]
    for shape in shapes:
        if len(shape) != len(first) or shape[:dim] != before or shape[dim + 1 :] != after:
            raise RuntimeError(
                f"{name}: shapes {first} and {shape} must match except in dimension {dim}"
            )
        total += shape[dim]
    return (*before, total, *after), dim


@lru_cache(maxsize=256)
def _joint(name: str, dim: int, *parts: Any) -> _Joint:
    """`parts` has the shape of each tensor, then its place."""
    shapes: tuple[Shape, ...] = parts[::2]
    shape, dim = _stacked(shapes, dim) if name == "stack" else _chained(name, shapes, dim)
    dtype, device = parts[1].dtype, CPU
    places: dict[Place, None] = dict.fromkeys(parts[1::2])
    for own in places:
        dtype = dtypes.promote_types(dtype, own.dtype)
        device = own.device if device is CPU else device
    check_fits(name, check_shape(name, shape), place(device, dtype))
    alike = all(own.dtype is dtype for own in places) and not any(0 in own for own in shapes)
    return _Joint(shape, dim, dtype, device, alike)


def _part(dim: int, item: int | slice) -> graph.Rule:
    return lambda g: graph.view("split", g, sliced, dim, item)


def _edges(name: str, tensors: list[Tensor], dim: int) -> Iterator[graph.Edge]:
    start = 0
    for at, tensor in enumerate(tensors):
        shape = tensor._layout.shape
        if name == "stack":
            yield tensor, _part(dim, at)
        elif shape == (0,):
            yield tensor, lambda g: g.new_zeros(0)
        else:
            yield tensor, _part(dim, slice(start, start + shape[dim]))
            start += shape[dim]


def _joined(name: str, tensors: list[Tensor], dim: int, out: Tensor | None) -> Tensor:
    """The tensors, promoted, and joined along a new dimension if `name` is "stack"."""
    described: list[Any] = []
    tracked = False
    for tensor in tensors:
        storage = expect(name, tensor)._storage
        described += tensor._layout.shape, storage.place
        tracked = tracked or storage.tracked
    shape, dim, dtype, device, alike = _joint(name, as_int(name, dim), *described)
    if 0 in shape:
        result = filled(name, shape, 0, dtype, device)
    else:
        parts = tensors if alike else [t.to(dtype) for t in tensors if 0 not in t._layout.shape]
        primitive = "stack" if name == "stack" else "cat"
        if device is CPU:
            result = on_cpu(NUMPY.run(primitive, lowered(parts, NUMPY), dim, shape), dtype)
        else:
            result = keep_bounds(
                call(primitive, parts, dim, shape, dtype=dtype, device=device), parts
            )
    if tracked:
        graph.track(name, result, *_edges(name, tensors, dim))
    return result if out is None else deliver(name, result, out)


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Join tensors end to end along a dimension that they have.

    >>> mp.cat([mp.zeros(2, 3), mp.zeros(2, 1)], dim=1).shape
    mpsarray.Size([2, 4])
    """
    return _joined("cat", _listed("cat", tensors, ValueError), dim, out)


@numpy_keywords
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    return _joined("stack", _listed("stack", tensors), dim, out)


def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension."""
    parts = [atleast_1d(expect("hstack", tensor)) for tensor in _listed("hstack", tensors)]
    return _joined("hstack", parts, int(parts[0].ndim > 1), out)


def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join tensors along their first dimension, with each vector as a row."""
    parts = [atleast_2d(expect("vstack", tensor)) for tensor in _listed("vstack", tensors)]
    return _joined("vstack", parts, 0, out)


def _length(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    """The dimension to cut, and its size."""
    shape = expect(name, input)._layout.shape
    if not shape:
        raise (IndexError if name == "unbind" else RuntimeError)(f"{name}: cannot cut a 0-d tensor")
    dim = as_dim(name, dim, len(shape))
    return dim, shape[dim]


def _check_pieces(name: str, count: int) -> None:
    NUMPY.check_fits(name, (count,), count * _VIEW_BYTES)


def _cut(name: str, input: Tensor, dim: int, ends: Sequence[int]) -> tuple[Tensor, ...]:
    """The views between consecutive `ends`."""
    _check_pieces(name, len(ends) - 1)
    pairs = itertools.pairwise(ends)
    return tuple([graph.view(name, input, sliced, dim, slice(*pair)) for pair in pairs])


def _count(name: str, value: Any) -> int:
    count = as_int(name, value)
    if count < 1:
        raise RuntimeError(f"{name}: expected a positive number of pieces, got {count}")
    return count


@numpy_keywords
def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of one size along `dim`, of which the last may be smaller, or of the listed sizes."""
    dim, length = _length("split", tensor, dim)
    if type(split_size_or_sections) is not int and isinstance(split_size_or_sections, Sequence):
        sizes = as_ints("split", split_size_or_sections)
        if min(sizes, default=0) < 0 or sum(sizes) != length:
            raise RuntimeError(f"split: sizes {sizes} do not divide up a dimension of {length}")
        return _cut("split", tensor, dim, [0, *itertools.accumulate(sizes)])
    size = as_int("split", split_size_or_sections)
    if size < (1 if length else 0):
        raise RuntimeError(f"split: cannot cut a dimension of {length} into pieces of {size}")
    return _cut("split", tensor, dim, range(0, length + size, size) if length else (0, 0))


@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size along `dim`, of which the last may be smaller."""
    dim, length = _length("chunk", input, dim)
    count = _count("chunk", chunks)
    if not length:
        return tensor_split(input, count, dim)
    size = -(-length // count)
    return _cut("chunk", input, dim, range(0, length + size, size))


@numpy_keywords
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """A number of views whose sizes along `dim` differ by at most one, or those between indices."""
    name = "tensor_split"
    dim, length = _length(name, input, dim)
    given: list[Any] = [arg for arg in (indices_or_sections, sections, indices) if arg is not None]
    if len(given) != 1:
        raise TypeError(f"{name}: expected either a number of sections or indices")
    [cuts] = given
    if isinstance(cuts, Tensor) and (cuts.dtype.category != 1 or cuts.ndim > 1):
        raise RuntimeError(f"{name}: expected integers, got {cuts.dtype} of shape {cuts.shape}")
    cuts = cuts.tolist() if hasattr(cuts, "tolist") else cuts
    if isinstance(cuts, Sequence):
        return _cut(name, input, dim, [0, *as_ints(name, cuts), length])
    count = _count(name, cuts)
    _check_pieces(name, count)
    size, larger = divmod(length, count)
    return _cut(name, input, dim, [at * size + min(at, larger) for at in range(count + 1)])


@numpy_keywords
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension."""
    dim, length = _length("unbind", input, dim)
    _check_pieces("unbind", length)
    return tuple([graph.view("unbind", input, sliced, dim, at) for at in range(length)])


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that all of `shapes` broadcast to."""
    given = [as_ints("broadcast_shapes", shape) for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise ValueError(f"broadcast_shapes: a size is negative in {given}")
    return Size(broadcast("broadcast_shapes", *given))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they all broadcast to."""
    name = "broadcast_tensors"
    shape = broadcast(name, *[expect(name, tensor)._layout.shape for tensor in tensors])
    return tuple([tensor.expand(size=shape) for tensor in tensors])


class _AtLeast(Protocol):
    @overload
    def __call__(self, tensor: Tensor, /) -> Tensor: ...
    @overload
    def __call__(self, tensors: Sequence[Tensor], /) -> tuple[Tensor, ...]: ...
    @overload
    def __call__(self, first: Tensor, second: Tensor, /, *more: Tensor) -> tuple[Tensor, ...]: ...


def _at_least(*keys: Any) -> _AtLeast:
    """The op that indexes a tensor of too few dimensions by the key for its number of them."""
    name = f"atleast_{len(keys)}d"

    def deepened(tensor: Tensor) -> Tensor:
        rank = len(expect(name, tensor)._layout.shape)
        return tensor[keys[rank]] if rank < len(keys) else tensor

    def op(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        return tuple(map(deepened, given)) if isinstance(given, tuple | list) else deepened(given)

    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"One tensor or several, each viewed with dimensions of size 1 up to {len(keys)}."
    return op


atleast_1d = _at_least(None)
atleast_2d = _at_least((None, None), None)
atleast_3d = _at_least((None, None, None), (None, ..., None), (..., None))
concat = concatenate = cat


class Methods:
    chunk = chunk
    tensor_split = tensor_split
    unbind = unbind

    @numpy_keywords
    def split(self: Any, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """`mpsarray.split`, whose size PyTorch's method names differently."""
        return split(self, split_size, dim)
