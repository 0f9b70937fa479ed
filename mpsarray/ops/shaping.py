"""Copies of tensors: joined, moved, repeated, extended, or cut to a triangle or diagonal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.keys import WHOLE
from mpsarray.backends.protocol import Array, HostArray
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core import dtypes, graph
from mpsarray.core.autocast import keeps_dtype
from mpsarray.core.copies import make_full
from mpsarray.core.devices import CPU, place
from mpsarray.core.dtypes import Scalar, get_default_dtype
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.layout import expand_layout, index_layout, shift_layout
from mpsarray.core.levels import lift
from mpsarray.core.moves import CAT, STACK, Move
from mpsarray.core.nodes import Patch
from mpsarray.core.op import Plan, Result, apply
from mpsarray.core.promotion import check_kind, common_dtype
from mpsarray.core.shapes import MAX_RANK, as_dim, as_dims, as_int, as_ints, check_shape, given_ints
from mpsarray.core.storage import Spec, Tensor, check_fits, expect, from_host, host, shape_of
from mpsarray.core.writes import assign, deliver
from mpsarray.ops.creation import meshgrid
from mpsarray.ops.indexing import key_at, take
from mpsarray.ops.scatter import as_filler
from mpsarray.ops.views import Ints, atleast_1d, atleast_2d, atleast_3d

__all__ = [
    "block_diag", "cartesian_prod", "cat", "column_stack", "combinations", "concat", "concatenate",
    "diag", "diag_embed", "diagflat", "dstack", "flip", "fliplr", "flipud", "hstack",
    "repeat_interleave", "roll", "rot90", "row_stack", "stack", "tile", "tril", "triu", "vander",
    "vstack",
]  # fmt: skip


def as_list(
    name: str, tensors: Sequence[Tensor], error: type[Exception] = RuntimeError
) -> list[Tensor]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}"
        )
    if not tensors:
        raise error(f"{name}: expected at least one tensor")
    return list(tensors)


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Concatenate tensors along an existing dimension.

    Args:
        tensors: Their shapes are equal, except in `dim`.

    >>> mp.cat([mp.zeros(2, 3), mp.zeros(2, 1)], dim=1).shape
    mpsarray.Size([2, 4])
    """
    return apply(CAT, as_list("cat", tensors, ValueError), dim, out=out)


@numpy_keywords
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Join tensors along a new dimension.

    Args:
        tensors: They all have one shape.
        dim: The position of the new dimension, whose size is `len(tensors)`.

    >>> mp.stack([mp.tensor([1, 2]), mp.tensor([3, 4])], dim=1).tolist()
    [[1, 3], [2, 4]]
    """
    return apply(STACK, as_list("stack", tensors), dim, out=out)


def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension."""
    parts = [atleast_1d(expect("hstack", tensor)) for tensor in as_list("hstack", tensors)]
    return apply(CAT.named("hstack"), parts, int(parts[0].ndim > 1), out=out)


def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join tensors along their first dimension, with each vector as a row."""
    parts = [atleast_2d(expect("vstack", tensor)) for tensor in as_list("vstack", tensors)]
    return apply(CAT.named("vstack"), parts, 0, out=out)


concat = concatenate = cat


def _locate(tensor: Tensor, layout: Layout) -> tuple[Array, Layout]:
    return tensor._storage.array, shift_layout(layout, tensor._layout.offset)


class _ViewCopy(Move):
    """A dense copy, perhaps reshaped, of the view of its input that is its first parameter."""

    def prepare(self, plan: Plan) -> None:
        layout, backend = plan.params[0], plan.place.backend
        plan.backend, plan.params, plan.loads = backend, [], [(0, _locate, layout)]
        gather = backend.bind("gather")
        plan.run = lambda view: gather(*view)
        plan.is_exact = layout.shape == plan.stored.shape


def _infer_flip(name: str, input: Spec, dims: Shape) -> Result:
    dims = as_dims(name, dims, input.ndim)
    key = tuple([slice(None, None, -1 if dim in dims else 1) for dim in range(input.ndim)])
    return Result(input.shape, input.dtype, layout=index_layout(input.layout, key), dims=dims)


FLIP = _ViewCopy("flip", "input", _infer_flip, vjp=(lambda g, dims: g.flip(dims),), kernel="gather")


def flip(input: Tensor, *along: Ints, dims: Ints | None = None) -> Tensor:
    """A copy in reverse order along `dims`. For a view, slice with a negative step."""
    return apply(FLIP, input, given_ints("flip", along, dims))


def _check_rank(name: str, shape: Shape, rank: int = 2) -> Shape:
    if len(shape) < rank:
        raise RuntimeError(f"{name}: expected {rank} or more dimensions, got shape {shape}")
    return shape


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    _check_rank("fliplr", shape_of("fliplr", input))
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    _check_rank("flipud", shape_of("flipud", input), 1)
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of `dims` toward the second."""
    plane = as_dims("rot90", dims, len(_check_rank("rot90", shape_of("rot90", input))))
    if len(plane) != 2:
        raise RuntimeError(f"rot90: expected two dimensions to turn, got {dims}")
    turns = as_int("rot90", k) % 4
    turned = input.transpose(*plane) if turns % 2 else input
    return apply(FLIP.named("rot90"), turned, ((), plane[:1], plane, plane[1:])[turns])


def _infer_roll(name: str, input: Spec, shifts: Ints, dims: Ints) -> Result:
    shape, steps, axes = input.shape, as_ints(name, shifts), as_ints(name, dims)
    if len(steps) != len(axes):
        raise RuntimeError(f"{name}: shifts {steps} and dims {axes} differ in length")
    if not shape:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {axes[0]}")
    axes = tuple([as_dim(name, axis, len(shape)) for axis in axes])
    steps = tuple([step % (shape[axis] or 1) for step, axis in zip(steps, axes, strict=True)])
    return Result(shape, input.dtype, shifts=steps, dims=axes)


ROLL = Move(
    "roll", "input", _infer_roll, vjp=(lambda g, shifts, dims: g.roll([-n for n in shifts], dims),)
)


def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """A copy shifted along `dims`, or in row-major order. What leaves one end enters the other.

    >>> mp.tensor([1, 2, 3, 4]).roll(1).tolist()
    [4, 1, 2, 3]
    """
    if type(dims) is int or (dims is not None and as_ints("roll", dims)):
        return apply(ROLL, input, shifts, dims)
    return graph.own(apply(ROLL, expect("roll", input).reshape(-1), shifts, 0).view_as(input))


def _interleave(layout: Layout, counts: Shape, is_inner: bool) -> Layout:
    """`layout` with a dimension of repeats beside each of its own, and none of size 1."""
    own = [(1, 0)] * (len(counts) - len(layout.shape)) + list(zip(*layout[:2], strict=True))
    pairs = zip([(n, 0) for n in counts], own, strict=True)
    dims = [dim for pair in pairs for dim in (pair[::-1] if is_inner else pair) if dim[0] != 1]
    return Layout(tuple([n for n, _ in dims]), tuple([s for _, s in dims]), layout.offset)


def _infer_repeat(name: str, input: Spec, counts: Shape, is_inner: bool = False) -> Result:
    if len(counts) < input.ndim:
        raise RuntimeError(f"{name}: {counts} are too few counts for shape {input.shape}")
    if min(counts, default=0) < 0:
        raise RuntimeError(f"{name}: cannot repeat a negative number of times, in {counts}")
    sizes = (1,) * (len(counts) - input.ndim) + input.shape
    shape = check_shape(name, tuple([n * size for n, size in zip(counts, sizes, strict=True)]))
    layout, relative = [_interleave(own, counts, is_inner) for own in (input.layout, dense(sizes))]
    return Result(shape, input.dtype, layout=layout, relative=relative)


def _repeat_vjp(g: Tensor, relative: Layout) -> Patch:
    return Patch(relative, g.reshape(relative.shape))


REPEAT = _ViewCopy("repeat", "input", _infer_repeat, vjp=(_repeat_vjp,), kernel="gather")


def repeat(input: Tensor, *sizes: Ints, repeats: Ints | None = None) -> Tensor:
    """Tile copies of the whole tensor. `expand` repeats without copying.

    Args:
        sizes: A count for each dimension. Extra counts at the front add dimensions.

    >>> mp.tensor([1, 2]).repeat(2, 2).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return apply(REPEAT, input, given_ints("repeat", sizes, repeats))


def tile(input: Tensor, *sizes: Ints, dims: Ints | None = None) -> Tensor:
    """`Tensor.repeat`, in which leading dimensions that have no count stay as they are."""
    counts = given_ints("tile", sizes, dims)
    missing = len(shape_of("tile", input)) - len(counts)
    return apply(REPEAT.named("tile"), input, (1,) * missing + counts)


def _read_counts(name: str, repeats: Tensor) -> HostArray:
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
    if isinstance(repeats, Tensor) and repeats.is_meta and output_size is not None:
        return input.index_select(dim, repeats.new_empty(output_size, dtype=dtypes.int64))
    counts = _read_counts(name, repeats) if isinstance(repeats, Tensor) else [as_int(name, repeats)]
    if isinstance(repeats, Tensor) and input.device is CPU:
        input = input.to(repeats.device)
    if len(counts) == 1:
        each = (1,) * dim + (int(counts[0]),) + (1,) * (len(shape) - dim - 1)
        result = apply(REPEAT.named(name), input, each, True)
    elif len(counts) == shape[dim]:
        index = from_host(np.repeat(np.arange(shape[dim]), counts), CPU)
        result = take(name, input, key_at(len(shape), dim, index))
    else:
        raise RuntimeError(f"{name}: {len(counts)} repeats do not fit dimension {dim} of {shape}")
    if output_size is not None and as_int(name, output_size) != result.shape[dim]:
        raise RuntimeError(f"{name}: output_size is {output_size}, not {result.shape[dim]}")
    return result


def _infer_triangle(name: str, input: Spec, diagonal: int, lower: bool) -> Result:
    *_, rows, columns = _check_rank(name, input.shape)
    diagonal = max(-rows, min(as_int(name, diagonal), columns))
    return Result(input.shape, input.dtype, diagonal=diagonal, lower=lower)


def _triangle_vjp(g: Tensor, diagonal: int, lower: bool) -> Tensor:
    return g.tril(diagonal) if lower else g.triu(diagonal)


class _Triangle(Move):
    def prepare(self, plan: Plan) -> None:
        plan.bound = None  # The zeros may lie outside the input's range.


TRIL = _Triangle("tril", "input", _infer_triangle, vjp=(_triangle_vjp,), kernel="triangle")
TRIU = TRIL.named("triu")


def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The lower triangle of each matrix: `input[..., i, j]` where `j <= i + diagonal`, else 0.

    Args:
        diagonal: The last diagonal to keep, counted upward from the main one.

    >>> mp.tril(mp.ones(2, 2)).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    return apply(TRIL, input, diagonal, True, out=out)


def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The upper triangle of each matrix: `input[..., i, j]` where `j >= i + diagonal`, else 0."""
    return apply(TRIU, input, diagonal, False, out=out)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in `dim1` and `dim2`, zero but for the last dimension of `input` on a diagonal."""
    name = "diag_embed"
    shape, offset = shape_of(name, input), as_int(name, offset)
    if not shape:
        raise IndexError(f"{name}: a 0-d tensor has no dimension to lay on a diagonal")
    sizes = list(shape[:-1])
    for dim in sorted(as_dims(name, (dim1, dim2), len(shape) + 1)):
        sizes.insert(dim, shape[-1] + abs(offset))
    result = lift(make_full(name, tuple(sizes), 0, input.dtype, input.device), input)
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


def _fill_diagonals(name: str, rest: Tensor, value: Tensor | Scalar, wrap: bool) -> None:
    if wrap:
        columns = rest.shape[1]
        squares = rest.unfold(0, columns, columns + 1)
        assign(name, squares.diagonal(0, 1, 2), value)
        rest = rest[len(squares) * (columns + 1) :]
    while rest.ndim > 1:
        rest = rest.diagonal()
    assign(name, rest, value)


def fill_diagonal_(input: Tensor, fill_value: Scalar, wrap: bool = False) -> Tensor:
    """Set the main diagonal to a number. With `wrap`, it starts again in a tall matrix."""
    name = "fill_diagonal_"
    shape, value = _check_rank(name, shape_of(name, input)), as_filler(name, fill_value, input)
    if len(shape) > 2 and len(set(shape)) > 1:
        raise RuntimeError(f"{name}: expected a matrix or equal sizes, got shape {shape}")
    with WRITES:
        uninterrupted(_fill_diagonals, name, input, value, wrap and shape[0] > shape[1] > 0)
    return input


def extend(name: str, input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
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
        return source[(*[WHOLE] * axis, slice(*bounds))]

    if mode == "reflect":
        ends = [part(input, before, 0, -1), part(input, -2, -2 - after, -1)]
    elif mode == "circular":
        ends = [part(input, size - before, size), part(input, after)]
    else:
        edges = input if mode == "replicate" and size else input.new_zeros((1,) * input.ndim)
        shape = input._layout.shape
        ends = [
            edge.expand(*shape[:axis], count, *shape[axis + 1 :])
            for edge, count in ((part(edges, 1), before), (part(edges, -1, None), after))
        ]
    return apply(CAT.named(name), [ends[0], input, ends[1]], axis)


def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join tensors along their third dimension, with each matrix as a layer."""
    return apply(CAT.named("dstack"), list(atleast_3d(as_list("dstack", tensors))), 2, out=out)


def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Join tensors along their second dimension, with each vector as a column."""
    parts = atleast_1d(as_list("column_stack", tensors))
    return hstack([part.unsqueeze(1) if part.ndim == 1 else part for part in parts], out=out)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all elements of `input` on a diagonal."""
    return diag_embed(expect("diagflat", input).reshape(-1), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these matrices along its diagonal. A vector counts as a row."""
    blocks = atleast_2d(tensors) or [make_full("block_diag", (1, 0), 0, get_default_dtype(), CPU)]
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError(f"block_diag: expected matrices, got {[b.shape for b in blocks]}")
    shape = tuple([sum(block.shape[dim] for block in blocks) for dim in (0, 1)])
    device = next((block.device for block in blocks if block.device is not CPU), CPU)
    zeros = blocks[0].new_zeros(shape, dtype=common_dtype(blocks), device=device)
    result = rest = lift(zeros, *blocks)
    for block in blocks:
        rows, columns = block.shape
        assign("block_diag", rest[:rows, :columns], block)
        rest = rest[rows:, columns:]
    return result


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector. A single vector is returned."""
    if any(expect("cartesian_prod", tensor).ndim != 1 for tensor in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, got {[t.shape for t in tensors]}")
    grids = meshgrid(*tensors, indexing="ij")
    return graph.own(stack(grids, -1).flatten(0, -2)) if len(grids) > 1 else tensors[0]


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
    name, r = "combinations", as_int("combinations", r)
    if expect(name, input).ndim != 1 or not 0 <= r <= MAX_RANK:
        raise RuntimeError(f"{name}: cannot choose {r} elements from shape {input.shape}")
    if not r:
        return input.new_zeros(0)
    span = len(input) + (r - 1) * bool(with_replacement)
    check_fits(name, check_shape(name, (math.comb(span, r), r)), place(CPU, dtypes.int64))
    chosen = itertools.chain.from_iterable(itertools.combinations(range(span), r))
    rows = np.fromiter(chosen, np.int64).reshape(-1, r) - np.arange(r) * bool(with_replacement)
    return input[from_host(rows, CPU)]


def powers(x: Tensor, count: int) -> Tensor:
    """The powers from 0 to `count - 1`, in a new last dimension."""
    factors = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))
    return cat([x.new_ones(*x.shape, min(count, 1)), factors], -1).cumprod(-1)


@keeps_dtype
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix of a vector: `N` of its powers, by default descending to 0."""
    if expect("vander", x).ndim != 1:
        raise RuntimeError(f"vander: expected a vector, got shape {x.shape}")
    result = powers(x, len(x) if N is None else as_int("vander", N))
    return result if increasing else result.flip(1)


def sum_to_size(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Sum over the dimensions along which `size` broadcasts to the shape of `input`."""
    name, own = "sum_to_size", shape_of("sum_to_size", input)
    shape = check_shape(name, given_ints(name, sizes, size))
    expand_layout(name, dense(shape), own)
    padded = (0,) * (len(own) - len(shape)) + shape
    dims = [dim for dim, n in enumerate(padded) if n != own[dim] or dim < len(own) - len(shape)]
    return graph.own(input.sum(dims).reshape(shape)) if dims or not shape else input


row_stack = vstack


class Methods:
    diagflat, sum_to_size = diagflat, sum_to_size
    diag = diag
    diag_embed = diag_embed
    fill_diagonal_ = fill_diagonal_
    flip = flip
    fliplr = fliplr
    flipud = flipud
    repeat = repeat
    repeat_interleave = repeat_interleave
    roll = roll
    rot90 = rot90
    tile = tile
    tril, tril_ = tril, inplace(tril)
    triu, triu_ = triu, inplace(triu)
