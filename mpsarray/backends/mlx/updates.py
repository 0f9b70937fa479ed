"""Updates many arrays in one call."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache

import mlx.core as mx

from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.protocol import HostType, Primitive
from mpsarray.backends.updates import descend

Arrays = list[mx.array]


def _widened(arrays: Sequence[mx.array]) -> mx.array:
    """One flat float32 array, as a Python object of its own, to which a rule may assign."""
    flat = mx.concatenate([array.reshape(-1) for array in arrays])
    return flat.view(mx.float32) if flat.dtype == mx.complex64 else flat.astype(mx.float32)


@lru_cache(maxsize=256)
def _updater(rule: str, names: tuple[str, ...]) -> Primitive:
    def updated(params: Arrays, grads: Arrays, states: Arrays, numbers: Arrays) -> Arrays:
        dtype = params[0].dtype
        param, wide = _widened(params), [_widened([state]) for state in states]
        named = dict(zip(names, [*wide, *numbers], strict=True))
        descend(mx, rule, param, _widened(grads), **named)
        flats = [
            a.view(dtype) if dtype == mx.complex64 else a.astype(dtype) for a in (param, *wide)
        ]
        ends = list(itertools.accumulate([grad.size for grad in grads[:-1]]))
        pieces = zip(mx.split(flats[0], ends), grads, strict=True)
        return [*flats, *[piece.reshape(grad.shape) for piece, grad in pieces]]

    return fusion.compiled(updated)


@primitive
def update(
    rule: str,
    names: tuple[str, ...],
    params: Arrays,
    grads: Arrays,
    states: Arrays,
    numbers: Arrays,
) -> tuple[mx.array, ...]:
    """As NumPy's, but the first result is all the new parameters as one flat array.

    That array alone may be given as `params`, which saves joining them again.
    """
    return tuple(_updater(rule, names)(params, grads, states, numbers))


@lru_cache(maxsize=256)
def _mapper(name: str, dtype: HostType, types: tuple[HostType, ...]) -> Primitive:
    chained = fusion.chain(name, dtype, types)
    return fusion.compiled(
        lambda columns, *shared: [chained(*row, *shared) for row in zip(*columns, strict=True)]
    )


@primitive
def map_each(
    name: str,
    dtype: HostType,
    types: tuple[HostType, ...],
    columns: list[Arrays],
    *shared: mx.array,
) -> tuple[mx.array, ...]:
    """A kernel for each row: joining the arrays would cost as many, and a second pass."""
    return tuple(_mapper(name, dtype, types)(columns, *shared))
