"""Losses as layers."""

from __future__ import annotations

from typing import Any

from mpsarray.nn import functional as F
from mpsarray.nn.functional.loss import modern_reduction
from mpsarray.nn.modules._applied import Terse

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
]


class _Loss(
    Terse, function=lambda size_average=None, reduce=None, reduction="mean": None, inputs=0
):
    """The base of losses. Weights among their settings are buffers."""

    def _configure(self, settings: dict[str, Any]) -> None:
        legacy = settings.pop("size_average", None), settings.pop("reduce", None)
        settings["reduction"] = modern_reduction(settings["reduction"], *legacy)
        for name in ("weight", "pos_weight"):
            if name in settings:
                self.register_buffer(name, settings.pop(name))
        super()._configure(settings)


class _WeightedLoss(_Loss, function=F.binary_cross_entropy, inputs=2):
    """The base of losses whose first setting is `weight`."""


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy, inputs=2): ...


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits, inputs=2): ...


class CosineEmbeddingLoss(_Loss, function=F.cosine_embedding_loss, inputs=3): ...


class CrossEntropyLoss(_WeightedLoss, function=F.cross_entropy, inputs=2): ...


class HingeEmbeddingLoss(_Loss, function=F.hinge_embedding_loss, inputs=2): ...


class HuberLoss(_Loss, function=F.huber_loss, inputs=2, without=["weight"]): ...


class KLDivLoss(_Loss, function=F.kl_div, inputs=2): ...


class L1Loss(_Loss, function=F.l1_loss, inputs=2, without=["weight"]): ...


class MarginRankingLoss(_Loss, function=F.margin_ranking_loss, inputs=3): ...


class MSELoss(_Loss, function=F.mse_loss, inputs=2, without=["weight"]): ...


class NLLLoss(_WeightedLoss, function=F.nll_loss, inputs=2): ...


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss, inputs=2): ...


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss, inputs=2): ...


class SoftMarginLoss(_Loss, function=F.soft_margin_loss, inputs=2): ...


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss, inputs=3): ...
