"""Transforms of functions, which compose with each other and with `backward` and `compile`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray.core.nested import as_tuple
from mpsarray.core.storage import Tensor
from mpsarray.func._differentiation import (
    grad,
    grad_and_value,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    vjp,
)
from mpsarray.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]

State = dict[str, Tensor]


def _find_slots(module: mp.nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    """By name, the dict that holds each parameter, buffer or plain tensor, and its key there."""
    return {
        f"{prefix}.{key}".lstrip("."): (table, key)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for table in (vars(owner), owner._parameters, owner._buffers)
        for key, value in table.items()
        if table is not vars(owner) or isinstance(value, Tensor)
    }


def functional_call(
    module: mp.nn.Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of its own of those names."""
    dicts = parameter_and_buffer_dicts
    dicts = [dicts] if isinstance(dicts, Mapping) else dicts
    if twice := [name for name, n in Counter(name for d in dicts for name in d).items() if n > 1]:
        raise ValueError(f"functional_call: {twice} appeared in multiple dictionaries")
    given, slots = {name: value for d in dicts for name, value in d.items()}, _find_slots(module)
    own = {name: table[key] for name, (table, key) in slots.items()}
    for name, value in given.items():
        if not (isinstance(value, Tensor) or value is None):
            raise TypeError(f"functional_call: {name} is a {type(value).__name__}, not a Tensor")
    if tie_weights:
        tied: dict[int, Tensor] = {}
        for name, value in given.items():
            if own.get(name) is not None and tied.setdefault(id(own[name]), value) is not value:
                raise ValueError(f"functional_call: got multiple values for the tied tensor {name}")
        given = {name: tied[id(value)] for name, value in own.items() if id(value) in tied} | given
    state = {name for name, (table, _) in slots.items() if "_parameters" not in table}
    if strict and (odd := given.keys() ^ {name for name in state if own[name] is not None}):
        raise RuntimeError(f"functional_call: missing or unexpected keys {sorted(odd)}")
    changed = [name for name in given if name in slots]
    try:
        for name in changed:
            slots[name][0][slots[name][1]] = given[name]
        return module(*() if args is None else as_tuple(args), **kwargs or {})
    finally:
        for d in dicts:  # The module may have assigned another tensor to a buffer.
            for name in d.keys() & slots.keys() if isinstance(d, dict) else ():
                d[name] = slots[name][0].get(slots[name][1])  # type: ignore[index]
        for name in changed:
            slots[name][0][slots[name][1]] = own[name]


def stack_module_state(models: Sequence[mp.nn.Module]) -> tuple[State, State]:
    """The parameters and the buffers of an ensemble, each stacked for `vmap` as a new leaf."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected models of one class and training mode")

    def stack(states: list[State]) -> State:
        columns = {name: [state[name] for state in states] for name in states[0]}
        if any(len({t.requires_grad for t in column}) > 1 for column in columns.values()):
            raise RuntimeError("stack_module_state: expected the same requires_grad in each model")
        return {
            k: mp.stack(c).detach().requires_grad_(c[0].requires_grad) for k, c in columns.items()
        }

    parameters = stack([dict(model.named_parameters()) for model in models])
    return parameters, stack([dict(model.named_buffers()) for model in models])
