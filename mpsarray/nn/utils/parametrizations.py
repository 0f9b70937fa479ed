"""Weight and spectral normalisation, as parametrizations."""

from __future__ import annotations

from typing import Any, TypeVar

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.modules import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Module
from mpsarray.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


def _norm_except(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 means that of the whole tensor."""
    if dim == -1:
        return weight.norm()
    rows = weight.movedim(dim, 0)
    norms = rows.reshape(len(rows), -1).norm(dim=1)
    return norms.view(-1, *[1] * (weight.ndim - 1)).movedim(0, dim)


class _WeightNorm(Module):
    """A weight from its length and its direction."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / _norm_except(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norm_except(weight, self.dim), weight


def _rename_old_keys(module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """Take the keys of `nn.utils.weight_norm`, which most published weights have."""
    for name in getattr(module, "parametrizations", ()):
        for index, old in enumerate([f"{prefix}{name}_g", f"{prefix}{name}_v"]):
            if old in state:
                state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(old)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train the length of each slice along `dim` apart from its direction."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_rename_old_keys)
    return module


class _PowerMethod:
    """Estimates the largest singular value of a weight, from guesses at its singular vectors."""

    def __init__(self, module: Module, steps: int, eps: float, dim: int | None) -> None:
        if steps < 1:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {steps}")
        transposed = isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d)
        self.n_power_iterations, self.eps = steps, eps
        self.dim = int(transposed) if dim is None else dim

    def normalize(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def draw_vectors(self, weight: Tensor) -> list[Tensor]:
        return [
            self.normalize(weight.new_empty(size).normal_())
            for size in self.as_matrix(weight).shape
        ]

    def estimate(self, matrix: Tensor, u: Tensor, v: Tensor, steps: int) -> Tensor:
        """The value, after improving `u` and then `v` in place, `steps` times."""
        with mp.no_grad():
            for _ in range(steps):
                u.copy_(self.normalize(matrix @ v))
                v.copy_(self.normalize(u @ matrix))
        # A GAN calls its discriminator twice before going back, and the second call changes both.
        return u.clone() @ (matrix @ v.clone())


class _SpectralNorm(Module, _PowerMethod):
    """A weight over its largest singular value."""

    def __init__(self, module: Module, name: str, *options: Any) -> None:
        super().__init__()
        _PowerMethod.__init__(self, module, *options)
        if not isinstance(weight := getattr(module, name, None), Tensor):
            raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
        matrix = self.as_matrix(weight)
        if weight.ndim > 1:
            for key, vector in zip(("_u", "_v"), self.draw_vectors(weight), strict=True):
                self.register_buffer(key, vector)
            self.estimate(matrix, self._u, self._v, 15)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return self.normalize(weight)
        steps = self.n_power_iterations * self.training
        return weight / self.estimate(self.as_matrix(weight), self._u, self._v, steps)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Divide a weight by its largest singular value, whose estimate improves during training."""
    norm = _SpectralNorm(module, name, n_power_iterations, eps, dim)
    return register_parametrization(module, name, norm)
