"""Calling a module, with the hooks around its forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mpsarray import Tensor
from mpsarray.autograd.tensors import RemovableHandle
from mpsarray.core import graph
from mpsarray.core.modes import mode
from mpsarray.core.nested import as_tuple
from mpsarray.core.nodes import Joint, Link, unchanged

_Gradients = tuple[Tensor | None, ...]


_Hook = Callable[..., Any]


class _HookWithOptions(NamedTuple):
    """Other hooks are kept bare, because libraries look for their own among a module's."""

    function: _Hook
    with_kwargs: bool = False
    always_call: bool = False


def _options(hook: Any) -> _HookWithOptions:
    return hook if type(hook) is _HookWithOptions else _HookWithOptions(hook)


def _add(hooks: dict[object, Any], hook: _Hook, prepend: bool, *options: bool) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"expected a function as the hook, got {type(hook).__name__}")
    return RemovableHandle(
        hooks, _HookWithOptions(hook, *options) if any(options) else hook, prepend
    )


def _tap_gradients(
    values: tuple[Any, ...], listener: Callable[[_Gradients], _Gradients]
) -> tuple[Any, ...]:
    """`values` with copies whose gradients `listener` hears, or itself if none has a gradient."""
    sources = {
        index: node
        for index, value in enumerate(values)
        if isinstance(value, Tensor) and (node := graph.history(value)) is not None
    }
    if not sources:
        return values
    blanks = [v.new_zeros(()).expand_as(v) if isinstance(v, Tensor) else None for v in values]

    def rule(shares: list[Tensor | None]) -> _Gradients:
        heard = dict(zip(sources, shares, strict=True))
        return (tuple if mode.is_transposing else listener)(  # Forward mode calls no hook.
            tuple([b if heard.get(i) is None else heard[i] for i, b in enumerate(blanks)])
        )

    links: list[Link] = [(node, unchanged, []) for node in sources.values()]
    wanted = [index in sources for index in range(len(values))]
    tap = Joint("module", links, rule, wanted, [values[index] for index in sources])
    copies = list(values)
    for position, index in enumerate(sources):
        copies[index] = values[index].detach().clone()
        graph.set_history(copies[index], tap.output(position))
    return getattr(values, "_make", tuple)(copies)


class _Backward:
    """The backward hooks of one call."""

    def __init__(self, module: Hooked, args: tuple[Any, ...]) -> None:
        self.module, self.count = module, len(args)
        self.before = list(module._backward_pre_hooks.values())
        self.after = list(module._backward_hooks.values())
        self.of_outputs: _Gradients = ()
        self.inputs_tapped = False

    def _run(self, hooks: list[_Hook], gradients: _Gradients, *rest: _Gradients) -> _Gradients:
        for hook in hooks:
            changed = hook(self.module, gradients, *rest)
            if changed is not None and len(changed) != len(gradients):
                raise RuntimeError(
                    f"a backward hook returned {len(changed)} gradients, not {len(gradients)}"
                )
            gradients = gradients if changed is None else tuple(changed)
        return gradients

    def at_inputs(self, gradients: _Gradients) -> _Gradients:
        of_outputs, self.of_outputs = self.of_outputs, ()
        return self._run(self.after, gradients, of_outputs) if of_outputs else gradients

    def at_outputs(self, gradients: _Gradients) -> _Gradients:
        self.of_outputs = gradients = self._run(self.before, gradients)
        if not self.inputs_tapped:
            self.at_inputs((None,) * self.count)
        return gradients


def _unimplemented(self: object, *args: Any, **kwargs: Any) -> Any:
    """Compute the output. A subclass defines this, and a call runs it with any hooks."""
    raise NotImplementedError(f'{type(self).__name__} is missing the required "forward" function')


class Hooked:
    """The part of `Module` that runs `forward`."""

    _HOOKS: tuple[str, ...] = (
        *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
        *("_state_dict_pre_hooks", "_state_dict_hooks"),
        *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
    )
    _forward_pre_hooks: dict[object, _Hook]
    _forward_hooks: dict[object, _Hook]
    _backward_pre_hooks: dict[object, _Hook]
    _backward_hooks: dict[object, _Hook]
    forward: Callable[..., Any] = _unimplemented

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
        ):
            return self.__call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def __call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pending, result, backward = list(map(_options, self._forward_hooks.values())), None, None

        def after(hook: _HookWithOptions) -> Any:
            changed = hook.function(self, args, *[kwargs] * hook.with_kwargs, result)
            return result if changed is None else changed

        try:
            for hook in list(map(_options, self._forward_pre_hooks.values())):
                changed = hook.function(self, args, *[kwargs] * hook.with_kwargs)
                if changed is not None:
                    args, kwargs = changed if hook.with_kwargs else (as_tuple(changed), kwargs)
            if mode.enabled and (self._backward_hooks or self._backward_pre_hooks):
                backward, given = _Backward(self, args), args
                args = _tap_gradients(given, backward.at_inputs)
                backward.inputs_tapped = args is not given
            pending = list(map(_options, self._forward_hooks.values()))
            result = self.forward(*args, **kwargs)
            while pending:
                result = after(pending.pop(0))
        except Exception:
            for hook in pending:
                if hook.always_call:
                    with suppress(Exception):  # The first error is the one to report.
                        after(hook)
            raise
        if backward is None:
            return result
        outputs = _tap_gradients(as_tuple(result), backward.at_outputs)
        return outputs if isinstance(result, tuple) else outputs[0]

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return _add(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return _add(self._forward_hooks, hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` first in a backward pass. It may return others."""
        return _add(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        return _add(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook
