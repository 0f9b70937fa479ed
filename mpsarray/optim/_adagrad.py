"""Adagrad, and Adadelta, which forgets old gradients."""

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
)
from mpsarray.optim.optimizer import Group, ParamsT, check_range


class Adagrad(FirstOrder):
    """Adagrad (Duchi et al., 2011): `s += g**2`, `theta -= lr * g / (sqrt(s) + eps)`.

    Args:
        lr_decay: The rate in step `t` is `lr / (1 + (t - 1) * lr_decay)`.
        initial_accumulator_value: Where `s` starts.

    >>> w = mp.tensor([1.0], requires_grad=True)
    >>> (3 * w).sum().backward()
    >>> mp.optim.Adagrad([w], lr=0.1, initial_accumulator_value=16).step()
    >>> round(w.item(), 4)
    0.94
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_range(self, initial_accumulator_value=initial_accumulator_value)
        super().__init__(**arguments(locals()))
        for group in self.param_groups:
            for param in group["params"]:
                self.state[param] = {
                    k: self._initial_state(group, param, k) for k in ("step", "sum")
                }

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"sum": "s"}

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        state, unit = super()._initial_state(group, param, key), 1 + 1j if param.is_complex() else 1
        return state.fill_(group["initial_accumulator_value"] * unit) if key == "sum" else state

    def _numbers(self, group: Group, t: float) -> Numbers:
        return {"lr": 1 / (1 + (t - 1) * group["lr_decay"]), "eps": group["eps"]}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        n.s += g * g
        theta -= g / (xp.sqrt(n.s) + n.eps) * n.lr


class Adadelta(FirstOrder):
    """Adadelta (Zeiler, 2012): `delta = sqrt((u + eps) / (v + eps)) * g`, `theta -= lr * delta`.

    Args:
        rho: The decay rate of `u` and `v`, the running means of `delta**2` and of `g**2`.

    >>> w = mp.tensor([1.0], requires_grad=True)
    >>> w.sum().backward()
    >>> mp.optim.Adadelta([w]).step()
    >>> round(w.item(), 4)
    0.9968
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if rho > 1:
            raise ValueError(f"Adadelta: rho must be at most 1, got {rho}")
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"square_avg": "v", "acc_delta": "u"}

    def _numbers(self, group: Group, t: float) -> Numbers:
        return {"rho": group["rho"], "gain": 1 - group["rho"], "eps": group["eps"]}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        average(n.v, n.rho, g * n.gain * g)
        delta = xp.sqrt((n.u + n.eps) / (n.v + n.eps)) * g
        average(n.u, n.rho, delta * n.gain * delta)
        theta -= delta * n.lr
