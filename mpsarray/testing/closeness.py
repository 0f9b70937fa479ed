"""`assert_close`, as in `torch.testing`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.storage import host
from mpsarray.testing.accuracy import upcast

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
_NUMBER = int | float | complex | np.generic


def _distance(actual: HostArray, expected: HostArray) -> Any:
    """`abs(actual - expected)`, in which integers are neither rounded first nor wrapped."""
    if actual.dtype.kind in "fc" or expected.dtype.kind in "fc":
        return abs(actual - expected)
    return np.asarray(abs(actual.astype(object) - expected.astype(object)), float)


@dataclass(frozen=True)
class _Comparison:
    """What `assert_close` was asked to require."""

    allow_subclasses: bool
    tolerances: tuple[float, float] | None
    equal_nan: bool
    attributes: Sequence[str]

    def faults(self, actual: Any, expected: Any, path: str) -> Iterator[str]:
        """What differs between two values, which may be nested. `path` leads to them."""
        where = path and f"\n\nThe failure occurred for item {path}"
        pair = actual, expected
        if all(isinstance(side, Mapping) for side in pair):
            if odd := actual.keys() ^ expected.keys():
                yield f"Only one of the mappings has the keys {sorted(odd, key=repr)}.{where}"
            else:
                for key in actual:
                    yield from self.faults(actual[key], expected[key], f"{path}[{key!r}]")
        elif all(isinstance(side, Sequence) and not isinstance(side, str) for side in pair):
            if len(actual) != len(expected):
                yield f"The lengths differ: {len(actual)} != {len(expected)}.{where}"
            for index, items in enumerate(zip(actual, expected, strict=False)):
                yield from self.faults(*items, path=f"{path}[{index}]")
        elif actual is None or expected is None:
            if actual is not expected:
                yield f"Only one side is None: {actual!r} and {expected!r}.{where}"
        elif fault := self._leaf_fault(actual, expected):
            yield fault + where

    def _leaf_fault(self, actual: Any, expected: Any) -> str | None:
        pair = actual, expected
        arrays = all(isinstance(side, Tensor | np.ndarray | np.generic) for side in pair)
        numbers = all(isinstance(side, _NUMBER) for side in pair)
        if numbers:
            pair = tuple(side.item() if isinstance(side, np.generic) else side for side in pair)
            arrays = numbers = isinstance(pair[0], bool) == isinstance(pair[1], bool)
        if not arrays or not (self.allow_subclasses or type(actual) is type(expected)):
            names = " with ".join(type(side).__name__ for side in (actual, expected))
            raise TypeError(f"assert_close: cannot compare {names}")
        first, second = (
            side if isinstance(side, Tensor) else sharing("assert_close", np.asarray(side))
            for side in pair
        )
        both_tensors = isinstance(actual, Tensor) and isinstance(expected, Tensor)
        for name in self.attributes:
            ours, theirs = (
                t.stride() if name == "stride" else getattr(t, name) for t in (first, second)
            )
            if ours != theirs and (name != "device" or both_tensors):
                return f"The values for attribute {name!r} do not match: {ours} != {theirs}."
        return self._value_fault(first, second, "Scalars" if numbers else "Tensor-likes")

    def _value_fault(self, first: Tensor, second: Tensor, what: str) -> str | None:
        defaults = [_TOLERANCES.get(t.dtype.to_real(), (0, 0)) for t in (first, second)]
        rtol, atol = self.tolerances or map(max, *defaults)
        actual, expected = (upcast(host(t)).reshape(-1) for t in (first, second))
        same = (actual == expected) | (self.equal_nan & np.isnan(actual) & np.isnan(expected))
        places = np.flatnonzero(~same)
        with np.errstate(all="ignore"):
            distance, size = (
                _distance(actual[places], expected[places]),
                abs(expected[places] * 1.0),
            )
            wrong = ~(np.isfinite(distance) & (distance <= atol + rtol * size))
            errors = {"absolute": distance[wrong], "relative": (distance / size)[wrong]}
        if not wrong.any():
            return None
        count = np.count_nonzero(wrong)
        lines = [
            f"{what} are not {'close' if rtol or atol else 'equal'}!\n",
            f"Mismatched elements: {count} / {actual.size} ({count / actual.size:.1%})",
        ]
        for (kind, error), allowed in zip(errors.items(), (atol, rtol), strict=True):
            worst = places[wrong][error.argmax()]
            index = tuple(map(int, np.unravel_index(worst, first.shape)))
            lines.append(
                f"Greatest {kind} difference: {error.max()} at index {index} (up to {allowed} "
                f"allowed), where {actual[worst]} was expected to be {expected[worst]}"
            )
        return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)`.

    Takes tensors, NumPy arrays and numbers, and sequences and mappings of them. A tensor may be
    compared with an array, on any device. The default tolerances are PyTorch's for the dtype, and
    zero for integers. Every tensor is strided, so `check_layout` always passes.

    >>> mp.testing.assert_close(mp.tensor([0.1]) * 3, mp.tensor([0.3]))
    >>> mp.testing.assert_close({"loss": [1.0, 2.0]}, {"loss": [1.0]})
    Traceback (most recent call last):
    AssertionError: The lengths differ: 2 != 1.
    <BLANKLINE>
    The failure occurred for item ['loss']
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"assert_close: give both rtol and atol or neither, got {rtol=}, {atol=}")
    checked = {"shape": True, "stride": check_stride, "device": check_device, "dtype": check_dtype}
    comparison = _Comparison(
        allow_subclasses,
        None if rtol is None or atol is None else (rtol, atol),
        equal_nan,
        [name for name, wanted in checked.items() if wanted],
    )
    for fault in comparison.faults(actual, expected, ""):
        raise AssertionError(msg(fault) if callable(msg) else fault if msg is None else msg)
