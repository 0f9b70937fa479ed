"""Connectionist temporal classification (Graves et al., 2006), by the forward-backward algorithm.

The states of a target are its labels with a blank around each. Tensors are `(time, state, sample)`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.function import Function, once_differentiable
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import outlier
from mpsarray.core.dtypes import widened
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints
from mpsarray.core.storage import expect
from mpsarray.nn.functional.loss import _as_reduction, _reduce

__all__ = ["ctc_loss"]


def _walk(emissions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of being in each state after each time, and first before any."""
    never = emissions.new_full((2, labels.shape[1]), -math.inf)
    skips = mp.where(labels == labels.roll(2, 0), never[0], 0)
    alphas = [mp.cat([mp.zeros_like(never[:1]), never[:1].expand(len(labels) - 1, -1)])]
    arrivals = []
    for emission in emissions:
        earlier = mp.cat([never, alphas[-1]])
        arrivals.append(alphas[-1].logaddexp(earlier[1:-1]).logaddexp(earlier[:-2] + skips))
        alphas.append(arrivals[-1] + emission)
    return mp.stack(alphas), mp.stack(arrivals)


class _CtcLoss(Function):
    @staticmethod
    def forward(ctx: Any, logs: Tensor, labels: Tensor, times: Tensor, lasts: Tensor) -> Tensor:
        emissions = logs.gather(2, labels.T.expand(len(logs), -1, -1)).mT.contiguous()
        alphas, _ = _walk(emissions, labels)
        samples = mp.arange(len(times), device=logs.device)
        on_label = alphas[times, (lasts - 1).clamp_min(0), samples].where(lasts > 0, -math.inf)
        losses = -alphas[times, lasts, samples].logaddexp(on_label)
        ctx.save_for_backward(logs, labels, times, lasts, emissions, alphas[1:], losses)
        return losses.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None, None]:
        """As in PyTorch, this is the gradient of the scores that `log_softmax` was given."""
        logs, labels, times, lasts, emissions, alphas, losses = ctx.saved_tensors
        t = times - 1 - mp.arange(len(logs), device=g.device)[:, None, None]
        s = lasts - mp.arange(len(labels), device=g.device)[:, None]
        mirror = t.clamp_min(0), s.clamp_min(0), mp.arange(len(g), device=g.device)
        betas = _walk(emissions[mirror], labels[mirror[1:]])[1][mirror]
        visits = (alphas + betas + losses).exp().where(s >= 0, 0).mT
        gradients = (logs.exp() + losses[:, None] * 0).scatter_add_(
            2, labels.T.expand(visits.shape), -visits
        )
        is_used = (t.mT >= 0) & (g != 0)[:, None]  # `zero_infinity` passes 0, and expects no NaN.
        return (gradients * g[:, None]).where(is_used, 0), None, None, None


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
    lengths, places = mp.tensor(sizes, device=device), mp.arange(max(sizes), device=device)[:, None]
    if targets.ndim == 2:
        padded = targets[:, : max(sizes)].T
    else:
        padded = targets[(lengths.cumsum(0) - lengths + places).clamp(0, max(wanted - 1, 0))]
    padded = padded.long().where(places < lengths, blank)
    if (label := outlier(padded, 0, classes - 1)) is not None:
        raise RuntimeError(f"{name}: target {label} is out of range for {classes} classes")
    labels = padded.new_full((2 * max(sizes) + 1, batch), blank)
    labels[1::2] = padded
    wide = logs.to(widened(logs.dtype))
    losses = _CtcLoss.apply(wide, labels, lengths.new_tensor(times), 2 * lengths)
    losses = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    losses = losses / lengths.clamp_min(1) if reduction == "mean" else losses
    return _reduce(losses if logs is log_probs else losses.sum(), reduction).to(logs.dtype)
