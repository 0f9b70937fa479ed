"""Losses as layers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional.loss import modern_reduction
from mpsarray.nn.modules._applied import Applied
from mpsarray.nn.modules.distance import PairwiseDistance
from mpsarray.nn.modules.linear import Linear
from mpsarray.ops.rules import as_real

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LinearCrossEntropyOptions",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class _Loss(Applied):
    """The base of losses. Weights among their settings are buffers."""

    _shown = ()

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.reduction = modern_reduction(reduction, size_average, reduce)

    def _configure(self, settings: dict[str, Any]) -> None:
        legacy = settings.pop("size_average", None), settings.pop("reduce", None)
        settings["reduction"] = modern_reduction(settings["reduction"], *legacy)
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


class _MarginLoss(_Loss):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy):
    """Binary cross entropy of probabilities: `-mean(y * log(x) + (1 - y) * log(1 - x))`.

    It waits for the GPU to check that `x` is in `[0, 1]`. `BCEWithLogitsLoss` does not.

    Args:
        weight: Multiplies the loss of each element, with broadcasting.
        reduction: "mean", "sum", or "none" for the loss of each element.

    Shape: probabilities `x` and targets `y` of one shape in, a scalar out.

    >>> round(mp.nn.BCELoss()(mp.tensor([0.5]), mp.tensor([1.0])).item(), 4)
    0.6931
    """

    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    """Binary cross entropy of logits: `BCELoss` of `sigmoid(input)`, computed stably.

    Args:
        weight, reduction: As in `BCELoss`.
        pos_weight: Multiplies the term of the positive targets, with broadcasting.

    Shape: logits and targets of one shape in, a scalar out.

    >>> mp.nn.BCEWithLogitsLoss()(mp.tensor([-200.0]), mp.tensor([1.0])).item()
    200.0
    """

    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


class CosineEmbeddingLoss(_MarginLoss, function=F.cosine_embedding_loss): ...


class CrossEntropyLoss(_WeightedLoss, function=F.cross_entropy):
    """Cross entropy of logits: `-log_softmax(input)[target]`, averaged over the batch.

    Args:
        weight: A weight for each of the `C` classes.
        ignore_index: A label that adds no loss and is left out of the mean.
        reduction: "mean", "sum", or "none" for the loss of each sample.
        label_smoothing: The share of the target that is spread evenly over the classes.

    Shape: logits `(N, C, *)`, and labels `(N, *)` or probabilities `(N, C, *)` in, a scalar out.

    >>> round(mp.nn.CrossEntropyLoss()(mp.zeros(2, 10), mp.tensor([3, 7])).item(), 4)  # log(10)
    2.3026
    """

    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


class HingeEmbeddingLoss(_MarginLoss, function=F.hinge_embedding_loss):
    margin: float = 1.0


class HuberLoss(_Loss, function=F.huber_loss):
    reduction: str = "mean"
    delta: float = 1.0

    def _configure(self, settings: dict[str, Any]) -> None:
        as_real("HuberLoss", "delta", settings["delta"])
        super()._configure(settings)


class KLDivLoss(_PlainLoss, function=F.kl_div):
    log_target: bool = False


class L1Loss(_PlainLoss, function=F.l1_loss):
    """Mean absolute error: `mean(abs(input - target))`.

    Args:
        reduction: "mean", "sum", or "none" for the loss of each element.

    Shape: `input` and `target` of one shape in, a scalar out.

    >>> mp.nn.L1Loss()(mp.tensor([1.0, -3.0]), mp.zeros(2)).item()
    2.0
    """


class MarginRankingLoss(_MarginLoss, function=F.margin_ranking_loss): ...


class MSELoss(_PlainLoss, function=F.mse_loss):
    """Mean squared error: `mean((input - target) ** 2)`.

    Args:
        reduction: "mean", "sum", or "none" for the loss of each element.

    Shape: `input` and `target` of one shape in, a scalar out.

    >>> mp.nn.MSELoss()(mp.tensor([1.0, 3.0]), mp.zeros(2)).item()
    5.0
    """


class NLLLoss(_WeightedLoss, function=F.nll_loss):
    """Negative log-likelihood of log-probabilities: `-input[target]`, averaged over the batch.

    Args:
        weight, ignore_index, reduction: As in `CrossEntropyLoss`.

    Shape: log-probabilities `(N, C, *)` and labels `(N, *)` in, a scalar out.

    >>> mp.nn.NLLLoss()(mp.tensor([[-0.5, -1.0]]), mp.tensor([1])).item()
    1.0
    """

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
    """Smooth L1 loss of the error `d`: `d**2 / (2 * beta) if abs(d) < beta else abs(d) - beta / 2`.

    Args:
        reduction: "mean", "sum", or "none" for the loss of each element.
        beta: Where the parabola ends. With 0 this is `L1Loss`.

    Shape: `input` and `target` of one shape in, a scalar out.

    >>> mp.nn.SmoothL1Loss(reduction="none")(mp.tensor([0.5, 3.0]), mp.zeros(2)).tolist()
    [0.125, 2.5]
    """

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


class CTCLoss(_Loss, function=F.ctc_loss):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss):
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


class MultiLabelMarginLoss(_PlainLoss, function=F.multilabel_margin_loss): ...


class MultiLabelSoftMarginLoss(_WeightedLoss, function=F.multilabel_soft_margin_loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class MultiMarginLoss(_WeightedLoss, function=F.multi_margin_loss):
    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class TripletMarginWithDistanceLoss(_Loss):
    """`TripletMarginLoss` with any distance."""

    def __init__(
        self,
        *,
        distance_function: Any = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function = (
            PairwiseDistance() if distance_function is None else distance_function
        )
        self.margin, self.swap = margin, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        settings = {
            n: getattr(self, n) for n in ("distance_function", "margin", "swap", "reduction")
        }
        return F.triplet_margin_with_distance_loss(anchor, positive, negative, **settings)


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """The dtype in which `linear_cross_entropy` computes, and hints that change no result."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: Any = None


class LinearCrossEntropyLoss(_WeightedLoss):
    """`CrossEntropyLoss` of the logits that its own `linear` layer gives."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features, self.options = num_classes, out_features, options
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.linear = Linear(
            in_features, num_classes * math.prod(out_features), bias, device, dtype
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        names = "weight", "reduction", "ignore_index", "label_smoothing", "options"
        settings = {name: getattr(self, name) for name in names}
        settings["linear_bias"] = None if bias is None else bias.view(shape)
        return F.linear_cross_entropy(
            input, self.linear.weight.unflatten(0, shape), target, **settings
        )
