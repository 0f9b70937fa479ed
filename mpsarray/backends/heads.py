"""The products of attention, for arrays of either backend in the shape (batch, head, row, column).

Several consecutive heads of the queries may share one head of the keys and values.
"""

from __future__ import annotations

from mpsarray.backends.protocol import Array


def regroup(array: Array, like: Array) -> Array:
    """`array` with as many heads as `like`, by regrouping its rows."""
    heads = like.shape[1]
    if array.shape[1] == heads:
        return array
    return array.reshape(array.shape[0], heads, -1, array.shape[3])


def spread(rows: Array, shared: Array) -> Array:
    """The product of each head of `rows` with the head of `shared` that serves it."""
    return regroup(regroup(rows, shared) @ shared, rows)


def pool(weights: Array, rows: Array, like: Array) -> Array:
    """The gradient of `like` in `spread(weights, like)`, given that of the product, `rows`."""
    return regroup(weights, like).swapaxes(2, 3) @ regroup(rows, like)


def unbroadcast(scores: Array, mask: Array) -> Array:
    """The gradient of `mask`, in four dimensions, given that of the scores that it was added to."""
    shape = (1, 1, *mask.shape)[-4:]
    return scores.sum(tuple([dim for dim in range(4) if shape[dim] == 1]), keepdims=True)
