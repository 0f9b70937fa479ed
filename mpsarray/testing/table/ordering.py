"""Sorting, ranks, searching and counting."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.reductions import along

Pair = tuple[HostArray, HostArray]


def _sort(x: HostArray, dim: int = -1, descending: bool = False, stable: bool = True) -> Pair:
    lanes = np.atleast_1d(x)
    ranks = np.unique(lanes, return_inverse=True)[1]
    order = np.argsort(-ranks if descending else ranks, dim, stable=True)
    return np.take_along_axis(lanes, order, dim).reshape(x.shape), order.reshape(x.shape)


def _sorted(s: Sampler) -> Call:
    x = s.tensor()
    return Call(x, stable=True, **s.some(dim=s.dim(x), descending=True))


def _ranked(s: Sampler, least: int, **options: Any) -> Call:
    x = s.tensor(s.shape(1, empty=False))
    dim = s.dim(x)
    return Call(x, s.integer(least, x.shape[dim]), dim, **s.some(**options))


def _topk(x: HostArray, k: int, dim: int, largest: bool = True) -> list[HostArray]:
    return [part.take(np.arange(k), dim) for part in _sort(x, dim, largest)]


def _at_rank(x: HostArray, ranks: Any, dim: int, keepdim: bool) -> list[HostArray]:
    parts = [np.take_along_axis(part, ranks, dim) for part in _sort(np.atleast_1d(x), dim)]
    return [part if keepdim and x.ndim else part.squeeze(dim) for part in parts]


def _kthvalue(x: HostArray, k: int, dim: int, keepdim: bool = False) -> list[HostArray]:
    return _at_rank(x, np.full([1] * x.ndim, k - 1), dim, keepdim)


def _median(skip: bool, x: HostArray, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skip, x.ravel(), 0)[0]
    present = np.atleast_1d(x == x)
    count = present.sum(dim, keepdims=True)
    lower = np.maximum(count - 1, 0) // 2
    return _at_rank(x, np.where(skip | present.all(dim, keepdims=True), lower, count), dim, keepdim)


def _quantiles(s: Sampler) -> Call:
    x = s.tensor(s.shape(1, empty=False))
    # Eighths give exact ranks. The offset keeps finite differences clear of whole ones.
    eighths = s.rng.integers(0, 9, s.shape(0, 1, empty=False)[: not s.large]) / 8
    q = s.given(eighths * 0.75 + 1 / 64 if s.smooth else eighths)
    method = s.choice("linear", "lower", "higher", "midpoint", "nearest")
    return Call(
        x,
        s.choice(q, s.integer(0, 8) / 8),
        **s.some(dim=s.dim(x), keepdim=True, interpolation=method),
    )


def _quantile(
    x: HostArray, q: Any, dim: Any = None, keepdim: bool = False, interpolation: Any = "linear"
) -> Any:
    return np.quantile(x, q, dim, keepdims=keepdim, method=interpolation)


def _gapped(s: Sampler) -> Call:
    x = s.given(np.where([0, 1, 0, 0, 1], np.nan, s.tensor((3, 5), distinct=True)))
    return Call(x, s.given([0.125, 0.75]), 1, interpolation=s.choice("linear", "lower", "midpoint"))


def _nanquantile(x: HostArray, q: HostArray, dim: int, interpolation: Any) -> Any:
    return np.nanquantile(x, q, dim, method=interpolation)


def _searched(s: Sampler) -> Call:
    batch = s.choice((), s.shape(1, 2))
    rows = s.tensor((*batch, s.size()), special=False)
    values = s.tensor((*batch, s.size()) if batch else None)
    order = np.argsort(rows.astype(float), -1)
    options = s.some(out_int32=True) | s.choice(s.some(right=True), s.some(side="right"))
    if s.flag():
        return Call(rows, values, sorter=order, **options)
    return Call(
        np.take_along_axis(rows, order, -1),
        values if batch or s.flag(0.8) else s.scalar(),
        **options,
    )


def _search(rows: HostArray, values: Any, right: bool = False, side: str = "", **_: Any) -> Any:
    """The number of elements that each value does not come before."""
    rows, values = rows[..., None, :] if rows.ndim > 1 else rows, np.asarray(values)[..., None]
    return (~(values < rows if right or side else values <= rows)).sum(-1)


def _bucketed(s: Sampler) -> Call:
    edges = s.given(np.sort(s.tensor((s.size(),), special=False).astype(float)))
    return Call(
        s.tensor() if s.flag(0.8) else s.scalar(), edges, **s.some(right=True, out_int32=True)
    )


def _members(s: Sampler) -> Call:
    pair = s.choice((s.tensor(), s.tensor()), (s.tensor(), s.scalar()), (s.scalar(), s.tensor()))
    return Call(*pair, **s.some(invert=True))


def _repeating(s: Sampler) -> Call:
    options = s.some(return_inverse=True, return_counts=True)
    if s.flag() or s.large:
        return Call(s.tensor(), **options)
    x = s.given(s.rng.integers(0, 2, s.shape(1, 3, empty=False)))
    return Call(x, dim=s.dim(x), **options)


def _unique(x: HostArray, dim: int | None = None, **options: Any) -> Any:
    found = np.unique(x, axis=dim, equal_nan=False, return_index=True, **options)
    return (found[0], *found[2:]) if options else found[0]


def _consecutive(x: HostArray, dim: int | None = None, **options: Any) -> Any:
    items = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    starts = [i for i in range(len(items)) if not i or (items[i] != items[i - 1]).any()]
    counts = np.diff(np.array([*starts, len(items)]))
    inverse = np.arange(len(starts)).repeat(counts).reshape(x.shape if dim is None else -1)
    extras = {"return_inverse": inverse, "return_counts": counts}
    values = x.take(np.array(starts, int), dim)
    return (values, *[extras[name] for name in options]) if options else values


def _binned(s: Sampler) -> Call:
    shape = (s.size(empty=False),)
    weights = s.tensor(shape, dtype=s.choice(mp.float32, mp.float64))
    return Call(s.tensor(shape, 0, 9), **s.some(weights=weights, minlength=s.integer(0, 12)))


def _quarters(s: Sampler) -> HostArray:
    """Values that lie exactly on or clearly off the edges of the bins, in any precision."""
    return s.given([-4, 4, *s.rng.integers(-16, 17, s.integer(0, 30)) / 4])


def _histogrammed(s: Sampler) -> Call:
    x = _quarters(s)
    options = s.some(weight=s.tensor(x.shape, 1, 2, special=False), density=True)
    if s.flag(0.3):
        return Call(x, s.given([-4, -1, 0.5, 3]), **options)
    return Call(x, s.choice(1, 4, 16), **s.some(range=(-4, s.choice(0, 12))), **options)


_TIES = [
    Differs(
        aspect,
        "Among equal elements the first index is chosen.",
        lambda x, *_, **__: np.unique(x).size < x.size,
    )
    for aspect in ("result", "gradient")
]
_BOOLS = Differs(
    "accepts",
    "Bools are ordered.",
    lambda *args, **_: any(np.asarray(a).dtype == bool for a in args[:2]),
)
_NAN = np.array([1, np.nan], np.float32)
_ordered = partial(Row, kinds="buif", special="extreme", large=True)

ROWS = [
    _ordered("sort", _sorted, _sort, rejects=[Reject((ones(2), 1), IndexError, "sort: dim")]),
    _ordered("argsort", _sorted, lambda *args, **kwargs: _sort(*args, **kwargs)[1]),
    _ordered(
        "topk",
        partial(_ranked, least=0, largest=False),
        _topk,
        rejects=[Reject((ones(2), k), RuntimeError, f"topk: k = {k}") for k in (-1, 3)],
        differs=[*_TIES, _BOOLS],
    ),
    _ordered(
        "kthvalue",
        partial(_ranked, least=1, keepdim=True),
        _kthvalue,
        rejects=[Reject((ones(2), k), RuntimeError, f"kthvalue: k = {k}") for k in (0, 3)],
        differs=[*_TIES, _BOOLS],
    ),
    *[
        _ordered(
            name,
            sample,
            partial(_median, name == "nanmedian"),
            kinds="uif",
            rejects=[Reject((ones(0, 2), 0), IndexError, f"{name}: .*hold no element")],
        )
        for name in ("median", "nanmedian")
        for sample in (
            partial(along, empty=False, keepdim=True),
            lambda s: s.tensor(s.shape(empty=False)),
        )
    ],
    Row(
        "quantile",
        _quantiles,
        _quantile,
        "f",
        4,
        scale="largest",
        special=None,
        large=True,
        differs=[tie for tie in _TIES if tie.aspect == "gradient"],
        rejects=[
            Reject((ones(2), 1.5), RuntimeError, "quantile: .*1.5"),
            Reject((ones(2), _NAN), RuntimeError, "quantile: .*nan"),
            Reject((ones(2), ones(1, 1)), RuntimeError, r"quantile: .*\(1, 1\)"),
            Reject((ones(0), 0.5), RuntimeError, r"quantile: .*\(0,\)"),
            Reject(Call(ones(2), 0.5, interpolation="cubic"), RuntimeError, "quantile: .*cubic"),
        ],
    ),
    Row("nanquantile", _gapped, _nanquantile, "f", 4, scale="largest", special=None),
    Row(
        "searchsorted",
        _searched,
        _search,
        "buif",
        differs=[_BOOLS],
        rejects=[
            Reject((ones(2, 3), ones(3, 3)), RuntimeError, r"searchsorted: .*\(3, 3\)"),
            Reject(Call(ones(2), 1, side="left", right=True), RuntimeError, "searchsorted: side"),
            Reject(Call(ones(2), 1, sorter=np.array([0, 2])), RuntimeError, "sorter index 2"),
            Reject(Call(ones(2), 1, sorter=np.array([0])), RuntimeError, r"sorter .*\(1,\)"),
        ],
    ),
    Row(
        "bucketize",
        _bucketed,
        lambda x, edges, **options: _search(edges, x, **options),
        "buif",
        differs=[_BOOLS],
        rejects=[Reject((ones(2), ones(2, 2)), RuntimeError, r"bucketize: .*\(2, 2\)")],
    ),
    Row(
        "isin",
        _members,
        np.isin,
        "buif",
        differs=[_BOOLS],
        rejects=[Reject((1, 2), TypeError, "isin: ")],
    ),
    _ordered(
        "unique",
        _repeating,
        _unique,
        wrt=(),
        rejects=[Reject(Call(ones(0, 2), dim=1), RuntimeError, "unique: .*empty")],
    ),
    _ordered("unique", lambda s: s.tensor(), _unique, wrt=()),
    Row("unique_consecutive", _repeating, _consecutive, "buif", wrt=()),
    Row(
        "bincount",
        _binned,
        np.bincount,
        "ui",
        8,
        scale="magnitudes",
        wrt=(),
        rejects=[
            Reject(np.array([1, -2]), RuntimeError, "bincount: .*-2"),
            Reject(ones(2, 2, dtype=int), RuntimeError, r"bincount: .*\(2, 2\)"),
            Reject((ones(2, dtype=int), ones(3)), RuntimeError, r"bincount: .*\(3,\)"),
            Reject(Call(ones(2, dtype=int), minlength=-1), RuntimeError, "bincount: .*-1"),
        ],
    ),
    Row(
        "histc",
        lambda s: (_quarters(s), s.choice(1, 4, 16), *s.choice((), (-1, 3))),
        lambda x, bins, *ends: np.histogram(x, bins, ends or None)[0],
        "f",
        wrt=(),
        rejects=[
            Reject(_NAN, RuntimeError, "histc: .*finite"),
            Reject((ones(2), 0), RuntimeError, "histc: .*bins"),
            Reject((ones(2), 4, 3, 1), RuntimeError, "histc: .*ascending"),
        ],
    ),
    Row(
        "histogram",
        _histogrammed,
        lambda x, bins, weight=None, **options: np.histogram(x, bins, weights=weight, **options),
        "f",
        16,
        wrt=(),
        rejects=[
            Reject(_NAN, RuntimeError, "histogram: .*finite"),
            Reject((ones(2), ones(1)), RuntimeError, "histogram: bins"),
            Reject(Call(ones(2), weight=ones(3)), RuntimeError, r"histogram: .*\(3,\)"),
        ],
    ),
]
