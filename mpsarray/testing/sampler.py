"""Draws the arguments of an op from a seeded generator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import ml_dtypes
import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.dtypes import DType
from mpsarray.testing.rows import Special

Mode = Literal["plain", "special", "smooth", "typical", "large"]
"""A typical sample is smooth and avoids 0-d tensors, for which a GPU builds other kernels."""
_T = TypeVar("_T")
_SIZES = (1, 2, 2, 3, 3, 4, 5, 7)


def special_values(dtype: DType, extreme: bool) -> HostArray:
    """The values of `dtype` on which ops go wrong. Complex infinities have no agreed arithmetic."""
    values: list[Any] = [0, 1]
    if dtype.kind == "f":
        values += [-0.0, -1, math.nan, math.inf, -math.inf]
        info = ml_dtypes.finfo(dtype.host)  # type: ignore[no-untyped-call]
        values += [info.max, info.min, info.tiny, -info.tiny, info.eps] if extreme else []
    elif dtype.category == 1 and extreme:
        values += dtypes.INTEGER_RANGE[dtype]
    return np.array(values, dtype.host)


class Sampler:
    """What a row's sample function draws from. Arrays are NumPy's, and become tensors."""

    def __init__(
        self, dtype: DType, seed: Sequence[int], mode: Mode = "plain", special: Special = None
    ) -> None:
        self.dtype = dtype
        """The dtype under test."""
        self.rng = np.random.default_rng(seed)
        self.special = special
        self.large, self._typical = mode == "large", mode == "typical"
        self.smooth = mode in ("smooth", "typical")
        """Whether finite differences will be taken, so that ties and kinks are to be avoided."""
        self._coarse = not self.smooth and self.flag(0.25)

    def flag(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def integer(self, low: int, high: int) -> int:
        """An int from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options: _T) -> _T:
        return options[self.integer(0, len(options) - 1)]

    def some(self, **options: Any) -> dict[str, Any]:
        """A random subset of these keyword arguments, so that the defaults are tested too."""
        return {name: value for name, value in options.items() if self.flag()}

    def any_dtype(self, kinds: str = "buifc") -> DType:
        return self.choice(*[dtype for dtype in dtypes.ALL if dtype.kind in kinds])

    def size(self, empty: bool = True) -> int:
        """The length of one dimension."""
        return 0 if empty and not self.smooth and self.flag(0.06) else self.choice(*_SIZES)

    def shape(self, min_rank: int = 0, max_rank: int = 4, *, empty: bool = True) -> Shape:
        """A small shape, which may be 0-d or empty."""
        if self.large:
            rank = min(max(3, min_rank), max_rank)
            side = math.ceil(2 ** (18 / rank))
            return tuple(side + self.integer(0, 3) for _ in range(rank))
        rank = min(max(self.choice(0, 1, 1, 2, 2, 2, 3, 3, 4), min_rank, self._typical), max_rank)
        return tuple(self.size(empty) for _ in range(rank))

    def broadcasts_to(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`, often `shape` itself."""
        if self._typical or self.flag():
            return shape
        return tuple(1 if self.flag(0.3) else n for n in shape[self.integer(0, len(shape)) :])

    def dim(self, of: HostArray | int) -> int:
        """A dimension, maybe negative, of an array or a rank. A 0-d array has 0 and -1."""
        rank = max(of if isinstance(of, int) else of.ndim, 1)
        return self.integer(-rank, rank - 1)

    def dims(self, of: HostArray | int, count: int | None = None) -> tuple[int, ...]:
        """Distinct dimensions in any order, some negative: `count` of them, or at least one."""
        rank = of if isinstance(of, int) else of.ndim
        chosen = self.rng.permutation(rank)[
            : self.integer(1, rank or 1) if count is None else count
        ]
        return tuple(int(dim) - rank * self.flag(0.3) for dim in chosen)

    def scalar(self, low: float = -4, high: float = 4, *, dtype: DType | None = None) -> Any:
        """A Python number of the kind of `dtype`, which every dtype of that kind holds exactly."""
        kind = (dtype or self.dtype).kind
        if kind in "bui":
            value = self.integer(
                max(math.ceil(low), 0) if kind != "i" else math.ceil(low), int(high)
            )
            return bool(value % 2) if kind == "b" else value
        real, imaginary = (self.integer(math.ceil(low * 8), int(high * 8)) / 8 for _ in range(2))
        return complex(real, imaginary) if kind == "c" else real

    def tensor(
        self,
        shape: Sequence[int] | None = None,
        low: float | None = None,
        high: float | None = None,
        *,
        dtype: DType | None = None,
        nonzero: bool = False,
        distinct: bool = False,
        special: bool = True,
    ) -> HostArray:
        """Values from `low` to `high`, by default within 4 of zero, or 9 for integers.

        Some samples have many ties, or repeat along a dimension, unless `distinct` (which, for
        integers, may exceed `high`). Special floats ignore the range, unless `special` is False.
        """
        shape, dtype = self.shape() if shape is None else tuple(shape), dtype or self.dtype
        bounded, reach = low is not None or high is not None, 4 if dtype.category > 1 else 9
        low, high = -reach if low is None else low, reach if high is None else high
        if dtype.category < 2:
            least, most = dtypes.INTEGER_RANGE.get(dtype, (0, 1))
            low, high = (min(max(end, least), most) for end in (math.ceil(low), math.floor(high)))
        values = self._reals(shape, low, high, dtype, distinct)
        if dtype.is_complex:
            values = values + 1j * self._reals(shape, low, high, dtype, distinct)
        array = np.array(values).astype(dtype.host)
        if self.special and special and not distinct and (dtype.category > 1 or not bounded):
            odd = self.rng.choice(special_values(dtype, self.special == "extreme"), shape)
            array = np.where(self.rng.random(shape) < self.choice(0.1, 0.6), odd, array)
        if nonzero:
            array[array == 0] = high or low
        if array.size > 1 and not (self.smooth or distinct) and self.flag(0.15):
            array[...] = array.take([0], self.dim(array))
        return array

    def _reals(self, shape: Shape, low: Any, high: Any, dtype: DType, distinct: bool) -> Any:
        if distinct:
            ranks = self.rng.permutation(math.prod(shape)).reshape(shape)
            if dtype.category < 2:
                return low + ranks
            return low + (high - low) * (ranks + self.rng.uniform(0.4, 0.6)) / max(ranks.size, 1)
        if dtype.category < 2:
            return self.rng.integers(low, high, shape, dtype.host, endpoint=True)
        values = self.rng.uniform(low, high, shape)
        halves = np.round(values * 2) / 2 + 0.0
        return np.where(self._coarse & (low < halves) & (halves < high), halves, values)

    def broadcastable(self, count: int = 2, *args: Any, **kwargs: Any) -> tuple[HostArray, ...]:
        """`count` tensors that broadcast together. The other arguments are `tensor`'s."""
        shape = self.shape()
        shapes = [shape if self.large else self.broadcasts_to(shape) for _ in range(count)]
        return tuple(self.tensor(each, *args, **kwargs) for each in shapes)

    def operand(self, shape: Shape, low: float = -4, high: float = 4) -> Any:
        """A tensor that broadcasts to `shape`, or sometimes a Python number."""
        if self.flag(0.25):
            return self.scalar(low, high)
        return self.tensor(self.broadcasts_to(shape), low, high)

    def mask(self, shape: Sequence[int]) -> HostArray:
        return np.array(self.rng.random(tuple(shape)) < 0.5)

    def index(
        self, shape: Sequence[int], size: int, *, negative: bool = False, unique: bool = False
    ) -> HostArray:
        """Indices, in int64, into a dimension of `size`."""
        picked = self.rng.choice(size, math.prod(shape), replace=not unique).reshape(shape)
        return np.array(picked - size * (negative & self.mask(shape)), np.int64)

    def matrix(self, shape: Sequence[int], *, positive: bool = False) -> HostArray:
        """Matrices whose singular values lie apart, from 1 to 3. `positive`: Hermitian definite."""
        *batch, rows, columns = shape
        rank = min(rows, columns)

        def basis(size: int) -> HostArray:
            real, imaginary = self.rng.normal(size=(2, *batch, size, rank))
            return np.linalg.qr(real + 1j * imaginary if self.dtype.is_complex else real).Q

        left = basis(rows)
        spectrum = 1 + 2 * (np.arange(rank) + self.rng.uniform(0.3, 0.7, rank)) / max(rank, 1)
        values = (left * spectrum) @ (left if positive else basis(columns)).conj().mT
        return self.given((values + values.conj().mT) / 2 if positive else values)

    def given(self, values: Any, dtype: DType | None = None) -> HostArray:
        """A tensor of these values, in the dtype under test."""
        return np.array(values).astype((dtype or self.dtype).host)
