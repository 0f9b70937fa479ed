"""The tensors inside `vmap`. Each has the layout of its first sample, on a storage of all of them.

Views and autograd see only that layout, so they need no rules. The place names the open calls of
`vmap`, its levels, which gives such tensors plans of their own.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from mpsarray.backends.meta import MetaBackend, Placeholder
from mpsarray.backends.strided import Layout, dense, permute_layout
from mpsarray.core import graph
from mpsarray.core.devices import Place
from mpsarray.core.modes import mode
from mpsarray.core.nodes import counter, unchanged
from mpsarray.core.storage import Storage, Tensor, on

Key = tuple[int, int]
"""A level's number and size. Plans know only this."""
_alive: weakref.WeakValueDictionary[int, Level] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Level:
    """One call of `vmap`. Its number is used again once no tensor or graph refers to it."""

    plan: Callable[[Any, Sequence[Any], Key], Any]
    """Makes the plan of an op whose operands have this level as their highest."""
    passes = 0
    """How many transforms that differentiate are open inside it."""

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        with _lock:
            self.key = next(n for n in itertools.count() if n not in _alive), size
            _alive[self.key[0]] = self


def level_of(key: Key) -> Level:
    return _alive[key[0]]


class _Samples(MetaBackend):
    def run(self, *args: Any) -> NoReturn:
        raise RuntimeError(
            "vmap: a batched tensor has other values in each sample, so they cannot be read, as "
            "item(), `if` or numpy() would. Use where() for data-dependent control flow."
        )

    def download(self, array: Placeholder) -> NoReturn:
        self.run()


_SAMPLES = _Samples()


class BatchedPlace(Place):
    def __init__(self, inner: Place, key: Key) -> None:
        super().__init__(inner.device, inner.dtype, _SAMPLES)
        self.levels = (*inner.levels, key)


_place = lru_cache(maxsize=1024)(BatchedPlace)


class Batched(Storage):
    """The samples of `inner`, which are `stride` elements apart."""

    views = bounds = property(lambda self: None, lambda self, value: None)

    def __init__(self, inner: Storage, level: Level, stride: int, layout: Layout) -> None:
        self.inner, self.level, self.stride, self.layout = inner, level, stride, layout
        self.place, self.version = _place(inner.place, level.key), 0
        self.array, self.tracked = Placeholder(layout.shape, inner.place.dtype.host), False


def peel(tensor: Tensor) -> Tensor:
    """The samples of a tensor's highest level along a new first dimension, with no history."""
    storage: Any = tensor._storage
    shape, strides, offset = tensor._layout
    layout = Layout((storage.level.size, *shape), (storage.stride, *strides), offset)
    return on(storage.inner, layout)


def plain(tensor: Tensor) -> Tensor:
    """All samples of a tensor, for a check of their values."""
    return plain(peel(tensor)) if tensor._spec.place.levels else tensor


def _swap(tensor: Tensor) -> Tensor:
    return on(tensor._storage, permute_layout(tensor._layout, (1, 0, *range(2, tensor._spec.ndim))))


def cover(tensor: Tensor, level: Level) -> Tensor:
    """The batched tensor whose samples are along the first dimension, with no history."""
    levels, (shape, strides, offset) = tensor._spec.place.levels, tensor._layout
    if levels and levels[-1] > level.key:
        return cover(cover(_swap(peel(tensor)), level), level_of(levels[-1]))
    layout = Layout(shape[1:], strides[1:], offset)
    # Unless the samples are whole, the storage gets a layout of their extent that no tensor has.
    whole = Layout((1, *layout.shape), (-1, *layout.strides), offset)
    whole = dense(layout.shape) if tensor._spec.is_whole else whole
    return on(Batched(tensor._storage, level, strides[0], whole), layout)


def _uncover(tensor: Tensor, level: Level) -> Tensor:
    top, samples = tensor._spec.place.levels[-1], peel(tensor)
    return samples if top == level.key else cover(_swap(_uncover(samples, level)), level_of(top))


def batch(tensor: Tensor, level: Level) -> Tensor:
    """`cover`, as an op with a derivative."""

    def rule(g: Tensor) -> Tensor:
        if level in mode.levels:
            raise RuntimeError("vmap: differentiate inside it with func.grad or func.vjp")
        return unbatch(g, level)

    result = cover(tensor, level)
    result._counter = counter(tensor)
    return graph.link(result, (tensor, rule))


def unbatch(tensor: Tensor, level: Level) -> Tensor:
    """The samples of `level` along a new first dimension. A tensor that has none is expanded."""
    if level.key not in tensor._spec.place.levels:
        return tensor.expand(level.size, *tensor._layout.shape)
    result = _uncover(tensor, level)
    result._counter = counter(tensor)
    return graph.link(result, (tensor, lambda g: batch(g, level)))


def _share(tensor: Tensor, level: Level) -> Tensor:
    """The batched tensor whose samples are all `tensor`."""
    shape, strides, offset = tensor._layout
    result = cover(on(tensor._storage, Layout((level.size, *shape), (0, *strides), offset)), level)
    return graph.link(result, (tensor, unchanged))


def lift(tensor: Tensor, *others: Any) -> Tensor:
    """A new tensor, or a copy of it with the levels of `others`, so that they can be written in."""
    result = tensor
    for other in others:
        for key in other._spec.place.levels if isinstance(other, Tensor) else ():
            if key not in result._spec.place.levels:
                result = _share(result, level_of(key))
    return tensor if result is tensor else result.clone()


def settle(gradient: Tensor, where: Place) -> Tensor:
    """A gradient for a tensor at `where`. Once a `vmap` has returned, its samples add up."""
    own = gradient._spec.place.levels
    for key in sorted({*own} ^ {*where.levels}):
        if (level := level_of(key)) not in mode.levels:
            gradient = unbatch(gradient, level).sum(0) if key in own else _share(gradient, level)
    return gradient


def draw(name: str, make: Callable[[tuple[int, ...]], Tensor]) -> Tensor:
    """Random numbers as the open levels want them. `make` draws with more leading sizes."""
    if any(level.randomness == "error" for level in mode.levels):
        raise RuntimeError(
            f"vmap: {name} is random. Choose randomness='different' or randomness='same'."
        )
    levels = [level for level in mode.levels if level.randomness == "different"]
    result = make(tuple([level.size for level in levels]))
    for level in levels:
        result = cover(result, level)
    return result
