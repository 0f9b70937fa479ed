"""Joining, cutting, repeating and rearranging."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Reject, Row, ones
from mpsarray.testing.sampler import Sampler

_M, _V, _ONE = ones(2, 3), ones(3), ones()


def _deep(s: Sampler, rank: int = 1) -> HostArray:
    return s.tensor(s.shape(rank))


def _pieces(s: Sampler, shape: tuple[int, ...], dim: int | None) -> list[HostArray]:
    """Tensors of `shape` but for `dim`, some of them bool so that they are promoted."""
    pieces = [s.tensor(shape)]
    for _ in range(s.integer(0, 3)):
        sizes = list(shape)
        if dim is not None:
            sizes[dim] = s.size()
        pieces.append(s.mask(sizes) if s.flag(0.15) else s.tensor(sizes))
    return pieces


def _joined(s: Sampler) -> tuple[Any, ...]:
    shape = s.shape(1)
    dim = s.dim(len(shape))
    return _pieces(s, shape, dim), dim


def _cuts(s: Sampler, size: int) -> list[int]:
    return sorted(s.integer(0, size) for _ in range(s.integer(0, 3)))


def _split_sample(s: Sampler) -> tuple[Any, ...]:
    x = _deep(s)
    dim = s.dim(x)
    sizes = np.diff([0, *_cuts(s, x.shape[dim]), x.shape[dim]]).tolist()
    return x, s.choice(sizes, s.integer(1, 4)), dim


def _split(x: HostArray, sizes: Any, dim: int) -> Any:
    cuts = range(sizes, x.shape[dim], sizes) if type(sizes) is int else np.cumsum(sizes)[:-1]
    return np.split(x, list(cuts), dim)


def _chunk(x: HostArray, count: int, dim: int) -> Any:
    return _split(x, int(np.ceil(x.shape[dim] / count)), dim) if x.shape[dim] else [x] * count


def _rolled(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor()
    dims = [s.dim(x) for _ in range(s.integer(0, 3) if x.ndim else 0)]
    return (x, [s.integer(-9, 9) for _ in dims], dims) if dims else (x, s.integer(-9, 9))


def _counts(s: Sampler, length: int) -> list[int]:
    return [s.choice(0, 1, 1, 1, 2, 2, 2, 3) for _ in range(length)]


def _interleaved(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor()
    dim = s.dim(x) if x.ndim and s.flag(0.7) else None
    each = np.array(_counts(s, x.size if dim is None else x.shape[dim]), np.int64)
    return x, s.choice(s.integer(0, 3), np.array([2]), each, each), dim


def _embedded(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1, 3))
    return x, s.integer(-2, 2), *s.dims(x.ndim + 1, 2)


def _diag_embed(x: HostArray, offset: int, dim1: int, dim2: int) -> HostArray:
    side, steps = x.shape[-1] + abs(offset), np.arange(x.shape[-1])
    result = np.zeros((*x.shape[:-1], side, side), x.dtype)
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = x
    return np.moveaxis(result, (-2, -1), (dim1, dim2))


def _diagonal_sample(s: Sampler) -> tuple[Any, ...]:
    shape = s.choice((s.size(),) * 3, s.shape(2, 2), (s.integer(3, 12), s.integer(1, 3)))
    return s.tensor(shape), s.scalar(), s.flag()


def _refused(name: str, *calls: Any, error: type[Exception] = RuntimeError) -> list[Reject]:
    return [Reject(call, error, f"{name}: ") for call in calls]


_cutter = partial(Row, view=True)

ROWS = [
    Row(
        "cat", _joined, np.concatenate, aliases=["concat", "concatenate"], large=True,
        rejects=[
            *_refused("cat", Call([_M, _V]), Call([_M, ones(2, 2)]), Call([_ONE, _ONE])),
            *_refused("cat", Call([]), error=ValueError),
            *_refused("cat", _M, Call([_M, 1]), error=TypeError),
            *_refused("cat", ([_M, _M], 2), error=IndexError),
        ],
    ),
    Row("cat", lambda s: Call([s.tensor((0,)), _deep(s, 2)], axis=-1), lambda xs, axis: xs[1]),
    Row(
        "stack", lambda s: (_pieces(s, shape := s.shape(), None), s.dim(len(shape) + 1)), np.stack,
        large=True, rejects=_refused("stack", Call([]), Call([_M, _V])),
    ),
    Row(
        "hstack",
        lambda s: Call(_pieces(s, shape := s.shape(), min(len(shape), 2) - 1 if shape else None)),
        np.hstack, rejects=_refused("hstack", Call([]), Call([_M, _V])),
    ),
    Row(
        "vstack", lambda s: Call(_pieces(s, shape := s.shape(), 0 if shape[1:] else None)),
        np.vstack, rejects=_refused("vstack", Call([]), Call([_M, ones(2)])),
    ),
    _cutter(
        "split", _split_sample, _split,
        rejects=_refused("split", (_V, 0), (_V, -1), (_V, [1, 1]), (_V, [4, -1]), (_ONE, 1)),
    ),
    _cutter(
        "chunk", lambda s: (x := _deep(s), s.integer(1, 5), s.dim(x)), _chunk,
        rejects=_refused("chunk", (_V, 0), (_ONE, 1)),
    ),
    _cutter(
        "tensor_split",
        lambda s: (x := _deep(s), s.choice(s.integer(1, 5), _cuts(s, 6), [3, 1, -1]), s.dim(x)),
        np.array_split, rejects=_refused("tensor_split", (_V, 0), (_ONE, 1), (_V, _V)),
    ),
    _cutter(
        "unbind", lambda s: (x := _deep(s), s.dim(x)), lambda x, dim: np.unstack(x, axis=dim),
        rejects=_refused("unbind", _ONE, (_V, 1), error=IndexError),
    ),
    Row(
        "broadcast_shapes", lambda s: tuple(x.shape for x in s.broadcastable(3)),
        np.broadcast_shapes, "b",
        rejects=[
            *_refused("broadcast_shapes", ((2,), (3,))),
            *_refused("broadcast_shapes", Call((-1,)), error=ValueError),
        ],
    ),
    Row(
        "broadcast_tensors", lambda s: s.broadcastable(3), np.broadcast_arrays, view=True,
        rejects=_refused("broadcast_tensors", (_M, ones(2))),
    ),
    *[
        Row(name, lambda s: s.broadcastable(s.integer(1, 2)), getattr(np, name), view=True)
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ],
    Row("ravel", lambda s: s.tensor(), np.ravel, view=True),
    Row(
        "flip", lambda s: (x := s.tensor(), s.dims(x)), np.flip, large=True,
        rejects=_refused("flip", (_M, (0, -2))),
    ),
    Row("fliplr", partial(_deep, rank=2), np.fliplr, rejects=_refused("fliplr", _V)),
    Row("flipud", _deep, np.flipud, rejects=_refused("flipud", _ONE)),
    Row(
        "rot90", lambda s: (x := _deep(s, 2), s.integer(-5, 5), s.dims(x, 2)), np.rot90,
        rejects=_refused("rot90", _V, (_M, 1, (0, 0)), (_M, 1, (0,))),
    ),
    Row("roll", _rolled, np.roll, rejects=_refused("roll", (_M, (1, 2)), (_M, 1, (0, 1)))),
    Row(
        "Tensor.repeat", lambda s: (x := s.tensor(), _counts(s, x.ndim + s.integer(0, 1))), np.tile,
        rejects=_refused("repeat", (_M, 2), (_M, -1, 1), (_M, 2**40, 2**40)),
    ),
    Row("tile", lambda s: (s.tensor(), _counts(s, s.integer(0, 3))), np.tile),
    Row(
        "repeat_interleave", _interleaved, np.repeat,
        rejects=_refused(
            "repeat_interleave",
            *[(_M, np.array(counts), 0) for counts in ([1, -1], [1, 1, 1], [[1, 1]], [1.0, 1.0])],
            (_M, -1),
            Call(_M, 2, output_size=3),
        ),
    ),
    Row(
        "repeat_interleave", lambda s: np.array(_counts(s, s.size()), s.choice("i4", "i8")),
        lambda counts: np.repeat(np.arange(len(counts)), counts), "b",
    ),
    *[
        Row(
            name, lambda s: (_deep(s, 2), s.choice(s.integer(-3, 3), 0, 40, -40)),
            getattr(np, name), large=True, rejects=_refused(name, _V),
        )
        for name in ("tril", "triu")
    ],
    Row(
        "diag", lambda s: (s.tensor(s.shape(1, 2)), s.integer(-2, 2)), np.diag,
        rejects=_refused("diag", _ONE, ones(2, 2, 2)),
    ),
    Row(
        "diag_embed", _embedded, _diag_embed,
        rejects=_refused("diag_embed", (_V, 0, 1, 1), (_V, 2**40)),
    ),
    Row(
        "Tensor.fill_diagonal_", _diagonal_sample, np.fill_diagonal,
        rejects=_refused("fill_diagonal_", (_V, 1), (ones(2, 2, 3), 1)),
    ),
]  # fmt: skip
