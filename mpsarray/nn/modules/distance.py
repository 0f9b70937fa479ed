"""Distances and angles as layers."""

from __future__ import annotations

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied
from mpsarray.nn.modules.module import Module

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class CosineSimilarity(Applied, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8
    _shown = ()


class PairwiseDistance(Module):
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
