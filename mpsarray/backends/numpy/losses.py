"""NumPy's losses over labels. Classes are dimension 1."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from mpsarray.backends import alignment
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape


def _at(labels: HostArray) -> tuple[Any, ...]:
    if labels.ndim == 1:
        return np.arange(len(labels)), labels
    places: list[Any] = list(np.indices(labels.shape, sparse=True))
    return places[0], labels, *places[1:]


@primitive
def nll_loss(
    logs: HostArray, target: HostArray, weight: HostArray | None, ignored: int, reduction: str
) -> tuple[Any, ...]:
    """The loss, and the weight that each sample has in it."""
    kept = target != ignored
    labels = target * kept
    picked = wide(logs[_at(labels)] if logs.size else np.zeros(target.shape, logs.dtype))
    shares = kept.astype(picked.dtype) if weight is None else wide(weight)[labels] * kept
    loss = np.where(kept, picked * -shares, 0)
    if reduction == "mean":
        total = np.add.reduce(shares, None)
        return np.add.reduce(loss, None) / total, shares / total
    return np.add.reduce(loss, None) if reduction == "sum" else loss, shares


@primitive
def cross_entropy(logits: HostArray, *args: Any) -> tuple[Any, ...]:
    logs = NUMPY.primitives["log_softmax"](logits, 1)
    return *nll_loss(logs, *args), logs


@primitive
def scaled_exp(logs: HostArray, scale: HostArray) -> Any:
    result = np.exp(logs)
    return np.multiply(result, scale, out=result)


@primitive
def nll_loss_backward(
    g: HostArray,
    logs: HostArray | None,
    target: HostArray,
    shares: HostArray,
    ignored: int,
    shape: Shape,
) -> Any:
    kept, dtype = target != ignored, shares.dtype
    scale = np.where(kept, shares * wide(g), 0)
    if logs is None:
        result = np.zeros(shape, dtype)
    else:
        result = NUMPY.primitives["map"](
            "scaled_exp", shape, dtype, (dtype, dtype), logs, scale[:, None]
        )
    result[_at(target * kept)] -= scale
    return result


def _walk_odds(odds: HostArray, repeats: HostArray) -> HostArray:
    """`ctc_walk` by sums and products of odds against the blank. Blanks and labels alternate."""
    steps, labels, batch = odds.shape
    factors, arrivals = np.ones((2, steps + 1, 2 * labels + 1, batch))
    skips, state = np.zeros(factors.shape[1:]), np.zeros((2 * labels + 3, batch))
    factors[:-1, 1::2], skips[1::2], state[2] = odds, ~repeats, 1
    here, last, earlier = state[2:], state[1:-1], state[:-2]
    for factor, arrival in zip(factors, arrivals, strict=True):
        np.multiply(earlier, skips, arrival)
        arrival += last
        arrival += here
        np.multiply(arrival, factor, here)
    return arrivals  # type: ignore[no-any-return]


@primitive
def ctc_walk(blanks: HostArray, emissions: HostArray, repeats: HostArray) -> Any:
    """Logarithms are slow, so they serve only where the range of float64 is not enough."""
    gaps = np.subtract(emissions, blanks[:, None], dtype=np.float64)
    if abs(gaps).max() < 700:
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            logs = np.log(_walk_odds(np.exp(gaps), repeats))
            logs[1:] += blanks.cumsum(0, np.float64)[:, None]
            return logs[:, ::2], logs[:-1, 1::2]
    return alignment.ctc_walk(np, blanks, emissions, repeats)
