"""Dropout layers."""

from __future__ import annotations

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional.noise import check_probability
from mpsarray.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


class Dropout(_DropoutNd):
    """Dropout (Srivastava et al., 2014): `x * mask / (1 - p)` in training, and `x` in evaluation.

    Args:
        p: The probability that an element is zeroed. Each call draws a new mask.
        inplace: Overwrite the input.

    Shape: any in, and the same out.

    >>> sorted(set(mp.nn.Dropout(0.5)(mp.ones(1000)).tolist()))
    [0.0, 2.0]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    """`Dropout` of whole channels of sequences."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    """Channel dropout: in training, zeroes whole feature maps and divides the rest by `1 - p`.

    Args:
        p: The probability that a channel of a sample is zeroed.

    Shape: `(N, C, H, W)` in, and the same out.

    >>> sorted(set(mp.nn.Dropout2d(0.5)(mp.ones(1, 100, 2, 2)).sum((0, 2, 3)).tolist()))
    [0.0, 8.0]
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """`Dropout` of whole channels of volumes."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """The `Dropout` for `SELU`, which keeps a mean of 0 and a variance of 1. Never in place."""

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training)


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training)
