"""Sums of exponentials, and the probabilities that they normalise."""

from __future__ import annotations

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dispatch import call
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import mode, track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims
from mpsarray.core.storage import Tensor
from mpsarray.core.writes import deliver
from mpsarray.ops._applying import applied
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.reducing import along, over, shaped
from mpsarray.ops.rules import floating

__all__ = ["log_softmax", "logsumexp", "softmax"]


@numpy_keywords
@keeps_float32
def logsumexp(
    input: Tensor, dim: Dims, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of the sum of exponentials over `dim`, without overflow."""
    reduction = over("logsumexp", input, dim, keepdim)
    input = input.to(floating(input.dtype))
    result = reduction.run("logsumexp", input, input.dtype)

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        share: Tensor = conj_of((x - reduction.aligned(y)).exp())
        return reduction.aligned(g) * share

    return deliver("logsumexp", track("logsumexp", result, (input, rule, input, result)), out)


def _normalised(
    name: str, input: Tensor, dim: int, dtype: DType | None, out: Tensor | None
) -> Tensor:
    scores, dim = along(name, input, dim)
    if dtype is not None:
        scores = scores.to(dtypes.as_dtype(name, dtype))
    dtype = scores._storage.place.dtype
    check_kind(name, dtype, "f")
    if 0 in scores._layout.shape:
        return deliver(name, scores._dense_clone(), out)
    result = applied(name, scores, dtype, dim)

    def rule(g: Tensor, y: Tensor) -> Tensor:
        if not mode.enabled:
            return call(f"{name}_backward", g, y, dim, dtype=y.dtype)
        if name == "softmax":
            return y * (g - (g * y).sum(dim, True))
        return g - y.exp() * g.sum(dim, True)

    track(name, result, (scores, rule, result))
    return deliver(name, shaped(result, input._layout.shape), out)


@numpy_keywords
@keeps_float32
def softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The exponentials, scaled to sum to one along `dim`. `dtype` casts the input first."""
    return _normalised("softmax", input, dim, dtype, out)


@numpy_keywords
@keeps_float32
def log_softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _normalised("log_softmax", input, dim, dtype, out)


class Methods:
    log_softmax = log_softmax
    logsumexp = logsumexp
    softmax = softmax
