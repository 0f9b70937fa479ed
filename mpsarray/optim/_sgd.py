"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from types import ModuleType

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


class SGD(FirstOrder):
    """Stochastic gradient descent: `b = momentum * b + (1 - dampening) * g`, `theta -= lr * b`.

    Args:
        momentum: With 0, `b` is just the gradient `g`. So it is in the first step.
        weight_decay: Adds `weight_decay * theta` to the gradient.
        nesterov: Step along `g + momentum * b` instead.

    >>> weight = mp.tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = mp.optim.SGD([weight], lr=0.25)
    >>> (weight * weight).sum().backward()
    >>> optimizer.step()
    >>> weight.tolist()
    [0.5, 1.0]
    """

    _counts = ()

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"SGD: nesterov needs a momentum and no dampening, got {momentum} and {dampening}"
            )
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"momentum_buffer": "b"} if is_on(group["momentum"]) else {}

    def _numbers(self, group: Group, t: float) -> Numbers:
        mu, tau = group["momentum"], group["dampening"]
        numbers = {"mu": mu} if is_on(mu) else {}
        if is_on(tau):
            numbers["gain"] = 1 if t == 1 else 1 - tau
        if group["nesterov"]:
            numbers["lookahead"] = mu
        return numbers

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        if hasattr(n, "b"):
            average(n.b, n.mu, g * n.gain if hasattr(n, "gain") else g)
            g = g + n.b * n.lookahead if hasattr(n, "lookahead") else n.b
        theta -= g * n.lr


class ASGD(FirstOrder):
    """Averaged SGD (Polyak and Juditsky, 1992). The state `ax` is the mean from step `t0` on."""

    _counts = "step", "eta", "mu"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"ax": "ax"}

    def _numbers(self, group: Group, t: float) -> Numbers:
        lr, lambd = float(group["lr"]), group["lambd"]
        eta, mu = (lr, 1) if t == 1 else (group["eta"], group["mu"])
        n = {"eta": lr / (1 + lambd * lr * t) ** group["alpha"], "mu": 1 / max(1, t - group["t0"])}
        return n | {"rate": eta, "decay": 1 - lambd * eta, "gain": mu, "kept": 1 - mu}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        average(theta, n.decay, g * -n.rate)
        average(n.ax, n.kept, theta * n.gain)
