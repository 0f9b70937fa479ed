"""Lookup tables."""

from __future__ import annotations

from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.functional.sparse import padding_row
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]

_DEFAULTS = {"padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if sparse:
            raise NotImplementedError("Embedding: there are no sparse gradients")
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = mp.empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        if table.shape != shape:
            raise AssertionError(f"Embedding: expected shape {shape}, got {tuple(table.shape)}")
        self.weight = Parameter(table, not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table from a standard normal, with zeros in the row `padding_idx`."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def extra_repr(self) -> str:
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name) != default]
        settings = "".join(f", {name}={getattr(self, name)}" for name in changed)
        return f"{self.num_embeddings}, {self.embedding_dim}{settings}"


def _shape_of(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.ndim != 2:
        raise AssertionError(f"from_pretrained: expected a matrix, got {tuple(embeddings.shape)}")
    return len(embeddings), embeddings.shape[1]


class Embedding(_Table):
    """A lookup table of learned vectors: `weight[input]`.

    Args:
        num_embeddings, embedding_dim: The size of the vocabulary, and of each vector.
        padding_idx: A row that starts as zeros and gets no gradient.
        max_norm: Rows that are looked up are first scaled down to this norm, in place.

    Shape: integer indices `(*)` in, `(*, embedding_dim)` out.

    >>> mp.nn.Embedding(100, 16)(mp.tensor([[5, 7, 5]])).shape
    mpsarray.Size([1, 3, 16])
    """

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer whose weight shares the memory of `embeddings`, untrained if `freeze`."""
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        rows, width = _shape_of(embeddings)
        return cls(rows, width, *settings, embeddings, freeze)

    def forward(self, input: Tensor) -> Tensor:
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return F.embedding(input, self.weight, *settings, self.sparse)


class EmbeddingBag(_Table):
    """The sum, mean or max of the learned vectors of each bag of tokens, but for `padding_idx`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *settings, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer whose weight shares the memory of `embeddings`, untrained if `freeze`."""
        settings = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings
        rows, width = _shape_of(embeddings)
        layer = cls(rows, width, *settings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *settings, *bags)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{super().extra_repr().replace(padding, '')}, mode={self.mode!r}{padding}"
