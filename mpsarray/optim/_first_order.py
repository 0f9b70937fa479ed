"""The optimizers that update each element by itself. Their formulas are in `backends.updates`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.optim._buckets import Buckets, Entries, check_state
from mpsarray.optim.optimizer import Group, Optimizer, ParamsT, check_range

Number = float | Tensor

_FLAGS = {
    **dict.fromkeys(["foreach", "fused"]),
    **dict.fromkeys(["amsgrad", "capturable", "centered", "decoupled_weight_decay"], False),
    **dict.fromkeys(["differentiable", "maximize", "nesterov"], False),
}
"""Options that a saved group may lack, because PyTorch once did."""


def _plain(value: Any) -> Any:
    """A `cpu` tensor as a number. One on the accelerator stays, since reading it would wait."""
    return value.item() if isinstance(value, Tensor) and value.is_cpu else value


def _is_on(value: Any) -> bool:
    return isinstance(value, Tensor) or value != 0


class _Elementwise(Optimizer):
    _rule: str

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        sizes = "lr", "lr_decay", "eps", "weight_decay", "momentum", "alpha", "rho"
        check_range(self, **{key: defaults[key] for key in sizes if key in defaults})
        if defaults["differentiable"]:
            raise NotImplementedError(f"{type(self).__name__}: differentiable=True is unsupported")
        super().__init__(params, defaults)

    def _entries(self, group: Group) -> Entries:
        """The state that each parameter of `group` needs."""
        raise NotImplementedError

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        """The numbers that the rule takes, in the step of this count."""
        raise NotImplementedError

    def _all_numbers(self, group: Group, step: float) -> dict[str, Any]:
        group = {key: _plain(value) for key, value in group.items()}
        numbers = {"lr": group["lr"]} | self._numbers(group, step)
        if group["maximize"]:
            numbers["sign"] = -1
        if _is_on(decay := group["weight_decay"]):
            if group.get("decoupled_weight_decay"):
                numbers["shrink"] = 1 - group["lr"] * decay
            else:
                numbers["weight_decay"] = decay
        return numbers

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure` for the loss."""
        loss = None
        if closure is not None:
            with mp.enable_grad():
                loss = closure()
        name, groups = type(self).__name__, self.param_groups
        buckets = vars(self).setdefault("_buckets", defaultdict(Buckets))
        with mp.no_grad():
            due = [
                buckets[number].due(name, group["params"], self.state, self._entries(group))
                for number, group in enumerate(groups)
            ]
            for group, ready in zip(groups, due, strict=True):
                for bucket in ready:
                    bucket.update(self._rule, partial(self._all_numbers, group))
        return loss

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, defaults = "load_state_dict", state.get("defaults") or self.defaults
        for group in state["param_groups"]:
            group.update({key: _FLAGS[key] for key in (defaults.keys() & _FLAGS) - group.keys()})
            try:
                entries, _ = self._entries(group), self._all_numbers(group, 1)
            except KeyError as key:
                raise ValueError(f"{name}: a saved group lacks the option {key}") from None
            for param in group["params"]:
                own = state["state"].get(param, {})
                if "step" in entries and own and (lacks := entries.keys() - own.keys()):
                    raise ValueError(f"{name}: the state of a parameter lacks {sorted(lacks)}")
                check_state(name, param, own, entries)
        super().__setstate__(state)
        vars(self).pop("_buckets", None)


class SGD(_Elementwise):
    """Stochastic gradient descent, with optional momentum.

    >>> weight = mp.tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = mp.optim.SGD([weight], lr=0.25)
    >>> (weight * weight).sum().backward()
    >>> optimizer.step()
    >>> weight.tolist()
    [0.5, 1.0]
    """

    _rule = "sgd"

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
        super().__init__(**_arguments(locals()))

    def _entries(self, group: Group) -> Entries:
        return {"momentum_buffer": 0} if _is_on(group["momentum"]) else {}

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        momentum, dampening = group["momentum"], group["dampening"]
        numbers = {"momentum": momentum}
        if _is_on(dampening):
            numbers["gain"] = 1 if step == 1 else 1 - dampening
        if group["nesterov"]:
            numbers["lookahead"] = momentum
        return numbers


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`. All but `params` are the defaults."""
    return {key: value for key, value in scope.items() if key not in ("self", "__class__")}


class Adam(_Elementwise):
    """Steps by the running mean of the gradient over the root of that of its square."""

    _rule = "adam"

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
        if len(betas) != 2:
            raise ValueError(f"{type(self).__name__}: expected two betas, got {betas}")
        check_range(self, below=1, beta1=betas[0], beta2=betas[1])
        betas = betas[0], betas[1]
        super().__init__(**_arguments(locals()))

    def _entries(self, group: Group) -> Entries:
        peak = {"max_exp_avg_sq": 0} if group["amsgrad"] else {}
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0, **peak}

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        beta1, beta2 = map(_plain, group["betas"])
        correction = (1 - beta2**step) ** 0.5
        return {
            "lr": group["lr"] * (correction / (1 - beta1**step)),
            "eps": group["eps"] * correction,
            "beta1": beta1,
            "gain1": 1 - beta1,
            "beta2": beta2,
            "gain2": 1 - beta2,
        }


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters, and stays out of the running means."""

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
        super().__init__(**_arguments(locals()), decoupled_weight_decay=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(_Elementwise):
    """Divides the gradient by the root of the running mean of its square, or of its variance."""

    _rule = "rmsprop"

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
        super().__init__(**_arguments(locals()))

    def _entries(self, group: Group) -> Entries:
        wanted = {"momentum_buffer": _is_on(group["momentum"]), "grad_avg": group["centered"]}
        return {"step": 0, "square_avg": 0} | {key: 0 for key in wanted if wanted[key]}

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        return {key: group[key] for key in ("alpha", "eps", "momentum")} | {
            "gain": 1 - group["alpha"]
        }


class Adagrad(_Elementwise):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _rule = "adagrad"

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
        super().__init__(**_arguments(locals()))
        for group in self.param_groups:
            for param in group["params"]:
                first = self._entries(group)["sum"] * (1 + 1j if param.is_complex() else 1)
                step = mp.zeros((), dtype=mp.float32, device="cpu")
                self.state[param] = {"step": step, "sum": mp.full_like(param, first)}

    def _entries(self, group: Group) -> Entries:
        return {"step": 0, "sum": float(group["initial_accumulator_value"])}

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        return {"lr": group["lr"] / (1 + (step - 1) * group["lr_decay"]), "eps": group["eps"]}


class Adadelta(_Elementwise):
    """Scales the gradient by the ratio of the running sizes of past steps and past gradients."""

    _rule = "adadelta"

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
        super().__init__(**_arguments(locals()))

    def _entries(self, group: Group) -> Entries:
        return {"step": 0, "square_avg": 0, "acc_delta": 0}

    def _numbers(self, group: Group, step: float) -> dict[str, Any]:
        return {"rho": group["rho"], "gain": 1 - group["rho"], "eps": group["eps"]}
