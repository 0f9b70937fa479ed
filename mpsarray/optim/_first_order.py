"""The optimizers that update each element by itself.

Each has a `_rule` for the arrays of one parameter `theta` with gradient `g`, which runs as one
fused kernel. All its numbers come from `_numbers`, a pure function of the group and the step `t`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.protocol import Array
from mpsarray.backends.tape import Tape, current
from mpsarray.ops.foreach import (
    Update,
    _atomically,
    _check_state,
    _fused_update,
    _read_counts,
    _write_counts,
)
from mpsarray.optim.optimizer import Group, Optimizer, ParamsT, check_range

Number = float | Tensor
State = dict[str, Any]

_NO_STATE: State = {}
_PLAIN = {int, float, np.float64, np.float32}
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


def _average(mean: Array, decay: Array, addition: Array) -> None:
    """`mean = decay * mean + addition`, in place."""
    mean *= decay
    mean += addition


def _regularize(
    theta: Array, g: Array, sign: Array = None, weight_decay: Array = None, shrink: Array = None
) -> Array:
    """The gradient after `maximize` and an L2 penalty. Decoupled decay shrinks `theta` instead."""
    if shrink is not None:
        theta *= shrink
    if sign is not None:
        g = g * sign
    return g if weight_decay is None else g + theta * weight_decay


class _Atomic(Optimizer):
    def _update(self) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure` for the loss."""
        loss = None
        if closure is not None:
            with mp.enable_grad():
                loss = closure()
        _atomically(self._update)
        return loss


class _Elementwise(_Atomic):
    _rule: Callable[..., None]
    """See `_fused_update`. An option that is off has no argument."""
    _counts_steps = True
    _carries: tuple[str, ...] = ()
    """Numbers in each parameter's state. `_numbers` finds them in the group, and gives the next."""

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        sizes = "lr", "lr_decay", "eps", "weight_decay", "momentum", "alpha", "rho"
        check_range(self, **{key: defaults[key] for key in sizes if key in defaults})
        if defaults["differentiable"]:
            raise NotImplementedError(f"{type(self).__name__}: differentiable=True is unsupported")
        super().__init__(params, defaults)

    def _symbols(self, group: Group) -> dict[str, str]:
        """The keys of the state that each parameter of `group` needs, and the rule's names."""
        raise NotImplementedError

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        if key == "step" or key in self._carries:
            return mp.full((), key != "step", dtype=mp.float32, device="cpu")
        return mp.zeros(param.shape, dtype=param.dtype, device=param.device)

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        """The numbers that the rule takes, in step `t`, counted from 1."""
        raise NotImplementedError

    def _all_numbers(self, group: Group, t: float) -> dict[str, Any]:
        group = {key: _plain(value) for key, value in group.items()}
        numbers = {"lr": group["lr"]} | self._numbers(group, t)
        if group["maximize"]:
            numbers["sign"] = -1
        if _is_on(decay := group.get("weight_decay", 0)):
            if group.get("decoupled_weight_decay"):
                numbers["shrink"] = 1 - group["lr"] * decay
            else:
                numbers["weight_decay"] = decay
        return numbers

    def _update(self) -> None:
        """Take one step. Nothing changes until all of it is known to be valid."""
        with mp.no_grad():
            updates, counters = [], []
            created: dict[Tensor, State] = {}
            ahead: dict[tuple[Tensor, str], float] = {}  # For a parameter that is listed twice.
            for group in self.param_groups:
                symbols = self._symbols(group)
                for t, params, owns in self._by_step(group, [*symbols, *self._carries], created):
                    grads: list[Any] = [param._grad for param in params]
                    states = {name: [own[key] for own in owns] for key, name in symbols.items()}
                    carried = {
                        k: ahead.get((params[0], k), float(owns[0][k])) for k in self._carries
                    }
                    numbers = self._all_numbers(group | carried if carried else group, t)
                    for key in carried:
                        ahead[params[0], key] = value = float(numbers.pop(key))
                        counters.append(([own[key] for own in owns], value))
                    if not created and (tape := current()) is not None:
                        numbers = self._mark(tape, group, params, t, numbers)
                    updates.append(Update(params, grads, states, numbers))
                    if self._counts_steps:
                        counters.append(([own["step"] for own in owns], t))
            _fused_update(type(self).__name__, self._rule, updates)
            for steps, t in counters:
                _write_counts(steps, t)
            for param, own in created.items():
                self.state[param].update(own)

    def _replay_state(self) -> tuple[Any, ...]:
        """Also the tensors that `_update` writes. The options and the counts are `_prepare`'s."""
        state, found = vars(self).get("state", {}), [super()._replay_state()]
        for group in vars(self).get("param_groups", ()):
            keys, owns = self._symbols(group), [state.get(p, _NO_STATE) for p in group["params"]]
            found.append((*keys, *[own.get(key) for key in keys for own in owns]))
        return tuple(found)

    def _mark(
        self, tape: Tape, group: Group, params: list[Tensor], t: float, numbers: dict[str, Any]
    ) -> dict[str, Any]:
        """The numbers of a step that `compile` observes, with the way to those of later steps."""
        steps = [self.state[param]["step"] for param in params] if self._counts_steps else []
        indices = [index for index, each in enumerate(self.param_groups) if each is group]
        if not all(type(step) is Tensor and step.is_cpu for step in steps) or any(
            isinstance(number, Tensor) for number in numbers.values()
        ):
            tape.refuse("steps an optimizer whose options or counts are on the GPU")
            return numbers
        if self._carries:
            tape.refuse(f"steps {type(self).__name__}")
            return numbers
        places = {id(param): place for place, param in enumerate(group["params"])}
        ahead = t - min([tape.counts.setdefault(id(step), t - 1) for step in steps], default=0)
        tape.options.append((self, indices[0], group, dict(group)))
        how = indices[0], [places[id(param)] for param in params], ahead, [*numbers]
        return tape.prelude(self, lambda optimizer: optimizer._prepare(*how), numbers)

    def _prepare(
        self, index: int, places: list[int], ahead: float, keys: list[str]
    ) -> tuple[dict[str, Any], Callable[[], None]] | None:
        """The numbers of a replayed step, and what counts it. None if they fit another graph."""
        group, state = self.param_groups[index], self.state
        params = group["params"]
        steps = [state[params[place]]["step"] for place in places] if self._counts_steps else []
        counts = {*_read_counts(steps)} or {0}
        t = counts.pop() + ahead
        numbers = self._all_numbers(group, t)
        if counts or [*numbers] != keys or not {*map(type, numbers.values())} <= _PLAIN:
            return None
        return numbers, partial(_write_counts, steps, t)

    def _by_step(
        self, group: Group, keys: list[str], created: dict[Tensor, State]
    ) -> Iterator[tuple[float, list[Tensor], list[State]]]:
        """Each step count, with the parameters that reach it now and their states.

        A state that lacks something is completed in `created`. Where steps are not counted, all
        after the first are the second.
        """
        params = [param for param in group["params"] if param._grad is not None]
        owns = [self.state.get(param, {}) for param in params]
        counts = [1.0] * len(params)
        for key in ["step", *keys] if self._counts_steps else keys:
            for index in [i for i, own in enumerate(owns) if not isinstance(own.get(key), Tensor)]:
                param, counts[index] = params[index], 0.0
                own = owns[index] = created.setdefault(param, dict(owns[index]))
                if own.get(key) is None:
                    own[key] = self._initial_state(group, param, key)
                elif key == "step":
                    own[key] = mp.tensor(float(own[key]), dtype=mp.float32, device="cpu")
        if self._counts_steps:
            counts = _read_counts([own["step"] for own in owns])
        if len(set(params)) < len(params):  # One that is listed twice takes two steps.
            latest: dict[Tensor, float] = {}
            for param, own, count in zip(params, owns, counts, strict=True):
                latest[param] = latest.get(param, count) + 1
                yield latest[param], [param], [own]
            return
        indices = defaultdict(list)
        carried = [_read_counts([own[key] for own in owns]) for key in self._carries]
        for index, numbers in enumerate(zip(counts, *carried, strict=True)):
            indices[numbers].append(index)
        for (count, *_), chosen in indices.items():
            yield count + 1, [params[i] for i in chosen], [owns[i] for i in chosen]

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, defaults = "load_state_dict", state.get("defaults") or self.defaults
        for group in state["param_groups"]:
            group.update({key: _FLAGS[key] for key in (defaults.keys() & _FLAGS) - group.keys()})
            try:
                keys, _ = self._symbols(group).keys(), self._all_numbers(group, 1)
            except KeyError as key:
                raise ValueError(f"{name}: a saved group lacks the option {key}") from None
            for param in group["params"]:
                own = state["state"].get(param, {})
                if (
                    self._counts_steps
                    and own
                    and (lacks := {"step", *keys, *self._carries} - own.keys())
                ):
                    raise ValueError(f"{name}: the state of a parameter lacks {sorted(lacks)}")
                float(own.get("step", 0))
                for entry in self._carries if own else ():
                    own[entry] = mp.tensor(float(own[entry]), dtype=mp.float32, device="cpu")
                for entry in keys:
                    if own.get(entry) is not None:
                        _check_state(name, entry, param, own[entry])
        super().__setstate__(state)


class SGD(_Elementwise):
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

    _counts_steps = False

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

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"momentum_buffer": "b"} if _is_on(group["momentum"]) else {}

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        mu, tau = group["momentum"], group["dampening"]
        numbers = {"mu": mu} if _is_on(mu) else {}
        if _is_on(tau):
            numbers["gain"] = 1 if t == 1 else 1 - tau
        if group["nesterov"]:
            numbers["lookahead"] = mu
        return numbers

    @staticmethod
    def _rule(
        xp: ModuleType,
        theta: Array,
        g: Array,
        lr: Array,
        b: Array = None,
        mu: Array = None,
        gain: Array = None,
        lookahead: Array = None,
        **decay: Array,
    ) -> None:
        g = _regularize(theta, g, **decay)
        if b is not None:
            _average(b, mu, g if gain is None else g * gain)
            g = b if lookahead is None else g + b * lookahead
        theta -= g * lr


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`. All but `params` are the defaults."""
    return {key: value for key, value in scope.items() if key not in ("self", "__class__")}


def _advance(theta: Array, g: Array, m: Array, v: Array, n: dict[str, Array]) -> Array:
    """Move Adam's running means, and return the regularized gradient."""
    g = _regularize(theta, g, n.get("sign"), n.get("weight_decay"), n.get("shrink"))
    _average(m, n["beta1"], g * n["gain1"])
    _average(v, n["beta2"], g * n["gain2"] * g)
    return g


class _Moments(_Elementwise):
    """Keeps running means of the gradient and of its square, which decay by `betas`."""

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        betas = defaults["betas"]
        if len(betas) != 2:
            raise ValueError(f"{type(self).__name__}: expected two betas, got {betas}")
        check_range(self, below=1, beta1=betas[0], beta2=betas[1])
        super().__init__(params, **defaults | {"betas": (betas[0], betas[1])})

    def _symbols(self, group: Group) -> dict[str, str]:
        peak = {"max_exp_avg_sq": "v_max"} if group.get("amsgrad") else {}
        return {"exp_avg": "m", "exp_avg_sq": "v", **peak}

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        beta1, beta2 = map(_plain, group["betas"])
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
        super().__init__(**_arguments(locals()))

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        """The bias corrections go into `lr` and `eps`, as at the end of the paper's section 2."""
        n = super()._numbers(group, t)
        correction = (1 - n["beta2"] ** t) ** 0.5
        n["lr"] = group["lr"] * (correction / (1 - n["beta1"] ** t))
        n["eps"] = group["eps"] * correction
        return n

    @staticmethod
    def _rule(xp: ModuleType, theta: Array, g: Array, m: Array, v: Array, **n: Array) -> None:
        _advance(theta, g, m, v, n)
        if (v_max := n.get("v_max")) is not None:
            v_max[...] = v = xp.maximum(v_max, v)
        theta -= m / (xp.sqrt(v) + n["eps"]) * n["lr"]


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
        super().__init__(**_arguments(locals()), decoupled_weight_decay=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(_Elementwise):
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
        super().__init__(**_arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        momentum = {"momentum_buffer": "b"} if _is_on(group["momentum"]) else {}
        return {"square_avg": "v"} | momentum | ({"grad_avg": "m"} if group["centered"] else {})

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        alpha = group["alpha"]
        return {"alpha": alpha, "gain": 1 - alpha, "eps": group["eps"], "mu": group["momentum"]}

    @staticmethod
    def _rule(
        xp: ModuleType,
        theta: Array,
        g: Array,
        v: Array,
        lr: Array,
        eps: Array,
        alpha: Array,
        gain: Array,
        mu: Array,
        m: Array = None,
        b: Array = None,
        **decay: Array,
    ) -> None:
        g = _regularize(theta, g, **decay)
        _average(v, alpha, g * gain * g)
        if m is not None:
            _average(m, alpha, g * gain)
            v = v - m * m
        g = g / (xp.sqrt(v) + eps)
        if b is not None:
            _average(b, mu, g)
        theta -= (g if b is None else b) * lr


class Adagrad(_Elementwise):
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
        super().__init__(**_arguments(locals()))
        for group in self.param_groups:
            for param in group["params"]:
                self.state[param] = {
                    k: self._initial_state(group, param, k) for k in ("step", "sum")
                }

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"sum": "s"}

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        state, first = super()._initial_state(group, param, key), group["initial_accumulator_value"]
        return (
            state if key == "step" else state.fill_(first * (1 + 1j if param.is_complex() else 1))
        )

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        return {"lr": group["lr"] / (1 + (t - 1) * group["lr_decay"]), "eps": group["eps"]}

    @staticmethod
    def _rule(
        xp: ModuleType, theta: Array, g: Array, s: Array, lr: Array, eps: Array, **decay: Array
    ) -> None:
        g = _regularize(theta, g, **decay)
        s += g * g
        theta -= g / (xp.sqrt(s) + eps) * lr


class Adadelta(_Elementwise):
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
        super().__init__(**_arguments(locals()))

    def _symbols(self, group: Group) -> dict[str, str]:
        return {"square_avg": "v", "acc_delta": "u"}

    def _numbers(self, group: Group, t: float) -> dict[str, Any]:
        return {"rho": group["rho"], "gain": 1 - group["rho"], "eps": group["eps"]}

    @staticmethod
    def _rule(
        xp: ModuleType,
        theta: Array,
        g: Array,
        v: Array,
        u: Array,
        lr: Array,
        eps: Array,
        rho: Array,
        gain: Array,
        **decay: Array,
    ) -> None:
        g = _regularize(theta, g, **decay)
        _average(v, rho, g * gain * g)
        delta = xp.sqrt((u + eps) / (v + eps)) * g
        _average(u, rho, delta * gain * delta)
        theta -= delta * lr
