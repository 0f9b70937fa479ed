"""Views: tensors that share a storage, made by arithmetic on the layout alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec

from mpsarray.backends.strided import Layout, Shape, dense, extent, permuted
from mpsarray.core import graph, layout
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.reinterpret import reinterpreted
from mpsarray.core.shapes import Dims, as_dim, as_dims, as_int, as_ints, check_shape, given_ints
from mpsarray.core.storage import Tensor, expect, on, shape_of
from mpsarray.core.writes import check_writable

__all__ = [
    "as_strided",
    "broadcast_to",
    "diagonal",
    "flatten",
    "moveaxis",
    "movedim",
    "narrow",
    "permute",
    "reshape",
    "select",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "transpose",
    "unflatten",
    "unsqueeze",
]

Ints = int | Sequence[int]
_P = ParamSpec("_P")


@lru_cache(maxsize=4096)
def _resolved(name: str, own: Layout, sizes: Shape) -> tuple[Shape, bool]:
    """The shape that `sizes` ask for, and whether a view can have it."""
    shape = layout.inferred(name, sizes, math.prod(own.shape))
    return shape, layout.reshaped(own, shape) is not None


def view(
    input: Tensor, *sizes: Ints | DType, size: Ints | None = None, dtype: DType | None = None
) -> Tensor:
    """The same elements in another shape, or their bytes in another dtype. Never a copy."""
    if dtype is not None:
        if sizes or size is not None or type(dtype) is not DType:
            raise TypeError("view: expected either a shape or a dtype")
        sizes = (dtype,)
    if len(sizes) == 1 and type(sizes[0]) is DType:
        return reinterpreted("view", input, sizes[0])
    shape, is_view = _resolved("view", input._layout, given_ints("view", sizes, size))
    if not is_view:
        raise RuntimeError(
            f"view: shape {shape} is not compatible with shape {input._layout.shape} and strides "
            f"{input._layout.strides}. Use reshape(), which copies when it must."
        )
    return graph.view("view", input, layout.reshaped, shape)


def _reshaped(input: Tensor, sizes: Shape) -> Tensor:
    shape, is_view = _resolved("reshape", input._layout, sizes)
    return graph.view("reshape", input if is_view else input._dense_clone(), layout.reshaped, shape)


def reshape(input: Tensor, *sizes: Ints, shape: Ints | None = None) -> Tensor:
    """The same elements in another shape: a view where the strides allow it, else a copy."""
    return _reshaped(expect("reshape", input), given_ints("reshape", sizes, shape))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = shape_of("flatten", input)
    first, last = as_dim("flatten", start_dim, len(shape)), as_dim("flatten", end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    merged = math.prod(shape[first : last + 1])
    return _reshaped(input, (*shape[:first], merged, *shape[last + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several, of which one may be -1."""
    shape, parts = shape_of("unflatten", input), as_ints("unflatten", sizes)
    dim = as_dim("unflatten", dim, len(shape))
    if not shape or not parts:
        raise RuntimeError(f"unflatten: cannot split a dimension of shape {shape} into {parts}")
    parts = layout.inferred("unflatten", parts, shape[dim])
    return _reshaped(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


@lru_cache(maxsize=4096)
def _permuted(own: Layout, dims: Sequence[int]) -> Layout:
    if len(dims) != len(own.shape):
        raise RuntimeError(
            f"permute: {dims} does not name each dimension of shape {own.shape} once"
        )
    return permuted(own, as_dims("permute", dims, len(dims)))


def permute(input: Tensor, *order: Ints, dims: Ints | None = None) -> Tensor:
    """Reorder the dimensions, given separately, as a tuple or as a list.

    >>> mp.zeros(2, 3, 4).permute(2, 0, 1).shape
    mpsarray.Size([4, 2, 3])
    """
    given = given_ints("permute", order, dims)
    return graph.view("permute", expect("permute", input), _permuted, given)


@lru_cache(maxsize=4096)
def _transposed(own: Layout, dims: Shape) -> Layout:
    order = list(range(len(own.shape)))
    first, second = [as_dim("transpose", dim, len(order)) for dim in dims]
    if order:
        order[first], order[second] = second, first
    return permuted(own, order)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    dims = as_ints("transpose", (dim0, dim1))
    return graph.view("transpose", expect("transpose", input), _transposed, dims)


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, in NumPy's spelling."""
    return transpose(input, axis0, axis1)


def t(input: Tensor) -> Tensor:
    """Transpose a matrix. A vector or a 0-d tensor stays as it is."""
    if len(shape_of("t", input)) > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {input._layout.shape}")
    return graph.view("transpose", input, _transposed, (0, -1))


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move some dimensions to new places. The others keep their order."""
    rank = len(shape_of("movedim", input))
    sources, places = as_dims("movedim", source, rank), as_dims("movedim", destination, rank)
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: {source} and {destination} differ in length")
    order = [dim for dim in range(rank) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return graph.view("movedim", input, permuted, order[:rank])


@lru_cache(maxsize=4096)
def _expanded(own: Layout, sizes: Shape) -> Layout:
    return layout.expanded("expand", own, sizes)


def expand(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    return graph.view("expand", input, _expanded, given_ints("expand", sizes, size))


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`Tensor.expand`, as a function."""
    return expand(expect("broadcast_to", input), size=size)


@lru_cache(maxsize=4096)
def _squeezed(own: Layout, dims: Shape | None) -> Layout:
    rank = len(own.shape)
    chosen = range(rank) if dims is None else as_dims("squeeze", dims, rank)
    return layout.without(own, tuple([dim for dim in chosen if rank and own.shape[dim] == 1]))


@numpy_keywords
def squeeze(input: Tensor, *dims: Ints, dim: Dims = None) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among the given ones."""
    chosen = None if not dims and dim is None else as_ints("squeeze", dims or dim)
    return graph.view("squeeze", expect("squeeze", input), _squeezed, chosen)


@lru_cache(maxsize=4096)
def _unsqueezed(own: Layout, dim: int) -> Layout:
    return layout.sliced(own, as_dim("unsqueeze", dim, len(own.shape) + 1), None)


@numpy_keywords
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    dim = as_int("unsqueeze", dim)
    return graph.view("unsqueeze", expect("unsqueeze", input), _unsqueezed, dim)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`."""
    shape, start, length = (
        shape_of("narrow", input),
        as_int("narrow", start),
        as_int("narrow", length),
    )
    if not shape:
        raise RuntimeError("narrow: a 0-d tensor has no dimension to narrow")
    dim = as_dim("narrow", dim, len(shape))
    if length >= 0 and not -shape[dim] <= start <= shape[dim]:
        raise IndexError(f"narrow: start {start} is out of range for size {shape[dim]}")
    first = start + shape[dim] if start < 0 else start
    if not 0 <= length <= shape[dim] - first:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit size {shape[dim]}")
    return graph.view("narrow", input, layout.sliced, dim, slice(first, first + length))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    shape, index = shape_of("select", input), as_int("select", index)
    dim = as_dim("select", dim, len(shape))
    if not shape or not -shape[dim] <= index < shape[dim]:
        raise IndexError(f"select: {index} is out of range for dimension {dim} of shape {shape}")
    return graph.view("select", input, layout.sliced, dim, index)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart along `dimension`, in a new last dimension."""
    shape, size, step = input._layout.shape, as_int("unfold", size), as_int("unfold", step)
    dim = as_dim("unfold", dimension, len(shape))
    if step < 1 or not 0 <= size <= (shape[dim] if shape else 1):
        raise RuntimeError(
            f"unfold: no windows of size {size} and step {step} in dimension {dim} of shape {shape}"
        )
    return graph.view("unfold", input, layout.unfolded, dim, size, step)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, `offset` above the main one, as a new last dimension."""
    rows, columns = as_dims("diagonal", (dim1, dim2), len(shape_of("diagonal", input)))
    return graph.view("diagonal", input, layout.diagonal, as_int("diagonal", offset), rows, columns)


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Any view of the storage of `input`, checked to stay inside it."""
    storage, base = expect("as_strided", input)._storage, graph.base_of(input)
    shape = check_shape("as_strided", as_ints("as_strided", size))
    strides = as_ints("as_strided", stride)
    offset = (
        input._layout.offset if storage_offset is None else as_int("as_strided", storage_offset)
    )
    if len(shape) != len(strides) or offset < 0:
        raise RuntimeError(
            f"as_strided: size {shape}, stride {strides}, offset {offset} is invalid"
        )
    used = tuple([step if count > 1 else 1 for count, step in zip(shape, strides, strict=True)])
    wanted = dense(shape) if 0 in shape else Layout(shape, used, offset)
    root = input if base is None else base
    # Gradients exist only for the elements that the root of the view spans.
    spanned = root._layout if graph.history(root) else storage.layout
    lowest, highest = (0, -1) if 0 in spanned.shape else extent(spanned)
    if 0 not in shape and not lowest <= extent(wanted)[0] <= extent(wanted)[1] <= highest:
        raise RuntimeError(
            f"as_strided: size {shape}, stride {strides} and offset {offset} reach outside "
            f"elements {lowest} to {highest} of the storage"
        )
    if not graph.mode.enabled:
        return graph.view("as_strided", input, lambda own: wanted)
    return on(storage, wanted, root)


def _in_place(
    op: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """The method that turns a tensor itself into the view that `op` makes of it."""
    name = f"{op.__name__}_"

    @wraps(op)
    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        result = op(self, *args, **kwargs)
        if graph.needs_grad(self):
            check_writable(name, self, changes_elements=False)
        graph.relayout(self, result._layout)
        return self

    method.__name__ = method.__qualname__ = name
    return method


swapdims, moveaxis = transpose, movedim


class Methods:
    as_strided = as_strided
    broadcast_to = broadcast_to
    diagonal = diagonal
    expand = expand
    flatten = flatten
    movedim = moveaxis = movedim
    narrow = narrow
    permute = permute
    reshape = reshape
    select = select
    squeeze, squeeze_ = squeeze, _in_place(squeeze)
    swapaxes, swapaxes_ = swapaxes, _in_place(swapaxes)
    t, t_ = t, _in_place(t)
    transpose, transpose_ = transpose, _in_place(transpose)
    swapdims, swapdims_ = swapdims, transpose_
    unflatten = unflatten
    unfold = unfold
    unsqueeze, unsqueeze_ = unsqueeze, _in_place(unsqueeze)
    view = view

    def view_as(self: Any, other: Tensor) -> Tensor:
        return view(self, size=shape_of("view_as", other))

    def reshape_as(self: Any, other: Tensor) -> Tensor:
        return reshape(self, shape=shape_of("reshape_as", other))

    def expand_as(self: Any, other: Tensor) -> Tensor:
        return expand(self, size=shape_of("expand_as", other))

    @property
    def T(self: Any) -> Tensor:
        """The dimensions in reverse order."""
        return graph.view("permute", self, _permuted, range(len(self._layout.shape))[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """The last two dimensions swapped."""
        if len(self._layout.shape) == 1:
            raise RuntimeError(f"mT: expected a matrix or a batch, got shape {self._layout.shape}")
        return transpose(self, -2, -1) if self._layout.shape else transpose(self, 0, 0)
