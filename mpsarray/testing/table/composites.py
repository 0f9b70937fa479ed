"""Ops that are a few other ops: copies of views, stacks, splits, and rarer products and writes."""

from __future__ import annotations

import importlib
import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table import arranging, functions, views


def _copy_row(view: Row) -> Row:
    name = view.name.removeprefix("Tensor.").replace("broadcast_to", "expand")
    sample = (lambda s: (s.tensor((5, 2)), 2, 0)) if name == "split" else view.sample
    plain: Any = {"view": False, "aliases": (), "rejects": (), "differs": ()}
    return replace(view, name=f"{name}_copy", sample=sample, **plain)


def _embedded(name: str, draw: Function, view: Function) -> Row:
    """`view(x, *draw(s))` is the part of `x` that is replaced."""

    def sample(s: Sampler) -> tuple[Any, ...]:
        x, where = s.tensor((3, 4, 3)), draw(s)
        return x, s.tensor(view(x, *where).shape), *where

    def reference(x: Any, src: Any, *where: Any) -> Any:
        x.put(view(np.arange(x.size).reshape(x.shape), *where), src)
        return x

    wrong = Reject((ones(2, 2), ones(3), 0, 0), RuntimeError, "src of shape")
    return Row(f"{name}_scatter", sample, reference, rejects=[wrong])


def _vectors(s: Sampler) -> tuple[Any, ...]:
    return tuple(s.tensor((s.size(),)) for _ in range(s.integer(2, 3)))


def _combinations(x: Any, r: int, repeats: bool) -> Any:
    choose = itertools.combinations_with_replacement if repeats else itertools.combinations
    return np.array([*choose(x, r)], x.dtype).reshape(-1, r)


def _reduced(s: Sampler) -> Call:
    x, source = (s.tensor(shape, 0.5, 2, distinct=s.smooth) for shape in ((3, 4), (3, 5)))
    how = s.choice("prod", "mean", "amax", "amin")
    return Call(x, 1, s.index((5,), 4), source, how, include_self=s.flag())


def _index_reduce(x: Any, dim: int, index: Any, source: Any, how: str, include_self: bool) -> Any:
    for at in set(index):
        group = np.hstack([x[:, at : at + include_self], source[:, index == at]])
        x[:, at] = getattr(np, how)(group, 1)
    return x


def _put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    x.put(index, source.ravel() + x.take(index).ravel() if accumulate else source)
    return x


def _mode(x: Any, dim: int) -> tuple[Any, Any]:
    def last(lane: Any) -> Any:
        values, counts = np.unique(lane, return_counts=True)
        return np.flatnonzero(lane == values[counts.argmax()])[-1]

    index = np.apply_along_axis(last, dim, x)
    return np.take_along_axis(x, np.expand_dims(index, dim), dim).squeeze(dim), index


def _renorm(x: Any, p: float, dim: int, most: float) -> Any:
    norms = np.linalg.norm(x, p, 1 - dim % 2, keepdims=True)
    return x * np.where(norms > most, most / (norms + 1e-7), 1)


def _scaled(*shapes: Any) -> Function:
    return lambda s: Call(*map(s.tensor, shapes), beta=s.scalar(), alpha=s.scalar())


def _spectrogram(s: Sampler) -> Call:
    frames = s.tensor((*s.shape(0, 1, empty=False), 5, 4))
    window = s.tensor((6,), 0.5, 1, dtype=s.dtype.to_real())
    return Call(frames, 8, s.integer(1, 4), 6, window, **s.some(length=5, normalized=True))


def _istft(
    x: Any, n: int, hop: int, _: int, window: Any, length: int = 0, normalized: int = 0
) -> Any:
    frames, window = np.fft.irfft(x.mT, n) * n ** (normalized / 2), np.pad(window, 1)
    margins = [(k * hop, (3 - k) * hop) for k in range(4)]
    total: Any = sum(
        np.apply_along_axis(np.pad, -1, frames[..., k, :] * window, m)
        for k, m in enumerate(margins)
    )
    envelope: Any = sum(np.pad(window**2, m) for m in margins)
    return (total / envelope)[..., 4 : 4 + (length or 3 * hop)]


def _scipy(path: str) -> Function:
    module, name = path.split(".")
    return lambda *args: getattr(importlib.import_module(f"scipy.{module}"), name)(*args)


def _strides(op: Function, *args: Any, **options: Any) -> tuple[int, ...]:
    return (*(made := op(*args, **options)).shape, *made.stride())


def _drawn(name: str, sample: Function, holds: Function, *bad: Any, **more: Any) -> Row:
    more |= {"holds": holds, "rejects": [Reject(bad, RuntimeError, "must lie")], "wrt": []}
    return Row(name, sample, None, "f", random=True, special=None, **more)


_SPLITS = Row("split_with_sizes", lambda s: (s.tensor((2, 5)), (2, 0, 3), 1),
              lambda x, *_: tuple(np.split(x, (2, 2), 1)), view=True)  # fmt: skip
_VIEWS = {row.name: row for row in [_SPLITS, *arranging.ROWS, *functions.ROWS, *views.ROWS][::-1]}
_COPIED = """as_strided broadcast_to diagonal narrow permute select split split_with_sizes squeeze t
    transpose unbind Tensor.unfold unsqueeze Tensor.view view_as_complex view_as_real"""
_SUMS: Any = {"eps": 16, "scale": "largest", "special": None}
_UNEVEN = [Reject((ones(3, 3, 3), 2), RuntimeError, "2 sections")]

# fmt: off
ROWS = [
    _SPLITS,
    *[_copy_row(_VIEWS[name]) for name in _COPIED.split()],
    Row("alias_copy", Sampler.tensor, np.copy),
    _embedded("diagonal", lambda s: (s.integer(-1, 1), *s.dims(3, 2)), np.diagonal),
    _embedded("select", lambda s: (s.dim(3), s.integer(-3, 2)), lambda x, dim, at: x.take(at, dim)),
    _embedded("slice", lambda s: (s.dim(3), s.integer(0, 2), 3, s.integer(1, 2)),
              lambda x, dim, *ends: x.take(range(*ends), dim)),
    *[Row(f.__name__, lambda s: (s.tensor((4, 2, 6)), s.choice(2, (1, 3))),
          lambda x, cuts, f=f: tuple(f(x, cuts)), view=True, rejects=_UNEVEN)
      for f in (np.hsplit, np.vsplit, np.dsplit)],
    *[Row(f.__name__, lambda s: Call([x := s.tensor(), s.tensor(x.shape)]), f)
      for f in (np.dstack, np.column_stack)],
    Row("diagflat", lambda s: (s.tensor(s.shape(0, 2)), s.integer(-2, 2)), np.diagflat),
    Row("block_diag", lambda s: tuple(s.tensor(s.shape(0, 2)) for _ in range(3)),
        _scipy("linalg.block_diag"), rejects=[Reject(ones(1, 1, 1), RuntimeError, "matrices")]),
    Row("cartesian_prod", _vectors, lambda *v: np.reshape([*itertools.product(*v)], (-1, len(v))),
        rejects=[Reject(ones(1, 1), RuntimeError, "vectors")]),
    Row("combinations", lambda s: (s.tensor((s.size(),)), s.integer(1, 3), s.flag()),
        _combinations),
    Row("Tensor.sum_to_size", lambda s: (s.tensor((2, 3, 4)), (3, 1)),
        lambda x, _: x.sum((0, 2))[:, None], **_SUMS),
    Row("fill", lambda s: (s.tensor(), s.scalar()), np.full_like),
    Row("scalar_tensor", lambda s: Call(s.scalar(), dtype=s.dtype), lambda x, dtype: np.array(x)),
    Row("empty_strided", lambda s: Call((2, 3), (1, 4), dtype=s.dtype),
        lambda *_, dtype: (2, 3, 1, 4), via=_strides),
    Row("Tensor.new_empty_strided", lambda s: (s.tensor(), (2, 3), (1, 4)),
        lambda *_: (2, 3, 1, 4), via=_strides),
    Row("empty_permuted", lambda s: Call((2, 3, 4), (1, 2, 0), dtype=s.dtype),
        lambda *_, dtype: (2, 3, 4, 1, 8, 2), via=_strides),
    Row("index_reduce", _reduced, _index_reduce, "f", **_SUMS),
    Row("put", lambda s: (s.tensor((3, 4)), s.index((2, 2), 12, negative=True, unique=True),
                          s.tensor((4,)), s.flag()), _put, eps=1),
    Row("nonzero_static", lambda s: Call(s.tensor(s.shape(1)), size=s.integer(0, 9)),
        lambda x, size: np.vstack([np.argwhere(x), np.full((9, x.ndim), -1)])[:size]),
    Row("unravel_index", lambda s: (s.tensor(None, 0, 23), (2, 3, 4)), np.unravel_index, "i"),
    Row("mode", lambda s: (x := s.tensor(s.shape(1, empty=False)), s.dim(x)), _mode, "buif",
        special=None, rejects=[Reject(ones(2, 0), IndexError, "mode: ")]),
    Row("msort", lambda s: s.tensor(s.shape(1)), partial(np.sort, axis=0), "buif"),
    Row("dist", lambda s: (*s.broadcastable(2), s.choice(1, 2, 3)),
        lambda a, b, p: (abs(a - b) ** p).sum() ** (1 / p), "fc", **_SUMS),
    Row("renorm", lambda s: (s.tensor((3, 4)), s.choice(1, 2, 3), s.dim(2), 5.1), _renorm, "fc",
        rejects=[Reject((ones(2), 2, 0, 1), RuntimeError, "renorm: ")], **_SUMS),
    Row("addbmm", _scaled((2, 4), (3, 2, 5), (3, 5, 4)),
        lambda x, a, b, beta, alpha: beta * x + alpha * (a @ b).sum(0), "ifc", **_SUMS),
    Row("addr", _scaled((2, 4), (2,), (4,)),
        lambda x, a, b, beta, alpha: beta * x + alpha * np.outer(a, b), "bifc", **_SUMS),
    Row("cumulative_trapezoid", lambda s: (s.tensor((2, 5)), s.tensor((5,))),
        _scipy("integrate.cumulative_trapezoid"), "ifc", **_SUMS),
    Row("istft", _spectrogram, _istft, "c", metal_eps=2**13, **_SUMS,
        rejects=[Reject((ones(5, 4, dtype=np.complex64), 8, 2, 8, 0 * ones(8)),
                        RuntimeError, "cover")]),
    _drawn("poisson", lambda s: s.tensor(None, 100, 200),
           lambda y, rate: (y % 1 == 0) & (abs(y - rate) < 90), -ones(2)),
    _drawn("binomial", lambda s: (s.given([3, 5, 9]), s.given([0, 1, 0.5])),
           lambda y, *_: y[0] == 0 and y[1] == 5 and y[2] in range(10), ones(1), 2 * ones(1),
           differs=[Differs("refuses", "a probability lies from 0 to 1"),
                    Differs("error", "a refused dtype raises as in other ops")]),
    _drawn("Tensor.cauchy_", lambda s: (s.tensor(), 50, 1e-9),
           lambda y, *_: abs(y - 50) < 1, ones(2), 0, 0),
    _drawn("Tensor.geometric_", lambda s: (s.tensor(), 0.5),
           lambda y, *_: (y >= 1) & (y % 1 == 0), ones(2), 1),
    _drawn("Tensor.log_normal_", lambda s: (s.tensor(), 1, 0.01),
           lambda y, *_: abs(y - np.e) < 0.3, ones(2), 0, 0),
]
# fmt: on
