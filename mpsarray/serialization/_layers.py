"""The attributes of a pickled module, where PyTorch's layers keep other ones than ours."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from functools import partial
from types import MethodType
from typing import Any

from mpsarray import nn
from mpsarray.autograd.tensors import RemovableHandle
from mpsarray.nn import functional as F
from mpsarray.nn.modules._hooks import _HookWithOptions, _options
from mpsarray.nn.modules.conv import _ConvNd, _ConvTransposeNd
from mpsarray.nn.modules.lazy import LazyModuleMixin
from mpsarray.nn.utils._norm_hooks import SpectralNorm, WeightNorm
from mpsarray.transforms.compile import Compiled

State = dict[str, Any]

_CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_STATE_HOOKS = ("_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_post_hooks")
_LOAD_HOOKS = "_load_state_dict_pre_hooks"
_HOOKS = (*_CALL_HOOKS, *_STATE_HOOKS, _LOAD_HOOKS)
_FLAGS = {
    "_forward_pre_hooks_with_kwargs": ("_forward_pre_hooks", "with_kwargs"),
    "_forward_hooks_with_kwargs": ("_forward_hooks", "with_kwargs"),
    "_forward_hooks_always_called": ("_forward_hooks", "always_call"),
}
"""PyTorch keeps each option of a hook in a dict of its own."""


class _WrappedHook:
    """What PyTorch keeps of a hook that runs before `load_state_dict`."""

    hook: Any
    with_module: bool


class _Unneeded:
    """A hook with which PyTorch converts the state of its oldest versions."""


class _SavedHandle:
    """PyTorch's handle of a hook. Its state is the dict of hooks, the key, and dicts of options."""

    def __getstate__(self) -> Any:
        return self.state

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def remove(self) -> None:
        raise RuntimeError("remove: a loaded handle works only as an attribute of its own module")


LAZY_HOOKS = {
    f"{hook.__module__}.{hook.__qualname__}": hook
    for hook in (LazyModuleMixin._infer_parameters, LazyModuleMixin._lazy_load_hook)
}
STAND_INS = {
    "torch.utils.hooks.RemovableHandle": _SavedHandle,
    "torch.nn.modules.module._WrappedHook": _WrappedHook,
    "torch.nn.utils.weight_norm.WeightNorm": WeightNorm,
    "torch.nn.utils.spectral_norm.SpectralNorm": SpectralNorm,
    "torch.nn.utils.spectral_norm.SpectralNormLoadStateDictPreHook": _Unneeded,
    "torch.nn.utils.spectral_norm.SpectralNormStateDictHook": _Unneeded,
}
"""The classes for those of PyTorch's that we do not export."""


def _number(hooks: dict[object, Any]) -> OrderedDict[int, Any]:
    """PyTorch numbers new hooks from 0, so these count down from -1."""
    return OrderedDict((~number, hook) for number, hook in enumerate(hooks.values()))


def _hooks_to_torch(module: nn.Module, state: State) -> None:
    homes = {id(state[name]): name for name in _HOOKS if name in state}
    for name in _HOOKS:
        state[name] = _number(state.get(name, {}))
    for flags, (name, option) in _FLAGS.items():
        state[flags] = OrderedDict(
            (k, True) for k, h in state[name].items() if getattr(_options(h), option)
        )
    for name in _CALL_HOOKS:
        state[name].update({key: _options(hook).function for key, hook in state[name].items()})
    for key, (hook, with_module) in list(state[_LOAD_HOOKS].items()):
        state[_LOAD_HOOKS][key] = partial(hook, module) if with_module else hook
    state["_is_full_backward_hook"] = True if state["_backward_hooks"] else None
    for attribute, handle in state.items():
        if type(handle) is RemovableHandle and (home := homes.get(id(handle._hooks))):
            number = ~[*handle._hooks, handle._key].index(handle._key)
            options = tuple(state[flags] for flags, (of, _) in _FLAGS.items() if of == home)
            state[attribute] = saved = _SavedHandle()
            saved.state = state[home], number, options


def _hooks_from_torch(state: State) -> None:
    homes = {id(state[name]): name for name in _HOOKS if name in state}
    for name in _CALL_HOOKS:
        options = {option: state.pop(k, ()) for k, (of, option) in _FLAGS.items() if of == name}
        state[name] = dict(state.get(name, {}))
        for key, hook in state[name].items():
            if chosen := {option: True for option, keys in options.items() if key in keys}:
                state[name][key] = _HookWithOptions(hook, **chosen)
    pairs = {
        key: (hook.hook, hook.with_module) if type(hook) is _WrappedHook else (hook, False)
        for key, hook in state[_LOAD_HOOKS].items()
    }
    state[_LOAD_HOOKS] = {
        key: pair for key, pair in pairs.items() if type(pair[0]) is not _Unneeded
    }
    for name in _STATE_HOOKS:
        state[name] = {key: h for key, h in state[name].items() if type(h) is not _Unneeded}
    state.pop("_is_full_backward_hook", None)
    for attribute, saved in state.items():
        if type(saved) is _SavedHandle and (home := homes.get(id(saved.state[0]))):
            state[attribute] = handle = object.__new__(RemovableHandle)
            handle._hooks, handle._key = state[home], saved.state[1]


def to_torch(module: Any, state: State) -> State:
    """`state`, as the layer of the same name in PyTorch needs it."""
    state, cls = dict(state), type(module)
    _hooks_to_torch(module, state)
    # As in PyTorch, the effect of `module.compile()` is not saved.
    forward: Any = state.get("forward")
    if isinstance(forward, Compiled) and inspect.unwrap(forward) == MethodType(cls.forward, module):
        del state["forward"]
    match module:
        case _ConvNd():
            state["transposed"] = isinstance(module, _ConvTransposeNd)
            state["_reversed_padding_repeated_twice"] = module._pad_amounts()
        case nn.RNNBase():
            names = [[kind + suffix for kind in module._kinds] for suffix in module._suffixes]
            flat = [name for layer in names for name in layer]
            state |= {"_all_weights": names, "_flat_weights_names": flat}
            state["_flat_weights"] = [getattr(module, name) for name in flat]
        case nn.TransformerEncoderLayer():
            fused = [F.relu, F.gelu, module.activation].index(module.activation)
            state["activation_relu_or_gelu"] = (fused + 1) % 3
        case nn.ZeroPad1d() | nn.ZeroPad2d() | nn.ZeroPad3d():
            state["value"] = 0.0
        case nn.Upsample():
            state["name"] = cls.__name__
    return state


def from_torch(cls: type, state: State) -> State:
    """The reverse of `to_torch`, which also fills in what an older PyTorch did not save."""
    state = vars(nn.Module()) | state
    _hooks_from_torch(state)
    if issubclass(cls, nn.RNNBase | nn.RNNCellBase):
        projected = state.get("proj_size", 0)
        kinds = ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * bool(state["bias"])
        state["_kinds"] = kinds + ["weight_hr"] * bool(projected)
        state["_output_size"] = projected or state["hidden_size"]
    if issubclass(cls, nn.RNNBase):
        state["_suffixes"] = [names[0].removeprefix("weight_ih") for names in state["_all_weights"]]
        for name in "_all_weights", "_flat_weights_names", "_flat_weights":
            state.pop(name, None)
    elif issubclass(cls, nn.RNNCell):
        state["mode"] = f"RNN_{state['nonlinearity'].upper()}"
    elif issubclass(cls, nn.ParameterList):
        # Each entry is an attribute, which bounds the size that a file can claim.
        most = len(state) + len(state["_parameters"]) + len(state["_modules"])
        state["_size"] = min(state["_size"], most)
    return state
