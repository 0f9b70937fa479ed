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


def _weight(module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    return weight


class _WeightNorm(Module):
    """A weight from its length and its direction."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def _length(self, weight: Tensor) -> Tensor:
        if self.dim == -1:  # In PyTorch this is the whole tensor, and not its last dimension.
            return weight.norm()
        rows = weight.movedim(self.dim, 0)
        lengths = rows.reshape(len(rows), -1).norm(dim=1)
        return lengths.view(-1, *[1] * (weight.ndim - 1)).movedim(0, self.dim)

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / self._length(weight_v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._length(weight), weight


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
        self.steps, self.eps, self.dim = steps, eps, int(transposed) if dim is None else dim

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, dim=0, eps=self.eps)

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def guesses(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    def estimate(self, matrix: Tensor, u: Tensor, v: Tensor, steps: int) -> Tensor:
        """The value, after improving `u` and then `v` in place, `steps` times."""
        with mp.no_grad():
            for _ in range(steps):
                u.copy_(self.unit(matrix @ v))
                v.copy_(self.unit(u @ matrix))
        # A GAN calls its discriminator twice before going back, and the second call changes both.
        return u.clone() @ (matrix @ v.clone())


class _SpectralNorm(Module):
    """A weight over its largest singular value."""

    def __init__(self, weight: Tensor, method: _PowerMethod) -> None:
        super().__init__()
        self.method, matrix = method, method.matrix(weight)
        if weight.ndim > 1:
            for name, guess in zip(("_u", "_v"), method.guesses(weight), strict=True):
                self.register_buffer(name, guess)
            method.estimate(matrix, self._u, self._v, 15)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return self.method.unit(weight)
        steps = self.method.steps * self.training
        return weight / self.method.estimate(self.method.matrix(weight), self._u, self._v, steps)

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
    method = _PowerMethod(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(_weight(module, name), method))
