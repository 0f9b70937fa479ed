"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.function import Function, once_differentiable
from mpsarray.backends.alignment import ctc_walk
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import outlier
from mpsarray.core.dtypes import widen
from mpsarray.core.op import Op, Result, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints
from mpsarray.core.storage import Spec, expect
from mpsarray.nn.functional.loss import _as_reduction, _reduce

__all__ = ["ctc_loss"]


def _infer_walk(name: str, blanks: Spec, emissions: Spec, repeats: Spec) -> Result:
    steps, labels, batch = emissions.shape
    return Result([(steps + 1, labels + 1, batch), emissions.shape], [emissions.dtype] * 2)


_WALK = Op(
    "ctc_walk",
    "blanks emissions repeats",
    _infer_walk,
    composite=partial(ctc_walk, mp),
    outputs="to_blanks to_labels",
)


class _CtcLoss(Function):
    """Labels are `(label, sample)`. As in PyTorch, the gradient is that of the logits."""

    @staticmethod
    def forward(
        ctx: Any, logs: Tensor, labels: Tensor, times: Tensor, sizes: Tensor, blank: int
    ) -> Tensor:
        samples, ctx.blank = mp.arange(len(times), device=logs.device), blank
        scores = logs[..., blank], logs[:, samples, labels]
        alphas = apply_many(_WALK, *scores, labels == labels.roll(1, 0))
        totals = alphas[0][times, sizes, samples]
        ctx.save_for_backward(logs, labels, times, sizes, samples, totals, scores[1], *alphas)
        return -totals

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        logs, labels, times, sizes, samples, totals, emissions, *alphas = ctx.saved_tensors
        t = times - mp.arange(1, len(logs) + 1, device=g.device)[:, None]
        s = sizes - mp.arange(len(labels) + 1, device=g.device)[:, None]
        earlier, before, blanks = t.clamp_min(0), s.clamp_min(0), logs[..., ctx.blank]
        mirror, turned = (earlier[:, None], before[1:], samples), labels[before[1:], samples]
        repeats = turned == turned.roll(1, 0)
        betas = apply_many(_WALK, blanks[earlier, samples], emissions[mirror], repeats)
        at_blanks = alphas[0][:-1] + blanks[:, None] + betas[0][mirror[0], before, samples]
        at_labels = alphas[1] + emissions + betas[1][mirror]
        # To normalise each time on its own cancels most of the rounding of the two walks.
        states = mp.cat([at_labels, at_blanks], 1).where(mp.cat([s[1:], s]) >= 0, -math.inf)
        visits, rests = states.softmax(1).split([len(labels), len(s)], 1)
        gradients = logs.exp() + totals[:, None] * 0
        gradients.scatter_add_(2, labels.T.expand(len(logs), -1, -1), -visits.mT)
        gradients[..., ctx.blank] -= rests.sum(1)
        is_used = (t >= 0) & (g != 0)  # `zero_infinity` passes 0, and expects no NaN.
        return (gradients * g[:, None]).where(is_used[..., None], 0), None, None, None, None


def _lengths(role: str, value: Tensor | Sequence[int], count: int, most: int) -> list[int]:
    if isinstance(value, Tensor):
        check_kind("ctc_loss", value.dtype, "ui")
        value = value.reshape(-1).tolist()
    lengths = list(as_ints("ctc_loss", value))
    if len(lengths) != count or not 0 <= min(lengths) <= max(lengths) <= most:
        raise RuntimeError(f"ctc_loss: expected {count} {role} from 0 to {most}, got {lengths}")
    return lengths


@keeps_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-likelihood of targets, padded or concatenated, given `(T, [N,] C)`."""
    name, reduction = "ctc_loss", _as_reduction("ctc_loss", reduction)
    check_kind(name, expect(name, log_probs).dtype, "f")
    check_kind(name, expect(name, targets).dtype, "uif")
    logs = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    if logs.ndim != 3 or not logs.numel() or targets.ndim not in (1, 2):
        shapes = tuple(log_probs.shape), tuple(targets.shape)
        raise RuntimeError(f"{name}: expected (T, [N,] C) and 1-d or 2-d targets, got {shapes}")
    (steps, batch, classes), device = logs.shape, logs.device
    if not 0 <= as_int(name, blank) < classes:
        raise RuntimeError(f"{name}: blank {blank} is out of range for {classes} classes")
    times = _lengths("input_lengths", input_lengths, batch, steps)
    sizes = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    if len(targets) != (wanted := batch if targets.ndim == 2 else sum(sizes)):
        raise RuntimeError(f"{name}: expected targets of length {wanted}, got {len(targets)}")
    widths = np.array(sizes if targets.ndim == 1 else [targets.shape[1]] * batch)
    starts, places = widths.cumsum() - widths, np.arange(max(sizes))[:, None]
    # Past its end, a target is padded with a label of the longest.
    index = np.where(places < sizes, starts + places, starts[sizes.index(max(sizes))])
    ends, lengths, picks = [mp.tensor(np.asarray(a), device=device) for a in (times, sizes, index)]
    labels = targets.flatten()[picks].long()
    if (label := outlier(labels, 0, classes - 1)) is not None:
        raise RuntimeError(f"{name}: target {label} is out of range for {classes} classes")
    losses = _CtcLoss.apply(logs.to(widen(logs.dtype)), labels, ends, lengths, int(blank))
    losses = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    losses = losses / lengths.clamp_min(1) if reduction == "mean" else losses
    return _reduce(losses if logs is log_probs else losses.sum(), reduction).to(logs.dtype)
