"""The losses of `nn.functional`."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.testing.rows import Call, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.activations import FLOATS_ONLY, TAKES_MORE, layer
from mpsarray.testing.table.reductions import log_softmax

_REDUCTIONS: dict[str, Function] = {"none": np.asarray, "mean": np.mean, "sum": np.sum}


def _loss(name: str, sample: Function, losses: Function, **more: Any) -> Row:
    """The row of a loss. `sample(s, shape)` draws operands, and `losses` leaves them unreduced."""

    def with_reduction(s: Sampler) -> Call:
        call = Call.of(sample(s, s.shape(empty=False)))
        return Call(*call.args, **call.kwargs, **s.some(reduction=s.choice(*_REDUCTIONS)))

    def reference(*args: Any, reduction: str = "mean", **options: Any) -> Any:
        return _REDUCTIONS[reduction](losses(*args, **options))

    def scale(*args: Any, reduction: str = "mean", **options: Any) -> Any:
        return _REDUCTIONS[reduction](abs(losses(*args, **options)) + 4)

    return layer(name, with_reduction, reference, 16, scale=scale, **more)


def _pair(**options: Any) -> Function:
    return lambda s, shape: Call(s.tensor(shape), s.tensor(shape), **s.some(**options))


def _signs(s: Sampler, shape: Any) -> Any:
    return s.given(s.mask(shape) * 2 - 1)


def _rows(s: Sampler, count: int) -> list[Any]:
    shape = s.size(False), s.integer(2, 5)
    return [s.tensor(shape, nonzero=True) for _ in range(count)]


def _huber(x: Any, y: Any, delta: float = 1) -> Any:
    d = abs(x - y)
    return np.where(d < delta, d * d / 2, delta * (d - delta / 2))


def _probabilities(s: Sampler, shape: Any) -> Call:
    x, y = s.tensor(shape, 0.05, 0.95), s.tensor(shape, 0, 1)
    return Call(x, y, **s.some(weight=s.tensor(shape, 0, 2)))


def _logits(s: Sampler, shape: Any) -> Call:
    weights = s.some(weight=s.tensor(shape, 0, 2), pos_weight=s.tensor(shape[-1:], 0, 2))
    return Call(s.tensor(shape), s.tensor(shape, 0, 1), **weights)


def _with_logits(x: Any, y: Any, weight: Any = 1, pos_weight: Any = 1) -> Any:
    return weight * (pos_weight * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x))


def _kl_sample(s: Sampler) -> Call:
    x = s.tensor(s.shape(1, empty=False))
    reduction = s.choice("none", "sum", "batchmean")
    return Call(x, s.tensor(x.shape, 0.1, 1), reduction=reduction, **s.some(log_target=True))


def _kl_div(x: Any, y: Any, reduction: str, log_target: bool = False) -> Any:
    losses = np.exp(y) * (y - x) if log_target else y * (np.log(y) - x)
    return losses if reduction == "none" else losses.sum() / (1 if reduction == "sum" else len(x))


def _poisson(x: Any, y: Any, log_input: bool = True, full: bool = False) -> Any:
    stirling = np.where(full & (y > 1), y * np.log(y) - y + np.log(2 * np.pi * y) / 2, 0)
    return (np.exp(x) - y * x if log_input else x - y * np.log(x + 1e-8)) + stirling


def _cosine_sample(s: Sampler, _: Any) -> Call:
    a, b = _rows(s, 2)
    return Call(a, b, _signs(s, [len(a)]), **s.some(margin=-0.3))


def _cosine(a: Any, b: Any, y: Any, margin: float = 0) -> Any:
    cosine = (a * b).sum(1) / np.sqrt(((a * a).sum(1) + 1e-12) * ((b * b).sum(1) + 1e-12))
    return np.where(y == 1, 1 - cosine, (cosine - margin).clip(0))


def _triplet(a: Any, b: Any, c: Any, margin: float = 1, p: float = 2, swap: bool = False) -> Any:
    ab, ac, bc = [np.linalg.norm(d + 1e-6, p, 1) for d in (a - b, a - c, b - c)]
    return (margin + ab - (np.minimum(ac, bc) if swap else ac)).clip(0)


def _labelled(s: Sampler, **options: Any) -> Call:
    x = s.tensor(s.shape(2, empty=False))
    labels = s.index((len(x), *x.shape[2:]), x.shape[1])
    labels.flat[1::3] = s.choice(0, -100)
    weight, reduction = s.tensor(x.shape[1:2], 0.5, 2), s.choice(*_REDUCTIONS)
    return Call(x, labels, **s.some(weight=weight, reduction=reduction, **options))


def nll_loss(
    logs: Any, labels: Any, weight: Any = 1, reduction: str = "mean", label_smoothing: float = 0
) -> Any:
    hits = (labels[..., None] == np.arange(logs.shape[1])) * weight
    spread = (labels != -100)[..., None] * weight / logs.shape[1]
    losses = -(np.moveaxis(logs, 1, -1) * (hits + label_smoothing * (spread - hits))).sum(-1)
    return losses.sum() / hits.sum() if reduction == "mean" else _REDUCTIONS[reduction](losses)


def _label_scale(x: Any, *args: Any, **options: Any) -> Any:
    return nll_loss(-4 - abs(x), *args, **options)


def _ctc(logs: Any, targets: Any, *lengths: Any) -> Any:
    """Of the paths of three steps, five spell the target 1, 2."""
    paths = [1, 1, 2], [1, 2, 2], [0, 1, 2], [1, 0, 2], [1, 2, 0]
    return -np.log(np.exp(logs[range(3), paths].sum(1)).sum()) / 2


def _hinges(x: Any, labels: Any) -> Any:
    """For rows that have one label each."""
    return ((1 - np.take_along_axis(x, labels[:, :1], 1) + x).clip(0).sum(1) - 1) / x.shape[1]


_OUT_OF_RANGE = [Reject((ones(1, 3), np.array([3])), IndexError, "3")]

# fmt: off
ROWS = [
    _loss("mse_loss", _pair(), lambda x, y: (x - y) ** 2, large=True),
    _loss("l1_loss", _pair(), lambda x, y: abs(x - y)),
    _loss("huber_loss", _pair(delta=2.0), _huber),
    _loss("smooth_l1_loss", _pair(beta=2.0), lambda x, y, beta=1: _huber(x, y, beta) / beta),
    _loss("binary_cross_entropy", _probabilities,
          lambda x, y, weight=1: -weight * (y * np.log(x) + (1 - y) * np.log1p(-x)), wrt=(0, 1)),
    _loss("binary_cross_entropy_with_logits", _logits, _with_logits, wrt=(0, 1)),
    layer("kl_div", _kl_sample, _kl_div, 16,
          scale=lambda x, y, **k: _kl_div(-4 - abs(x), y, **k)),
    _loss("poisson_nll_loss", lambda s, shape: Call(s.tensor(shape, 0.1, 2), s.tensor(shape, 0.1),
                                                    **s.some(log_input=False, full=True)),
          _poisson),
    _loss("soft_margin_loss", lambda s, shape: (s.tensor(shape), _signs(s, shape)),
          lambda x, y: np.logaddexp(0, -x * y), wrt=(0,), differs=FLOATS_ONLY),
    _loss("hinge_embedding_loss",
          lambda s, shape: Call(s.tensor(shape), _signs(s, shape), **s.some(margin=2.0)),
          lambda x, y, margin=1: np.where(y == 1, x, (margin - x).clip(0)), wrt=(0,),
          differs=TAKES_MORE),
    _loss("margin_ranking_loss",
          lambda s, shape: Call(s.tensor(shape), s.tensor(shape), _signs(s, shape),
                                **s.some(margin=2.0)),
          lambda a, b, y, margin=0: (margin - y * (a - b)).clip(0), wrt=(0, 1)),
    _loss("cosine_embedding_loss", _cosine_sample, _cosine, wrt=(0, 1)),
    _loss("triplet_margin_loss",
          lambda s, _: Call(*_rows(s, 3), **s.some(margin=2.0, p=3.0, swap=True)), _triplet),
    _loss("triplet_margin_with_distance_loss",
          lambda s, _: Call(*_rows(s, 3), **s.some(margin=2.0, swap=True)), _triplet),
    _loss("multi_margin_loss", lambda s, _: (s.tensor((3, 4)), s.index((3,), 4)),
          lambda x, y: _hinges(x, y[:, None])),
    _loss("multilabel_margin_loss",
          lambda s, _: (s.tensor((3, 4)), np.where([0, 1, 0, 0], -1, s.index((3, 4), 4))), _hinges),
    _loss("multilabel_soft_margin_loss", lambda s, _: (s.tensor((3, 4)), s.tensor((3, 4), 0, 1)),
          lambda x, y: _with_logits(x, y).mean(1)),
    _loss("gaussian_nll_loss",
          lambda s, shape: (s.tensor(shape), s.tensor(shape), s.tensor(shape, 0.5, 2)),
          lambda x, y, var: (np.log(var) + (x - y) ** 2 / var) / 2, differs=TAKES_MORE),
    layer("ctc_loss", lambda s: (s.tensor((3, 4), -3, 0), np.array([1, 2]), (3,), (2,)), _ctc, 16,
          wrt=()),
    layer("linear_cross_entropy",
          lambda s: (s.tensor((3, 2), -1, 1), s.tensor((4, 2), -1, 1), s.index((3,), 4)),
          lambda x, w, y: nll_loss(log_softmax(x @ w.T, 1), y), 16),
    layer("nll_loss", _labelled, nll_loss, 16, scale=_label_scale, wrt=(0,), rejects=_OUT_OF_RANGE),
    layer("cross_entropy", lambda s: _labelled(s, **s.some(label_smoothing=0.25)),
          lambda x, *args, **k: nll_loss(log_softmax(x, 1), *args, **k), 16, scale=_label_scale,
          wrt=(0,), large=True, rejects=_OUT_OF_RANGE),
    _loss("cross_entropy", lambda s, _: (x := _rows(s, 1)[0], s.tensor(x.shape, 0, 1)),
          lambda x, y: -(y * log_softmax(x, 1)).sum(1)),
]
# fmt: on
