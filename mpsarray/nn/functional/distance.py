"""Distances and angles between vectors."""

from __future__ import annotations

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, broadcast
from mpsarray.core.storage import expect
from mpsarray.ops.rules import as_real

__all__ = ["cosine_similarity", "normalize", "pairwise_distance", "pdist"]


def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """The vectors along `dim`, each divided by its `p`-norm, or by `eps` if that is larger."""
    return mp.div(input, mp.norm(input, p, dim, True).clamp_min(eps), out=out)


@keeps_float32
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    name = "cosine_similarity"
    shape = broadcast(name, expect(name, x1)._spec.shape, expect(name, x2)._spec.shape)
    dtype, dim = mp.result_type(x1, x2), as_dim(name, dim, len(shape))
    if not as_real(name, "eps", eps) >= 0 or not dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: expected floating point and an eps that is not negative, "
            f"got {dtype} and {eps}"
        )

    def unit(vectors: Tensor) -> Tensor:
        vectors = vectors.to(mp.promote_types(dtype, mp.float32))
        vectors = vectors.reshape((1,) * (len(shape) - vectors.ndim) + tuple(vectors.shape))
        if shape:  # Only this dimension has to be broadcast before the norm.
            vectors = vectors.expand([n if d == dim else -1 for d, n in enumerate(shape)])
        return normalize(vectors, 2, dim, eps)

    return (unit(x1) * unit(x2)).sum(dim).to(dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return mp.sub(x1, x2).add(eps).norm(p, -1, keepdim)


@keeps_float32
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference of each pair of rows, in the order of the upper triangle."""
    check_kind("pdist", expect("pdist", input).dtype, "f")
    if input.ndim != 2 or not as_real("pdist", "p", p) >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, got {tuple(input.shape)} and {p}")
    first, second = mp.triu_indices(len(input), len(input), 1, device=input.device)
    return mp.cdist(input, input, p, "donot_use_mm_for_euclid_dist")[first, second]
