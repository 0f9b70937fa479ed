"""Switches the recording of gradients on and off, for one thread."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Self, TypeVar, cast, overload

_F = TypeVar("_F", bound=Callable[..., Any])


class _Mode(threading.local):
    enabled = True
    """Whether this thread records gradients."""
    inference = False
    """Whether `inference_mode` forbids that, whatever `enable_grad` asks."""
    saved_hooks: tuple[tuple[Any, Any], ...] = ()
    """The pack and unpack hooks of each open `saved_tensors_hooks` block."""
    sees_subclasses = True
    """Whether results keep their operands' class, and `__torch_function__` is called."""
    function_modes: tuple[Any, ...] = ()
    """The open `TorchFunctionMode`s, less those whose hooks are running."""
    is_partial_pass = False
    """Whether the running backward pass serves only chosen inputs."""
    levels: tuple[Any, ...] = ()
    """The open calls of `vmap`."""
    watchers: tuple[Any, ...] = ()
    """The functions that see each op."""
    duals: Any = None
    """The innermost open `dual_level`."""
    is_transposing: Any = None
    """The `dual_level` for whose tangents the running backward pass is made, if it is."""
    anomaly: tuple[bool, ...] = ()
    """While anomaly mode is on, which is for all threads, it holds whether to look for NaN."""
    in_rule = False
    """Whether the running code is part of an op or a backward pass, and not the program's own."""
    outer: Any = None
    """What the open blocks restore, as a linked list. Here, so that threads can share a switch."""


mode = _Mode()


@contextmanager
def setting(**values: Any) -> Iterator[None]:
    """A block in which these attributes of `mode` have other values."""
    before = {name: getattr(mode, name) for name in values}
    try:
        vars(mode).update(values)
        yield
    finally:
        vars(mode).update(before)


def is_grad_enabled() -> bool:
    """Whether this thread records gradients."""
    return mode.enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return mode.inference


class Switch:
    """A block or a decorator inside which gradients are recorded, or are not."""

    def __init__(self, enabled: bool, inference: bool | None = None) -> None:
        self._enabled, self._inference = enabled, inference

    def __enter__(self) -> None:
        # No call here or in `__exit__`, so that Ctrl-C cannot come between the stores.
        mode.outer = mode.enabled, mode.inference, mode.outer
        if self._inference is not None:
            mode.inference = self._inference
        mode.enabled = self._enabled and not mode.inference

    def __exit__(self, *error: object) -> None:
        if mode.outer:  # A generator that holds a block open may be closed by another thread.
            mode.enabled, mode.inference, mode.outer = mode.outer

    def __call__(self, function: _F) -> _F:
        switch = Switch(self._enabled, self._inference)

        def call(*args: Any, **kwargs: Any) -> Any:
            before = mode.enabled, mode.inference, mode.outer
            try:
                switch.__enter__()
                return function(*args, **kwargs)
            finally:
                mode.enabled, mode.inference, mode.outer = before

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it is suspended."""
            generator = function(*args, **kwargs)
            resume = partial(generator.send, None)
            while True:
                try:
                    with switch:
                        item = resume()
                except StopIteration as stop:
                    return stop.value
                try:
                    resume = partial(generator.send, (yield item))
                except BaseException as error:
                    resume = partial(generator.throw, error)

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast("_F", wraps(function)(wrapper))


class _Bare(Switch):
    """A switch that also decorates without parentheses."""

    @overload
    def __new__(cls, mode: bool = ...) -> Self: ...
    @overload
    def __new__(cls, mode: _F) -> _F: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name}: expected a bool, got {type(value).__name__}")
    return value


class no_grad(_Bare):
    """Record no gradients inside this block, function or generator.

    >>> x = mp.zeros(2, requires_grad=True)
    >>> with mp.no_grad():
    ...     (x + 1).requires_grad
    False
    """

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_Bare):
    """Record gradients again inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_Bare):
    """Like `no_grad`, but `enable_grad` cannot lift it. Its results are ordinary tensors."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not _flag("inference_mode", mode), mode)


class set_grad_enabled(Switch):
    """Record gradients, or not: from this call on, or only inside a block or a function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(_flag("set_grad_enabled", mode))
        self._before = [self._swap(mode)]

    @staticmethod
    def _swap(enabled: bool) -> bool:
        before, mode.enabled = mode.enabled, enabled and not mode.inference
        return before

    def _undo(self) -> None:
        if self._before:
            self._swap(self._before.pop())

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: _F) -> _F:
        self._undo()
        return super().__call__(function)
