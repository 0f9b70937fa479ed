"""Views: tensors that share a storage, made by arithmetic on the layout alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, overload

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.strided import Layout, dense, extent, permute_layout
from mpsarray.core import graph, layout
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.modes import mode
from mpsarray.core.op import apply, apply_many
from mpsarray.core.reinterpret import reinterpret
from mpsarray.core.shapes import (
    Dims,
    Size,
    as_dim,
    as_dims,
    as_int,
    as_ints,
    broadcast,
    check_shape,
    given_ints,
)
from mpsarray.core.storage import Tensor, expect, on, shape_of
from mpsarray.core.views import View
from mpsarray.core.writes import check_writable

__all__ = [
    "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "broadcast_tensors",
    "broadcast_to", "chunk", "diagonal", "dsplit", "flatten", "hsplit", "moveaxis", "movedim",
    "narrow", "permute", "ravel", "reshape", "select", "split", "split_with_sizes", "squeeze",
    "swapaxes", "swapdims", "t", "tensor_split", "transpose", "unbind", "unflatten", "unsafe_chunk",
    "unsafe_split", "unsqueeze", "vsplit",
]  # fmt: skip

Ints = int | Sequence[int]
_P = ParamSpec("_P")
_VIEW_BYTES = 256
"""The least memory that a view takes, even an empty one."""


def _ints(name: str, packed: tuple[Any, ...], keyword: Any) -> Sequence[Any]:
    """Ints that came separately, as one sequence, or by keyword. The op's plan checks them."""
    if keyword is None and packed and (len(packed) > 1 or type(packed[0]) is int):
        return packed
    if keyword is None and packed and type(packed[0]) in (tuple, list, Size) and len(packed[0]) > 1:
        return packed[0]  # type: ignore[no-any-return]
    return given_ints(name, packed, keyword)


def _reshape(name: str, own: Layout, *sizes: Any) -> Layout | None:
    return layout.reshape_layout(
        own, layout.infer_shape(name, as_ints(name, sizes), math.prod(own.shape))
    )


def _view(name: str, own: Layout, *sizes: Any) -> Layout:
    if (found := _reshape(name, own, *sizes)) is None:
        raise RuntimeError(
            f"view: shape {sizes} is not compatible with shape {own.shape} and strides "
            f"{own.strides}. Use reshape(), which copies when it must."
        )
    return found


VIEW, RESHAPE = View("view", _view), View("reshape", _reshape)


def view(
    input: Tensor, *sizes: Ints | DType, size: Ints | None = None, dtype: DType | None = None
) -> Tensor:
    """The same elements in another shape, or their bytes in another dtype. Never a copy.

    Args:
        sizes: The new shape, in which one size may be -1. If the strides forbid it, use `reshape`.

    >>> mp.arange(6).view(2, -1).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    if dtype is not None:
        if sizes or size is not None or type(dtype) is not DType:
            raise TypeError("view: expected either a shape or a dtype")
        sizes = (dtype,)
    if len(sizes) == 1 and type(sizes[0]) is DType:
        return reinterpret("view", input, sizes[0])
    return apply(VIEW, input, *_ints("view", sizes, size))


def reshape(input: Tensor, *sizes: Ints, shape: Ints | None = None) -> Tensor:
    """The same elements in another shape: a view where the strides allow it, else a copy.

    Args:
        sizes: The new shape. One size may be -1, and is then inferred.

    >>> mp.arange(4).view(2, 2).T.reshape(-1).tolist()
    [0, 2, 1, 3]
    """
    return apply(RESHAPE, input, *_ints("reshape", sizes, shape))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of dimensions into one, by default all. It is a view if the strides allow it.

    Args:
        start_dim, end_dim: The first and the last dimension to merge.

    >>> mp.zeros(2, 3, 4).flatten(1).shape
    mpsarray.Size([2, 12])
    """
    shape = shape_of("flatten", input)
    first, last = as_dim("flatten", start_dim, len(shape)), as_dim("flatten", end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    merged = math.prod(shape[first : last + 1])
    return apply(RESHAPE, input, *shape[:first], merged, *shape[last + 1 :])


def _unflatten(name: str, own: Layout, dim: int, sizes: Sequence[int]) -> Layout | None:
    shape, parts = own.shape, as_ints(name, sizes)
    dim = as_dim(name, dim, len(shape))
    if not shape or not parts:
        raise RuntimeError(f"unflatten: cannot split a dimension of shape {shape} into {parts}")
    parts = layout.infer_shape(name, parts, shape[dim])
    return _reshape(name, own, *shape[:dim], *parts, *shape[dim + 1 :])


UNFLATTEN = View("unflatten", _unflatten)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several, of which one may be -1."""
    return apply(UNFLATTEN, input, dim, sizes)


def _permute(name: str, own: Layout, *dims: int) -> Layout:
    if len(dims) != len(own.shape):
        raise RuntimeError(
            f"permute: {dims} does not name each dimension of shape {own.shape} once"
        )
    return permute_layout(own, as_dims(name, dims, len(dims)))


PERMUTE = View("permute", _permute)


def permute(input: Tensor, *order: Ints, dims: Ints | None = None) -> Tensor:
    """A view with the dimensions reordered.

    Args:
        order: For each dimension of the result, that of `input`: separate ints or one sequence.

    >>> mp.zeros(2, 3, 4).permute(2, 0, 1).shape
    mpsarray.Size([4, 2, 3])
    """
    return apply(PERMUTE, input, *_ints("permute", order, dims))


def _transpose(name: str, own: Layout, *dims: int) -> Layout:
    order = list(range(len(own.shape)))
    first, second = [as_dim(name, dim, len(order)) for dim in dims]
    if order:
        order[first], order[second] = second, first
    return permute_layout(own, order)


TRANSPOSE = View("transpose", _transpose)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped.

    Args:
        dim0, dim1: The two dimensions. Negative ones count from the end.

    >>> mp.zeros(2, 3, 4).transpose(-2, -1).shape
    mpsarray.Size([2, 4, 3])
    """
    return apply(TRANSPOSE, input, dim0, dim1)


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swap two dimensions, as `transpose` does."""
    return transpose(input, axis0, axis1)


def t(input: Tensor) -> Tensor:
    """Transpose a matrix. A vector or a 0-d tensor stays as it is."""
    if len(shape_of("t", input)) > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {input._layout.shape}")
    return apply(TRANSPOSE, input, 0, -1)


def _movedim(name: str, own: Layout, source: Ints, destination: Ints) -> Layout:
    rank = len(own.shape)
    sources, places = as_dims(name, source, rank), as_dims(name, destination, rank)
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: {source} and {destination} differ in length")
    order = [dim for dim in range(rank) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return permute_layout(own, order[:rank])


MOVEDIM = View("movedim", _movedim)


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move some dimensions to new places. The others keep their order."""
    return apply(MOVEDIM, input, source, destination)


EXPAND = View(
    "expand", lambda name, own, *sizes: layout.expand_layout(name, own, as_ints(name, sizes))
)


def expand(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Broadcast to a larger shape, as a view that copies nothing.

    Args:
        sizes: The new shape. Only sizes of 1 can grow, -1 keeps a size, and leading ones are added.

    >>> mp.tensor([[1], [2]]).expand(-1, 2).tolist()
    [[1, 1], [2, 2]]
    """
    return apply(EXPAND, input, *_ints("expand", sizes, size))


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view of `input` broadcast to a shape, as by `Tensor.expand`."""
    return expand(expect("broadcast_to", input), size=size)


def _squeeze(name: str, own: Layout, dims: Any) -> Layout:
    rank = len(own.shape)
    chosen = range(rank) if dims is None else as_dims(name, dims, rank)
    return layout.without(own, tuple([dim for dim in chosen if rank and own.shape[dim] == 1]))


SQUEEZE = View("squeeze", _squeeze)


@numpy_keywords
def squeeze(input: Tensor, *dims: Ints, dim: Dims = None) -> Tensor:
    """A view without dimensions of size 1.

    Args:
        dim: Drop only this dimension, or these, and only if of size 1.

    >>> mp.zeros(1, 3, 1).squeeze(0).shape
    mpsarray.Size([3, 1])
    """
    return apply(SQUEEZE, input, dims or dim)


UNSQUEEZE = View(
    "unsqueeze",
    lambda name, own, dim: layout.slice_layout(own, as_dim(name, dim, len(own.shape) + 1), None),
)


@numpy_keywords
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1.

    Args:
        dim: Its position in the result.

    >>> mp.zeros(3).unsqueeze(-1).shape
    mpsarray.Size([3, 1])
    """
    return apply(UNSQUEEZE, input, dim)


def _narrow(name: str, own: Layout, dim: int, start: int, length: int) -> Layout:
    shape, start, length = own.shape, as_int(name, start), as_int(name, length)
    if not shape:
        raise RuntimeError("narrow: a 0-d tensor has no dimension to narrow")
    dim = as_dim(name, dim, len(shape))
    if length >= 0 and not -shape[dim] <= start <= shape[dim]:
        raise IndexError(f"narrow: start {start} is out of range for size {shape[dim]}")
    first = start + shape[dim] if start < 0 else start
    if not 0 <= length <= shape[dim] - first:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit size {shape[dim]}")
    return layout.slice_layout(own, dim, slice(first, first + length))


NARROW = View("narrow", _narrow, dynamic=3)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`."""
    if type(start) is not int and isinstance(start, Tensor):
        if start.dtype.category != 1 or start.numel() != 1:
            raise RuntimeError(f"narrow: start is {start.dtype} of {start.shape}, not one integer")
        start = as_int("narrow", start)
    return apply(NARROW, input, dim, start, length)


def _select(name: str, own: Layout, dim: int, index: int) -> Layout:
    shape, index = own.shape, as_int(name, index)
    dim = as_dim(name, dim, len(shape))
    if not shape or not -shape[dim] <= index < shape[dim]:
        raise IndexError(f"select: {index} is out of range for dimension {dim} of shape {shape}")
    return layout.slice_layout(own, dim, index)


SELECT = View("select", _select, dynamic=2)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    return apply(SELECT, input, dim, index)


def _unfold(name: str, own: Layout, dimension: int, size: int, step: int) -> Layout:
    shape, size, step = own.shape, as_int(name, size), as_int(name, step)
    dim = as_dim(name, dimension, len(shape))
    if step < 1 or not 0 <= size <= (shape[dim] if shape else 1):
        raise RuntimeError(
            f"unfold: no windows of size {size} and step {step} in dimension {dim} of shape {shape}"
        )
    if not shape:
        return Layout((size,), (1,), own.offset)
    sizes, strides = [*shape, size], [*own.strides, own.strides[dim]]
    sizes[dim] = (shape[dim] - size) // step + 1
    strides[dim] *= step if sizes[dim] > 1 else 1
    return Layout(check_shape(name, tuple(sizes)), tuple(strides), own.offset)


UNFOLD = View("unfold", _unfold)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart along `dimension`, in a new last dimension."""
    return apply(UNFOLD, input, dimension, size, step)


def _diagonal(name: str, own: Layout, offset: int, *dims: int) -> Layout:
    (shape, strides, start), above = own, as_int(name, offset)
    rows, columns = as_dims(name, dims, len(shape))
    row, column = max(-above, 0), max(above, 0)
    if size := max(0, min(shape[rows] - row, shape[columns] - column)):
        start += row * strides[rows] + column * strides[columns]
    rest = layout.without(own, (rows, columns))
    return Layout((*rest.shape, size), (*rest.strides, strides[rows] + strides[columns]), start)


DIAGONAL = View("diagonal", _diagonal)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, `offset` above the main one, as a new last dimension."""
    return apply(DIAGONAL, input, offset, dim1, dim2)


def _as_strided(name: str, own: Layout, size: Any, stride: Any, offset: int | None) -> Layout:
    shape, strides = check_shape(name, as_ints(name, size)), as_ints(name, stride)
    offset = own.offset if offset is None else as_int(name, offset)
    if len(shape) != len(strides) or offset < 0:
        raise RuntimeError(f"{name}: size {shape}, stride {strides}, offset {offset} is invalid")
    used = tuple([step if count > 1 else 1 for count, step in zip(shape, strides, strict=True)])
    return dense(shape) if 0 in shape else Layout(shape, used, offset)


class _StorageView(View):
    """A view that may reach beyond its input, so that its history is that of the input's base."""

    def _view_by_key(self, known: Any, args: Sequence[Any]) -> Tensor:
        name, input = self.name, args[0]
        wanted, base = self.transform(name, input._layout, *args[1:]), graph.base_of(input)
        root = input if base is None else base
        # Gradients exist only for the elements that the root of the view spans.
        spanned = root._layout if graph.history(root) else input._storage.layout
        low, high = (0, -1) if 0 in spanned.shape else extent(spanned)
        if 0 not in wanted.shape and not low <= extent(wanted)[0] <= extent(wanted)[1] <= high:
            raise RuntimeError(
                f"{name}: size {wanted.shape}, stride {wanted.strides} and offset {wanted.offset} "
                f"reach outside elements {low} to {high} of the storage"
            )
        if mode.enabled:
            return on(input._storage, wanted, root)
        return graph.view_at(name, input, wanted, wanted)


AS_STRIDED = _StorageView("as_strided", _as_strided, dynamic=3)


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Any view of the storage of `input`, checked to stay inside it."""
    return apply(AS_STRIDED, input, size, stride, storage_offset)


def _measure(name: str, own: Layout, dim: int) -> tuple[int, int]:
    """The dimension to cut, and its size."""
    if not own.shape:
        raise (IndexError if name == "unbind" else RuntimeError)(f"{name}: cannot cut a 0-d tensor")
    dim = as_dim(name, dim, len(own.shape))
    return dim, own.shape[dim]


def _check_pieces(name: str, count: int) -> int:
    NUMPY.check_fits(name, (count,), count * _VIEW_BYTES)
    return count


def _as_count(name: str, value: Any) -> int:
    if (count := as_int(name, value)) < 1:
        raise RuntimeError(f"{name}: expected a positive number of pieces, got {count}")
    return count


def _cut(name: str, own: Layout, dim: int, ends: Sequence[int]) -> list[Layout]:
    """The pieces between consecutive `ends`."""
    _check_pieces(name, len(ends) - 1)
    return [layout.slice_layout(own, dim, slice(*pair)) for pair in itertools.pairwise(ends)]


def _split(name: str, own: Layout, sizes: Ints, dim: int) -> list[Layout]:
    dim, length = _measure(name, own, dim)
    if isinstance(sizes, Sequence):
        sizes = as_ints(name, sizes)
        if min(sizes, default=0) < 0 or sum(sizes) != length:
            raise RuntimeError(f"{name}: sizes {sizes} do not divide up a dimension of {length}")
        return _cut(name, own, dim, [0, *itertools.accumulate(sizes)])
    if (size := as_int(name, sizes)) < (1 if length else 0):
        raise RuntimeError(f"{name}: cannot cut a dimension of {length} into pieces of {size}")
    return _cut(name, own, dim, range(0, length + size, size) if length else (0, 0))


def _tensor_split(name: str, own: Layout, cuts: Ints, dim: int) -> list[Layout]:
    dim, length = _measure(name, own, dim)
    if isinstance(cuts, Sequence):
        return _cut(name, own, dim, [0, *as_ints(name, cuts), length])
    count = _check_pieces(name, _as_count(name, cuts))
    size, larger = divmod(length, count)
    return _cut(name, own, dim, [at * size + min(at, larger) for at in range(count + 1)])


def _chunk(name: str, own: Layout, chunks: int, dim: int) -> list[Layout]:
    length, count = _measure(name, own, dim)[1], _as_count(name, chunks)
    if not length:
        return _tensor_split(name, own, count, dim)
    return _split(name, own, -(-length // count), dim)


def _unbind(name: str, own: Layout, dim: int) -> list[Layout]:
    dim, length = _measure(name, own, dim)
    first, stride = layout.without(own, (dim,)), own.strides[dim]
    return [layout.shift_layout(first, at * stride) for at in range(_check_pieces(name, length))]


SPLIT, TENSOR_SPLIT = View("split", _split), View("tensor_split", _tensor_split)
CHUNK, UNBIND = View("chunk", _chunk), View("unbind", _unbind)


@numpy_keywords
def split(tensor: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Split a tensor into views along `dim`.

    Args:
        split_size_or_sections: The size of each piece (the last may be smaller), or a list of them.

    >>> [piece.tolist() for piece in mp.arange(5).split(2)]
    [[0, 1], [2, 3], [4]]
    """
    return apply_many(SPLIT, tensor, split_size_or_sections, dim)


@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size along `dim`, of which the last may be smaller."""
    return apply_many(CHUNK, input, chunks, dim)


@numpy_keywords
def tensor_split(
    input: Tensor,
    indices_or_sections: Ints | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """A number of views whose sizes along `dim` differ by at most one, or those between indices."""
    name = "tensor_split"
    given: list[Any] = [arg for arg in (indices_or_sections, sections, indices) if arg is not None]
    if len(given) != 1:
        raise TypeError(f"{name}: expected either a number of sections or indices")
    [cuts] = given
    if isinstance(cuts, Tensor) and (cuts.dtype.category != 1 or cuts.ndim > 1):
        raise RuntimeError(f"{name}: expected integers, got {cuts.dtype} of shape {cuts.shape}")
    return apply_many(TENSOR_SPLIT, input, cuts.tolist() if hasattr(cuts, "tolist") else cuts, dim)


@numpy_keywords
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension."""
    return apply_many(UNBIND, input, dim)


def ravel(input: Tensor) -> Tensor:
    """A contiguous vector of the elements: a view if they are contiguous already, else a copy."""
    return expect("ravel", input).contiguous().view(-1)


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

    def deepen(tensor: Tensor) -> Tensor:
        rank = len(expect(name, tensor)._layout.shape)
        return tensor[keys[rank]] if rank < len(keys) else tensor

    def op(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        return tuple(map(deepen, given)) if isinstance(given, tuple | list) else deepen(given)

    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"One tensor or several, each viewed with dimensions of size 1 up to {len(keys)}."
    return op


atleast_1d = _at_least(None)
atleast_2d = _at_least((None, None), None)
atleast_3d = _at_least((None, None, None), (None, ..., None), (..., None))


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

    method.__doc__ = f"The in-place form of `{op.__name__}`, which changes this tensor's layout."
    method.__name__ = method.__qualname__ = name
    return method


def as_strided_(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """The in-place form of `as_strided`."""
    if graph.needs_grad(input) and graph.base_of(input) is not None:
        raise RuntimeError("as_strided_: a view that needs gradients is refused. Use as_strided().")
    return _in_place(as_strided)(input, size, stride, storage_offset)


swapdims, moveaxis = transpose, movedim


@numpy_keywords
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the listed sizes along `dim`."""
    return split(input, as_ints("split_with_sizes", split_sizes), dim)


def _split_evenly(name: str, input: Tensor, cuts: Ints, dim: int, rank: int) -> tuple[Tensor, ...]:
    if len(shape := shape_of(name, input)) < rank:
        raise RuntimeError(f"{name}: expected {rank} or more dimensions, got shape {shape}")
    dim = min(dim, len(shape) - 1)
    if not isinstance(cuts, Sequence) and shape[dim] % _as_count(name, cuts):
        raise RuntimeError(f"{name}: {cuts} sections do not divide a dimension of {shape[dim]}")
    return apply_many(TENSOR_SPLIT.named(name), input, cuts, dim)


def vsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections have to be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


def hsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """`vsplit` along the second dimension, or along a vector."""
    return _split_evenly("hsplit", input, indices_or_sections, 1, 1)


def dsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """`vsplit` along the third dimension."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)


unsafe_chunk, unsafe_split = chunk, split


class Methods:
    dsplit, hsplit, vsplit, split_with_sizes = dsplit, hsplit, vsplit, split_with_sizes
    unsafe_chunk, unsafe_split = chunk, split
    as_strided, as_strided_ = as_strided, as_strided_
    broadcast_to = broadcast_to
    chunk = chunk
    diagonal = diagonal
    expand = expand
    flatten = flatten
    movedim = moveaxis = movedim
    narrow = narrow
    permute = permute
    ravel = ravel
    reshape = reshape
    select = select
    squeeze, squeeze_ = squeeze, _in_place(squeeze)
    swapaxes, swapaxes_ = swapaxes, _in_place(swapaxes)
    t, t_ = t, _in_place(t)
    transpose, transpose_ = transpose, _in_place(transpose)
    swapdims, swapdims_ = swapdims, transpose_
    tensor_split = tensor_split
    unbind = unbind
    unflatten = unflatten
    unfold = unfold
    unsqueeze, unsqueeze_ = unsqueeze, _in_place(unsqueeze)
    view = view

    @numpy_keywords
    def split(self: Any, split_size: Ints, dim: int = 0) -> tuple[Tensor, ...]:
        """Split into views of size `split_size` along `dim`, or of the listed sizes."""
        return apply_many(SPLIT, self, split_size, dim)

    def view_as(self: Any, other: Tensor) -> Tensor:
        """A view in the shape of `other`."""
        return view(self, size=shape_of("view_as", other))

    def reshape_as(self: Any, other: Tensor) -> Tensor:
        """The same elements in the shape of `other`: a view if possible, else a copy."""
        return reshape(self, shape=shape_of("reshape_as", other))

    def expand_as(self: Any, other: Tensor) -> Tensor:
        """A view broadcast to the shape of `other`."""
        return expand(self, size=shape_of("expand_as", other))

    @property
    def T(self: Any) -> Tensor:
        """The dimensions in reverse order."""
        return apply(PERMUTE, self, *range(len(self._layout.shape))[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """The last two dimensions swapped."""
        if len(self._layout.shape) == 1:
            raise RuntimeError(f"mT: expected a matrix or a batch, got shape {self._layout.shape}")
        return transpose(self, -2, -1) if self._layout.shape else transpose(self, 0, 0)
