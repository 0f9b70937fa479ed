"""Where the library's own code tells `compile` which of its values differ from call to call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from mpsarray.backends import choice
from mpsarray.backends.protocol import Array

_F = TypeVar("_F", bound=Callable[..., Any])
Prepare = Callable[[Any], tuple[dict[str, Any], Callable[[], None]] | None]
"""Gives an owner's numbers and what commits its step, or None if it needs another graph."""


class Number(float):
    """A number that a prelude computes afresh for each replay."""

    source: tuple[int, str]
    """The index of the prelude, and the key in what that gives."""


class Range(tuple[int, int]):
    """The bounds of an integer tensor, as they follow from those of the call's inputs.

    Code that takes them apart, and does not go through `derive`, ties the replay to bounds that are
    no wider.
    """

    tape: Tape
    position: int

    def __iter__(self) -> Iterator[int]:
        low, high = plain(self)
        derive(lambda bounds: low <= bounds[0] and bounds[1] <= high, self)
        return iter((low, high))

    def __getitem__(self, key: Any) -> Any:
        return (*self,)[key]


def plain(bounds: Any) -> Any:
    """A `Range` as an ordinary tuple."""
    return (*tuple.__iter__(bounds),) if type(bounds) is Range else bounds


def derive(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, a pure function that gives bounds or a verdict on them.

    If that is true and an operand is a `Range`, a replay computes it too, and needs it to be true.
    """
    if Range not in map(type, operands):
        return function(*operands)
    result, tape = function(*map(plain, operands)), current()
    if not result or tape is None:
        return result
    tape.ranges.append((function, operands))
    return tape.range(result) if type(result) is tuple else result


def _position(bounds: tuple[int, int] | None, size: int) -> tuple[int, int] | None:
    """The range of an index counted from the start, if it has one value and that is valid."""
    if bounds is None or not -size <= bounds[0] == bounds[1] < size:
        return None
    return bounds[0] % size, bounds[0] % size


class Tape:
    """What one observed call has done, beside its primitives."""

    def __init__(self, observer: Any) -> None:
        self.refuse: Callable[[str], None] = observer.refuse
        self.unobserved, self.defer = observer.unobserved, observer.defer
        self.constants: dict[int, tuple[Array, object]] = {}
        """By `id`, the inputs of the graph that the call has made, each with its value.

        That of a window's corner is the layout of its view.
        """
        self.fresh: dict[int, tuple[Array, Callable[..., Array], Number | None]] = {}
        """By `id`, those that a replay makes anew, in order, with what from."""
        self.ranges: list[tuple[Callable[..., Any] | None, tuple[Any, ...]]] = []
        """How each `Range` or verdict came about. That of an input has no function."""
        self.selections: list[tuple[Any, Range, int]] = []
        """The views at an index without dimensions: storage, position and stride."""
        self.checks: list[tuple[Array, Callable[[Any], None]]] = []
        """Arrays that a replay has to read, each with what raises if its values are wrong."""
        self.generators: dict[int, Any] = {}
        """By `id`, those that have given keys."""
        self.preludes: list[tuple[Any, Prepare]] = []
        self.options: list[tuple[Any, int, dict[str, Any], dict[str, Any]]] = []
        """The groups that preludes read: optimizer, index, group, and a copy from the step."""
        self.counts: dict[int, float] = {}
        """By `id`, the value that each step counter had before the call."""
        self.epilogues: list[tuple[Any, Callable[[Any], None]]] = []
        self.is_deferring = False

    def range(self, bounds: tuple[int, int]) -> Range:
        """The result of the last entry in `ranges`."""
        result = Range(bounds)
        result.tape, result.position = self, len(self.ranges) - 1
        return result

    def select(self, storage: Any, bounds: Any, size: int, stride: int) -> int:
        """The position of a view that may move with its index, or -1 if `bounds` do not tell."""
        at = derive(_position, bounds, size)
        if type(at) is Range:
            self.selections.append((storage, at, stride))
        return plain(at)[0] if at else -1

    def vary(self, array: Array, make: Callable[..., Array], number: Number | None = None) -> None:
        self.fresh[id(array)] = array, make, number

    def prelude(self, owner: Any, prepare: Prepare, numbers: dict[str, Any]) -> dict[str, Any]:
        """`numbers`, marked as those that `prepare(owner)` gives before each replay."""
        if self.epilogues:
            self.refuse("steps a scheduler before an optimizer")
        marked = {key: Number(value) for key, value in numbers.items()}
        for key, number in marked.items():
            number.source = len(self.preludes), key
        self.preludes.append((owner, prepare))
        return marked


def current() -> Tape | None:
    """The tape of the call that this thread is running, if that is being observed."""
    recorder = getattr(choice.MLX, "recorder", None)
    is_ours = recorder is not None and recorder.thread == threading.get_ident()
    return recorder.tape if recorder is not None and is_ours else None


def deferred(step: _F) -> _F:
    """A scheduler's `step`, which a replay really calls once its graph has been launched."""

    @functools.wraps(step)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        tape = current()
        if tape is None or tape.is_deferring or args or kwargs:
            return step(self, *args, **kwargs)
        tape.epilogues.append((self, step))
        tape.is_deferring = True
        try:
            return tape.defer(step, self)
        except BaseException:
            tape.refuse("catches a scheduler's error")
            raise
        finally:
            tape.is_deferring = False

    return cast("_F", wrapper)
