"""What the first-order optimizers share: atomic steps, their state, and replaying them.

Each has a `_rule` for one parameter `theta` with gradient `g`. It finds its state and numbers in
`n`. The numbers come from `_numbers`, a pure function of the group and the step `t`, so that a
replayed step computes them afresh and keeps its graph.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Shape
from mpsarray.backends.tape import Tape, current
from mpsarray.core.dtypes import widen
from mpsarray.core.writes import check_writable
from mpsarray.ops import foreach
from mpsarray.optim.optimizer import Group, Optimizer, ParamsT, check_range

Number = float | Tensor
Numbers = dict[str, Any]
State = dict[str, Any]
Symbols = SimpleNamespace
Counts = tuple[float, ...]
"""The steps that a parameter has taken, and then the other numbers in its state."""

_NO_STATE: State = {}
_PLAIN = {int, float, np.float64, np.float32}
_FLAGS = {
    **dict.fromkeys(["foreach", "fused"]),
    **dict.fromkeys(["amsgrad", "capturable", "centered", "decoupled_weight_decay"], False),
    **dict.fromkeys(["differentiable", "maximize", "nesterov"], False),
}
"""Options that a saved group may lack, because PyTorch once did."""


def arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`. All but `params` are the defaults."""
    return {key: value for key, value in scope.items() if key not in ("self", "__class__")}


def plain(value: Any) -> Any:
    """A `cpu` tensor as a number. One on the accelerator stays, since reading it would wait."""
    return value.item() if isinstance(value, Tensor) and value.is_cpu else value


def is_on(value: Any) -> bool:
    return isinstance(value, Tensor) or value != 0


def average(mean: Array, decay: Array, addition: Array) -> None:
    """`mean = decay * mean + addition`, in place."""
    mean *= decay
    mean += addition


def elementwise(rule: Callable[[ModuleType, Array, Array, Symbols], None]) -> Any:
    """A `_rule` that runs as one fused kernel, after `maximize` and either kind of weight decay."""

    def step(xp: ModuleType, theta: Array, g: Array, **n: Array) -> None:
        if "shrink" in n:
            theta *= n["shrink"]
        if "sign" in n:
            g = g * n["sign"]
        rule(xp, theta, g + theta * n["penalty"] if "penalty" in n else g, Symbols(**n))

    return staticmethod(step)


def _counter(value: float) -> Tensor:
    return mp.full((), float(value), dtype=mp.float32, device="cpu")


def _on_gpu(value: Any) -> Tensor | None:
    return value if isinstance(value, Tensor) and not value.is_cpu else None


def _apply_rate(numbers: Numbers, lr: Any, load: Callable[[Any], Any] = plain) -> None:
    numbers["lr"] = lr * load(numbers["lr"])
    if "shrink" in numbers:
        numbers["shrink"] = 1 - lr * load(numbers["shrink"])


class FirstOrder(Optimizer):
    _rule: Any
    _counts: tuple[str, ...] = ("step",)
    """The numbers in each parameter's state. `_numbers` finds all but "step" in the group, and
    gives their next values."""
    _fixed: tuple[str, ...] = ()
    """The options that the rule reads itself, and on which a replay therefore depends."""
    _decouples = False
    """Whether weight decay shrinks the parameters, where no option says so."""

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        sizes = "lr", "lr_decay", "eps", "weight_decay", "momentum", "alpha", "rho"
        check_range(self, **{k: defaults[k] for k in sizes if k in defaults.keys() - self._fixed})
        if defaults.get("differentiable"):
            raise NotImplementedError(f"{type(self).__name__}: differentiable=True is unsupported")
        super().__init__(params, defaults)

    def _symbols(self, group: Group) -> dict[str, str]:
        """The keys of the state that each parameter of `group` needs, and the rule's names."""
        raise NotImplementedError

    def _parts(self, group: Group) -> list[tuple[list[Tensor], dict[str, str]]]:
        """The parameters of `group`, by their `_symbols`."""
        return [(group["params"], self._symbols(group))]

    def _state_shape(self, param: Tensor, key: str) -> Shape:
        return param.shape

    def _initial_state(self, group: Group, param: Tensor, key: str) -> Tensor:
        if key in self._counts:
            return _counter(key != "step")
        return mp.zeros(self._state_shape(param, key), dtype=param.dtype, device=param.device)

    def _numbers(self, group: Group, t: float) -> Numbers:
        """What the rule takes in step `t`, from 1. An "lr" here is a factor of the group's."""
        raise NotImplementedError

    def _write(self, updates: list[foreach.Update]) -> None:
        foreach._fused_update(type(self).__name__, self._rule, updates)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure` for the loss."""
        loss = None
        if closure is not None:
            with mp.enable_grad():
                loss = closure()
        foreach._atomically(self._update)
        return loss

    @mp.no_grad()
    def _update(self) -> None:
        """Take one step. Nothing changes until all of it is known to be valid."""
        updates, counted, tape = [], [], current()
        created: dict[Tensor, State] = {}
        for group in self.param_groups:
            ahead: dict[Tensor, Counts] = {}  # One that is listed twice takes two steps.
            for counts, params, counters, states in self._sort_by_counts(group, created):
                counts = ahead.get(params[0], counts)
                numbers, ahead[params[0]] = self._advance(group, counts)
                if tape is not None and not created:
                    numbers = self._mark(tape, group, params, counts[0], numbers)
                if (lr := _on_gpu(group["lr"])) is not None:
                    dtype = mp.promote_types(lr.dtype, mp.float32)
                    load = partial(foreach._number_tensor, dtype=dtype, device=lr.device)
                    _apply_rate(numbers, lr, load)
                grads: list[Any] = [param._grad for param in params]
                updates.append(foreach.Update(group, params, grads, states, numbers))
                counted.append((counters, ahead[params[0]]))
        self._write(updates)
        for counters, counts in counted:
            foreach._write_counts(counters, counts)
        for param, own in created.items():
            self.state[param].update(own)

    def _advance(self, group: Group, counts: Counts) -> tuple[Numbers, Counts]:
        """The numbers of the step after `counts`, but for a rate on the GPU, and its own counts."""
        group = {key: plain(v) if isinstance(v, Tensor) else v for key, v in group.items()}
        t, carried = counts[0] + 1, self._counts[1:]
        group.update(zip(carried, counts[1:], strict=False))
        numbers = {"lr": 1} | self._numbers(group, t)
        if group.get("maximize"):
            numbers["sign"] = -1
        if is_on(decay := group.get("weight_decay", 0)):
            is_decoupled = group.get("decoupled_weight_decay", self._decouples)
            numbers["shrink" if is_decoupled else "penalty"] = decay
        if not isinstance(group["lr"], Tensor):
            _apply_rate(numbers, group["lr"])
        return numbers, (t, *[float(numbers.pop(key)) for key in carried])

    def _sort_by_counts(
        self, group: Group, created: dict[Tensor, State]
    ) -> Iterator[tuple[Counts, list[Tensor], list[list[Tensor]], dict[str, list[Tensor]]]]:
        """Counts, with the parameters that have them and a gradient, their counters and states."""
        size = len(self._counts)
        for listed, symbols in self._parts(group):
            if not (params := [param for param in listed if param._grad is not None]):
                continue
            columns, steps = self._gather(group, params, (*self._counts, *symbols), created)
            counts = [*zip(*[*map(foreach._read_counts, columns[:size])] or [steps], strict=True)]
            for chosen in _find_alike(params, counts):
                some, *own = [
                    column if len(chosen) == len(params) else [column[i] for i in chosen]
                    for column in (params, *columns)
                ]
                states = dict(zip(symbols.values(), own[size:], strict=True))
                yield counts[chosen[0]], some, own[:size], states

    def _gather(
        self, group: Group, params: list[Tensor], keys: Sequence[str], created: dict[Tensor, State]
    ) -> tuple[list[Any], list[float]]:
        """A column of the states for each key. What they lack is made in `created`.

        Also 0 or 1 for each parameter: where steps are not counted, all later ones are the second.
        """
        state, steps = self.state, [1.0] * len(params)
        owns = [state.get(param, _NO_STATE) for param in params]
        columns = [[own.get(key) for own in owns] for key in keys]
        for key, column in zip(keys, columns, strict=True):
            for index, value in () if foreach._are_tensors(column) else enumerate(column):
                if value is None:
                    value, steps[index] = self._initial_state(group, params[index], key), 0.0
                elif key in self._counts and not isinstance(value, Tensor):
                    value = _counter(value)
                else:
                    continue
                column[index] = created.setdefault(params[index], {}).setdefault(key, value)
        return columns, steps

    def _replay_state(self) -> tuple[Any, ...]:
        """Also what `_update` gives to its ops. The numbers and the counts are `_prepare`'s."""
        state, found = vars(self).get("state", {}), [super()._replay_state()]
        for group in vars(self).get("param_groups", ()):
            found.append((_on_gpu(group["lr"]), *[group[key] for key in self._fixed]))
            for params, keys in self._parts(group):
                owns = [state.get(param, _NO_STATE) for param in params]
                found.append((*keys, *[own.get(key) for key in keys for own in owns]))
        return tuple(found)

    def _mark(
        self, tape: Tape, group: Group, params: list[Tensor], taken: float, numbers: Numbers
    ) -> Numbers:
        """The numbers of a step that `compile` observes, with the way to those of later steps."""
        counters = [self.state[param][key] for key in self._counts for param in params]
        if not all(type(each) is Tensor and each.is_cpu for each in counters) or any(
            isinstance(number, Tensor) for number in numbers.values()
        ):
            tape.refuse("steps an optimizer with counts, or options other than `lr`, on the GPU")
            return numbers
        index = [*map(id, self.param_groups)].index(id(group))
        places = {id(param): place for place, param in enumerate(group["params"])}
        before = [tape.counts.setdefault(id(step), taken) for step in counters[: len(params)]]
        used = group | ({} if _on_gpu(group["lr"]) is None else {"lr": None})
        tape.options.append((self, index, group, used))
        ahead = int(taken - min(before, default=taken)) + 1
        how = index, [places[id(param)] for param in params], ahead, [*numbers]
        return tape.prelude(self, lambda optimizer: optimizer._prepare(*how), numbers)

    def _prepare(
        self, index: int, places: list[int], ahead: int, keys: list[str]
    ) -> tuple[Numbers, Callable[[], None]] | None:
        """The numbers of the step `ahead`, and what counts it. None if they fit another graph."""
        group, state = self.param_groups[index], self.state
        params = group["params"]
        counters = [[state[params[place]][key] for place in places] for key in self._counts]
        counts = (*[n for column in counters for n in {*foreach._read_counts(column)}],)
        if len(counts) != len(counters):
            return None
        for _ in range(ahead):
            numbers, counts = self._advance(group, counts or (1,))
        if [*numbers] != keys or not {*map(type, numbers.values())} <= _PLAIN:
            return None
        return numbers, partial(foreach._write_counts, counters, counts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, defaults = "load_state_dict", state.get("defaults") or self.defaults
        for group in state["param_groups"]:
            group.update({key: _FLAGS[key] for key in (defaults.keys() & _FLAGS) - group.keys()})
            try:
                parts, _ = self._parts(group), self._advance(group, (0, 1, 1))
            except KeyError as key:
                raise ValueError(f"{name}: a saved group lacks the option {key}") from None
            for param, keys in [(param, keys) for params, keys in parts for param in params]:
                own = state["state"].get(param, {})
                if self._counts and own and (lacks := {*self._counts, *keys} - own.keys()):
                    raise ValueError(f"{name}: the state of a parameter lacks {sorted(lacks)}")
                float(own.get("step", 0))
                own.update({entry: _counter(own[entry]) for entry in self._counts[1:] if own})
                for entry in [entry for entry in keys if own.get(entry) is not None]:
                    shape = self._state_shape(param, entry)
                    foreach._check_state(name, entry, param, own[entry], shape)
        super().__setstate__(state)


def _find_alike(params: list[Tensor], counts: list[Counts]) -> list[Any]:
    """Lists of the positions of parameters that can take their step together."""
    if len({*params}) < len(params):
        return [[index] for index in range(len(params))]
    if counts.count(counts[0]) == len(counts):
        return [range(len(counts))]
    alike = defaultdict(list)
    for index, each in enumerate(counts):
        alike[each].append(index)
    return [*alike.values()]


class Matrixwise(FirstOrder):
    """An element's update depends on the rest of its matrix, so the rule is in ordinary ops.

    `_rule(group, theta, g, n)` gives what to subtract from `theta`. Only that has a half type.
    """

    _decouples = True

    def _write(self, updates: list[foreach.Update]) -> None:
        name, steps = type(self).__name__, []
        for group, params, grads, states, numbers in updates:
            load = cache(partial(_load_all, numbers))
            for param, grad, *own in zip(params, grads, *states.values(), strict=True):
                if param.is_complex():
                    raise RuntimeError(f"{name}: complex parameters are unsupported")
                foreach._check_gradient(name, param, grad)
                for key, state in zip(states, own, strict=True):
                    foreach._check_state(name, key, param, state, self._state_shape(param, key))
                for target in param, *own:
                    check_writable(name, target)
                steps.append((group, param, grad, dict(zip(states, own, strict=True)), load))
        for group, theta, grad, states, load in steps:
            where = theta.device, widen(theta.dtype)
            n = Symbols(**{key: state.to(*where) for key, state in states.items()}, **load(*where))
            change = self._rule(group, theta, grad.to(*where), n)
            theta.copy_((theta.to(*where) * n.shrink if hasattr(n, "shrink") else theta) - change)
            for key, state in states.items():
                if vars(n)[key] is not state:
                    state.copy_(vars(n)[key])


def _load_all(numbers: Numbers, device: mp.device, dtype: mp.dtype) -> dict[str, Tensor]:
    return {key: foreach._number_tensor(value, dtype, device) for key, value in numbers.items()}
