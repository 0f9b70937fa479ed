"""Reads by tensors of indices."""

from __future__ import annotations

from mpsarray.backends.keys import ALONG
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.shapes import as_dim, broadcast
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops import _picks

__all__ = ["gather", "index_select", "take", "take_along_dim"]


@numpy_keywords
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """For each element of `index`, that of `input` at the same place but for `dim`.

    >>> mp.tensor([[1, 2], [3, 4]]).gather(1, mp.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    if sparse_grad:
        raise NotImplementedError("gather: there are no sparse gradients")
    source = _picks.at_least_1d(expect("gather", input))
    shape = source._layout.shape
    key = _picks.key_along("gather", shape, as_dim("gather", dim, len(shape)), index)
    result = _picks.take("gather", source, key, wraps=False)
    if result._layout.shape != index._layout.shape:
        result = result.view(index._layout.shape)
    return deliver("gather", result, out)


@numpy_keywords
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    source = _picks.at_least_1d(expect("index_select", input))
    rank = len(source._layout.shape)
    key = _picks.key_across("index_select", rank, as_dim("index_select", dim, rank), index)
    if source is not input and index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-d tensor takes one index, got {index.numel()}")
    result = _picks.take("index_select", source, key, wraps=False)
    return deliver("index_select", result if source is input else result.squeeze(0), out)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at `index` in row-major order, in the shape of `index`."""
    key = [_picks.as_index("take", index)]
    return deliver("take", _picks.take("take", expect("take", input).reshape(-1), key), out)


@numpy_keywords
def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    name = "take_along_dim"
    source, index = expect(name, input), _picks.as_index(name, indices)
    if dim is None:
        source, index, dim = source.reshape(-1), index.reshape(-1), 0
    shapes = source._layout.shape, index._layout.shape
    if len(shapes[0]) != len(shapes[1]) or not shapes[0]:
        raise _picks.BadIndexError(
            f"{name}: shapes {shapes[0]} and {shapes[1]} need one rank, of at least 1"
        )
    dim = as_dim(name, dim, len(shapes[0]))
    sizes = list(broadcast(name, *[(*shape[:dim], 1, *shape[dim + 1 :]) for shape in shapes]))
    sizes[dim] = -1
    key = _picks.key_at(len(sizes), dim, index.expand(sizes), ALONG)
    return deliver(name, _picks.take(name, source.expand(sizes), key), out)


class Methods:
    gather = gather
    index_select = index_select
    take = take
    take_along_dim = take_along_dim
