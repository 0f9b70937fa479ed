"""Dropout."""

from __future__ import annotations

import warnings

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.strided import Shape
from mpsarray.core.dispatch import backend_for, call, call_many
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import check_fits, expect
from mpsarray.core.writes import check_writable, replace
from mpsarray.ops.random import default_generator
from mpsarray.ops.rules import as_real

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d"]


def check_probability(name: str, p: float) -> None:
    """Refuse what is no probability."""
    if not 0 <= as_real(name, "the probability", p) <= 1:
        raise ValueError(f"{name}: the probability must be between 0 and 1, got {p}")


def _rescaled(gradient: Tensor, kept: Tensor, scale: float) -> Tensor:
    result = call("rescaled", gradient, kept, scale, dtype=gradient.dtype)
    return track("dropout", result, (gradient, _rescaled, kept, scale))


def _dropped(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, apart: int | None = None
) -> Tensor:
    """Dropout with a draw of its own for each index of the first `apart` dimensions, or of all."""
    check_probability(name, p)
    shape: Shape = expect(name, input)._layout.shape
    if not training or not p or 0 in shape:
        return input
    where = input._storage.place
    check_kind(name, where.dtype, "f")
    check_fits(name, shape, where)
    if inplace:
        check_writable(name, input)
    if apart is not None:
        shape = shape[:apart] + (1,) * len(shape[apart:])
    source = default_generator._source(backend_for(where.device, [input], ()))
    p = float(p)
    limit, scale = min(int(p * 2**32), 2**32 - 1), 1 / (1 - p) if p < 1 else 0.0
    result, kept = call_many(
        "dropout", input, source, shape, limit, scale, dtypes=(where.dtype, mp.bool)
    )
    track(name, result, (input, _rescaled, kept, scale))
    return replace(name, input, result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    return _dropped("dropout", input, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, L)` or `(C, L)`."""
    if expect("dropout1d", input).ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, got shape {tuple(input.shape)}")
    return _dropped("dropout1d", input, p, training, inplace, input.ndim - 1)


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
    return _dropped("dropout2d", input, p, training, inplace, 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(N, C, D, H, W)` or `(C, D, H, W)`."""
    _check_rank("dropout3d", input, 5)
    return _dropped("dropout3d", input, p, training, inplace, 2 if input.ndim == 5 else 1)
