"""Dropout, and other layers that add noise in training."""

from __future__ import annotations

import warnings

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.strided import Shape
from mpsarray.core.dtypes import widen
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import Spec, expect
from mpsarray.core.writes import check_writable, replace
from mpsarray.nn.functional.activation import SELU_ALPHA, SELU_SCALE, always_in_place, leaky_relu
from mpsarray.ops._draws import Draw, Draws
from mpsarray.ops.generators import Generator, default_generator
from mpsarray.ops.rules import as_real

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
    "rrelu",
    "rrelu_",
]


def check_probability(name: str, p: float) -> None:
    """Refuse what is no probability."""
    if not 0 <= as_real(name, "the probability", p) <= 1:
        raise ValueError(f"{name}: the probability must be between 0 and 1, got {p}")


def _infer_dropout(
    name: str, input: Spec, generator: Generator, p: float, dims: int | None
) -> Result:
    """Each index of the first `dims` dimensions, or of all, has a draw of its own."""
    check_kind(name, input.dtype, "f")
    mask = input.shape if dims is None else input.shape[:dims] + (1,) * (input.ndim - dims)
    limit, scale = min(int(p * 2**32), 2**32 - 1), 1 / (1 - p) if p < 1 else 0.0
    return Result(input.shape, input.dtype, mask=mask, limit=limit, scale=scale)


def _drop(input: Tensor, generator: Generator, mask: Shape, limit: int, scale: float) -> Tensor:
    chances = Draws("dropout", mask, mp.float32, input.device, generator).uniform()
    return input * (chances >= limit / 2**32) * scale


_MASKED_SCALE: Op = Op(
    "dropout",
    "input mask",
    lambda name, input, mask, scale: Result(input.shape, input.dtype, scale=scale),
    kernel="masked_scale",
    vjp=(lambda g, mask, scale: apply(_MASKED_SCALE, g, mask, scale), None),
)
DROPOUT = Draw(
    "dropout",
    "input generator~",
    _infer_dropout,
    vjp=(lambda g, residuals, scale: apply(_MASKED_SCALE, g, residuals[0], scale), None),
    composite=_drop,
)


def _dropout(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, dims: int | None = None
) -> Tensor:
    check_probability(name, p)
    if 0 in expect(name, input).shape or not training or not p:
        return input
    if inplace:
        check_writable(name, input)
    if p == 1 and not input.is_floating_point():
        result = input * input.new_zeros(())
    else:
        result = DROPOUT.named(name).sample(input, default_generator, float(p), dims)
    return replace(name, input, result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero elements at random, and divide the others by `1 - p`, which keeps the mean.

    Args:
        p: The probability that an element is zeroed.
        training: If False, the input is returned. In a module, pass `self.training`.

    >>> sorted(set(mp.nn.functional.dropout(mp.ones(1000), p=0.5).tolist()))
    [0.0, 2.0]
    """
    return _dropout("dropout", input, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, L)` or `(C, L)`."""
    if expect("dropout1d", input).ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, got shape {tuple(input.shape)}")
    return _dropout("dropout1d", input, p, training, inplace, input.ndim - 1)


def _check_rank(name: str, input: Tensor, rank: int) -> None:
    if expect(name, input).ndim < 2:
        raise RuntimeError(f"{name}: shape {tuple(input.shape)} has no channels")
    if input.ndim not in (rank - 1, rank):
        message = f"{name}: expected {rank} dimensions, got {input.ndim}. Did you mean dropout()?"
        warnings.warn(message, stacklevel=3)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, H, W)`. Three dimensions are `(N, C, L)`."""
    _check_rank("dropout2d", input, 4)
    return _dropout("dropout2d", input, p, training, inplace, 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, D, H, W)` or `(C, D, H, W)`."""
    _check_rank("dropout3d", input, 5)
    return _dropout("dropout3d", input, p, training, inplace, 2 if input.ndim == 5 else 1)


def _alpha_dropout(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, dims: int | None = None
) -> Tensor:
    if p in (0, 1) or not training or not expect(name, input).numel():
        return _dropout(name, input, p, training, inplace)
    check_kind(name, input.dtype, "f")
    floor = SELU_ALPHA * SELU_SCALE  # What is dropped becomes its negative, before the rescaling.
    kept = _dropout(name, input.to(widen(input.dtype)) + floor, p, True, False, dims)
    result = ((kept - floor) * ((1 - p) / (1 + p * floor**2)) ** 0.5).to(input.dtype)
    return replace(name, input, result) if inplace else result


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout("alpha_dropout", input, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of `(N, C, ...)`."""
    name = "feature_alpha_dropout"
    if expect(name, input).ndim < 2 and training and 0 < p < 1 and input.numel():
        raise RuntimeError(f"{name}: shape {tuple(input.shape)} has no channels")
    return _alpha_dropout(name, input, p, training, inplace, 2)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from `lower` to `upper` in training, and else their mean."""
    if not as_real("rrelu", "lower", lower) <= as_real("rrelu", "upper", upper):
        raise RuntimeError(f"rrelu: lower {lower} must not be above upper {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    check_kind("rrelu", expect("rrelu", input).dtype, "f")
    slopes = mp.empty_like(input).uniform_(lower, upper).masked_fill(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


rrelu_ = always_in_place(rrelu)
