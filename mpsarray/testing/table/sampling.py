"""Random draws. A row checks their range; `tests/test_sampling.py` checks their distributions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.creation import bad_sizes, sized


def _drawn(
    name: str, sample: Function, kinds: str, holds: Function, *rejects: Reject, **options: Any
) -> Row:
    return Row(
        name,
        sample,
        None,
        kinds,
        holds=holds,
        random=True,
        special=None,
        rejects=rejects,
        **options,
    )


def _within(result: HostArray, low: float = 0, high: float = 1) -> Any:
    parts = np.array([result.real, result.imag] if result.dtype.kind == "c" else result)
    return (low <= parts) & (parts < high)


def _in_unit(result: HostArray, *args: Any, **kwargs: Any) -> Any:
    return _within(result)


def _near_zero(result: HostArray, *args: Any, **kwargs: Any) -> Any:
    return abs(result) < 7


def _whole(result: HostArray, low: int, high: int) -> Any:
    return _within(result, low, high) & (result % 1 == 0)


def _limits(s: Sampler) -> tuple[int, int]:
    low = int(s.scalar(-9, 9))
    return low, low + (1 if s.dtype is mp.bool else s.integer(1, 9))


def _chances(s: Sampler) -> HostArray:
    chances = s.tensor(None, 0, 1)
    return s.given(np.where(s.mask(chances.shape) & (not s.smooth), chances > 0.5, chances))


def _tossed(result: HostArray, p: Any) -> Any:
    return ((result == 1) & (p > 0)) | ((result == 0) & (p < 1))


def _weighted(s: Sampler) -> Call:
    shape = s.shape(1, 2, empty=False)
    weights, replacement = s.tensor(shape, 0.5, 4), s.flag()
    kept = s.integer(1, shape[-1])
    weights = s.given(weights * s.rng.permutation(np.arange(shape[-1]) < kept))
    return Call(weights, s.integer(1, 9 if replacement else kept), replacement)


def _picked(result: HostArray, weights: HostArray, count: int, replacement: bool) -> Any:
    distinct = replacement or np.diff(np.sort(result)).all()
    return distinct and result.shape[-1] == count and np.take_along_axis(weights, result, -1).all()


_NOT_FLOAT = Call(2, dtype=mp.int64)
_JUMPS = [Differs("slope", "A draw passes no gradient to its parameters")]

ROWS = [
    _drawn(
        "rand",
        sized,
        "fc",
        _in_unit,
        *bad_sizes("rand"),
        Reject(_NOT_FLOAT, NotImplementedError, "rand: "),
    ),
    _drawn(
        "randn",
        sized,
        "fc",
        _near_zero,
        *bad_sizes("randn"),
        Reject(_NOT_FLOAT, NotImplementedError, "randn: "),
    ),
    _drawn("rand_like", lambda s: s.tensor(), "fc", _in_unit),
    _drawn("randn_like", lambda s: s.tensor(), "fc", _near_zero),
    _drawn(
        "randint",
        lambda s: Call(*_limits(s), s.shape(), dtype=s.dtype),
        "buif",
        lambda result, low, high, shape, dtype: _whole(result, low, high),
        Reject((3, 3, (2,)), RuntimeError, r"randint: \[3, 3\) is empty"),
        Reject(Call(257, (2,), dtype=mp.uint8), RuntimeError, "randint: .* out of bounds"),
        Reject(Call(-1, 3, (2,), dtype=mp.uint8), RuntimeError, "randint: .* out of bounds"),
        Reject(Call(10**5, (2,), dtype=mp.float16), RuntimeError, "randint: .* out of bounds"),
        Reject((0, 9, 2), TypeError, "randint: size"),
        Reject((0, 9.5, (2,)), TypeError, "randint: expected an int"),
    ),
    _drawn(
        "randint_like",
        lambda s: (s.tensor(), *_limits(s)),
        "buif",
        lambda result, x, *limits: _whole(result, *limits),
    ),
    _drawn(
        "randperm",
        lambda s: Call(s.integer(0, 99), dtype=s.dtype),
        "uif",
        lambda result, n, dtype: np.sort(result) == np.arange(n),
        Reject(-1, RuntimeError, "randperm: .* negative"),
        Reject(Call(257, dtype=mp.uint8), RuntimeError, "randperm: .* 256"),
        Reject(Call(2050, dtype=mp.float16), RuntimeError, "randperm: .* 2049"),
    ),
    _drawn(
        "normal",
        lambda s: s.broadcastable(2, 0.5, 3),
        "f",
        lambda result, mean, std: abs(result - mean) < 7 * std,
        Reject((ones(2), -ones(2)), RuntimeError, "normal: std .* -1"),
        Reject((ones(2), math.nan), RuntimeError, "normal: std .* nan"),
        Reject((ones(2), ones(3)), RuntimeError, "normal: .* broadcast"),
        Reject((0.0, 1.0), TypeError, "normal: expected a tensor"),
        differs=_JUMPS,
    ),
    _drawn(
        "Tensor.normal_",
        lambda s: (s.tensor(), s.scalar(dtype=mp.float32), 0.01),
        "fc",
        lambda result, x, mean, std: _within(result, mean - 0.1, mean + 0.1),
        Reject((ones(2), 0, -1), RuntimeError, "normal_: std .* -1"),
    ),
    _drawn(
        "Tensor.uniform_",
        lambda s: (s.tensor(), s.integer(-9, 0), s.integer(1, 9)),
        "fc",
        lambda result, x, *limits: _within(result, *limits),
        Reject((ones(2), 2, 1), RuntimeError, r"uniform_: \[2, 1\)"),
        Reject((ones(2), 0, math.inf), RuntimeError, "uniform_: .*inf"),
        Reject((ones(2), -3e38, 3e38), RuntimeError, "uniform_: .* no range"),
    ),
    _drawn(
        "Tensor.random_",
        lambda s: (s.tensor(), *_limits(s)),
        "buif",
        lambda result, x, *limits: _whole(result, *limits),
        Reject((ones(2), 5, 5), RuntimeError, "random_: .* empty"),
    ),
    _drawn(
        "Tensor.exponential_",
        lambda s: (s.tensor(), s.choice(0.5, 1, 30)),
        "f",
        lambda result, x, rate: (result > 0) & (result * rate < 30),
        Reject((ones(2), 0), RuntimeError, "exponential_: expected a positive rate"),
    ),
    _drawn(
        "bernoulli",
        _chances,
        "f",
        _tossed,
        Reject(2 * ones(2), RuntimeError, "bernoulli: p .* 2"),
        Reject(math.nan * ones(2), RuntimeError, "bernoulli: p .* nan"),
    ),
    _drawn(
        "Tensor.bernoulli_",
        lambda s: (s.tensor(), s.choice(0, 0.3, 1)),
        "buif",
        lambda result, x, p: _tossed(result, p),
        Reject((ones(2), -0.1), RuntimeError, "bernoulli_: p .* -0.1"),
        Reject((ones(2), ones(3)), RuntimeError, "bernoulli_: .* broadcast"),
    ),
    _drawn(
        "multinomial",
        _weighted,
        "f",
        _picked,
        Reject((0 * ones(2, 3), 1), RuntimeError, "multinomial: weights"),
        Reject((np.array([2, -1], np.float32), 1), RuntimeError, "multinomial: .* -1"),
        Reject((np.array([2, math.nan], np.float32), 2, True), RuntimeError, "multinomial: .* nan"),
        Reject((np.array([2, math.inf], np.float32), 1), RuntimeError, "multinomial: .*inf"),
        Reject((ones(2), 3), RuntimeError, "multinomial: cannot draw 3 of 2"),
        Reject((ones(2), 0), RuntimeError, "multinomial: cannot draw 0"),
        Reject((ones(1, 1, 2), 1), RuntimeError, "multinomial: expected a vector"),
    ),
]
