"""Orders in which to read a dataset. They are drawn on the CPU, so none waits for the GPU."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import mpsarray as mp
from mpsarray import Generator, Tensor
from mpsarray.core.storage import host

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T = TypeVar("_T", covariant=True)
_DRAWN_AT_ONCE = 4096
"""Scripts ask for billions of draws with replacement, to mean that there is no end."""


def permutation(count: int, generator: Generator | None) -> list[int]:
    """The numbers below `count`, in an order that is the same on either backend."""
    order: list[int] = mp.randperm(count, generator=generator, device="cpu").tolist()
    return order


def draw_seed(generator: Generator | None) -> int:
    """A seed for a stream of its own, which then takes nothing more from `generator`."""
    return int(mp.randint(2**62, (), generator=generator, device="cpu"))


def take_indices(indices: Any, positions: Iterable[int]) -> list[Any]:
    """The elements of a sequence or a tensor at `positions`, without an op for each."""
    if isinstance(indices, Tensor):
        return list(host(indices)[list(positions)].tolist())
    return [indices[position] for position in positions]


def _check_count(owner: object, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{type(owner).__name__}: {name} must be a positive int, got {value!r}")


def _check_flag(owner: object, name: str, value: Any, error: type[Exception]) -> None:
    if not isinstance(value, bool):
        raise error(f"{type(owner).__name__}: {name} must be a bool, got {value!r}")


class Sampler(Generic[_T]):
    """The base class of samplers. A subclass's `__iter__` yields indices into a dataset."""

    def __iter__(self) -> Iterator[_T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Yields the indices of a dataset in random order, anew in each epoch.

    Args:
        replacement: Draw independently. Otherwise each index comes once before any comes again.
        num_samples: How many to yield, by default the length of the dataset.

    >>> sorted(mp.utils.data.RandomSampler("abc"))
    [0, 1, 2]
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _check_flag(self, "replacement", replacement, TypeError)
        _check_count(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """The number of indices in one pass: by default the length of the dataset."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count, left, generator = len(self.data_source), self.num_samples, self.generator
        if left and not count:
            raise ValueError(f"RandomSampler: cannot draw {left} samples from an empty dataset")
        if generator is None:  # Workers read ahead, which must not shift the model's own draws.
            generator = Generator().manual_seed(draw_seed(None))
        while left:
            if self.replacement:
                shape = (min(left, _DRAWN_AT_ONCE),)
                drawn = mp.randint(count, shape, generator=generator, device="cpu").tolist()
            else:
                drawn = permutation(count, generator)[:left]
            left -= len(drawn)
            yield from drawn

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        yield from take_indices(self.indices, permutation(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices at random, each in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count(self, "num_samples", num_samples)
        _check_flag(self, "replacement", replacement, ValueError)
        self.weights = mp.as_tensor(weights, dtype=mp.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler: expected a vector, got shape {tuple(self.weights.shape)}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(len(self), self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Lists of what `sampler` yields. With `drop_last`, a short one at the end is left out."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _check_count(self, "batch_size", batch_size)
        _check_flag(self, "drop_last", drop_last, ValueError)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(items, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)
