"""Adam and its kin, which keep running means of the gradient and of its size."""

from __future__ import annotations

from types import ModuleType
from typing import Any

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
    plain,
)
from mpsarray.optim.optimizer import Group, ParamsT, check_range


def _move_means(g: Array, n: Symbols) -> None:
    average(n.m, n.beta1, g * n.gain1)
    average(n.v, n.beta2, g * n.gain2 * g)


class _Moments(FirstOrder):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        betas = defaults["betas"]
        if len(betas) != 2:
            raise ValueError(f"{type(self).__name__}: expected two betas, got {betas}")
        if isinstance(self, Adam) and isinstance(betas[0], Tensor) != isinstance(betas[1], Tensor):
            raise ValueError(f"{type(self).__name__}: give both betas as numbers, or as Tensors")
        check_range(self, below=1, beta1=betas[0], beta2=betas[1])
        super().__init__(params, **defaults | {"betas": (betas[0], betas[1])})

    def _symbols(self, group: Group) -> dict[str, str]:
        peak = {"max_exp_avg_sq": "v_max"} if group.get("amsgrad") else {}
        return {"exp_avg": "m", "exp_avg_sq": "v", **peak}

    def _numbers(self, group: Group, t: float) -> Numbers:
        beta1, beta2 = map(plain, group["betas"])
        return {"beta1": beta1, "gain1": 1 - beta1, "beta2": beta2, "gain2": 1 - beta2}


class Adam(_Moments):
    """Adam (Kingma and Ba, 2015): `theta -= lr * m / (sqrt(v) + eps)`.

    Args:
        betas: The decay rates of `m` and `v`, the bias-corrected running means of the gradient and
            of its square.
        weight_decay: Adds `weight_decay * theta` to the gradient. Compare `AdamW`.
        amsgrad: Use the largest `v` so far.

    >>> w = mp.tensor([1.0], requires_grad=True)
    >>> (100 * w).sum().backward()
    >>> mp.optim.Adam([w], lr=0.1).step()
    >>> round(w.item(), 4)
    0.9
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(**arguments(locals()))

    def _numbers(self, group: Group, t: float) -> Numbers:
        """The bias corrections go into `lr` and `eps`, as at the end of the paper's section 2."""
        n = super()._numbers(group, t)
        correction = (1 - n["beta2"] ** t) ** 0.5
        return n | {"lr": correction / (1 - n["beta1"] ** t), "eps": group["eps"] * correction}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        _move_means(g, n)
        if hasattr(n, "v_max"):
            n.v_max[...] = n.v = xp.maximum(n.v_max, n.v)
        theta -= n.m / (xp.sqrt(n.v) + n.eps) * n.lr


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Each step is `theta *= 1 - lr * weight_decay`, then `theta -= lr * m / (sqrt(v) + eps)`.

    Args:
        betas, amsgrad: As in `Adam`.
        weight_decay: Shrinks the parameters directly, and stays out of `m` and `v`.

    >>> w = mp.tensor([1.0], requires_grad=True)
    >>> w.sum().backward()
    >>> mp.optim.AdamW([w], lr=0.1, weight_decay=0.5).step()
    >>> round(w.item(), 4)
    0.85
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**arguments(locals()), decoupled_weight_decay=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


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
        super().__init__(**arguments(locals()))

    def _numbers(self, group: Group, t: float) -> Numbers:
        n = super()._numbers(group, t)
        beta2, lr = n["beta2"], 1 / (1 - n["beta1"] ** t)
        limit = 2 / (1 - beta2) - 1
        if (rho := limit - 2 * t * beta2**t / (1 - beta2**t)) <= 5:
            return n | {"lr": lr}
        rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        return n | {"lr": lr * (rectifier * (1 - beta2**t)) ** 0.5, "eps": group["eps"]}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        _move_means(g, n)
        theta -= (n.m / (xp.sqrt(n.v) + n.eps) if hasattr(n, "eps") else n.m) * n.lr


class NAdam(_Moments):
    """Adam with Nesterov's momentum (Dozat, 2016), which rises to `betas[0]`."""

    _counts = "step", "mu_product"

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
        super().__init__(**arguments(locals()))

    def _numbers(self, group: Group, t: float) -> Numbers:
        n, psi = super()._numbers(group, t), group["momentum_decay"]
        mu, later = [n["beta1"] * (1 - 0.96 ** (step * psi) / 2) for step in (t, t + 1)]
        product, correction = group["mu_product"] * mu, (1 - n["beta2"] ** t) ** 0.5
        n |= {"lr": correction, "eps": group["eps"] * correction, "mu_product": product}
        return n | {"of_g": (1 - mu) / (1 - product), "of_m": later / (1 - product * later)}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        _move_means(g, n)
        theta -= (g * n.of_g + n.m * n.of_m) / (xp.sqrt(n.v) + n.eps) * n.lr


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
        super().__init__(**arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"exp_avg": "m", "exp_inf": "u"}

    def _numbers(self, group: Group, t: float) -> Numbers:
        n = super()._numbers(group, t)
        return n | {"lr": 1 / (1 - n["beta1"] ** t), "eps": group["eps"]}

    @elementwise
    def _rule(xp: ModuleType, theta: Array, g: Array, n: Symbols) -> None:
        average(n.m, n.beta1, g * n.gain1)
        n.u[...] = xp.maximum(n.u * n.beta2, abs(g) + n.eps)
        theta -= n.m / n.u * n.lr
