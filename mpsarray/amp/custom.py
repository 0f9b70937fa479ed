"""Autocast for a custom `Function`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from mpsarray.core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType, float64
from mpsarray.core.nested import map_tensors
from mpsarray.core.storage import Tensor


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Any:
    """Decorate `forward`. Under autocast, `cast_inputs` casts its tensors and turns that off."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(t: Tensor) -> Tensor:
        is_eligible = t.is_floating_point() and t.dtype is not float64
        return t.to(cast_inputs) if is_eligible and t.device is Device(device_type) else t

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), is_on and cast_inputs is None
        if is_on and cast_inputs is not None:
            args, kwargs = map_tensors(cast, (args, kwargs))
        with autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate `backward`, so that it runs under the autocast that `forward` did."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *gradients)

    return backward
