"""Dense layers."""

from __future__ import annotations

from mpsarray import Tensor

__all__ = ["linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    result = input @ weight.t()
    return result if bias is None else result + bias
