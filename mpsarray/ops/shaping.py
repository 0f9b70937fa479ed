"""Copies of tensors: joined, moved, repeated, extended, or cut to a triangle or diagonal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, Shape, stretched
from mpsarray.core import dtypes, graph
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled, gathered
from mpsarray.core.devices import CPU, Device, Place, place
from mpsarray.core.dispatch import call, device_of, lowered
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.layout import indexed, sliced
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import (
    Size,
    as_dim,
    as_dims,
    as_int,
    as_ints,
    broadcast,
    check_shape,
    given_ints,
)
from mpsarray.core.storage import (
    Tensor,
    check_fits,
    expect,
    from_host,
    host,
    known_bounds,
    on,
    shape_of,
)
from mpsarray.core.writes import assign, deliver
from mpsarray.ops import indexing
from mpsarray.ops._applying import applied, on_cpu
from mpsarray.ops.scatter import as_filler
from mpsarray.ops.views import Ints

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
    "diag",
    "diag_embed",
    "flip",
    "fliplr",
    "flipud",
    "hstack",
    "ravel",
    "repeat_interleave",
    "roll",
    "rot90",
    "split",
    "stack",
    "tensor_split",
    "tile",
    "tril",
    "triu",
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


def ravel(input: Tensor) -> Tensor:
    """A contiguous vector of the elements: a view if they are contiguous already, else a copy."""
    return expect("ravel", input).contiguous().view(-1)


@lru_cache(maxsize=1024)
def _mirrored(layout: Layout, name: str, dims: tuple[int, ...]) -> Layout:
    """`layout` run backward along `dims`, which this checks."""
    dims = as_dims(name, dims, len(layout.shape))
    steps = [-1 if dim in dims else 1 for dim in range(len(layout.shape))]
    return indexed(layout, tuple([slice(None, None, step) for step in steps]))


def flip(input: Tensor, *along: Ints, dims: Ints | None = None) -> Tensor:
    """A copy in reverse order along `dims`. For a view, slice with a negative step."""
    storage, axes = expect("flip", input)._storage, given_ints("flip", along, dims)
    result = gathered("flip", on(storage, _mirrored(input._layout, "flip", axes)))
    return graph.track("flip", result, (input, lambda g: flip(g, dims=axes)))


def _matrix_shape(name: str, input: Tensor, rank: int = 2) -> Shape:
    shape = expect(name, input)._layout.shape
    if len(shape) < rank:
        raise RuntimeError(f"{name}: expected {rank} or more dimensions, got shape {shape}")
    return shape


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    _matrix_shape("fliplr", input)
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    _matrix_shape("flipud", input, 1)
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of `dims` toward the second."""
    plane = as_dims("rot90", dims, len(_matrix_shape("rot90", input)))
    if len(plane) != 2:
        raise RuntimeError(f"rot90: expected two dimensions to turn, got {dims}")
    turns = as_int("rot90", k) % 4
    mirrored = graph.view(
        "rot90", input, _mirrored, "rot90", ((), plane[1:], plane, plane[:1])[turns]
    )
    return (mirrored.transpose(*plane) if turns % 2 else mirrored)._dense_clone()


def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """A copy shifted along `dims`, or in row-major order. What leaves one end enters the other.

    >>> mp.tensor([1, 2, 3, 4]).roll(1).tolist()
    [4, 1, 2, 3]
    """
    shape, steps = shape_of("roll", input), as_ints("roll", shifts)
    axes = () if dims is None else as_ints("roll", dims)
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(f"roll: shifts {steps} and dims {axes} differ in length")
    if not axes:
        return graph.untie(roll(input.reshape(-1), steps, 0).view(size=shape))
    steps, along = _turns(shape, steps, axes)
    if 0 in shape:
        return input._dense_clone()
    result = _moved("roll", "roll", shape, input, steps, along)
    return graph.track("roll", result, (input, lambda g: roll(g, [-n for n in steps], along)))


@lru_cache(maxsize=1024)
def _turns(shape: Shape, steps: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The steps and dimensions of a roll, as the least numbers that are not negative."""
    if not shape:
        raise IndexError(f"roll: a 0-d tensor has no dimension {axes[0]}")
    along = tuple([as_dim("roll", axis, len(shape)) for axis in axes])
    return tuple([step % (shape[dim] or 1) for step, dim in zip(steps, along, strict=True)]), along


@lru_cache(maxsize=1024)
def _check_room(name: str, shape: Shape, where: Place) -> None:
    check_fits(name, check_shape(name, shape), where)


def _moved(name: str, primitive: str, shape: Shape, input: Tensor, *args: Ints) -> Tensor:
    """The result, of `shape`, of a primitive that only copies elements of `input`."""
    where = input._storage.place
    _check_room(name, shape, where)
    result = applied(primitive, input, where.dtype, *args)
    return keep_bounds(result, (input,)) if where.dtype.category == 1 else result


@lru_cache(maxsize=1024)
def _repeated_shape(name: str, own: Shape, counts: Shape, where: Place) -> Shape:
    if min(counts, default=0) < 0:
        raise RuntimeError(f"{name}: cannot repeat a negative number of times, in {counts}")
    sizes = (1,) * (len(counts) - len(own)) + own
    shape = tuple([n * size for n, size in zip(counts, sizes, strict=True)])
    _check_room(name, shape, where)
    return shape


@lru_cache(maxsize=1024)
def _interleaved(layout: Layout, counts: Shape) -> Layout:
    """`layout` with a dimension of repeats before each of its own, and none of size 1."""
    own = [(1, 0)] * (len(counts) - len(layout.shape)) + list(zip(*layout[:2], strict=True))
    pairs = zip([(n, 0) for n in counts], own, strict=True)
    dims = [dim for pair in pairs for dim in pair if dim[0] != 1]
    return Layout(tuple([n for n, _ in dims]), tuple([s for _, s in dims]), layout.offset)


def _repeated(name: str, input: Tensor, counts: Shape) -> Tensor:
    """`input`, given leading dimensions of size 1, repeated whole."""
    shape = _repeated_shape(name, input._layout.shape, counts, input._storage.place)
    return graph.untie(
        graph.view(name, input, _interleaved, counts)._dense_clone().view(size=shape)
    )


def repeat(input: Tensor, *sizes: Ints, repeats: Ints | None = None) -> Tensor:
    """Copies of the whole tensor side by side: a count for each dimension, and any leading ones."""
    counts = given_ints("repeat", sizes, repeats)
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: {counts} are too few counts for shape {input._layout.shape}")
    return _repeated("repeat", input, counts)


def tile(input: Tensor, *sizes: Ints, dims: Ints | None = None) -> Tensor:
    """`Tensor.repeat`, in which leading dimensions that have no count stay as they are."""
    counts = given_ints("tile", sizes, dims)
    missing = len(shape_of("tile", input)) - len(counts)
    return _repeated("tile", input, (1,) * missing + counts)


def _repeated_each(name: str, input: Tensor, count: int, dim: int) -> Tensor:
    if count < 0:
        raise RuntimeError(f"{name}: cannot repeat {count} times")
    sizes = input._layout.shape
    shape = (*sizes[:dim], sizes[dim] * count, *sizes[dim + 1 :])
    if 0 in shape:
        result = filled(name, shape, 0, input.dtype, input.device)
    else:
        result = _moved(name, "repeat_each", shape, input, count, dim)
    split = (sizes[dim], count)
    return graph.track(name, result, (input, lambda g: g.unflatten(dim, split).sum(dim + 1)))


def _counts(name: str, repeats: Tensor) -> HostArray:
    check_kind(name, repeats.dtype, "ui")
    if repeats.ndim > 1:
        raise RuntimeError(
            f"{name}: expected a vector of repeats, got shape {repeats._layout.shape}"
        )
    check_fits(name, repeats._layout.shape, place(CPU, dtypes.int64))
    counts = host(repeats).reshape(-1)
    if counts.min(initial=0) < 0:
        raise RuntimeError(f"{name}: cannot repeat {counts.min()} times")
    total = int(counts.sum(dtype=np.float64))  # An integer sum could wrap around.
    check_fits(name, check_shape(name, (total,)), place(CPU, dtypes.int64))
    return counts.astype(np.int64)


@numpy_keywords
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element. Waits for a tensor of repeats.

    Given repeats alone, it repeats their positions.

    >>> mp.tensor([7, 8]).repeat_interleave(mp.tensor([1, 3])).tolist()
    [7, 8, 8, 8]
    """
    name = "repeat_interleave"
    if repeats is None:
        check_fits(name, expect(name, input)._layout.shape, place(CPU, dtypes.int64))
        positions = from_host(np.arange(input.numel()), input.device)
        return repeat_interleave(positions, input, output_size=output_size).to(input.dtype)
    if dim is None:
        input, dim = expect(name, input).reshape(-1), 0
    shape = shape_of(name, input)
    if not shape:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}")
    dim = as_dim(name, dim, len(shape))
    counts = _counts(name, repeats) if isinstance(repeats, Tensor) else [as_int(name, repeats)]
    input = input.to(device_of((input, repeats)))
    if len(counts) == 1:
        result = _repeated_each(name, input, int(counts[0]), dim)
    elif len(counts) == shape[dim]:
        index = from_host(np.repeat(np.arange(shape[dim]), counts), CPU)
        result = indexing.take(name, input, indexing.key_at(len(shape), dim, index))
    else:
        raise RuntimeError(f"{name}: {len(counts)} repeats do not fit dimension {dim} of {shape}")
    if output_size is not None and as_int(name, output_size) != result.shape[dim]:
        raise RuntimeError(f"{name}: output_size is {output_size}, not {result.shape[dim]}")
    return result


def _triangle(name: str, input: Tensor, diagonal: int) -> Tensor:
    shape = _matrix_shape(name, input)
    diagonal = max(-shape[-2], min(as_int(name, diagonal), shape[-1]))
    if 0 in shape:
        return input._dense_clone()
    where = input._storage.place
    _check_room(name, shape, where)
    result = applied("triangle", input, where.dtype, diagonal, name == "tril")
    return graph.track(name, result, (input, lambda g: _triangle(name, g, diagonal)))


def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Each matrix with zeros above a diagonal, counted upward from the main one."""
    return deliver("tril", _triangle("tril", input, diagonal), out)


def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Each matrix with zeros below a diagonal, counted upward from the main one."""
    return deliver("triu", _triangle("triu", input, diagonal), out)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in `dim1` and `dim2`, zero but for the last dimension of `input` on a diagonal."""
    name = "diag_embed"
    shape, offset = shape_of(name, input), as_int(name, offset)
    if not shape:
        raise IndexError(f"{name}: a 0-d tensor has no dimension to lay on a diagonal")
    sizes = list(shape[:-1])
    for dim in sorted(as_dims(name, (dim1, dim2), len(shape) + 1)):
        sizes.insert(dim, shape[-1] + abs(offset))
    result = filled(name, tuple(sizes), 0, input.dtype, input.device)
    assign(name, result.diagonal(offset, dim1, dim2), input)
    return result


def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of that diagonal of a matrix."""
    shape = shape_of("diag", input)
    if len(shape) not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got shape {shape}")
    result = (
        diag_embed(input, diagonal) if len(shape) == 1 else input.diagonal(diagonal)._dense_clone()
    )
    return deliver("diag", result, out)


def fill_diagonal_(input: Tensor, fill_value: Scalar, wrap: bool = False) -> Tensor:
    """Set the main diagonal to a number. With `wrap`, it starts again in a tall matrix."""
    name = "fill_diagonal_"
    shape, value = _matrix_shape(name, input), as_filler(name, fill_value, input)
    if len(shape) > 2 and len(set(shape)) > 1:
        raise RuntimeError(f"{name}: expected a matrix or equal sizes, got shape {shape}")
    rest = input
    if wrap and shape[0] > shape[1] > 0:
        squares = input.unfold(0, shape[1], shape[1] + 1)
        assign(name, squares.diagonal(0, 1, 2), value)
        rest = input[len(squares) * (shape[1] + 1) :]
    while rest.ndim > 1:
        rest = rest.diagonal()
    assign(name, rest, value)
    return input


def extended(name: str, input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """`input` between mirror images of its ends, copies of its edges, its other ends, or zeros."""
    size = input.shape[dim]
    reach = {"constant": 2**63, "replicate": size << 63, "reflect": size - 1, "circular": size}
    if str(mode) not in reach:
        raise NotImplementedError(
            f"{name}: the padding mode must be in {list(reach)}, got {mode!r}"
        )
    if max(before, after) > reach[mode]:
        raise RuntimeError(
            f"{name}: {size} elements are too few for {mode} padding of {max(before, after)}"
        )
    axis = dim % input.ndim

    def part(source: Tensor, *bounds: int | None) -> Tensor:
        return graph.view(name, source, sliced, axis, slice(*bounds))

    if mode == "reflect":
        ends = [part(input, before, 0, -1), part(input, -2, -2 - after, -1)]
    elif mode == "circular":
        ends = [part(input, size - before, size), part(input, after)]
    else:
        edges = input if mode == "replicate" and size else input.new_zeros((1,) * input.ndim)
        shape = input._layout.shape
        ends = [
            graph.view(name, edge, stretched, (*shape[:axis], count, *shape[axis + 1 :]))
            for edge, count in ((part(edges, 1), before), (part(edges, -1, None), after))
        ]
    return cat([ends[0], input, ends[1]], axis)


class Methods:
    chunk = chunk
    tensor_split = tensor_split
    unbind = unbind

    @numpy_keywords
    def split(self: Any, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """`mpsarray.split`, whose size PyTorch's method names differently."""
        return split(self, split_size, dim)

    diag = diag
    diag_embed = diag_embed
    fill_diagonal_ = fill_diagonal_
    flip = flip
    fliplr = fliplr
    flipud = flipud
    ravel = ravel
    repeat = repeat
    repeat_interleave = repeat_interleave
    roll = roll
    rot90 = rot90
    tile = tile
    tril, tril_ = tril, inplace(tril)
    triu, triu_ = triu, inplace(triu)
