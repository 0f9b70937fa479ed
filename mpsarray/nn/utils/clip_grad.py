"""Limits on the size of gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import GeneratorType
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.tensors import as_tensors
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import TO_FLOAT
from mpsarray.core.storage import Spec, check_fits
from mpsarray.core.writes import check_writable
from mpsarray.ops.foreach import _MUL, _atomically, _expect_all

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

Tensors = Tensor | Iterable[Tensor]


def _modify(name: str, parameters: Tensors, write: Callable[[list[Tensor]], Any]) -> Any:
    """`write(gradients)`, atomically and without recording."""
    tensors = _expect_all(name, as_tensors(name, parameters))
    if not tensors and isinstance(parameters, GeneratorType):
        warnings.warn(f"{name}: the generator of parameters is empty, or used up", stacklevel=3)
    return _atomically(_check_and_write, name, tensors, write)


@mp.no_grad()
def _check_and_write(name: str, tensors: Sequence[Tensor], write: Callable[..., Any]) -> Any:
    gradients = [tensor._grad for tensor in tensors if tensor._grad is not None]
    for gradient in gradients:
        if not gradient._spec.is_whole:
            check_writable(name, gradient)
    return write(gradients)


def _infer_norm(name: str, tensors: list[Spec], order: float) -> Result:
    dtype = tensors[0].dtype
    for spec in tensors:
        check_fits(name, spec.shape, spec.place)  # An expanded one is laid out.
    if order == 2 and dtype.is_floating_point and {t.dtype for t in tensors} == {dtype}:
        return Result((), dtype)
    return Result((), dtype, decompose=True, p=order)


def _stack_norms(tensors: list[Tensor], p: float = 2.0) -> Tensor:
    return mp.stack([tensor.norm(p) for tensor in tensors]).norm(p)


_TOTAL_NORM = Op(
    "get_total_norm", "tensors*", _infer_norm, composite=_stack_norms, kernel="joint_norm"
)
_CLIP_FACTOR = Elementwise("clip_factor", "norm max_norm~", TO_FLOAT)


@keeps_float32
def _joint_norm(tensors: list[Tensor], order: float, error_if_nonfinite: bool) -> Tensor:
    norm = apply(_TOTAL_NORM, tensors, order) if tensors else mp.zeros(())
    if error_if_nonfinite and tensors and not math.isfinite(norm.item()):
        raise RuntimeError(f"the total norm of order {order} is non-finite: {norm.item()}")
    return norm


@mp.no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the elements of all `tensors`, taken as one vector."""
    listed = [*_expect_all("get_total_norm", as_tensors("get_total_norm", tensors))]
    return _joint_norm(listed, float(norm_type), error_if_nonfinite)


def _scale(gradients: list[Tensor], max_norm: float, norm: Tensor) -> Tensor:
    if gradients:
        apply(_MUL, gradients, [apply(_CLIP_FACTOR, norm, float(max_norm))], "mul", len(gradients))
    return norm


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, given the gradients' norm."""
    _modify(
        "clip_grads_with_norm_", parameters, lambda g: _scale(g, max_norm, total_norm.reshape(()))
    )


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Clip gradients in place, by `min(1, max_norm / (norm + 1e-6))`, and return their former norm.

    Args:
        parameters: Their gradients count as one vector.
        norm_type: The order of the norm, which may be `inf`.
        error_if_nonfinite: Raise if the norm is infinite or NaN.

    >>> w = mp.zeros(2, requires_grad=True)
    >>> w.grad = mp.tensor([30.0, 40.0])
    >>> mp.nn.utils.clip_grad_norm_([w], max_norm=5).item(), w.grad.round().tolist()
    (50.0, [3.0, 4.0])
    """

    def clip(gradients: list[Tensor]) -> Tensor:
        norm = _joint_norm(gradients, float(norm_type), error_if_nonfinite)
        return _scale(gradients, max_norm, norm)

    norm: Tensor = _modify("clip_grad_norm_", parameters, clip)
    return norm


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    limit = float(clip_value)
    _modify("clip_grad_value_", parameters, lambda grads: [g.clamp_(-limit, limit) for g in grads])
