"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray import Tensor
from mpsarray.core.shapes import as_ints
from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied
from mpsarray.nn.modules._scaling import _Norm

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LayerNorm(_Norm):
    """Layer normalization (Ba et al., 2016): `(x - mean) / sqrt(var + eps) * weight + bias`.

    Args:
        normalized_shape: The trailing dimensions over which mean and variance are taken.
        eps: Added to the variance.
        elementwise_affine, bias: Whether to learn `weight`, and whether `bias` with it.

    Shape: `(*, *normalized_shape)` in, and the same out.

    >>> mp.nn.LayerNorm(2, eps=0)(mp.tensor([1.0, 3.0])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape, affine = as_ints("LayerNorm", normalized_shape), elementwise_affine
        super().__init__(shape, device, dtype, weight=affine, bias=affine and bias)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, "
            f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        )


class RMSNorm(_Norm):
    """RMS normalization (Zhang and Sennrich, 2019): `x / sqrt(mean(x**2) + eps) * weight`.

    Args:
        normalized_shape: The trailing dimensions over which the mean is taken.
        eps: Added to the mean square. None is `2**-23`, or `2**-52` for float64.
        elementwise_affine: Whether to learn `weight`.

    Shape: `(*, *normalized_shape)` in, and the same out.

    >>> mp.nn.RMSNorm(4, eps=0)(mp.tensor([4.0, 0.0, 0.0, 0.0])).tolist()
    [2.0, 0.0, 0.0, 0.0]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = as_ints("RMSNorm", normalized_shape)
        super().__init__(shape, device, dtype, weight=elementwise_affine)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )


class GroupNorm(_Norm):
    """Group normalization (Wu and He, 2018): `(x - mean) / sqrt(var + eps) * weight + bias`.

    Args:
        num_groups: Each sample has a mean and a variance for each of so many groups of channels.
        num_channels: `C`, a multiple of `num_groups`.
        affine: Whether to learn a `weight` and a `bias` for each channel.

    Shape: `(N, C, *)` in, and the same out.

    >>> mp.nn.GroupNorm(2, 4, eps=0)(mp.tensor([[1.0, 3.0, 20.0, 12.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups"
            )
        super().__init__(num_channels, device, dtype, weight=affine, bias=affine and bias)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"bias={self.bias is not None}"
        )


class LocalResponseNorm(Applied, function=F.local_response_norm):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def extra_repr(self) -> str:
        return super().extra_repr().removeprefix("size=")
