"""Dropout."""

from __future__ import annotations

import mpsarray as mp
from mpsarray import Tensor

__all__ = ["dropout"]


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be between 0 and 1, got {p}")
    if not training or not p:
        return input
    factor = (mp.rand_like(input) >= p).to(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return input.mul_(factor) if inplace else input * factor
