"""Casts the arguments of some ops while autocast is on."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from mpsarray.core import dtypes
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType
from mpsarray.core.storage import Tensor

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _State(threading.local):
    low: dict[Device, DType] | None = None
    """The low precision of each device on which autocast is on; None if there is none."""


state = _State()


def _cast(value: Any, low: dict[Device, DType], dtype: DType | None) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_cast(item, low, dtype) for item in value])
    if isinstance(value, Tensor) and value.device in low:
        eligible = dtypes.widened(value.dtype) is dtypes.float32
        return value.to(dtype or low[value.device]) if eligible else value
    return value


def _casting(op: Callable[_P, _R], dtype: DType | None) -> Callable[_P, _R]:
    call: Callable[..., _R] = op

    @wraps(op)
    def cast(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        low = state.low
        if low is None or kwargs.get("out") is not None or kwargs.get("dtype") is not None:
            return op(*args, **kwargs)
        state.low = None  # The op's own steps keep the precision that it chooses for them.
        try:
            named = {key: _cast(value, low, dtype) for key, value in kwargs.items()}
            return call(*_cast(args, low, dtype), **named)
        finally:
            state.low = low

    return cast


def lowers(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Under autocast, run `op` in the low precision."""
    return _casting(op, None)


def keeps_float32(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Under autocast, run `op` in float32."""
    return _casting(op, dtypes.float32)
