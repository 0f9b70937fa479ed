"""Scales the loss up, so that small gradients survive float16."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, overload

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import can_serve
from mpsarray.nn.utils import get_total_norm

__all__ = ["GradScaler"]

_LEAST_NORMAL = 2.0**-126
_SAVED = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


def _check_factors(growth: float, backoff: float) -> None:
    if not growth > 1 > backoff:
        raise AssertionError(
            f"GradScaler: expected growth_factor > 1 > backoff_factor, got {growth} and {backoff}"
        )


def _as_float32(value: float | Tensor) -> float:
    return float(mp.tensor(float(value), dtype=mp.float64, device="cpu").float())


def _are_finite(grads: list[Tensor]) -> bool:
    """The norm takes one call for them all, but may overflow where no element does."""
    return math.isfinite(get_total_norm(grads)) or all(grad.isfinite().all() for grad in grads)


class GradScaler:
    """Loss scaling for float16: skips a step that overflowed, and adapts the scale.

    Each step waits once for the GPU, to learn whether it is to be taken.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and can_serve("GradScaler", str(device))
        if self._enabled:
            _check_factors(growth_factor, backoff_factor)
        self._scale, self._growth_tracker = _as_float32(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._checks: dict[int, bool] = {}
        """For each optimizer that was unscaled since `update`, whether its gradients are finite."""
        self._stepped: set[int] = set()

    @overload
    def scale(self, outputs: Tensor) -> Tensor: ...
    @overload
    def scale(self, outputs: Iterable[Tensor]) -> Any: ...
    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * mp.full((), self._scale, dtype=mp.float32, device=outputs.device)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"scale: expected tensors, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    @mp.no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, so that they can be clipped before `step`."""
        if not self._enabled:
            return
        if id(optimizer) in self._checks:
            raise RuntimeError("unscale_: this optimizer was already unscaled since update()")
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is mp.float16 for grad in grads):
            raise ValueError("unscale_: cannot unscale float16 gradients. Keep weights in float32.")
        if grads:
            inverse = 1 / self._scale if self._scale else math.inf
            if abs(inverse) < _LEAST_NORMAL:  # An Apple GPU would flush it to zero.
                mp._foreach_mul_(grads, 0.25)
                inverse *= 4
            mp._foreach_mul_(grads, inverse)
            self._checks[id(optimizer)] = _are_finite(grads)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(...)` on unscaled gradients, unless one is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        key = id(optimizer)
        if "closure" in kwargs:
            raise RuntimeError("step: a closure cannot be used while GradScaler is enabled")
        if key in self._stepped:
            raise RuntimeError("step: this optimizer has already stepped since update()")
        if key not in self._checks:
            self.unscale_(optimizer)
        if key not in self._checks:
            raise AssertionError("step: the optimizer's parameters have no gradients")
        result = optimizer.step(*args, **kwargs) if self._checks[key] else None
        self._stepped.add(key)
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration: adapt the scale to how its steps went, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = _as_float32(new_scale)
        elif not self._checks:
            raise AssertionError("update: there has been no step() since the last update()")
        elif not all(self._checks.values()):
            self._scale, self._growth_tracker = _as_float32(self._scale * self._backoff_factor), 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker == self._growth_interval:
                grown, self._growth_tracker = _as_float32(self._scale * self._growth_factor), 0
                self._scale = grown if math.isfinite(grown) else self._scale
        self._checks, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        """Whether the scaler scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The current loss scale, or 1 if disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """The factor by which the scale grows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Set the factor by which the scale grows."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """The factor by which the scale shrinks after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Set the factor by which the scale shrinks after an overflow."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """The number of steps without overflow after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Set the number of steps without overflow after which the scale grows."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule, or nothing if it is disabled."""
        return {key: getattr(self, f"_{key.lstrip('_')}") for key in _SAVED if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        if self._enabled and not state_dict:
            raise RuntimeError("load_state_dict: the state is empty, as a disabled scaler's is")
        if self._enabled:
            vars(self).update({f"_{key.lstrip('_')}": state_dict[key] for key in _SAVED})
