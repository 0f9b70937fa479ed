"""Anomaly mode: a backward pass that meets a NaN names the line of the forward pass."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import Iterable
from contextlib import ContextDecorator
from typing import Any

from mpsarray.autograd import engine
from mpsarray.autograd.engine import _Pass
from mpsarray.core.levels import plain
from mpsarray.core.modes import mode as state
from mpsarray.core.nodes import Node
from mpsarray.core.storage import Tensor

_init = Node.__init__
_origins: weakref.WeakKeyDictionary[Node, traceback.StackSummary] = weakref.WeakKeyDictionary()


def _init_with_origin(node: Node, *args: Any) -> None:
    _init(node, *args)
    frames = [
        (frame, line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if not frame.f_globals.get("__name__", "").startswith("mpsarray.")
    ]
    _origins[node] = traceback.StackSummary.extract(frames[:8][::-1], lookup_lines=False)


class _CheckedPass(_Pass):
    current: Node | None = None

    def propagate(self, node: Node, gradient: Tensor, private: bool) -> None:
        self.current = node
        super().propagate(node, gradient, private)

    def hand_out(self, node: Node, parts: Iterable[Tensor | None]) -> None:
        self.current = node
        super().hand_out(node, parts)

    def add(self, node: Node, part: Any, private: bool = False) -> None:
        values = plain((part if isinstance(part, Tensor) else part.values).detach())
        if self.current is not None and not values.is_meta and values.isnan().any():
            lines = _origins[self.current].format() if self.current in _origins else []
            raise RuntimeError(
                f"Function '{repr(self.current)[1:-1]}' returned nan values. Its forward call:\n"
                + ("".join(lines) or "  was made before anomaly mode began.")
            )
        super().add(node, part, private)


def is_anomaly_enabled() -> bool:
    """Whether anomaly mode is on."""
    return bool(state.anomaly)


def _switch(anomaly: tuple[bool, ...]) -> None:
    """For all threads. The checks replace ordinary code, which so pays nothing for them."""
    type(state).anomaly = anomaly
    Node.__init__ = _init_with_origin if anomaly else _init  # type: ignore[method-assign,assignment]
    vars(engine)["_Pass"] = _CheckedPass if any(anomaly) else _Pass


class detect_anomaly(ContextDecorator):
    """In this block, a backward pass raises at the first NaN, and names the op's forward call."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan, self._before = check_nan, list[tuple[bool, ...]]()

    def __enter__(self) -> None:
        self._before.append(state.anomaly)
        _switch((self._check_nan,))

    def __exit__(self, *error: object) -> None:
        _switch(self._before.pop())


class set_detect_anomaly:
    """Turn anomaly mode on or off: from this call on, or only inside a block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = state.anomaly
        _switch((check_nan,) if mode else ())

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _switch(self._before)
