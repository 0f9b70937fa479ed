"""Reads and writes by indices and by masks."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Reject, Row, ones
from mpsarray.testing.sampler import Sampler

_M, _V, _AT = ones(2, 3), ones(3), partial(np.array, dtype=np.int64)
_MASK = ones(3, dtype=bool)
_UFUNCS: dict[str, Any] = {
    **dict.fromkeys(("sum", "add", "mean"), np.add),
    **dict.fromkeys(("prod", "multiply"), np.multiply),
    "amax": np.maximum,
    "amin": np.minimum,
}


def _filled(s: Sampler, min_rank: int = 0) -> HostArray:
    return s.tensor(s.shape(min_rank, empty=False))


def _number(s: Sampler) -> Any:
    return s.choice(s.scalar(), s.tensor(()))


def _keyed(s: Sampler, unique: bool = False) -> tuple[HostArray, tuple[Any, ...]]:
    """A tensor, and a key in which arrays of indices, or one mask, follow some slices."""
    x = _filled(s, 1)
    first = s.integer(0, x.ndim - 1)
    sizes, key = x.shape[first : s.integer(first + 1, x.ndim)], (slice(None),) * first
    if s.flag(0.3):
        return x, (*key, s.mask(sizes))
    block = (s.integer(1, sizes[0]),) if unique or s.large else s.shape(1, 2)
    first_index = s.index(block, sizes[0], negative=True, unique=unique)
    rest = [s.index(s.broadcasts_to(block) or (1,), size, negative=True) for size in sizes[1:]]
    return x, (*key, first_index, *rest)


def _assigned(s: Sampler) -> tuple[Any, ...]:
    x, key = _keyed(s, unique=True)
    return x, key, s.operand(x[key].shape)


def _put_sample(s: Sampler) -> tuple[Any, ...]:
    accumulate = s.flag()
    x, key = _keyed(s, unique=not accumulate)
    count = sum(isinstance(item, slice) for item in key)
    x, key = np.moveaxis(x, range(count), range(-count, 0)).copy(), key[count:]
    return x, key, s.tensor(s.broadcasts_to(x[key].shape)), accumulate


def _put(x: HostArray, key: Any, values: Any, accumulate: bool = False) -> HostArray:
    if accumulate:
        np.add.at(x, key, np.broadcast_to(values, x[key].shape).copy())
    else:
        x[key] = values
    return x


def _along(s: Sampler, unique: bool = False) -> tuple[HostArray, int, HostArray]:
    """A tensor, a dimension, and an index for `gather` or `scatter`."""
    x = _filled(s)
    dim, sizes = s.dim(x), [s.choice(n, n, s.integer(1, n)) for n in x.shape]
    if not x.ndim:
        return x, dim, _AT(0)
    if unique:
        return x, dim, s.rng.random(x.shape).argsort(dim)[tuple(map(slice, sizes))]
    sizes[dim] = sizes[dim] if s.large else s.size()
    return x, dim, s.index(sizes, x.shape[dim])


def _key_along(dim: int, index: HostArray) -> tuple[HostArray, ...]:
    key: list[Any] = list(np.indices(index.shape or (1,)))
    key[dim] = np.atleast_1d(index)
    return tuple(key)


def _scattered(s: Sampler, unique: bool = False) -> tuple[Any, ...]:
    x, dim, index = _along(s, unique)
    spare = not s.smooth and s.flag(0.3)
    return x, dim, index, s.tensor([n + spare for n in index.shape])


def _scatter_sample(s: Sampler) -> Call:
    if s.flag(0.3):
        return Call(*_along(s), value=s.scalar(), **s.some(reduce=s.choice("add", "multiply")))
    return Call(*_scattered(s, unique=True))


def _reduce_sample(s: Sampler) -> Call:
    ordered = ["amax", "amin"] * (s.dtype.kind != "c")
    names = ["sum", "prod", *ordered, *["mean"] * (s.dtype.kind != "b")]
    return Call(*_scattered(s), s.choice(*names), **s.some(include_self=False))


def _scatter(
    x: HostArray,
    dim: int,
    index: HostArray,
    src: Any = None,
    reduce: str | None = None,
    value: Any = None,
    include_self: bool = True,
) -> HostArray:
    """One element after another."""
    target, key = np.atleast_1d(x), _key_along(dim, index)
    counts = np.full(target.shape, int(include_self))
    for at in np.ndindex(key[0].shape):
        to = tuple(part[at] for part in key)
        new = np.atleast_1d(src)[at] if value is None else value
        target[to] = _UFUNCS[reduce](target[to], new) if reduce and counts[to] else new
        counts[to] += 1
    if reduce == "mean":
        divide = np.floor_divide if x.dtype.kind in "iu" else np.divide
        target[...] = divide(target, counts.clip(1).astype(x.dtype))
    return x


def _reach(x: HostArray, dim: int, index: HostArray, src: Any, reduce: str, **options: Any) -> Any:
    """The size of the terms of a reduction."""
    return _scatter(np.array(abs(x)), dim, index, abs(src), reduce, **options)


def _across(s: Sampler, unique: bool = False, negative: bool = False) -> tuple[Any, ...]:
    """A tensor, a dimension, a vector of indices, and slices for them."""
    x = _filled(s)
    dim, sizes = s.dim(x), list(x.shape)
    if not x.ndim:
        return x, dim, _AT([0]), s.tensor(())
    sizes[dim] = s.integer(0, sizes[dim]) if unique or s.large else s.size()
    index = s.index([sizes[dim]], x.shape[dim], unique=unique, negative=negative)
    return (
        x,
        dim,
        index.astype(np.int64 if unique or negative else s.choice("i4", "i8")),
        s.tensor(sizes),
    )


def _write_across(
    x: HostArray, dim: int, index: HostArray, source: Any, alpha: Any = 1, accumulate: bool = False
) -> HostArray:
    key = (slice(None),) * (dim % (x.ndim or 1)) + (index,)
    _put(np.atleast_1d(x), key, source if alpha == 1 else source * alpha, accumulate)
    return x


def _taken_along(s: Sampler) -> tuple[Any, ...]:
    x = _filled(s, 1)
    if s.flag(0.2):
        return x, s.index(s.shape(1, 2), x.size)
    dim = s.dim(x)
    sizes = [s.choice(1, n if n > 1 else 3) for n in x.shape]
    sizes[dim] = s.size()
    return x, s.index(sizes, x.shape[dim], negative=True), dim


def _masked(s: Sampler) -> tuple[HostArray, HostArray]:
    x, other = s.broadcastable(2)
    return x, s.mask(other.shape)


def _masked_sample(s: Sampler) -> tuple[HostArray, ...]:
    x, mask = _masked(s)
    count = int(np.broadcast_arrays(x, mask)[1].sum())
    return x, mask, s.tensor(s.choice((count,), (2, count + 1)))


def _masked_scatter(x: HostArray, mask: HostArray, source: HostArray) -> HostArray:
    x, mask = map(np.array, np.broadcast_arrays(x, mask))
    x[mask] = source.ravel()[: mask.sum()]
    return x


def _outside(name: str, error: type[Exception], *rest: Any, low: int = -1) -> list[Reject]:
    """Indices past either end of a vector, and indices that are not integers."""
    return [
        *[Reject((_V, 0, _AT([i]), *rest), error, f"{name}: index {i} ") for i in (3, low, 2**30)],
        Reject((_V, 0, ones(1), *rest), RuntimeError, f"{name}: .*float32"),
        Reject((_V, 1, _AT([0]), *rest), IndexError, f"{name}: dimension 1"),
    ]


def _has_spare(
    x: HostArray, dim: int, index: HostArray, src: Any = None, *_: Any, **__: Any
) -> bool:
    return src is not None and src.shape != index.shape


_SPARE = Differs("gradient", "PyTorch has none for a src larger than the index", _has_spare)

ROWS = [
    Row("Tensor.__getitem__", _keyed, lambda x, key: x[key], large=True),
    Row("Tensor.__setitem__", _assigned, _put, large=True),
    Row(
        "index_put", _put_sample, _put, eps=4, scale="magnitudes", large=True,
        rejects=[
            Reject((_M, (_AT([2]),), _V), IndexError, "index_put: index 2 "),
            Reject((_M, (_AT([0]),), ones(2)), RuntimeError, r"index_put: .*\(2,\)"),
            Reject((_M, (_AT([0]),), _AT([1])), RuntimeError, "index_put: .*int64"),
            Reject((_M, (_MASK,), ones()), IndexError, "index_put: a mask"),
            Reject((_M, _AT([0]), _V), TypeError, "index_put: "),
        ],
    ),
    Row(
        "gather", _along, lambda x, d, i: np.atleast_1d(x)[_key_along(d, i)].reshape(i.shape),
        large=True,
        rejects=[
            *_outside("gather", RuntimeError),
            Reject((_M, 0, _AT([0])), RuntimeError, "gather: an index of shape"),
            Reject((_M, 0, _AT([[0] * 4])), RuntimeError, r"gather: .*\(1, 4\)"),
        ],
    ),
    Row(
        "index_select", lambda s: _across(s)[:3], lambda x, d, i: x.take(i, d) if x.ndim else x,
        large=True,
        rejects=[
            *_outside("index_select", IndexError),
            Reject((_M, 0, _AT([[0]])), IndexError, "index_select: expected a vector"),
            Reject((ones(0), 0, _AT([0])), IndexError, "index_select: .*size 0"),
            Reject((ones(), 0, _AT([0, 0])), RuntimeError, "index_select: a 0-d"),
        ],
    ),
    Row(
        "take", lambda s: (x := _filled(s), s.index(s.shape(), x.size, negative=True)), np.take,
        rejects=[Reject((_M, _AT([i])), IndexError, f"take: index {i} ") for i in (6, -7)],
    ),
    Row(
        "take_along_dim", _taken_along,
        lambda x, i, dim=None: x.take(i.ravel()) if dim is None else np.take_along_axis(x, i, dim),
        rejects=[
            Reject((_M, _AT([0]), 1), RuntimeError, "take_along_dim: shapes"),
            Reject((_M, _AT([[3]]), 1), IndexError, "take_along_dim: index 3 "),
        ],
        differs=[Differs("refuses", "PyTorch takes an index modulo the size")],
    ),
    Row(
        "scatter", _scatter_sample, _scatter, eps=4, scale="largest", differs=[_SPARE],
        rejects=[
            *_outside("scatter", RuntimeError, _V),
            Reject((_V, 0, _AT([0, 1]), ones(1)), RuntimeError, "scatter: .*src"),
            Reject((_V, 0, _AT([0]), _AT([0])), RuntimeError, "scatter: .*int64"),
            Reject(Call(_V, 0, _AT([0]), 1, reduce="max"), RuntimeError, "scatter: .*'max'"),
        ],
    ),
    Row(
        "scatter_add", _scattered, partial(_scatter, reduce="sum"), eps=4,
        scale=partial(_reach, reduce="sum"), differs=[_SPARE],
        rejects=_outside("scatter_add", RuntimeError, _V),
    ),
    Row(
        "scatter_reduce", _reduce_sample, _scatter, eps=8, scale=_reach,
        rejects=[
            *_outside("scatter_reduce", RuntimeError, _V, "amax"),
            Reject((_V, 0, _AT([0]), _V, "median"), RuntimeError, "scatter_reduce: .*'median'"),
            Reject((_MASK, 0, _AT([0]), _MASK, "mean"), NotImplementedError, "scatter_reduce: "),
        ],
        differs=[
            _SPARE,
            Differs(
                "gradient", "PyTorch shares it with a tied element that include_self leaves out",
                lambda *args, include_self=True: args[4] in ("amax", "amin") and not include_self,
            ),
        ],
    ),
    Row(
        "index_add", lambda s: Call(*_across(s), **s.some(alpha=s.scalar())),
        partial(_write_across, accumulate=True), eps=4, scale="magnitudes", large=True,
        differs=[
            Differs(
                "gradient", "PyTorch forgets to conjugate a complex alpha",
                lambda *args, alpha=1: isinstance(alpha, complex),
            ),
        ],
        rejects=[
            *_outside("index_add", IndexError, ones(1)),
            Reject((_M, 0, _AT([0]), _M), RuntimeError, r"index_add: .*\(1, 3\)"),
        ],
    ),
    Row(
        "index_copy", partial(_across, unique=True), _write_across,
        rejects=[
            *_outside("index_copy", IndexError, ones(1)),
            Reject((_V, 0, _AT([0]), _V), IndexError, r"index_copy: .*\(3,\)"),
        ],
    ),
    Row(
        "index_fill", lambda s: (*_across(s, negative=True)[:3], _number(s)), _write_across,
        differs=[
            Differs(
                "gradient", "PyTorch cannot differentiate by the value at negative indices",
                lambda x, dim, index, value: isinstance(value, np.ndarray) and (index < 0).any(),
            ),
        ],
        rejects=[
            *_outside("index_fill", IndexError, 1, low=-4),
            Reject((_V, 0, _AT([0]), _V), RuntimeError, "index_fill: .*0-d"),
        ],
    ),
    Row(
        "masked_fill", lambda s: (*_masked(s), _number(s)), lambda x, m, v: np.where(m, v, x),
        large=True,
        rejects=[
            Reject((_V, _V, 1), RuntimeError, "masked_fill: expected a bool mask"),
            Reject((ones(2), _MASK, 1), RuntimeError, "masked_fill: shapes"),
            Reject((_V, _MASK, _V), RuntimeError, "masked_fill: .*0-d"),
            Reject((ones(3, dtype="f2"), _MASK, -1e9), RuntimeError, "masked_fill: .*overflow"),
        ],
    ),
    Row(
        "masked_select", _masked, lambda x, m: np.extract(*np.broadcast_arrays(m, x)), large=True,
        rejects=[Reject((_V, _V), RuntimeError, "masked_select: expected a bool mask")],
    ),
    Row(
        "masked_scatter", _masked_sample, _masked_scatter,
        rejects=[
            Reject((_M, _MASK, ones(5)), RuntimeError, "masked_scatter: .*6 values.* 5"),
            Reject((_V, _MASK, _MASK), RuntimeError, "masked_scatter: .*bool"),
        ],
    ),
    Row("nonzero", lambda s: s.tensor(), np.argwhere, aliases=["argwhere"], large=True),
]  # fmt: skip
