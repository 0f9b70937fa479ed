"""Pieces that the rules of several elementwise families share."""

from __future__ import annotations

from collections.abc import Sequence

from mpsarray.core import dtypes
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.promotion import Promotion
from mpsarray.core.storage import Tensor, as_scalar, filled


class Fitting(Promotion):
    """A promotion under which a number has to fit an integer result, where others wrap it."""

    def resolve(self, name: str, operands: Sequence[Tensor | Scalar]) -> tuple[DType, DType]:
        compute, result = super().resolve(name, operands)
        if result.category == 1:
            for operand in operands:
                if not isinstance(operand, Tensor):
                    dtypes.fitted(name, operand, result)
        return compute, result


REAL_TO_FLOAT = Promotion("buif", to_float=True)
FLOATING = Promotion("f")


def same(g: Tensor) -> Tensor:
    """The derivative rule of a slope of one."""
    return g


def flat(g: Tensor) -> Tensor:
    """The derivative rule of a step function."""
    return filled("zeros", g._layout.shape, 0, g.dtype, g.device)


def like(value: Tensor | Scalar, model: Tensor) -> Tensor:
    """A saved operand, which may be a number or of integers, as a tensor fit to join `model`."""
    if isinstance(value, Tensor):
        return value.to(model.dtype)
    return filled("ones", (), 1, model.dtype, model.device) * value


def as_number(name: str, keyword: str, value: object) -> Scalar:
    """An argument that is a number, or a 0-d tensor that needs no gradient."""
    if isinstance(value, Tensor) and not value._layout.shape and not value.requires_grad:
        value = value.item()
    number = as_scalar(value)
    if number is None:
        raise TypeError(f"{name}: {keyword} must be a number, got {type(value).__name__}")
    return number


def as_real(name: str, keyword: str, value: object) -> float:
    """An argument that is a real number."""
    number = as_number(name, keyword, value)
    if isinstance(number, complex):
        raise TypeError(f"{name}: {keyword} must be real, got {number}")
    return float(number)
