"""Reads and writes by tensors of indices, and by masks."""

from __future__ import annotations

import math
from typing import Literal, overload

from mpsarray.backends.keys import ALONG, WHOLE, Key
from mpsarray.core import dtypes
from mpsarray.core.autocast import widens
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import expanded
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dim, broadcast
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.core.writes import deliver, replace
from mpsarray.ops import indexing
from mpsarray.ops._applying import applied
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source
from mpsarray.ops.indexing import at_least_1d, copy_for, keyed, put
from mpsarray.ops.rules import LARGEST, as_number

__all__ = [
    "argwhere",
    "gather",
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "nonzero",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "take",
    "take_along_dim",
]


@numpy_keywords
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """For each element of `index`, that of `input` at the same place but for `dim`.

    >>> mp.tensor([[1, 2], [3, 4]]).gather(1, mp.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    if sparse_grad:
        raise NotImplementedError("gather: there are no sparse gradients")
    source = indexing.at_least_1d(expect("gather", input))
    shape = source._layout.shape
    key = indexing.key_along("gather", shape, as_dim("gather", dim, len(shape)), index)
    result = indexing.take("gather", source, key, wraps=False)
    if result._layout.shape != index._layout.shape:
        result = result.view(index._layout.shape)
    return deliver("gather", result, out)


@numpy_keywords
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    source = indexing.at_least_1d(expect("index_select", input))
    rank = len(source._layout.shape)
    key = indexing.key_across("index_select", rank, as_dim("index_select", dim, rank), index)
    if source is not input and index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-d tensor takes one index, got {index.numel()}")
    result = indexing.take("index_select", source, key, wraps=False)
    return deliver("index_select", result if source is input else result.squeeze(0), out)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at `index` in row-major order, in the shape of `index`."""
    key = [indexing.as_index("take", index)]
    return deliver("take", indexing.take("take", expect("take", input).reshape(-1), key), out)


@numpy_keywords
def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    name = "take_along_dim"
    source, index = expect(name, input), indexing.as_index(name, indices)
    if dim is None:
        source, index, dim = source.reshape(-1), index.reshape(-1), 0
    shapes = source._layout.shape, index._layout.shape
    if len(shapes[0]) != len(shapes[1]) or not shapes[0]:
        raise indexing.BadIndexError(
            f"{name}: shapes {shapes[0]} and {shapes[1]} need one rank, of at least 1"
        )
    dim = as_dim(name, dim, len(shapes[0]))
    sizes = list(broadcast(name, *[(*shape[:dim], 1, *shape[dim + 1 :]) for shape in shapes]))
    sizes[dim] = -1
    key = indexing.key_at(len(sizes), dim, index.expand(sizes), ALONG)
    return deliver(name, indexing.take(name, source.expand(sizes), key), out)


def as_filler(name: str, value: Scalar | Tensor, target: Tensor) -> Tensor:
    """A number that fits the dtype of `target`, or a 0-d tensor, as a 0-d tensor of that dtype."""
    source, dtype = as_source(name, value, target), target._storage.place.dtype
    if source._layout.shape:
        raise RuntimeError(
            f"{name}: expected a number or a 0-d tensor, got shape {source._layout.shape}"
        )
    if isinstance(value, Tensor):
        if value.dtype is not dtype and dtypes.promote_types(value.dtype, dtype) is not dtype:
            as_filler(name, value.item(), target)  # Only its value tells whether it fits.
    elif dtype in dtypes.HALVES and LARGEST[dtype] < abs(value) < math.inf:
        raise RuntimeError(f"{name}: {value!r} cannot be converted to {dtype} without overflow")
    return source if source._storage.place.dtype is dtype else source.to(dtype)


def _common_shape(name: str, input: Tensor, mask: Tensor) -> tuple[int, ...]:
    if expect(name, mask)._storage.place.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: expected a bool mask, got {mask.dtype}")
    return broadcast(name, expect(name, input)._layout.shape, mask._layout.shape)


def masked_fill(input: Tensor, mask: Tensor, value: Scalar | Tensor) -> Tensor:
    """`input` with a number, or the value of a 0-d tensor, wherever `mask` holds."""
    _common_shape("masked_fill", input, mask)
    filler = as_filler("masked_fill", value, input)
    # `where` would follow the mask's order in memory, and PyTorch's result is contiguous.
    return where(mask, filler, input).contiguous()


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where `mask` holds, after broadcasting. Waits for the mask."""
    name = "masked_select"
    shape = _common_shape(name, input, mask) or (1,)
    source, key = keyed(name, input.expand(shape), {0: mask.expand(shape)})
    return deliver(name, indexing.take(name, source, key), out)


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Store the first elements of `source`, in order, wherever `mask` holds. Waits for the mask."""
    name = "masked_scatter"
    _common_shape(name, input, mask)
    expanded(name, mask._layout, input._layout.shape)
    indexing.check_dtype(name, input, source)
    whole = indexing.at_least_1d(input)
    target, key = keyed(name, whole, {0: mask.expand(whole._layout.shape)})
    count = key[0].numel()
    if count > source.numel():
        raise RuntimeError(
            f"{name}: the mask needs {count} values, but source has {source.numel()}"
        )
    indexing.put(name, target, key, source.reshape(-1)[:count])
    return input


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy of `input`, broadcast against `mask`."""
    shape = _common_shape("masked_scatter", input, mask)
    copy = indexing.copy_for("masked_scatter", input.expand(shape), mask, source)
    return masked_scatter_(copy, mask, source)


@overload
def nonzero(
    input: Tensor, *, as_tuple: Literal[False] = False, out: Tensor | None = None
) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(
    input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None
) -> Tensor | tuple[Tensor, ...]:
    """The positions of the elements that are not zero: one in each row, or a vector per dimension.

    >>> mp.tensor([[0, 7], [5, 0]]).nonzero().tolist()
    [[0, 1], [1, 0]]
    """
    if as_tuple and out is not None:
        raise TypeError("nonzero: as_tuple=True takes no out")
    source = indexing.at_least_1d(expect("nonzero", input))
    if as_tuple:
        return indexing.nonzero_indices("nonzero", source)
    check_fits("nonzero", source._layout.shape, source._storage.place)
    rows = bounded(applied("argwhere", source, dtypes.int64), (0, max(source._layout.shape) - 1))
    if source is not input:
        rows = filled("nonzero", (len(rows), 0), 0, dtypes.int64, input.device)
    return deliver("nonzero", rows, out)


def argwhere(input: Tensor) -> Tensor:
    """`nonzero`, in NumPy's spelling."""
    return nonzero(expect("argwhere", input))


_KINDS = {"sum": "buifc", "prod": "buifc", "mean": "uifc", "amax": "buif", "amin": "buif"}


def _along(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Key]:
    """The target and the key of a scatter."""
    target = at_least_1d(expect(name, input))
    shape = target._layout.shape
    return target, indexing.key_along(name, shape, as_dim(name, dim, len(shape)), index)


def _corner(name: str, target: Tensor, index: Tensor, src: Tensor) -> Tensor:
    """The part of `src` that a scatter reads."""
    indexing.check_dtype(name, target, src)
    wanted, given = index._layout.shape or (1,), src._layout.shape or (1,)
    if 0 in wanted:
        return src.flatten()[:0].view((0,) * len(target._layout.shape))
    if wanted == given:
        return src
    if len(wanted) != len(given) or any(a > b for a, b in zip(wanted, given, strict=True)):
        raise RuntimeError(f"{name}: an index of shape {wanted} does not fit in src's {given}")
    return src[tuple(map(slice, wanted))]


@numpy_keywords
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar | None = None,
    *,
    value: Scalar | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Store `src`, or a number, where `gather` would read. `reduce` is "add" or "multiply"."""
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("scatter: expected either src or value")
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: reduce must be 'add' or 'multiply', got {reduce!r}")
    target, key = _along("scatter", input, dim, index)
    if isinstance(given, Tensor):
        values = _corner("scatter", target, index, given)
    else:
        values = as_filler("scatter", given, target)
    how = reduce and {"add": "sum", "multiply": "prod"}[reduce]
    put("scatter", target, key, values, how, wraps=False)
    return input


@numpy_keywords
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar | None = None,
    *,
    value: Scalar | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`scatter_` on a copy.

    >>> mp.zeros(2, 3).scatter(1, mp.tensor([[2], [0]]), 1.0).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    copy = copy_for("scatter", input, index, src)
    return deliver("scatter", scatter_(copy, dim, index, src, value=value, reduce=reduce), out)


@numpy_keywords
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add `src` where `gather` would read. Every repeat of an index counts."""
    target, key = _along("scatter_add", input, dim, index)
    put("scatter_add", target, key, _corner("scatter_add", target, index, src), "sum", wraps=False)
    return input


@numpy_keywords
@widens
def scatter_add(
    input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`scatter_add_` on a copy."""
    copy = copy_for("scatter_add", input, index, src)
    return deliver("scatter_add", scatter_add_(copy, dim, index, src), out)


def _neutral(reduce: str, dtype: dtypes.DType) -> Scalar:
    """The value that changes no result of a reduction."""
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    limits = (0, 1) if dtype is dtypes.bool else (-math.inf, math.inf)
    return dtypes.INTEGER_RANGE.get(dtype, limits)[reduce == "amin"]


def _mean(name: str, target: Tensor, key: Key, values: Tensor, include_self: bool) -> Tensor:
    wide = {"i": dtypes.int64, "u": dtypes.uint64}.get(
        target.dtype.kind, dtypes.widened(target.dtype)
    )
    counts = filled(name, target._layout.shape, 1, dtypes.int32, target.device)
    totals = target.to(wide, copy=True)
    for tensor, addend in ((counts, as_source(name, 1, counts)), (totals, values.to(wide))):
        if not include_self:
            put(name, tensor, key, as_source(name, 0, tensor), wraps=False)
        put(name, tensor, key, addend, "sum", wraps=False)
    return totals / counts if wide.category > 1 else totals // counts.to(wide)


@numpy_keywords
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Reduce the values that `scatter_` would store in each element, with the old one or without.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". A mean of integers is rounded down.
    """
    name, reduce = "scatter_reduce", {"max": "amax", "min": "amin"}.get(str(reduce), str(reduce))
    if reduce not in _KINDS:
        raise RuntimeError(f"{name}: reduce must be one of {', '.join(_KINDS)}, got {reduce!r}")
    target, key = _along(name, input, dim, index)
    values = _corner(name, target, index, src)
    check_kind(name, target.dtype, _KINDS[reduce])
    if reduce == "mean":
        replace(name, target, _mean(name, target, key, values, include_self))
        return input
    if not include_self:
        # The first of the two writes must not change what the second reads.
        *key, values = (
            item.clone() if isinstance(item, Tensor) and item._storage is input._storage else item
            for item in (*key, values)
        )
        put(name, target, key, as_source(name, _neutral(reduce, input.dtype), input), wraps=False)
    put(name, target, key, values, reduce, wraps=False)
    return input


@numpy_keywords
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`scatter_reduce_` on a copy."""
    copy = copy_for("scatter_reduce", input, index, src)
    scatter_reduce_(copy, dim, index, src, reduce, include_self=include_self)
    return deliver("scatter_reduce", copy, out)


def _across(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor | None = None
) -> tuple[Tensor, Key]:
    """The target and the key of a write to whole slices, which `source` must have the shape of."""
    target = at_least_1d(expect(name, input))
    shape = target._layout.shape
    dim = as_dim(name, dim, len(shape))
    key = indexing.key_across(name, len(shape), dim, index)
    wanted = (*shape[:dim], index.numel(), *shape[dim + 1 :])
    if source is not None and (source._layout.shape or (1,)) != wanted:
        raise indexing.BadIndexError(
            f"{name}: {index.numel()} indices in dimension {dim} of shape {shape} need a source "
            f"of shape {wanted}, got {source._layout.shape}"
        )
    return target, key


@numpy_keywords
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add `alpha` times the slices of `source` to those at `index`. Every repeat counts."""
    target, key = _across("index_add", input, dim, index, expect("index_add", source))
    if alpha != 1:
        source = source * dtypes.fitted(
            "index_add", as_number("index_add", "alpha", alpha), source.dtype
        )
    put("index_add", target, key, source, "sum", wraps=False)
    return input


@numpy_keywords
def index_add(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`index_add_` on a copy."""
    copy = copy_for("index_add", input, index, source)
    return deliver("index_add", index_add_(copy, dim, index, source, alpha=alpha), out)


@numpy_keywords
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Store the slices of `source` in those at `index`."""
    target, key = _across("index_copy", input, dim, index, expect("index_copy", source))
    put("index_copy", target, key, source, wraps=False)
    return input


@numpy_keywords
def index_copy(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`index_copy_` on a copy."""
    copy = copy_for("index_copy", input, index, source)
    return deliver("index_copy", index_copy_(copy, dim, index, source), out)


@numpy_keywords
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Scalar | Tensor) -> Tensor:
    """Set the slices at `index` to a number, or to the value of a 0-d tensor."""
    target, key = _across("index_fill", input, dim, index)
    filler = as_filler("index_fill", value, target)
    if needs_grad(filler):  # Through a mask, a repeated index adds to its gradient only once.
        sizes = [1 if item is WHOLE else n for item, n in zip(key, target.shape, strict=True)]
        mask = filled("index_fill", tuple(sizes), False, dtypes.bool, target.device)
        target.masked_fill_(index_fill_(mask, dim, index, True), filler)
    else:
        put("index_fill", target, key, filler)
    return input


@numpy_keywords
def index_fill(input: Tensor, dim: int, index: Tensor, value: Scalar | Tensor) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(copy_for("index_fill", input, index, value), dim, index, value)


class Methods:
    gather = gather
    index_select = index_select
    take = take
    take_along_dim = take_along_dim

    argwhere = argwhere
    masked_fill, masked_fill_ = masked_fill, inplace(masked_fill)
    masked_scatter, masked_scatter_ = masked_scatter, masked_scatter_
    masked_select = masked_select
    nonzero = nonzero

    index_add, index_add_ = index_add, index_add_
    index_copy, index_copy_ = index_copy, index_copy_
    index_fill, index_fill_ = index_fill, index_fill_
    scatter, scatter_ = scatter, scatter_
    scatter_add, scatter_add_ = scatter_add, scatter_add_
    scatter_reduce, scatter_reduce_ = scatter_reduce, scatter_reduce_
