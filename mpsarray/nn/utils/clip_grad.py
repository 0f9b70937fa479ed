"""Limits on the size of gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from types import GeneratorType

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.atomic import uninterrupted
from mpsarray.core.dispatch import call
from mpsarray.core.storage import check_fits, expect
from mpsarray.core.writes import check_writable
from mpsarray.ops.gradients import several

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

Tensors = Tensor | Iterable[Tensor]


def _gradients(name: str, parameters: Tensors) -> list[Tensor]:
    tensors = [expect(name, tensor) for tensor in several(name, parameters)]
    if not tensors and isinstance(parameters, GeneratorType):
        warnings.warn(f"{name}: the generator of parameters is empty, or used up", stacklevel=4)
    gradients = [tensor._grad for tensor in tensors if tensor._grad is not None]
    for gradient in gradients:
        check_writable(name, gradient)
    return gradients


@mp.no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the elements of all `tensors`, taken as one vector."""
    listed, order = list(several("get_total_norm", tensors)), float(norm_type)
    if not listed:
        return mp.zeros(())
    dtype = listed[0].dtype
    if order == 2 and dtype.is_floating_point and all(t.dtype is dtype for t in listed):
        for tensor in listed:  # An expanded one is laid out.
            check_fits("get_total_norm", tensor._layout.shape, tensor._storage.place)
        norm = call("joint_norm", listed, dtype=dtype)
    else:
        norm = mp.stack([tensor.norm(order) for tensor in listed]).norm(order)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"the total norm of order {order} is non-finite: {norm.item()}")
    return norm


def _scale(gradients: list[Tensor], max_norm: float, norm: Tensor) -> None:
    if gradients:
        mp._foreach_mul_(gradients, (float(max_norm) / (norm + 1e-6)).clamp_max(1.0))


@mp.no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, given the gradients' norm."""
    _scale(_gradients("clip_grads_with_norm_", parameters), max_norm, total_norm.reshape(()))


@mp.no_grad()
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a joint norm of `max_norm`, and return the norm that they had."""
    gradients = _gradients("clip_grad_norm_", parameters)
    norm = get_total_norm(gradients, norm_type, error_if_nonfinite)
    _scale(gradients, max_norm, norm)
    return norm


@mp.no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    gradients, limit = _gradients("clip_grad_value_", parameters), float(clip_value)
    uninterrupted(lambda: [gradient.clamp_(-limit, limit) for gradient in gradients])
