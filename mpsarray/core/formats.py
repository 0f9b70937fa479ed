"""Memory formats: the order in which a new tensor's dimensions lie in memory."""

from __future__ import annotations

import enum
from functools import lru_cache

from mpsarray.backends.strided import Layout, Shape, inverse, is_contiguous, permute_layout
from mpsarray.core.storage import Tensor, on, rebind

Order = tuple[int, ...]
"""Dimensions, from the widest stride to the narrowest."""


class Constant(enum.Enum):
    def __repr__(self) -> str:
        return f"mpsarray.{self.name}"

    __str__ = __repr__


class MemoryFormat(Constant):
    """The order of dimensions in memory."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


_CHANNELS_LAST = {
    MemoryFormat.channels_last: (0, 2, 3, 1),
    MemoryFormat.channels_last_3d: (0, 2, 3, 4, 1),
}


def _channel_order(name: str, memory_format: MemoryFormat | None) -> Order | None:
    if memory_format is not None and not isinstance(memory_format, MemoryFormat):
        raise TypeError(f"{name}: expected a memory_format, got {memory_format!r}")
    return _CHANNELS_LAST.get(memory_format)  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _stride_order(shape: Shape, strides: tuple[int, ...]) -> Order | None:
    """The order that `strides` imply, or None for row-major. Broadcast dimensions stay in place."""
    dims = [d for d, size in enumerate(shape) if size > 1 and strides[d]]
    ranked = sorted(dims, key=lambda d: (-abs(strides[d]), -shape[d]))
    if ranked == dims or 0 in shape:
        return None
    return tuple([ranked.pop(0) if d in dims else d for d in range(len(shape))])


def order_for(name: str, model: Layout, memory_format: MemoryFormat | None) -> Order | None:
    """The order of a new tensor in the shape of `model`, or None for row-major."""
    if memory_format is None or memory_format is MemoryFormat.preserve_format:
        return _stride_order(model.shape, model.strides)
    order = _channel_order(name, memory_format)
    if order is not None and len(order) != len(model.shape):
        raise RuntimeError(
            f"{name}: {memory_format.name} needs a tensor of rank {len(order)}, "
            f"got shape {model.shape}"
        )
    return order


def has_format(name: str, layout: Layout, memory_format: MemoryFormat | None) -> bool:
    """Whether the elements follow one another without gaps, in the order of `memory_format`."""
    order = None if memory_format is None else _channel_order(name, memory_format)
    if order is None:
        return is_contiguous(layout)
    return len(order) == len(layout.shape) and is_contiguous(permute_layout(layout, order))


def nearest_format(layout: Layout) -> MemoryFormat:
    """The format that the strides suggest, gaps aside. In doubt it is the contiguous one."""
    strides = [abs(stride) for stride in layout.strides]
    for memory_format, order in _CHANNELS_LAST.items():
        if len(order) == len(layout.shape) and strides[1] and 0 not in layout.shape:
            span = strides[1]
            for dim in reversed(order):
                if strides[dim] < span or (dim == 0 and span == strides[1]):
                    break
                span = strides[dim] * layout.shape[dim]
            else:
                return memory_format
    return MemoryFormat.contiguous_format


def in_memory_order(tensor: Tensor, order: Order | None) -> Tensor:
    """An alias with its dimensions in `order`, from which to make a dense copy."""
    return tensor if order is None else on(tensor._storage, permute_layout(tensor._layout, order))


def in_logical_order(new: Tensor, order: Order | None) -> Tensor:
    """Undo `in_memory_order` on a new tensor, which does not become a view by it."""
    if order is not None:
        rebind(new, new._storage, permute_layout(new._layout, inverse(order)))
    return new
