"""Reads and writes by tensors of indices, and by masks. Each write is defined in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.keys import ALONG
from mpsarray.backends.strided import dense
from mpsarray.core import dtypes
from mpsarray.core.autocast import widens
from mpsarray.core.bounds import outlier
from mpsarray.core.copies import make_full
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import expand_layout
from mpsarray.core.levels import lift
from mpsarray.core.moves import STACK
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import as_operand, check_kind
from mpsarray.core.shapes import as_dim, as_int, as_ints, broadcast
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.writes import check_writable, deliver, replace
from mpsarray.ops import indexing
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source
from mpsarray.ops.indexing import (
    BadIndexError,
    Pattern,
    Put,
    Take,
    check_dtype,
    copy_for,
    key_at,
    match,
    nonzero_indices,
    resolve_masks,
    write_uncounted,
)
from mpsarray.ops.rules import LARGEST, as_number

__all__ = [
    "argwhere", "gather", "index_add", "index_copy", "index_fill", "index_reduce", "index_select",
    "masked_fill", "masked_scatter", "masked_select", "nonzero", "nonzero_static", "put", "scatter",
    "scatter_add", "scatter_reduce", "take", "take_along_dim", "unravel_index",
]  # fmt: skip

_KINDS = {"sum": "buifc", "prod": "buifc", "mean": "uifc", "amax": "buif", "amin": "buif"}


def _at_least_1d(name: str, tensor: Tensor) -> Tensor:
    return tensor if expect(name, tensor)._layout.shape else tensor.unsqueeze(0)


def _along(name: str, input: Spec, index: Spec, values: Any, dim: int) -> Pattern:
    """The key of `gather` and `scatter`, whose index has an element for each one picked."""
    shape, sizes, dim = input.shape, index.shape, as_dim(name, dim, input.ndim)
    fits = len(sizes) == len(shape) and all(sizes[d] <= n for d, n in enumerate(shape) if d != dim)
    if not fits and 0 not in sizes:
        raise RuntimeError(
            f"{name}: an index of shape {sizes} must have as many dimensions as "
            f"shape {shape}, and be no larger except in dimension {dim}"
        )
    return match(name, shape, key_at(input.ndim, dim, index, ALONG), False)


def _across(name: str, input: Spec, index: Spec, source: Any, dim: int) -> Pattern:
    """The key of `index_select` and its kin, whose index picks whole slices."""
    dim = as_dim(name, dim, input.ndim)
    if index.ndim > 1:
        raise BadIndexError(f"{name}: expected a vector of indices, got shape {index.shape}")
    is_fill = name == "index_fill"  # Only it takes negative indices, and one value for all.
    pattern = match(name, input.shape, key_at(input.ndim, dim, index), is_fill)
    if source is not None and not is_fill and (source.shape or (1,)) != pattern.picks.shape:
        raise BadIndexError(
            f"{name}: {index.numel()} indices in dimension {dim} of shape {input.shape} need a "
            f"source of shape {pattern.picks.shape}, got {source.shape}"
        )
    return pattern


def _infer_gather(name: str, input: Spec, index: Spec, dim: int) -> Result:
    return Result(index.shape, input.dtype, pattern=_along(name, input, index, None, dim))


def _infer_select(name: str, input: Spec, index: Spec, dim: int) -> Result:
    pattern = _across(name, input, index, None, dim)
    return Result(pattern.picks.shape, input.dtype, pattern=pattern)


GATHER = Take("gather", "index", _infer_gather)
INDEX_SELECT = Take("index_select", "index", _infer_select)
SCATTER, INDEX_COPY = Put("scatter", "index", _along), Put("index_copy", "index", _across)


@numpy_keywords
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """Pick elements along a dimension. For `dim=1`, `out[i, j] = input[i, index[i, j]]`.

    Args:
        index: Integers, with as many dimensions as `input`. The result has its shape.

    >>> mp.tensor([[1, 2], [3, 4]]).gather(1, mp.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    if sparse_grad:
        raise NotImplementedError("gather: there are no sparse gradients")
    source = _at_least_1d("gather", input)
    if expect("gather", index)._layout.shape:
        return apply(GATHER, source, index, dim, out=out)
    return deliver("gather", apply(GATHER, source, index.unsqueeze(0), dim).squeeze(0), out)


@numpy_keywords
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    name = "index_select"
    source, index = _at_least_1d(name, input), _at_least_1d(name, index)
    if 0 in source._layout.shape and index.dtype.category == 1:
        size = source.shape[as_dim(name, dim, source.ndim)]  # PyTorch checks even an empty pick.
        if (found := outlier(index, 0, size - 1)) is not None:
            raise BadIndexError(f"{name}: index {found} is out of range for size {size}")
    if source is input:
        return apply(INDEX_SELECT, input, index, dim, out=out)
    if index.numel() != 1:
        raise RuntimeError(f"{name}: a 0-d tensor takes one index, got {index.numel()}")
    return deliver(name, apply(INDEX_SELECT, source, index, dim).squeeze(0), out)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at `index` in row-major order, in the shape of `index`."""
    key = [expect("take", index)]
    return deliver("take", indexing.take("take", expect("take", input).reshape(-1), key), out)


@numpy_keywords
def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    name = "take_along_dim"
    source, index = expect(name, input), expect(name, indices)
    if dim is None:
        source, index, dim = source.reshape(-1), index.reshape(-1), 0
    shapes = source._layout.shape, index._layout.shape
    if len(shapes[0]) != len(shapes[1]) or not shapes[0]:
        raise BadIndexError(
            f"{name}: shapes {shapes[0]} and {shapes[1]} need one rank, of at least 1"
        )
    dim = as_dim(name, dim, len(shapes[0]))
    sizes = list(broadcast(name, *[(*shape[:dim], 1, *shape[dim + 1 :]) for shape in shapes]))
    sizes[dim] = -1
    key = key_at(len(sizes), dim, index.expand(sizes), ALONG)
    return deliver(name, indexing.take(name, source.expand(sizes), key), out)


def as_filler(name: str, value: Scalar | Tensor, target: Tensor) -> Scalar | Tensor:
    """A number or a 0-d tensor, which has to fit the dtype of `target`, in that dtype."""
    source, dtype = value if type(value) is float else as_operand(name, value), target._spec.dtype
    if not isinstance(source, Tensor):
        if dtype in dtypes.HALVES and LARGEST[dtype] < abs(source) < math.inf:
            raise RuntimeError(f"{name}: {value!r} cannot be converted to {dtype} without overflow")
        return dtypes.fit_scalar(name, source, dtype)
    if source.ndim:
        raise RuntimeError(
            f"{name}: expected a number or a 0-d tensor, got shape {source._layout.shape}"
        )
    if dtypes.promote_types(source.dtype, dtype) is not dtype:
        as_filler(name, source.item(), target)  # Only its value tells whether it fits.
    return source.to(dtype)


def _common_shape(name: str, input: Tensor, mask: Tensor) -> tuple[int, ...]:
    if expect(name, mask)._storage.place.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: expected a bool mask, got {mask.dtype}")
    return broadcast(name, expect(name, input)._layout.shape, mask._layout.shape)


def masked_fill(input: Tensor, mask: Tensor, value: Scalar | Tensor) -> Tensor:
    """A copy of `input` with `value` wherever `mask` is true.

    Args:
        mask: A boolean tensor that broadcasts with `input`.
        value: A number or a 0-d tensor.

    >>> mp.zeros(2).masked_fill(mp.tensor([False, True]), float("-inf")).tolist()
    [0.0, -inf]
    """
    _common_shape("masked_fill", input, mask)
    filler = as_filler("masked_fill", value, input)
    # `where` would follow the mask's order in memory, and PyTorch's result is contiguous.
    return where(mask, filler, input).contiguous()


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where `mask` holds, after broadcasting. Waits for the mask."""
    name = "masked_select"
    shape = _common_shape(name, input, mask) or (1,)
    source, key = resolve_masks(name, input.expand(shape), {0: mask.expand(shape)})
    return deliver(name, indexing.take(name, source, key), out)


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Store the first elements of `source`, in order, wherever `mask` holds. Waits for the mask."""
    name = "masked_scatter"
    _common_shape(name, input, mask)
    expand_layout(name, mask._layout, input._layout.shape)
    check_dtype(name, input, expect(name, source))
    if input.is_meta:
        return write_uncounted(name, input, source)
    whole = _at_least_1d(name, input)
    target, key = resolve_masks(name, whole, {0: mask.expand(whole._layout.shape)})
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
    copy = copy_for("masked_scatter", input.expand(shape), mask, source)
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
    parts = nonzero_indices("nonzero", _at_least_1d("nonzero", input))
    if as_tuple:
        return parts
    rows = apply(STACK, list(parts), 1)
    return deliver("nonzero", rows if input.ndim else rows[:, :0], out)


def argwhere(input: Tensor) -> Tensor:
    """The indices of the nonzero elements, one row for each."""
    return nonzero(expect("argwhere", input))


def _scatter_operands(name: str, input: Tensor, index: Tensor, src: Tensor) -> list[Tensor]:
    """The target, the index, and the part of `src` that a scatter reads."""
    target, index, src = [_at_least_1d(name, tensor) for tensor in (input, index, src)]
    wanted, given = index._layout.shape, src._layout.shape
    if 0 in wanted:
        src = src.flatten()[:0].view(wanted)
    elif wanted != given:
        if len(wanted) != len(given) or any(a > b for a, b in zip(wanted, given, strict=True)):
            raise RuntimeError(f"{name}: an index of shape {wanted} does not fit in src's {given}")
        src = src[tuple(map(slice, wanted))]
    return [target, index, src]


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
    name, how = "scatter", reduce and {"add": "sum", "multiply": "prod"}[reduce]
    if isinstance(given, Tensor):
        target, index, values = _scatter_operands(name, input, index, given)
    else:
        target, index = _at_least_1d(name, input), _at_least_1d(name, index)
        values = as_source(name, as_filler(name, given, target), target)
    SCATTER.write(target, index, values, how, dim)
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
    """A copy of `input` with `src` written at `index` along `dim`: the inverse of `gather`.

    >>> mp.zeros(2, 3).scatter(1, mp.tensor([[2], [0]]), 1.0).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    copy = copy_for("scatter", input, index, src)
    return deliver("scatter", scatter_(copy, dim, index, src, value=value, reduce=reduce), out)


@numpy_keywords
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add `src` where `gather` would read. Every repeat of an index counts."""
    target, index, values = _scatter_operands("scatter_add", input, index, src)
    SCATTER.named("scatter_add").write(target, index, values, "sum", dim)
    return input


@numpy_keywords
@widens
def scatter_add(
    input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """A copy of `input` with `src` added at `index` along `dim`. Repeated indices add up."""
    copy = copy_for("scatter_add", input, index, src)
    return deliver("scatter_add", scatter_add_(copy, dim, index, src), out)


def _neutral(reduce: str, dtype: dtypes.DType) -> Scalar:
    """The value that changes no result of a reduction."""
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    limits = (0, 1) if dtype is dtypes.bool else (-math.inf, math.inf)
    return dtypes.INTEGER_RANGE.get(dtype, limits)[reduce == "amin"]


def _reduce_into(
    target: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool
) -> Tensor:
    op = SCATTER.named("scatter_reduce")
    if reduce == "mean":
        dtype = target.dtype
        wide = {"i": dtypes.int64, "u": dtypes.uint64}.get(dtype.kind, dtypes.widen(dtype))
        totals, counts = (
            target.to(wide, copy=True),
            target.new_ones(target.shape, dtype=dtypes.int32),
        )
        _reduce_into(totals, dim, index, values.to(wide), "sum", include_self)
        _reduce_into(counts, dim, index, counts.new_ones(()), "sum", include_self)
        means = totals / counts if wide.category > 1 else totals // counts.to(wide)
        return replace(op.name, target, means)
    if not include_self:
        # The first of the two writes must not change what the second reads.
        index, values = [t.clone() if t._storage is target._storage else t for t in (index, values)]
        op.write(target, index, _neutral(reduce, target.dtype), None, dim)
    return op.write(target, index, values, reduce, dim)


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
    target, index, values = _scatter_operands(name, input, index, src)
    check_dtype(name, target, values)
    check_kind(name, target.dtype, _KINDS[reduce])
    check_writable(name, target, values)
    with WRITES:
        uninterrupted(_reduce_into, target, dim, index, values, reduce, include_self)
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


def _write_slices(
    op: Put, input: Tensor, dim: int, index: Tensor, values: Any, reduce: str | None = None
) -> Tensor:
    op.write(_at_least_1d(op.name, input), _at_least_1d(op.name, index), values, reduce, dim)
    return input


@numpy_keywords
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add `alpha` times the slices of `source` to those at `index`. Every repeat counts."""
    name = "index_add"
    expect(name, source)
    if alpha != 1:
        source = source * dtypes.fit_scalar(name, as_number(name, "alpha", alpha), source.dtype)
    return _write_slices(INDEX_COPY.named(name), input, dim, index, source, "sum")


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
    """A copy of `input` with `alpha * source` added to its slices at `index` along `dim`."""
    copy = copy_for("index_add", input, index, source)
    return deliver("index_add", index_add_(copy, dim, index, source, alpha=alpha), out)


@numpy_keywords
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Store the slices of `source` in those at `index`."""
    return _write_slices(INDEX_COPY, input, dim, index, expect("index_copy", source))


@numpy_keywords
def index_copy(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """A copy of `input` whose slices at `index` along `dim` are those of `source`."""
    copy = copy_for("index_copy", input, index, source)
    return deliver("index_copy", index_copy_(copy, dim, index, source), out)


@numpy_keywords
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Scalar | Tensor) -> Tensor:
    """Set the slices at `index` to a number, or to the value of a 0-d tensor."""
    name = "index_fill"
    filler = as_filler(name, value, expect(name, input))
    if not needs_grad(filler):
        return _write_slices(INDEX_COPY.named(name), input, dim, index, filler)
    # Through a mask, a repeated index adds to the gradient of the value only once.
    dim = as_dim(name, dim, input.ndim)
    sizes = tuple([size if d == dim else 1 for d, size in enumerate(input.shape)])
    mask = lift(make_full(name, sizes, False, dtypes.bool, input.device), index)
    return input.masked_fill_(index_fill_(mask, dim, index, True), filler)


@numpy_keywords
def index_fill(input: Tensor, dim: int, index: Tensor, value: Scalar | Tensor) -> Tensor:
    """A copy of `input` whose slices at `index` along `dim` are filled with `value`."""
    return index_fill_(copy_for("index_fill", input, index, value), dim, index, value)


@numpy_keywords
def index_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce_` of the slices of `source` into those at `index`."""
    name = "index_reduce"
    target, index, source = [_at_least_1d(name, tensor) for tensor in (input, index, source)]
    check_kind(name, target.dtype, "uif")
    _across(name, target._spec, index._spec, source._spec, dim)
    spread = index.view(-1, *[1] * (target.ndim - 1 - dim % target.ndim)).expand_as(source)
    scatter_reduce_(target, dim, spread, source, reduce, include_self=include_self)
    return input


@numpy_keywords
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`index_reduce_` on a copy."""
    copy = copy_for("index_reduce", input, index, source)
    index_reduce_(copy, dim, index, source, reduce, include_self=include_self)
    return deliver("index_reduce", copy, out)


def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Store or add the elements of `source` where `take` would read."""
    if expect("put", index).numel() != expect("put", source).numel() or index.dtype.category != 1:
        raise BadIndexError(
            f"put: expected {source.numel()} integers, got {index.numel()} of {index.dtype}"
        )
    flat = expect("put", input).reshape(-1)
    flat.index_put_((index.reshape(-1),), source.reshape(-1), accumulate)
    return input if flat._storage is input._storage else input.copy_(flat.view_as(input))


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put_` on a copy."""
    return put_(copy_for("put", input, index, source), index, source, accumulate)


def nonzero_static(
    input: Tensor, *, size: int, fill_value: int = -1, out: Tensor | None = None
) -> Tensor:
    """`nonzero`, cut or filled up to `size` rows."""
    name = "nonzero_static"
    rows = expect(name, input).new_full(
        (size, input.ndim), as_int(name, fill_value), dtype=dtypes.int64
    )
    if not input.is_meta:
        found = nonzero(input)[:size]
        rows[: len(found)] = found
    return deliver(name, rows, out)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of row-major positions, which wrap around."""
    name, sizes = "unravel_index", as_ints("unravel_index", shape)
    if expect(name, indices).dtype.category != 1:
        raise TypeError(f"{name}: expected integers, got {indices.dtype}")
    if min(sizes, default=0) < 0 or math.prod(sizes) >= 2**63:
        raise RuntimeError(f"{name}: shape {sizes} has a negative size or too many elements")
    steps = dense(sizes).strides
    return tuple([indices.long() // step % n for step, n in zip(steps, sizes, strict=True)])


class Methods:
    index_reduce, index_reduce_ = index_reduce, index_reduce_
    nonzero_static, put, put_ = nonzero_static, put, put_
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
