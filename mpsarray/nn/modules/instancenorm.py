"""Instance normalisation."""

from __future__ import annotations

from typing import Any

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input[None] if input.ndim == self._ranks[0] else input
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}: expected {self.num_features} channels, "
                f"got shape {tuple(input.shape)}"
            )
        use_input_stats = self.training or not self.track_running_stats
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        result = F.instance_norm(batch, *tensors, use_input_stats, self.momentum or 0.0, self.eps)
        return result if batch is input else result[0]


class InstanceNorm1d(_InstanceNorm):
    """Instance normalization of `(N, C, L)`, with the arguments of `InstanceNorm2d`."""

    _ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """Instance normalization: `(x - mean) / sqrt(var + eps)` over each channel of each image.

    Args:
        num_features: `C`, the number of channels.
        affine: Whether to learn a scale and a shift for each channel.
        track_running_stats, momentum: Keep running averages for evaluation, as `BatchNorm2d` does.

    Shape: `(N, C, H, W)` or `(C, H, W)` in, and the same out.

    >>> mp.nn.InstanceNorm2d(1, eps=0)(mp.tensor([[[1.0, 3.0]]])).tolist()
    [[[-1.0, 1.0]]]
    """

    _ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """Instance normalization of `(N, C, D, H, W)`, with the arguments of `InstanceNorm2d`."""

    _ranks = 4, 5
