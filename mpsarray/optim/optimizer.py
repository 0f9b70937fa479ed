"""The base of all optimizers: groups of parameters, their state, and saving both."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from mpsarray import Tensor
from mpsarray.autograd.tensors import RemovableHandle, clear_gradients
from mpsarray.transforms.observer import SUMMARIES

__all__ = ["Optimizer", "ParamsT", "StateDict", "required"]

Group = dict[str, Any]
StateDict = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Hook = Callable[..., Any]

required: Any = object()
"""The default of an option that every group of parameters has to give."""


def check_range(owner: object, *, below: float | None = None, **options: Any) -> None:
    """Refuse an option that is negative, or not under `below`, or not a single number."""
    name = type(owner).__name__
    for key, value in options.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"{name}: a Tensor {key} must have one element, not {value.numel()}")
        if not (value >= 0 and (below is None or value < below)):
            limit = "" if below is None else f" and below {below}"
            raise ValueError(f"{name}: {key} must be at least 0{limit}, got {value}")


def _add_hooks(step: Hook) -> Hook:
    @functools.wraps(step)
    def hooked(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        # A step that a subclass reaches through `super()` has had its hooks.
        if not self._hooks or type(self).step is not hooked:
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in self._registered("step_pre"):
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        loss = step(*args, **kwargs)
        for hook in self._registered("step_post"):
            hook(self, args, kwargs)
        return loss

    return hooked


def _registrar(event: str, doc: str) -> Callable[..., RemovableHandle]:
    def register(self: Optimizer, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._hooks = self._hooks or {}
        return RemovableHandle(self._hooks, (event, hook), prepend)

    register.__doc__ = doc
    return register


def _copy_for(param: Tensor, value: Any, key: Any = None) -> Any:
    """A copy of saved state, with its tensors on the device and in the dtype of `param`."""
    if isinstance(value, Tensor):
        if key == "step":
            return value.detach().to("cpu", copy=True)
        dtype = param.dtype if param.is_floating_point() else None
        return value.detach().to(device=param.device, dtype=dtype, copy=True)
    if isinstance(value, dict):
        return {name: _copy_for(param, item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_copy_for(param, item) for item in value])
    return copy.deepcopy(value)


class Optimizer:
    """The base class of optimizers. A subclass defines `step`, and keeps what it needs in `state`.

    Args:
        params: Tensors, or a dict for each of `param_groups`: its "params" and its own options.
        defaults: The options of groups that do not give their own.

    >>> layer = mp.nn.Linear(2, 2)
    >>> groups = [{"params": [layer.weight]}, {"params": [layer.bias], "lr": 0.5}]
    >>> [group["lr"] for group in mp.optim.SGD(groups, lr=0.1).param_groups]
    [0.1, 0.5]
    """

    _hooks: dict[object, tuple[str, Hook]] | None = None

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of Tensors or dicts, not a Tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError(f"{name}: got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            cls.step = _add_hooks(cls.step)  # type: ignore[method-assign]

    def step(self, closure: Any = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients afresh."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the parameters' gradients, which would otherwise add up over backward passes.

        Args:
            set_to_none: If False, fill them with zeros instead of dropping them.

        >>> w = mp.ones(1, requires_grad=True)
        >>> w.sum().backward()
        >>> mp.optim.SGD([w]).zero_grad()
        >>> w.grad is None
        True
        """
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def _replay_state(self) -> tuple[Any, ...]:
        """What `zero_grad` reads. A compiled step does not depend on the options through that."""
        return tuple([tuple(group["params"]) for group in vars(self).get("param_groups", ())])

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, with the options of `param_group` before the defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a group must be a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{name}: a set's order changes between runs. Pass a list.")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in given if isinstance(item, tuple)]
        params = [item[1] if isinstance(item, tuple) else item for item in given]
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: can only optimize Tensors, got {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad):
                raise ValueError(f"{name}: can't optimize a non-leaf Tensor, of {param.grad_fn}")
        if 0 < len(names) < len(params) or any(
            ("param_names" in group) != (bool(names) or "param_names" in param_group)
            for group in self.param_groups[:1]
        ):
            raise ValueError(f"{name}: either all parameters have names, or none has")
        for key, default in self.defaults.items():
            if default is required and key not in param_group:
                raise ValueError(f"{name}: a group of parameters lacks the required option {key!r}")
        distinct = set(params)
        if any(not distinct.isdisjoint(group["params"]) for group in self.param_groups):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group")
        if len(distinct) < len(params):
            warnings.warn(f"{name}: a group has duplicate parameters", stacklevel=3)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for key, default in self.defaults.items():
            param_group.setdefault(key, default)
        self.param_groups.append(param_group)

    def state_dict(self) -> StateDict:
        """The state and the groups, with numbers for parameters. Its tensors are not copies."""
        for hook in self._registered("save_pre"):
            hook(self)
        numbers: dict[Any, int] = {}
        for number, param in enumerate(p for group in self.param_groups for p in group["params"]):
            numbers.setdefault(param, number)
        saved = {
            "state": {numbers.get(key, key): entries for key, entries in self.state.items()},
            "param_groups": [
                {key: value for key, value in group.items() if key != "params"}
                | {"params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        for hook in self._registered("save_post"):
            saved = hook(self, saved) or saved
        return saved

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take a copy of what `state_dict()` returned. If that does not fit, nothing changes."""
        saved = dict(state_dict)
        for hook in self._registered("load_pre"):
            saved = hook(self, saved) or saved
        groups = copy.deepcopy(saved["param_groups"])
        ours, theirs = [[len(g["params"]) for g in side] for side in (self.param_groups, groups)]
        if ours != theirs:
            raise ValueError(
                f"load_state_dict: the saved groups have {theirs} parameters, "
                f"but the optimizer's have {ours}"
            )
        params: dict[Any, Tensor] = {}
        for group, current in zip(groups, self.param_groups, strict=True):
            params.update(zip(group["params"], current["params"], strict=True))
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, entries in saved["state"].items():
            state[params.get(key, key)] = (
                _copy_for(params[key], entries) if key in params else entries
            )
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._registered("load_post"):
            hook(self)

    register_step_pre_hook = _registrar(
        "step_pre", "Call `hook(optimizer, args, kwargs)` before each step. It may return both."
    )
    register_step_post_hook = _registrar(
        "step_post", "Call `hook(optimizer, args, kwargs)` after each step."
    )
    register_state_dict_pre_hook = _registrar("save_pre", "Call `hook(optimizer)` before saving.")
    register_state_dict_post_hook = _registrar(
        "save_post", "Call `hook(optimizer, state_dict)` after saving. It may return another."
    )
    register_load_state_dict_pre_hook = _registrar(
        "load_pre", "Call `hook(optimizer, state_dict)` before loading. It may return another."
    )
    register_load_state_dict_post_hook = _registrar(
        "load_post", "Call `hook(optimizer)` after loading."
    )

    def _registered(self, event: str) -> list[Hook]:
        return [hook for kind, hook in (self._hooks or {}).values() if kind == event]

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        groups = [
            f"\nParameter Group {number}\n"
            + "".join(f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params")
            for number, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} ({''.join(groups)})"


SUMMARIES[Optimizer.zero_grad.__code__] = ()
