"""The older weight and spectral normalisation, which set the weight before each `forward`."""

from __future__ import annotations

from typing import TypeVar

from mpsarray import Tensor
from mpsarray.nn.modules import Module
from mpsarray.nn.parameter import Parameter
from mpsarray.nn.utils.parametrizations import _norm_except, _PowerMethod

__all__ = ["remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


class _Hook:
    """Computes the weight `name` from the module's tensors whose names add `suffixes` to it."""

    suffixes: tuple[str, ...]
    name: str

    def compute(self, training: bool, *parts: Tensor) -> Tensor:
        raise NotImplementedError

    def weight(self, module: Module, training: bool) -> Tensor:
        return self.compute(training, *[getattr(module, self.name + end) for end in self.suffixes])

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    def attach(self, module: _M, name: str, *parts: Tensor) -> _M:
        self.name = name
        delattr(module, name)
        for suffix, part in zip(self.suffixes, parts, strict=True):
            if isinstance(part, Parameter):
                module.register_parameter(name + suffix, part)
            else:
                module.register_buffer(name + suffix, part)
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def remove(cls, module: _M, name: str) -> _M:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = Parameter(hook.weight(module, False))
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                module.register_parameter(name, weight)
                return module
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} of {name!r}")


class WeightNorm(_Hook):
    suffixes = "_g", "_v"

    def __init__(self, dim: int | None) -> None:
        self.dim = -1 if dim is None else dim

    def compute(self, training: bool, *parts: Tensor) -> Tensor:
        g, v = parts
        return v * (g / _norm_except(v, self.dim))


class SpectralNorm(_Hook, _PowerMethod):
    suffixes = "_orig", "_u", "_v"

    def compute(self, training: bool, *parts: Tensor) -> Tensor:
        weight, u, v = parts
        # Transposed, because this form improves `v` first.
        matrix = self.as_matrix(weight).T
        return weight / self.estimate(matrix, v, u, self.n_power_iterations * training)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train `weight_g`, the length of each slice along `dim`, and `weight_v`, its direction."""
    hook, weight = WeightNorm(dim), module.get_parameter(name)
    hook.attach(module, name, Parameter(_norm_except(weight, hook.dim)), Parameter(weight))
    hook(module, ())
    return module


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Train `weight_orig`, and divide it by an estimate of its largest singular value."""
    hook, weight = SpectralNorm(module, n_power_iterations, eps, dim), module.get_parameter(name)
    hook.attach(module, name, weight, *hook.draw_vectors(weight))
    setattr(module, name, weight.data)  # So that initialising `weight` reaches `weight_orig`.
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight a plain parameter again, with its present value."""
    return WeightNorm.remove(module, name)


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight a plain parameter again, with its normalised value."""
    return SpectralNorm.remove(module, name)
