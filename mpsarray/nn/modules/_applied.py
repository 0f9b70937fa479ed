"""Layers that only call a function with their settings."""

from __future__ import annotations

import operator
from collections.abc import Callable
from inspect import Parameter, Signature, get_annotations
from typing import Any, ClassVar, dataclass_transform

from mpsarray.nn.modules.module import Module

_SELF = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
_BUFFERS = {"weight", "pos_weight", "_random_samples"}
"""The settings that are buffers."""


def _bind(signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{type(args[0]).__name__}: {error}") from None
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])


@dataclass_transform(eq_default=False)
class Applied(Module):
    """`class ELU(Applied, function=F.elu)` declares its settings as a dataclass does its fields.

    They make the constructor. `forward` takes the function's leading arguments that are no
    settings, and reads the settings at each call.
    """

    _shown: ClassVar[tuple[str, ...] | None] = None
    """The settings that the repr shows, if not all."""
    _settings: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, function: Any = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is None:
            return
        settings = {
            name: Parameter(
                name, _SELF.kind, default=vars(base).get(name, _SELF.empty), annotation=hint
            )
            for base in reversed(cls.__mro__[: cls.__mro__.index(Applied)])
            for name, hint in get_annotations(base).items()
        }
        for name in _BUFFERS & vars(cls).keys():
            delattr(cls, name)  # The default would hide the buffer.
        cls._settings, cls.__doc__ = tuple(settings), cls.__doc__ or function.__doc__
        constructor = Signature([_SELF, *settings.values()], return_annotation=None)

        def __init__(self: Applied, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            self._configure(_bind(constructor, (self, *args), kwargs))

        __init__.__signature__ = constructor  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[assignment]
        cls.forward = _forward(function, cls._settings)

    def _configure(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            (self.register_buffer if name in _BUFFERS else self.__setattr__)(name, value)

    def extra_repr(self) -> str:
        names = self._settings if self._shown is None else self._shown
        settings = [f"{name}={getattr(self, name)!r}" for name in names]
        return ", ".join(setting for setting in settings if setting != "inplace=False")


def _forward(function: Callable[..., Any], settings: tuple[str, ...]) -> Callable[..., Any]:
    parameters = list(Signature.from_callable(function).parameters.values())
    passed = [p.name for p in parameters if p.name in settings]
    inputs = [p for p in parameters if p.name not in settings and p.default is p.empty]
    signature, count = Signature([_SELF, *inputs]), len(inputs)
    assert passed == [p.name for p in parameters[count : count + len(settings)]], function
    read = operator.attrgetter(*passed) if passed else lambda _: ()
    is_single = len(passed) == 1

    def forward(self: Applied, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != count:
            args = tuple(_bind(signature, (self, *args), kwargs).values())
        return function(*args, read(self)) if is_single else function(*args, *read(self))

    forward.__signature__ = signature  # type: ignore[attr-defined]
    return forward
