"""Derivative rules and checks of numbers that several families share."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import ml_dtypes
import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.copies import make_full
from mpsarray.core.dtypes import Scalar
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.promotion import Promotion, common_dtype
from mpsarray.core.storage import Spec, Tensor, as_scalar

Results = Any
"""A tuple of tensors, which has their names as fields if `named_results` made it."""
_F = TypeVar("_F", bound=Callable[..., Any])
REAL_TO_FLOAT = Promotion("buif", to_float=True)
FLOATING = Promotion("f")
FLOATS = {
    dtype: ml_dtypes.finfo(dtype.host)  # type: ignore[no-untyped-call]
    for dtype in dtypes.FROM_HOST.values()
    if dtype.category >= 2
}
LARGEST = {dtype: float(info.max) for dtype, info in FLOATS.items()}
COMPLEX = Elementwise(
    "complex", "a b", Promotion("f", result="complex"), vjp=(lambda g: g.real, lambda g: g.imag)
)


def flat(g: Tensor) -> Tensor:
    """The derivative rule of a step function."""
    return make_full("zeros", g._layout.shape, 0, g.dtype, g.device)


def no_derivative(g: object, name: str) -> NoReturn:
    """The rule for an operand whose derivative PyTorch lacks too."""
    raise NotImplementedError(f"{name}: the derivative by its first operand is not implemented")


def publish(function: _F, name: str, doc: str) -> _F:
    """Give a generated function its name and docstring."""
    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__doc__ = doc
    return function


def named_results(name: str, fields: str) -> Any:
    """The type of an op's several results. Pickle finds it under this module."""
    globals()[name] = kind = namedtuple(name, fields)
    return kind


def like(value: Tensor | Scalar, model: Tensor) -> Tensor:
    """A saved operand, which may be a number or of integers, as a tensor fit to join `model`."""
    if isinstance(value, Tensor):
        return value.to(model.dtype)
    return make_full("ones", (), 1, model.dtype, model.device) * value


def floating(dtype: dtypes.DType) -> dtypes.DType:
    """`dtype`, or the default float in place of bool and the integers."""
    return dtype if dtype.category > 1 else dtypes.get_default_dtype()


def check_ints(name: str, *operands: Spec | Scalar) -> None:
    """Refuse an int that an integer result cannot hold, which arithmetic would wrap around."""
    for value in operands:
        if type(value) is int and (dtype := common_dtype(operands)).category == 1:
            dtypes.fit_scalar(name, value, dtype)


def as_number(name: str, keyword: str, value: object) -> Scalar:
    """An argument that is a number, a 0-d array, or a 0-d tensor that needs no gradient."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, Tensor) and not value._layout.shape and not value.requires_grad:
        value = value.item()
    elif isinstance(value, np.ndarray):
        value = value[()]
    number = as_scalar(value)
    if number is None:
        raise TypeError(f"{name}: {keyword} must be a number, got {type(value).__name__}")
    return number


def as_exact_real(name: str, keyword: str, value: object) -> int | float:
    """An argument that is a real number. An int stays one."""
    number = value if type(value) is int else as_number(name, keyword, value)
    if isinstance(number, complex):
        raise TypeError(f"{name}: {keyword} must be real, got {number}")
    return number


def as_real(name: str, keyword: str, value: object) -> float:
    """An argument that is a real number, as a float."""
    return value if type(value) is float else float(as_exact_real(name, keyword, value))
