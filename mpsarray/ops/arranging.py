"""Copies of a tensor with its elements moved, repeated, or kept only in a triangle or diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, Shape
from mpsarray.core import dtypes, graph
from mpsarray.core.copies import filled, gathered
from mpsarray.core.devices import CPU, Place, place
from mpsarray.core.dispatch import device_of
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.layout import indexed
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dim, as_dims, as_int, as_ints, check_shape, given_ints
from mpsarray.core.storage import Tensor, check_fits, expect, from_host, host, on, shape_of
from mpsarray.core.writes import assign, deliver
from mpsarray.ops import _picks
from mpsarray.ops._applying import applied
from mpsarray.ops.joining import keep_bounds
from mpsarray.ops.masking import as_filler
from mpsarray.ops.views import Ints

__all__ = [
    "diag",
    "diag_embed",
    "flip",
    "fliplr",
    "flipud",
    "ravel",
    "repeat_interleave",
    "roll",
    "rot90",
    "tile",
    "tril",
    "triu",
]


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
        result = _picks.take(name, input, _picks.key_at(len(shape), dim, index))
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


class Methods:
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
