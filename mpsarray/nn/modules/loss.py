"""Losses as layers."""

from __future__ import annotations

from typing import Any

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional.loss import modern_reduction
from mpsarray.nn.modules._applied import Applied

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

_BUFFERS = "weight", "pos_weight"


class _Loss(Applied):
    """The base of losses. Weights among their settings are buffers."""

    _shown = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in _BUFFERS if "function" in kwargs else ():
            if name in vars(cls):
                delattr(cls, name)  # The default would hide the buffer.

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.reduction = modern_reduction(reduction, size_average, reduce)

    def _configure(self, settings: dict[str, Any]) -> None:
        legacy = settings.pop("size_average", None), settings.pop("reduce", None)
        settings["reduction"] = modern_reduction(settings["reduction"], *legacy)
        for name in _BUFFERS:
            if name in settings:
                self.register_buffer(name, settings.pop(name))
        super()._configure(settings)


class _WeightedLoss(_Loss):
    """The base of losses whose first setting is `weight`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class _PlainLoss(_Loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


class CosineEmbeddingLoss(_Loss, function=F.cosine_embedding_loss):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class CrossEntropyLoss(_WeightedLoss, function=F.cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


class HingeEmbeddingLoss(_Loss, function=F.hinge_embedding_loss):
    margin: float = 1.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class HuberLoss(_Loss, function=F.huber_loss):
    reduction: str = "mean"
    delta: float = 1.0


class KLDivLoss(_PlainLoss, function=F.kl_div):
    log_target: bool = False


class L1Loss(_PlainLoss, function=F.l1_loss): ...


class MarginRankingLoss(_Loss, function=F.margin_ranking_loss):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class MSELoss(_PlainLoss, function=F.mse_loss): ...


class NLLLoss(_WeightedLoss, function=F.nll_loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss):
    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: str = "mean"


class SmoothL1Loss(_PlainLoss, function=F.smooth_l1_loss):
    beta: float = 1.0


class SoftMarginLoss(_PlainLoss, function=F.soft_margin_loss): ...


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss):
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
