"""Rprop, and RMSprop, which is its form for minibatches."""

from __future__ import annotations

from types import ModuleType

from mpsarray import Tensor
from mpsarray.backends.protocol import Array
from mpsarray.optim._base import (
    FirstOrder,
    Number,
    Numbers,
    Symbols,
    arguments,
    average,
    elementwise,
    is_on,
)
from mpsarray.optim.optimizer import Group, ParamsT


class RMSprop(FirstOrder):
    """RMSprop: `v = alpha * v + (1 - alpha) * g**2`, `theta -= lr * g / (sqrt(v) + eps)`.

    Args:
        momentum: Accumulates the scaled gradients, as `SGD` does the plain ones.
        centered: Subtract the square of the gradient's running mean from `v`.

    >>> w = mp.tensor([1.0], requires_grad=True)
    >>> w.sum().backward()
    >>> mp.optim.RMSprop([w], lr=0.1, alpha=0.75).step()
    >>> round(w.item(), 4)
    0.8
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        momentum = {"momentum_buffer": "b"} if is_on(group["momentum"]) else {}
        return {"square_avg": "v"} | momentum | ({"grad_avg": "m"} if group["centered"] else {})

    def _numbers(self, group: Group, t: float) -> Numbers:
        alpha = group["alpha"]
        return {"alpha": alpha, "gain": 1 - alpha, "eps": group["eps"], "mu": group["momentum"]}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        average(v := n.v, n.alpha, g * n.gain * g)
        if hasattr(n, "m"):
            average(n.m, n.alpha, g * n.gain)
            v = v - n.m * n.m
        g = g / (xp.sqrt(v) + n.eps)
        if hasattr(n, "b"):
            average(n.b, n.mu, g)
            g = n.b
        theta -= g * n.lr


class Rprop(FirstOrder):
    """Resilient backpropagation: steps grow while the gradient keeps its sign, and else shrink."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: expected 0 < etas[0] < 1 < etas[1], got {etas}")
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"prev": "last", "step_size": "size"}

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        state, unit = super()._initial_state(group, param, key), 1 + 1j if param.is_complex() else 1
        return state.fill_(float(group["lr"]) * unit) if key == "step_size" else state

    def _numbers(self, group: Group, t: float) -> Numbers:
        (down, up), (least, most) = group["etas"], group["step_sizes"]
        return {"down": down, "up": up, "least": least, "most": most}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        trend = g * n.last
        n.size *= xp.where(trend > 0, n.up, xp.where(trend < 0, n.down, 1))
        n.size[...] = xp.clip(n.size, n.least, n.most)
        n.last[...] = xp.where(trend < 0, 0, g)
        theta -= xp.where(n.last > 0, n.size, xp.where(n.last < 0, -n.size, 0))
