"""Casts the arguments of some ops while autocast is on."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar

from mpsarray.core import dtypes
from mpsarray.core.devices import ACCELERATOR, CPU, META, Device, backend_name
from mpsarray.core.dtypes import DType
from mpsarray.core.storage import Tensor

__all__ = [
    "autocast",
    "get_autocast_dtype",
    "get_float32_matmul_precision",
    "is_autocast_enabled",
    "set_float32_matmul_precision",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Precisions = dict[Device, DType]
_ELIGIBLE = frozenset([dtypes.float32, dtypes.float16, dtypes.bfloat16])


class _State(threading.local):
    low: _Precisions | None = None
    """The low precision of each device on which autocast is on; None if there is none."""

    def __init__(self) -> None:
        self.preferred = {CPU: dtypes.bfloat16, META: dtypes.float16, ACCELERATOR: dtypes.float16}
        """The low precision of a block that names none."""
        self.outer: Any = None
        """What the open blocks restore, as a linked list."""


state = _State()
_matmul_precision = "highest"


def _cast(value: Any, dtype: DType) -> Any:
    if isinstance(value, Tensor):
        own = value._storage.place.dtype
        return value.to(dtype) if own is not dtype and own in _ELIGIBLE else value
    if type(value) in (list, tuple):
        return type(value)([_cast(item, dtype) for item in value])
    return value


def _casting(
    op: Callable[_P, _R], choose: Callable[[DType, list[Tensor]], DType | None]
) -> Callable[_P, _R]:
    """`choose` maps the low precision and the op's tensors to the dtype that they get, if any."""

    def cast(low: _Precisions, args: Any, kwargs: Any) -> _R:
        values = [*args, *kwargs.values()]
        values += [item for v in values if type(v) in (list, tuple) for item in v]
        tensors = [value for value in values if isinstance(value, Tensor)]
        precision = low.get(next((t.device for t in tensors if t.device is not CPU), CPU))
        is_free = kwargs.get("out") is None and kwargs.get("dtype") is None
        state.low = None  # The op's own steps keep the precision that it chooses for them.
        try:
            if precision and is_free and (dtype := choose(precision, tensors)):
                args = _cast(args, dtype)
                kwargs = {key: _cast(value, dtype) for key, value in kwargs.items()}
            return op(*args, **kwargs)
        finally:
            state.low = low

    @wraps(op)
    def casting(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if state.low is None:
            return op(*args, **kwargs) if kwargs else op(*args)  # type: ignore[call-arg]
        return cast(state.low, args, kwargs)

    return casting


def lowers(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Under autocast, run `op` in the low precision."""
    return _casting(op, lambda low, tensors: low)


def keeps_float32(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Under autocast, run `op` in float32."""
    return _casting(op, lambda low, tensors: dtypes.float32)


def _widest(low: DType, tensors: list[Tensor]) -> DType | None:
    return dtypes.float32 if len({t.dtype for t in tensors} & _ELIGIBLE) > 1 else None


def widens(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Under autocast, run `op`, which refuses mixed precisions, in the widest that it is given."""
    return _casting(op, _widest)


def keeps_dtype(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run `op` as if autocast were off, although it is made of ops that autocast changes."""
    return _casting(op, lambda low, tensors: None)


def can_serve(name: str, device_type: str) -> bool:
    """Whether mixed precision can be had. As in PyTorch, "cuda" without a GPU only warns."""
    if (
        Device(device_type) is not ACCELERATOR
        or backend_name() == "mlx"
        or device_type.startswith("mps")
    ):
        return True
    warnings.warn(f"{name}: there is no GPU for {device_type!r}, so it is disabled", stacklevel=3)
    return False


class autocast(ContextDecorator):
    """Mixed precision: in this block, products run in half precision and sensitive ops in float32.

    Args:
        device_type: The device whose ops are affected.
        dtype: The half precision, float16 or bfloat16.
        enabled: False turns it off inside another such block.

    >>> x = mp.ones(2, 2, device="mps")
    >>> with mp.autocast("mps", mp.bfloat16):
    ...     (x @ x).dtype, (x @ x).softmax(0).dtype
    (mpsarray.bfloat16, mpsarray.float32)
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a str, got {device_type!r}")
        self.device = device_type
        self.fast_dtype = dtypes.as_dtype("autocast", dtype, get_autocast_dtype(device_type))
        self._enabled = enabled and can_serve("autocast", device_type)
        if self._enabled and self.fast_dtype not in _ELIGIBLE:
            warnings.warn(f"autocast: {dtype} is not supported, so it is disabled", stacklevel=2)
            self._enabled = False

    def __enter__(self) -> Self:
        device = Device(self.device)
        low = {other: dtype for other, dtype in (state.low or {}).items() if other is not device}
        state.outer = state.low, state.preferred, state.outer
        state.preferred = state.preferred | {device: self.fast_dtype}
        state.low = low | {device: self.fast_dtype} if self._enabled else low or None
        return self

    def __exit__(self, *error: object) -> None:
        if state.outer:  # A generator that holds a block open may be closed by another thread.
            state.low, state.preferred, state.outer = state.outer


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for this device, in this thread."""
    return Device(device_type) in (state.low or ())


def get_autocast_dtype(device_type: str) -> DType:
    """The low precision that autocast uses, or would use, on this device."""
    return state.preferred.get(Device(device_type), dtypes.float16)


def set_float32_matmul_precision(precision: str) -> None:
    """Allow less exact products, as a hint. float32 stays float32 all the same."""
    global _matmul_precision
    if precision in ("highest", "high", "medium"):
        _matmul_precision = precision
    else:
        warnings.warn(
            "set_float32_matmul_precision: expected 'highest', 'high' or 'medium', "
            f"got {precision!r}",
            stacklevel=2,
        )


def get_float32_matmul_precision() -> str:
    """The hint that `set_float32_matmul_precision` was last given."""
    return _matmul_precision
