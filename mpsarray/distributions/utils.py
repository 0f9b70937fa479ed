"""What subclasses of `Distribution` are written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import as_scalar

__all__ = ["broadcast_all", "clamp_probs", "lazy_property"]


def broadcast_all(*values: Tensor | float) -> Sequence[Tensor]:
    """Tensors of one shape. Numbers take the dtype and the device of the first tensor."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    for value in values:
        if not isinstance(value, Tensor) and as_scalar(value) is None:
            raise ValueError(f"a distribution takes tensors or numbers, got {type(value).__name__}")
    like = tensors[0] if tensors else mp.empty(0)
    return mp.broadcast_tensors(
        *[v if isinstance(v, Tensor) else like.new_tensor(v) for v in values]
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities away from 0 and 1, so that their logarithms are finite."""
    eps = mp.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def lazy_property(function: Callable[[Any], Tensor]) -> cached_property[Tensor]:
    """A tensor that is computed once, with a history even if that happens under `no_grad`."""
    return cached_property(mp.enable_grad()(function))


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value
