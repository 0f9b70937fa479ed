"""Joins the gradients of the pieces of a `split` or an `unbind` in one pass."""

from __future__ import annotations

from functools import lru_cache

from mpsarray.backends.strided import Shape, dense
from mpsarray.core.moves import CAT, STACK
from mpsarray.core.nodes import Patch
from mpsarray.core.op import apply
from mpsarray.core.storage import Tensor


@lru_cache(maxsize=4096)
def _cut_dim(shape: Shape, part: Shape, strides: Shape) -> tuple[int, Shape] | None:
    """The one dimension of `shape` that a view cuts or drops, and the view's shape with it kept."""
    pitches = dense(shape).strides
    for dim, size in enumerate(shape):
        kept, steps = part, strides
        if len(part) == len(shape) - 1:
            kept, steps = (
                (*part[:dim], 1, *part[dim:]),
                (*strides[:dim], pitches[dim], *strides[dim:]),
            )
        if (
            steps == pitches
            and 0 < kept[dim] < size
            and kept == (*shape[:dim], kept[dim], *shape[dim + 1 :])
        ):
            return dim, kept
    return None


class Strips:
    """Patches that are ranges along one dimension, held back until it is known if they tile it."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.dim, self.length = shape, 0, 0
        self.patches: list[Patch] = []

    def take(self, patch: Patch) -> bool:
        """Keep `patch`, unless it is no such range or there would be more than one cover."""
        found = _cut_dim(self.shape, *patch.layout[:2])
        if found is None or (self.patches and found[0] != self.dim):
            return False
        dim, kept = found
        if self.length + kept[dim] > self.shape[dim]:
            return False
        self.dim, self.length = dim, self.length + kept[dim]
        self.patches.append(patch)
        return True

    def join(self) -> Tensor | None:
        """The whole gradient, with no history, if the patches cover each element once."""
        shape, dim = self.shape, self.dim
        if self.length < shape[dim]:
            return None
        pitch, reached, parts = dense(shape).strides[dim], 0, []
        for layout, values in sorted(self.patches, key=lambda patch: patch.layout.offset):
            if layout.offset != reached * pitch:
                return None
            parts.append(values)
            reached += layout.shape[dim] if len(layout.shape) == len(shape) else 1
        if all(part.ndim < len(shape) for part in parts):
            return apply(STACK, parts, dim)
        parts = [part if part.ndim == len(shape) else part.unsqueeze(dim) for part in parts]
        return apply(CAT, parts, dim)
