"""Random view ops, each spelled for mpsarray or PyTorch and for NumPy."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.lib.stride_tricks import sliding_window_view


class Step(NamedTuple):
    method: str
    args: tuple
    on_array: object

    def __call__(self, tensor):
        return getattr(tensor, self.method)(*self.args)

    def __repr__(self):
        return f"{self.method}{self.args}"


def indexing(key):
    key = key if isinstance(key, tuple) else (key,)
    return Step("__getitem__", (key,), lambda a: a[key if ... in key else (*key, ...)])


@st.composite
def slices(draw, size, backward=True):
    """A slice that is seldom empty, so that chains of views stay interesting."""
    if not size or draw(st.integers(0, 9)) == 0:
        return draw(st.slices(size).filter(lambda s: backward or (s.step or 1) > 0))
    low = draw(st.integers(0, (size - 1) // 2))
    high = draw(st.integers(max(low + 1, size // 2), size))
    step = draw(st.sampled_from([1, 1, 1, 2, 3, -1, -2] if backward else [1, 1, 2, 3]))
    return slice(low, high, step) if step > 0 else slice(high - 1, low - 1 if low else None, step)


@st.composite
def _factors(draw, count):
    shape = []
    while count > 1 and len(shape) < 3:
        shape.append(draw(st.sampled_from([d for d in range(1, count + 1) if count % d == 0])))
        count //= shape[-1]
    return (*shape, count)


@st.composite
def steps(draw, shape, backward=True):
    """One view op for a tensor of `shape`. `backward` allows negative slice steps."""
    rank = len(shape)
    kinds = ["slice", "slice", "permute", "expand", "unsqueeze", "squeeze", "reshape"]
    kinds += ["index"] * backward + ["narrow", "select", "unfold"] * (rank > 0 and 0 not in shape)
    kinds += ["transpose", "diagonal"] * (rank > 1)
    dims = st.integers(-rank, rank - 1)
    match draw(st.sampled_from(kinds)):
        case "slice":
            return indexing(tuple(draw(slices(size, backward)) for size in shape))
        case "index":
            return indexing(draw(npst.basic_indices(shape, allow_newaxis=True, max_dims=rank + 1)))
        case "permute":
            order = tuple(draw(st.permutations(range(rank))))
            return Step("permute", (order,), lambda a: a.transpose(order))
        case "expand":
            lead = draw(st.sampled_from([(), (), (2,)]))
            sizes = (*lead, *[draw(st.integers(1, 3)) if size == 1 else size for size in shape])
            return Step("expand", (sizes,), lambda a: _writable(np.broadcast_to(a, sizes)))
        case "unsqueeze":
            dim = draw(st.integers(-rank - 1, rank))
            return Step("unsqueeze", (dim,), lambda a: np.expand_dims(a, dim))
        case "squeeze":
            return Step("squeeze", (), np.squeeze)
        case "reshape":
            sizes = draw(_factors(math.prod(shape)))
            return Step("reshape", (sizes,), lambda a: a.reshape(sizes))
        case "narrow":
            dim = draw(dims)
            start = draw(st.integers(0, shape[dim] - 1))
            length = draw(st.integers(1, shape[dim] - start))
            key = (slice(None),) * (dim % rank) + (slice(start, start + length),)
            return Step("narrow", (dim, start, length), indexing(key).on_array)
        case "select":
            dim = draw(dims)
            index = draw(st.integers(-shape[dim], shape[dim] - 1))
            key = (slice(None),) * (dim % rank) + (index,)
            return Step("select", (dim, index), indexing(key).on_array)
        case "unfold":
            dim = draw(dims) % rank
            size, step = draw(st.integers(1, min(3, shape[dim]))), draw(st.integers(1, 3))
            key = (slice(None),) * dim + (slice(None, None, step),)
            return Step(
                "unfold",
                (dim, size, step),
                lambda a: sliding_window_view(a, size, dim, writeable=True)[key],
            )
        case kind:
            first, second = draw(st.permutations(range(rank)))[:2]
            if kind == "transpose":
                return Step("transpose", (first, second), lambda a: a.swapaxes(first, second))
            above = draw(st.integers(-2, 2))
            args = (above, first, second)
            return Step("diagonal", args, lambda a: _writable(a.diagonal(*args)))


def _writable(view):
    view.flags.writeable = True
    return view


def repeats_an_address(array):
    offsets = sum((i * s for i, s in zip(np.indices(array.shape), array.strides, strict=True)), 0)
    return len(np.unique(offsets)) < array.size
