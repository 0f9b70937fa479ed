"""Batch normalisation."""

from __future__ import annotations

from typing import Any, ClassVar

import mpsarray as mp
from mpsarray import Tensor, distributed
from mpsarray.core.storage import expect
from mpsarray.nn import functional as F
from mpsarray.nn.modules._scaling import _Norm
from mpsarray.nn.modules.module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(_Norm):
    """A layer that may keep running statistics of each channel."""

    _version = 2
    _added_in: ClassVar = {"num_batches_tracked": 2}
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
        """Set the running mean and the count of batches to 0, and the running variance to 1."""
        for buffer, value in (
            (self.running_mean, 0),
            (self.running_var, 1),
            (self.num_batches_tracked, 0),
        ):
            if buffer is not None and self.track_running_stats:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        """Reset the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if self._ranks and expect(name, input).ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{name}: expected {ranks} input, got shape {tuple(input.shape)}")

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
        use_batch = self.training or (mean is None and var is None)
        result = F.batch_norm(
            input, mean, var, self.weight, self.bias, use_batch, momentum, self.eps
        )
        if count is not None:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Batch normalization of vectors or sequences: `(x - mean) / sqrt(var + eps) * weight + bias`.

    Args:
        num_features: `C`. Each channel has its own statistics, taken over `N` and `L`.
        momentum, affine, track_running_stats: As in `BatchNorm2d`.

    Shape: `(N, C)` or `(N, C, L)` in, and the same out.

    >>> mp.nn.BatchNorm1d(1)(mp.tensor([[1.0], [3.0]])).round().tolist()
    [[-1.0], [1.0]]
    """

    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    """Batch normalization (Ioffe et al., 2015): `(x - mean) / sqrt(var + eps) * weight + bias`.

    Training uses each channel's statistics over the batch, and `eval()` their running averages.

    Args:
        num_features: `C`, the number of channels.
        momentum: The weight of a new batch in the running averages. None weighs all alike.
        affine: Whether to learn a `weight` and a `bias` for each channel.
        track_running_stats: If False, the batch's statistics serve in evaluation too.

    Shape: `(N, C, H, W)` in, and the same out.

    >>> norm = mp.nn.BatchNorm2d(1, momentum=0.5)
    >>> norm(mp.full((2, 1, 4, 4), 6.0)).shape, norm.running_mean.tolist()
    (mpsarray.Size([2, 1, 4, 4]), [3.0])
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalization of `(N, C, D, H, W)`, with the arguments of `BatchNorm2d`."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation of `(N, C, ...)`. It cannot be trained by several processes."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if expect("SyncBatchNorm", input).ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, got {input.ndim}D")
        shared = self.training and distributed.is_initialized()
        if shared and (ranks := distributed.get_world_size(self.process_group)) > 1:
            raise NotImplementedError(
                f"SyncBatchNorm: statistics are not shared among {ranks} processes. "
                "BatchNorm2d and its kin keep each process's own."
            )

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module, with each batch normalisation replaced by one of these on its tensors."""
        if isinstance(module, _BatchNorm):
            synced = cls.__new__(cls)
            for name, value in vars(module).items():
                vars(synced)[name] = value.copy() if isinstance(value, dict | set) else value
            synced.process_group = process_group
            module = synced
        for name, child in module._modules.items():
            if child is not None:
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module
