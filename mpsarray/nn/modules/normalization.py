"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import expect
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
]


class _Norm(Module):
    """Holds those of the scale `weight` and the shift `bias` that are asked for."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, shape: int | Sequence[int], device: Any, dtype: Any, **wanted: bool) -> None:
        super().__init__()
        for name, present in wanted.items():
            values = Parameter(mp.empty(shape, device=device, dtype=dtype)) if present else None
            self.register_parameter(name, values)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        for name, value in ("weight", 1), ("bias", 0):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)


class LayerNorm(_Norm):
    """Gives the last dimensions zero mean and unit variance, then scales and shifts them."""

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
    """Divides the last dimensions by their root mean square, then scales them."""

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
    """Standardises each group of channels of each sample, then scales and shifts each channel."""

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


class _NormBase(_Norm):
    """A layer that may keep running statistics of each channel."""

    _ranks: tuple[int, ...] = ()
    """The numbers of dimensions that an input may have, if there is a limit."""
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, device, dtype, weight=affine, bias=affine and bias)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": mp.zeros(num_features, device=device, dtype=dtype),
            "running_var": mp.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": mp.zeros((), device=device, dtype=mp.int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        for buffer, value in (
            (self.running_mean, 0),
            (self.running_var, 1),
            (self.num_batches_tracked, 0),
        ):
            if buffer is not None and self.track_running_stats:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if self._ranks and expect(name, input).ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{name}: expected {ranks} input, got shape {tuple(input.shape)}")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        if self.num_batches_tracked is not None:  # Many published weights are older than the count.
            state_dict = {f"{prefix}num_batches_tracked": self.num_batches_tracked, **state_dict}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, count = self.running_mean, self.running_var, None
        momentum: float | Tensor = self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training:
            count = self.num_batches_tracked
        if self.momentum is None and count is not None and mean is not None:
            momentum = (count + 1).to(mp.promote_types(mean.dtype, mp.float32)).reciprocal()
        own = self.training or (mean is None and var is None)
        result = F.batch_norm(input, mean, var, self.weight, self.bias, own, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of `(N, C)` or `(N, C, L)`, by running statistics in evaluation."""

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of `(N, C, H, W)`, by running statistics in evaluation."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of `(N, C, D, H, W)`, by running statistics in evaluation."""

    _ranks = (5,)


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
        own = self.training or not self.track_running_stats
        held = self.running_mean, self.running_var, self.weight, self.bias
        result = F.instance_norm(batch, *held, own, self.momentum or 0.0, self.eps)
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
