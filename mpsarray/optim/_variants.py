"""More optimizers that update each element by itself. `_first_order` describes their parts."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mpsarray import Tensor
from mpsarray.backends.protocol import Array
from mpsarray.optim._first_order import (
    Number,
    _advance,
    _arguments,
    _average,
    _Elementwise,
    _Moments,
    _regularize,
)
from mpsarray.optim.optimizer import Group, ParamsT, check_range


class RAdam(_Moments):
    """Rectified Adam (Liu et al., 2020): SGD with momentum until the variance can be trusted."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        n = super()._numbers(group, t)
        beta2, lr = n["beta2"], group["lr"] / (1 - n["beta1"] ** t)
        limit = 2 / (1 - beta2) - 1
        if (rho := limit - 2 * t * beta2**t / (1 - beta2**t)) <= 5:
            return n | {"lr": lr}
        rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        return n | {"lr": lr * (rectifier * (1 - beta2**t)) ** 0.5, "eps": group["eps"]}

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, m: Array, v: Array, **n: Array) -> None:
        _advance(theta, g, m, v, n)
        theta -= (m / (xp.sqrt(v) + n["eps"]) if "eps" in n else m) * n["lr"]


class NAdam(_Moments):
    """Adam with Nesterov's momentum (Dozat, 2016), which rises to `betas[0]`."""

    _carries = ("mu_product",)

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_range(self, momentum_decay=momentum_decay)
        super().__init__(**_arguments(locals()))

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        n = super()._numbers(group, t)
        psi = group["momentum_decay"]
        mu, later = [n["beta1"] * (1 - 0.96 ** (step * psi) / 2) for step in (t, t + 1)]
        product, correction = group.get("mu_product", 1) * mu, (1 - n["beta2"] ** t) ** 0.5
        n |= {"lr": group["lr"] * correction, "eps": group["eps"] * correction}
        n["mu_product"] = product
        return n | {"of_g": (1 - mu) / (1 - product), "of_m": later / (1 - product * later)}

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, m: Array, v: Array, **n: Array) -> None:
        g = _advance(theta, g, m, v, n)
        theta -= (g * n["of_g"] + m * n["of_m"]) / (xp.sqrt(v) + n["eps"]) * n["lr"]


class Adamax(_Moments):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"exp_avg": "m", "exp_inf": "u"}

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        n = super()._numbers(group, t)
        return n | {"lr": group["lr"] / (1 - n["beta1"] ** t), "eps": group["eps"]}

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, m: Array, u: Array, **n: Array) -> None:
        g = _regularize(theta, g, n.get("sign"), n.get("weight_decay"))
        _average(m, n["beta1"], g * n["gain1"])
        u[...] = xp.maximum(u * n["beta2"], abs(g) + n["eps"])
        theta -= m / u * n["lr"]


class ASGD(_Elementwise):
    """Averaged SGD (Polyak and Juditsky, 1992). The state `ax` is the mean from step `t0` on."""

    _carries = "eta", "mu"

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
        super().__init__(**_arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"ax": "ax"}

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        lr, lambd = float(group["lr"]), group["lambd"]
        eta, mu = (lr, 1) if t == 1 else (group["eta"], group["mu"])
        later = {
            "eta": lr / (1 + lambd * lr * t) ** group["alpha"],
            "mu": 1 / max(1, t - group["t0"]),
        }
        return later | {"lr": eta, "decay": 1 - lambd * eta, "gain": mu, "kept": 1 - mu}

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, ax: Array, **n: Array) -> None:
        g = _regularize(theta, g, n.get("sign"), n.get("weight_decay"))
        _average(theta, n["decay"], g * -n["lr"])
        _average(ax, n["kept"], theta * n["gain"])


class Rprop(_Elementwise):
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
        super().__init__(**_arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"prev": "last", "step_size": "size"}

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        state, lr = super()._initial_state(group, param, key), float(group["lr"])
        return (
            state.fill_(lr * (1 + 1j if param.is_complex() else 1)) if key == "step_size" else state
        )

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        (down, up), (least, most) = group["etas"], group["step_sizes"]
        return {"down": down, "up": up, "least": least, "most": most}

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, last: Array, size: Array, **n: Array) -> None:
        g = _regularize(theta, g, n.get("sign"))
        trend = g * last
        size *= xp.where(trend > 0, n["up"], xp.where(trend < 0, n["down"], 1))
        size[...] = xp.clip(size, n["least"], n["most"])
        last[...] = xp.where(trend < 0, 0, g)
        theta -= xp.where(last > 0, size, xp.where(last < 0, -size, 0))
