"""Layers that only call a function with their settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from mpsarray.nn.modules.module import Module


class _Signature:
    """Shows `inspect` and `help` the settings of a class that has no `__init__` of its own."""

    def __get__(self, layer: object, cls: type[Applied]) -> inspect.Signature | None:
        return cls._settings if layer is None and cls.__init__ is Applied.__init__ else None


class Applied(Module):
    """`class ELU(Applied, function=F.elu)` takes the function's arguments after its `inputs`.

    Each of those settings, less those `without` names, is an attribute, and is read at each call.
    """

    _function: ClassVar[Callable[..., Any]]
    _settings: ClassVar[inspect.Signature]
    _passed: ClassVar[tuple[str, ...]]
    __signature__ = _Signature()

    def __init_subclass__(
        cls,
        function: Callable[..., Any] | None = None,
        inputs: int = 1,
        without: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            settings = list(inspect.signature(function).parameters.values())[inputs:]
            cls._settings = inspect.Signature([s for s in settings if s.name not in without])
            cls._function, cls.__doc__ = staticmethod(function), cls.__doc__ or function.__doc__
            # A loss folds the deprecated two into its `reduction`.
            names = cls._settings.parameters
            cls._passed = tuple([name for name in names if name not in ("size_average", "reduce")])

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = self._settings.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        bound.apply_defaults()
        self._configure(bound.arguments)

    def _configure(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        for name in self._passed:
            named[name] = getattr(self, name)
        return type(self)._function(*inputs, **named)

    def extra_repr(self) -> str:
        settings = [f"{name}={getattr(self, name)!r}" for name in self._passed]
        return ", ".join(setting for setting in settings if setting != "inplace=False")


class Terse(Applied):
    """A layer whose repr shows no settings."""

    def extra_repr(self) -> str:
        return ""
