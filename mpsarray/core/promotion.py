"""Operands of mixed kinds, and the named rules that give an elementwise op its dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.storage import Spec, Tensor, as_scalar

if TYPE_CHECKING:
    Operand: TypeAlias = Tensor | Scalar | np.generic | np.ndarray[Any, Any]
else:
    Operand = Any

NUMBERS = (bool, int, float, complex)


class OperandError(TypeError):
    """An operand is neither a tensor, a number nor an array. Operators then defer to it."""


def as_operand(name: str, value: Any) -> Tensor | Scalar:
    """A tensor, or a Python number. NumPy's arrays become the one and its scalars the other."""
    if isinstance(value, Tensor) or type(value) is float:
        return value
    if isinstance(value, np.ndarray):
        return sharing(name, value)
    number = as_scalar(value)
    if number is None:
        raise OperandError(f"{name}: expected a Tensor or a number, got {type(value).__name__}")
    if type(number) is int and not -(2**63) <= number < 2**64:
        raise OverflowError(f"{name}: an int of {number.bit_length()} bits does not fit in 64")
    return number


def common_dtype(operands: Iterable[Tensor | Spec | Scalar]) -> DType:
    """PyTorch's result type: tensors with dimensions outweigh 0-d ones, and those numbers."""
    classes: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, NUMBERS):
            rank, dtype = 2, dtypes.scalar_dtype(operand)
        else:
            rank, dtype = 0 if operand.ndim else 1, operand.dtype
        seen = classes[rank]
        classes[rank] = dtype if seen is None else dtypes.promote_types(seen, dtype)
    return dtypes.outweigh(classes[0], dtypes.outweigh(*classes[1:])) or dtypes.get_default_dtype()


def check_kind(name: str, dtype: DType, kinds: str) -> None:
    """Refuse a dtype whose kind is not among `kinds`, letters of "buifc"."""
    if dtype.kind not in kinds:
        names = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}
        wanted = " or ".join(names[kind] for kind in kinds if kind in names)
        raise NotImplementedError(f"{name}: expected {wanted} input, got {dtype}")


@dataclass(frozen=True, eq=False)
class Promotion:
    """Gives an elementwise op the dtypes that it computes in and returns, from its operands."""

    kinds: str = "buifc"
    """The kinds of common dtype that the op accepts."""
    to_float: bool = False
    """Whether bool and integer operands become the default float."""
    result: Literal["same", "bool", "real", "complex"] = "same"
    one_rounding: bool = False
    """Whether the primitive rounds at most once, so half operands need no widening."""
    masks: int = 0
    """How many leading operands keep their own dtype and take no part in promotion."""

    def _returned(self, common: DType) -> DType:
        if self.result in ("same", "bool"):
            return common if self.result == "same" else dtypes.bool
        return common.to_real() if self.result == "real" else common.to_complex()

    def resolve(self, name: str, operands: Sequence[Tensor | Spec | Scalar]) -> tuple[DType, DType]:
        """The dtype to compute in, and the result's."""
        operands = operands[self.masks :]
        common = common_dtype(operands)
        check_kind(name, common, self.kinds)
        if self.to_float and common.category < 2:
            common = dtypes.get_default_dtype()
        result = self._returned(common)
        if self.result == "bool":
            return _comparable(common, operands), result
        if common in dtypes.HALVES and self.one_rounding:
            alike = (not isinstance(o, NUMBERS) and o.dtype is common for o in operands)
            if all(alike):
                return common, result
        return dtypes.widen(common), result


def _comparable(common: DType, operands: Sequence[Tensor | Spec | Scalar]) -> DType:
    """A dtype in which no integer wraps around, so that `uint8 < 256` is true."""
    if common.category == 1:
        for operand in operands:
            if not isinstance(operand, NUMBERS):
                common = dtypes.promote_types(common, operand.dtype)
            elif common.category == 1 and operand != dtypes.wrap_int(int(operand.real), common):
                wide = dtypes.int64 if operand.real < 2**63 else dtypes.uint64
                common = dtypes.promote_types(common, wide)
    return common


ARITHMETIC = Promotion(one_rounding=True)
SIGNED_ARITHMETIC = Promotion("uifc", one_rounding=True)
DIVISION = Promotion(to_float=True, one_rounding=True)
TO_FLOAT = Promotion(to_float=True)
INEXACT = Promotion("fc")
EQUALITY = Promotion(result="bool")
ORDERING = Promotion("buif", result="bool")
