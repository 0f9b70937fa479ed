"""`compile`: runs a function's ops as one cached graph, and skips its Python when that is safe."""

from __future__ import annotations

import functools
import pkgutil
import threading
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from mpsarray.backends import choice
from mpsarray.backends.protocol import Statistics
from mpsarray.core.devices import backend_name
from mpsarray.core.modes import mode

if TYPE_CHECKING:
    from mpsarray.nn import Module
    from mpsarray.nn._compiled import CompiledModule
    from mpsarray.transforms.replay import Replayer

__all__ = ["compile"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


def is_compiling() -> bool:
    """Whether this thread's ops are being recorded, so that reading a value would cost time."""
    recorder = getattr(choice.MLX, "recorder", None)
    return recorder is not None and recorder.thread == threading.get_ident()


class Compiled(Generic[_P, _R]):
    """A compiled function. `statistics` counts what it has done, and `explain` says why."""

    def __init__(self, function: Callable[_P, _R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self.statistics = function, Statistics()

    @functools.cached_property
    def _replayer(self) -> Replayer:
        from mpsarray.transforms.replay import Replayer

        return Replayer(self._function, self.statistics)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        is_watched = mode.function_modes or mode.levels or mode.watchers
        if is_watched or mode.anomaly or backend_name() != "mlx":
            return self._function(*args, **kwargs)
        return self._replayer(*args, **kwargs)  # type: ignore[no-any-return]

    def explain(self) -> str:
        """Whether the last call skipped the Python, or else what stopped that, and where."""
        if backend_name() != "mlx":
            return "not replayed: on NumPy, compile simply calls the function"
        return self._replayer.explain()

    def _replay_state(self) -> tuple[Any, ...]:
        """Inside another compiled function, this one is simply called."""
        return (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., _R]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken the function's name, so the function cannot be pickled.
        name = vars(self).get("__qualname__", "")
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return str(name)
        return Compiled, (self._function,)


@functools.singledispatch
def wrap_model(model: Any) -> Any:
    """What `compile` makes of a callable. `nn` registers its own wrapper for modules."""
    return Compiled(model)


@overload
def compile(model: Module, **hints: Any) -> CompiledModule: ...
@overload
def compile(model: Callable[_P, _R], **hints: Any) -> Compiled[_P, _R]: ...
@overload
def compile(model: None = None, **hints: Any) -> Callable[[Callable[_P, _R]], Compiled[_P, _R]]: ...
def compile(model: Callable[..., Any] | None = None, **hints: Any) -> Any:
    """Speed up a function, or a whole training step, by fusing its ops and launching them at once.

    Control flow, side effects and random draws are eager's, and values differ only by the rounding
    of fused kernels. The Python is skipped only while that can be proven to change nothing, and
    `explain()` on the result names what prevents it. On NumPy this simply calls `model`.
    Of PyTorch's keywords only `disable` has an effect.

    Args:
        model: A function or a module. Without one, the result is a decorator.

    >>> step = mp.compile(lambda x: (x * x).sum())
    >>> step(mp.ones(3)).item()
    3.0
    """
    if unknown := hints.keys() - {"backend", "disable", "dynamic", "fullgraph", "mode", "options"}:
        raise TypeError(f"compile: unexpected keyword {min(unknown)!r}")
    if model is None:
        return functools.partial(compile, **hints)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if hints.get("disable"):
        return model
    return wrap_model(model)
