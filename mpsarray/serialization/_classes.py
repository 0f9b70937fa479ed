"""The user's own classes that a checkpoint may hold, as bags of attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mpsarray.nn import Module
from mpsarray.serialization._limits import CheckpointError, require

Listed = Iterable[Any]

WHOLE_MODEL = "Save its state_dict() instead, and give that to load_state_dict()."
_CUSTOM = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__slots__")
_listed: list[tuple[str, Any]] = []


def name_of(cls: Any) -> str:
    return f"{getattr(cls, '__module__', '')}.{getattr(cls, '__qualname__', '')}"


def _named(entries: Listed) -> list[tuple[str, Any]]:
    pairs = [entry if isinstance(entry, tuple) else (entry, name_of(entry)) for entry in entries]
    return [(name, cls) for cls, name in pairs]


def add_safe_globals(safe_globals: Listed) -> None:
    """Let checkpoints hold instances of plain classes, such as `argparse.Namespace`.

    An entry is a class, or a class and its full name in the file. Only attributes are saved and
    restored, and nothing listed is ever called.
    """
    _listed.extend(_named(safe_globals))


@contextmanager
def safe_globals(safe_globals: Listed) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    added = _named(safe_globals)
    _listed.extend(added)
    try:
        yield
    finally:
        for entry in added:
            _listed.remove(entry)


def is_plain(cls: Any) -> bool:
    """Whether the `__dict__` of an instance is all of its state."""
    return (
        isinstance(cls, type)
        and cls is not object
        and not issubclass(cls, Module)
        and all(getattr(cls, name, None) is getattr(object, name, None) for name in _CUSTOM)
    )


def listed_name(cls: type) -> str | None:
    """The name under which instances of `cls` are saved, if they may be."""
    return next((name for name, found in _listed if found is cls and is_plain(cls)), None)


def listed_class(name: str) -> type:
    """The class that a file names, if it may be restored."""
    cls: Any = dict(_listed).get(name)
    if not is_plain(cls):
        raise CheckpointError(
            f"needs {name[:200]}, and no code from a file is ever run, whatever weights_only is. "
            "A class of plain attributes can be allowed with serialization.safe_globals."
        )
    found: type = cls
    return found


def instance(cls: type, attributes: dict[str, Any]) -> Any:
    require(all(type(name) is str for name in attributes), "an attribute has no name")
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made
