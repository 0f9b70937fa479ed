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
    """Standardises each channel of each sequence by itself."""

    _ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each image by itself."""

    _ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each volume by itself."""

    _ranks = 4, 5
