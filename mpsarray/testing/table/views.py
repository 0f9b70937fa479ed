"""Views, copies, casts and lerp."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Reject, Row, ones
from mpsarray.testing.sampler import Sampler


def _tensor(s: Sampler) -> HostArray:
    return s.tensor()


def _same(x: HostArray, *_: Any, **__: Any) -> HostArray:
    return x


def _reshaped(s: Sampler) -> tuple[HostArray, list[int]]:
    x = s.tensor()
    shape = [x.shape[dim] for dim in s.dims(x, x.ndim)]
    cut = s.integer(0, len(shape))
    return x, [*shape[:cut], -1 if x.size and s.flag() else math.prod(shape[cut:])]


def _reshaped_as(s: Sampler) -> tuple[HostArray, HostArray]:
    x, shape = _reshaped(s)
    return x, s.mask(x.reshape(shape).shape)


def _expanded(s: Sampler) -> tuple[HostArray, tuple[int, ...]]:
    shape = s.shape()
    return s.tensor(s.broadcasts_to(shape)), shape


def _expanded_as(s: Sampler) -> tuple[HostArray, HostArray]:
    x, shape = _expanded(s)
    return x, s.mask(shape)


def _flattened(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1))
    return (x, *sorted(s.dims(x, 2), key=lambda dim: dim % x.ndim)) if s.flag() else (x,)


def _flatten(x: HostArray, start: int = 0, end: int = -1) -> HostArray:
    start, stop = start % x.ndim, end % x.ndim + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def _unflattened(s: Sampler) -> tuple[Any, ...]:
    before, parts = s.shape(0, 1), s.shape(1, 2, empty=False)
    return s.tensor((*before, math.prod(parts), 2)), -2, (s.choice(-1, parts[0]), *parts[1:])


def _with_dims(s: Sampler, count: int) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1))
    return x, *[s.dim(x) for _ in range(count)]


def _permuted(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor()
    return x, s.dims(x, x.ndim)


def _moved(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1))
    source = s.dims(x)
    return x, source, s.dims(x, len(source))


def _squeezed(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor([s.choice(1, size) for size in s.shape(1)])
    return x, *s.choice((), (s.dim(x),), (s.dims(x),))


def _squeeze(x: HostArray, dims: Any = None) -> HostArray:
    chosen = range(x.ndim) if dims is None else np.atleast_1d(dims)
    return x.squeeze(tuple(dim for dim in chosen if x.shape[dim] == 1))


def _narrowed(s: Sampler) -> tuple[Any, ...]:
    x, dim = _with_dims(s, 1)
    start = s.integer(0, x.shape[dim])
    return x, dim, start, s.integer(0, x.shape[dim] - start)


def _selected(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1, empty=False))
    dim = s.dim(x)
    return x, dim, s.integer(-x.shape[dim], x.shape[dim] - 1)


def _unfolded(s: Sampler) -> tuple[Any, ...]:
    x, dim = _with_dims(s, 1)
    return x, dim, s.integer(0, x.shape[dim]), s.integer(1, 3)


def _unfold(x: HostArray, dim: int, size: int, step: int) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return windows[(slice(None),) * (dim % x.ndim) + (slice(None, None, step),)]


def _diagonal(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(2))
    return x, s.integer(-3, 3), *s.dims(x, 2)


def _strided(s: Sampler) -> tuple[Any, ...]:
    size = s.shape(0, 2)
    return s.tensor((8, 6)), size, [s.integer(0, 3) for _ in size], s.integer(0, 5)


def _as_strided(x: HostArray, size: Any, stride: list[int], offset: int) -> Any:
    steps = [step * x.itemsize for step in stride]
    return np.lib.stride_tricks.as_strided(x.ravel()[offset:], size, steps)


def _view(name: str, sample: Any, reference: Any, *rejects: Reject, **options: Any) -> Row:
    return Row(name, sample, reference, view=True, rejects=rejects, special=None, **options)


_M = ones(2, 3)
_VIEWS = [
    _view(
        "Tensor.view",
        _reshaped,
        np.reshape,
        Reject((_M, 4), RuntimeError, "view: .*4"),
        layouts=False,
    ),
    _view(
        "Tensor.view",
        lambda s: (s.tensor((2, 3, 16)), s.any_dtype("ui")),
        np.ndarray.view,
        layouts=False,
        widen=False,
    ),
    _view("Tensor.view_as", _reshaped_as, lambda x, y: x.reshape(y.shape), layouts=False),
    _view("reshape", _reshaped, np.reshape, Reject((_M, (-1, -1)), RuntimeError, "reshape: ")),
    _view("Tensor.reshape_as", _reshaped_as, lambda x, y: x.reshape(y.shape)),
    _view("flatten", _flattened, _flatten, Reject((_M, 1, 0), RuntimeError, "flatten: ")),
    _view(
        "unflatten",
        _unflattened,
        lambda x, _, sizes: x.reshape(
            *x.shape[:-2], x.shape[-2] // math.prod(sizes[1:]), *sizes[1:], 2
        ),
    ),
    _view("permute", _permuted, np.transpose, Reject((_M, (0, 0)), RuntimeError, "permute: ")),
    _view(
        "transpose",
        lambda s: _with_dims(s, 2),
        np.swapaxes,
        Reject((_M, 0, 2), IndexError, "transpose: .*2"),
        aliases=["swapaxes", "swapdims"],
    ),
    _view(
        "t",
        lambda s: s.tensor(s.shape(0, 2)),
        np.transpose,
        Reject(ones(1, 2, 3), RuntimeError, "t: "),
    ),
    _view("Tensor.T", _tensor, np.transpose),
    _view(
        "Tensor.mT",
        lambda s: s.tensor(s.shape(2)),
        np.matrix_transpose,
        Reject(ones(2), RuntimeError, "mT: "),
    ),
    _view(
        "movedim",
        _moved,
        np.moveaxis,
        Reject((_M, (0, 1), (0,)), RuntimeError, "movedim: "),
        aliases=["moveaxis"],
    ),
    _view(
        "broadcast_to",
        _expanded,
        np.broadcast_to,
        Reject((_M, (3, 3)), RuntimeError, r"\(3, 3\)"),
        aliases=["Tensor.expand"],
    ),
    _view("Tensor.expand_as", _expanded_as, lambda x, y: np.broadcast_to(x, y.shape)),
    _view("squeeze", _squeezed, _squeeze, Reject((_M, 2), IndexError, "squeeze: ")),
    _view(
        "unsqueeze",
        lambda s: (x := s.tensor(), s.dim(x.ndim + 1)),
        np.expand_dims,
        Reject((_M, 3), IndexError, "unsqueeze: "),
    ),
    _view(
        "narrow",
        _narrowed,
        lambda x, dim, start, n: x.take(np.arange(start, start + n), dim),
        Reject((_M, 1, 2, 2), RuntimeError, "narrow: "),
    ),
    _view(
        "select",
        _selected,
        lambda x, dim, index: x.take(index, dim),
        Reject((_M, 0, 2), IndexError, "select: 2"),
    ),
    _view("Tensor.unfold", _unfolded, _unfold, Reject((_M, 0, 1, 0), RuntimeError, "unfold: ")),
    _view("diagonal", _diagonal, np.diagonal, Reject((_M, 0, 1, 1), RuntimeError, "diagonal: ")),
    _view(
        "as_strided",
        _strided,
        _as_strided,
        Reject((_M, (7,), (1,)), RuntimeError, "as_strided: "),
        layouts=False,
    ),
]


def _castable(s: Sampler, shape: tuple[int, ...] | None = None) -> HostArray:
    """Values that every dtype can hold, since a cast out of range has no defined result."""
    return s.tensor(shape, 0, 100, special=False)


def _cast(x: HostArray, dtype: Any) -> HostArray:
    return (x if np.dtype(dtype).kind in "bc" else x.real).astype(dtype)


def _shorthand(name: str, dtype: mp.dtype) -> Row:
    return _view(f"Tensor.{name}", _castable, lambda x: _cast(x, dtype.host))


def _copied(s: Sampler) -> tuple[HostArray, HostArray]:
    shape = s.shape()
    return s.tensor(shape, dtype=s.choice(s.dtype, s.any_dtype())), _castable(
        s, s.broadcasts_to(shape)
    )


_SHORTHANDS = {
    "bool": mp.bool, "byte": mp.uint8, "char": mp.int8, "short": mp.int16, "int": mp.int32,
    "long": mp.int64, "half": mp.float16, "bfloat16": mp.bfloat16, "float": mp.float32,
    "double": mp.float64, "cfloat": mp.complex64, "cdouble": mp.complex128,
}  # fmt: skip
_NO_GPU = Differs("absent", "PyTorch needs a GPU for it")
_CONVERSIONS = [
    Row("clone", _tensor, _same, special="extreme", large=True),
    _view("Tensor.contiguous", _tensor, _same, large=True),
    _view("Tensor.cpu", _tensor, _same),
    _view("Tensor.cuda", _tensor, _same, differs=[_NO_GPU]),
    _view("Tensor.pin_memory", _tensor, _same, differs=[_NO_GPU]),
    _view(
        "Tensor.to",
        lambda s: Call(_castable(s), s.any_dtype(), **s.some(copy=True)),
        lambda x, dtype, copy=False: _cast(x, dtype),
        Reject((_M, "tpu"), RuntimeError, "tpu"),
    ),
    _view(
        "Tensor.type_as",
        lambda s: (_castable(s), s.tensor(dtype=s.any_dtype())),
        lambda x, y: _cast(x, y.dtype),
        widen=False,
    ),
    *[_shorthand(name, dtype) for name, dtype in _SHORTHANDS.items()],
    Row(
        "Tensor.copy_",
        _copied,
        lambda x, y: np.copyto(x, _cast(y, x.dtype)),
        widen=False,
        special=None,
        large=True,
        rejects=[Reject((_M, ones(2)), RuntimeError, "copy_: ")],
    ),
    Row(
        "Tensor.fill_",
        lambda s: (s.tensor(), s.choice(s.scalar(), s.tensor(()))),
        np.copyto,
        rejects=[Reject((_M, ones(3)), RuntimeError, "fill_: ")],
        widen=False,
    ),
    Row("Tensor.zero_", _tensor, np.zeros_like),
]


def _blended(s: Sampler) -> tuple[Any, ...]:
    start, end = s.broadcastable(2, special=False)
    return start, end, s.operand(np.broadcast_shapes(start.shape, end.shape), -1, 2)


def _lerp(start: HostArray, end: HostArray, weight: Any) -> Any:
    span = end - start
    return np.where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


_LERP = Row(
    "lerp", _blended, _lerp, "fc", 2, large=True,
    scale=lambda start, end, weight: (abs(start) + abs(end)) * (1 + abs(weight)),
    rejects=[Reject((_M, ones(2), 0.5), RuntimeError, r"lerp: .*\(2,\)")],
)  # fmt: skip

ROWS = [*_VIEWS, *_CONVERSIONS, _LERP]
