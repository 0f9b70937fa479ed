"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import expect
from mpsarray.utils.data.sampler import permutation, take_indices

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_T = TypeVar("_T", covariant=True)


class Dataset(Generic[_T]):
    """The base class of indexed datasets. A subclass defines `__getitem__`, and usually `__len__`.

    If it defines `__getitems__`, a loader asks that for the list of a batch's samples.

    >>> class Squares(mp.utils.data.Dataset):
    ...     def __len__(self):
    ...         return 4
    ...     def __getitem__(self, index):
    ...         return index**2
    >>> [batch.tolist() for batch in mp.utils.data.DataLoader(Squares(), batch_size=2)]
    [[0, 1], [4, 9]]
    """

    def __getitem__(self, index: Any) -> _T:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T], Iterable[_T]):
    """The base class of datasets that are streams. A subclass defines `__iter__`.

    Each worker of a loader runs its own copy, so use `get_worker_info` to share out the samples.

    >>> class Count(mp.utils.data.IterableDataset):
    ...     def __iter__(self):
    ...         return iter(range(3))
    >>> [batch.tolist() for batch in mp.utils.data.DataLoader(Count(), batch_size=2)]
    [[0, 1], [2]]
    """

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A dataset whose sample `i` is the tuple of row `i` of each tensor.

    Args:
        tensors: Their first dimensions have one size.

    >>> x, y = mp.utils.data.TensorDataset(mp.eye(2), mp.tensor([7, 8]))[1]
    >>> x.tolist(), y.item()
    ([0.0, 1.0], 8)
    """

    def __init__(self, *tensors: Tensor) -> None:
        sizes = [expect("TensorDataset", tensor).size(0) for tensor in tensors]
        if len(set(sizes)) > 1:
            raise AssertionError(f"TensorDataset: size mismatch between tensors of {sizes} rows")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Each sample is a tuple, or for keywords a dict, of one sample of each dataset."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        sizes = [len(dataset) for dataset in (*args, *kwargs.values())]
        if bool(args) == bool(kwargs) or len(set(sizes)) > 1:
            raise ValueError(
                "StackDataset: expected datasets of one size, all by position or all by name, "
                f"got sizes {sizes}"
            )
        self.datasets, self._length = args or kwargs, sizes[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {key: dataset[index] for key, dataset in self.datasets.items()}
        return tuple([dataset[index] for dataset in self.datasets])

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_T]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(d, IterableDataset) for d in self.datasets):
            raise AssertionError("ConcatDataset: expected some datasets, and no IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> _T:
        if idx < -len(self):
            raise ValueError(f"ConcatDataset: index {idx} is out of range for {len(self)} samples")
        idx = idx + len(self) if idx < 0 else idx
        which = bisect.bisect_right(self.cumulative_sizes, idx)
        sample: _T = self.datasets[which][idx - self.cumulative_sizes[which - 1] if which else idx]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Several iterable datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError(
                    f"ChainDataset: {type(dataset).__name__} is no IterableDataset"
                )
            yield dataset

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[_T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> _T:
        many = isinstance(idx, list)
        return self.dataset[take_indices(self.indices, idx) if many else self.indices[idx]]

    def __getitems__(self, indices: list[int]) -> list[_T]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return fetch_samples(self.dataset, take_indices(self.indices, indices))

    def __len__(self) -> int:
        return len(self.indices)


def fetch_samples(dataset: Any, indices: Any) -> list[Any]:
    """The samples of one batch."""
    several = getattr(dataset, "__getitems__", None)
    return several(indices) if several else [dataset[index] for index in indices]


def _reads_as(dataset: Any, kind: type) -> bool:
    """Whether `dataset` gives the samples that `kind` would, which a subclass need not."""
    return all(
        getattr(type(dataset), name, None) is getattr(kind, name, None)
        for name in ("__getitem__", "__getitems__")
    )


def holds_rows(dataset: Any) -> bool:
    """Whether the samples are plain rows of tensors."""
    while _reads_as(dataset, Subset):
        dataset = dataset.dataset
    return _reads_as(dataset, TensorDataset)


def gather_batch(dataset: Any, indices: Any) -> list[Tensor] | None:
    """A collated batch by one gather for each tensor, if the samples are plain rows of tensors."""
    while _reads_as(dataset, Subset):
        dataset, indices = dataset.dataset, take_indices(dataset.indices, indices)
    if not _reads_as(dataset, TensorDataset) or set(map(type, indices)) != {int}:
        return None
    rows = mp.from_numpy(np.array(indices, np.int64))
    return [tensor[rows] for tensor in dataset.tensors]


def random_split(
    dataset: Dataset[_T] | Sequence[_T],
    lengths: Sequence[Any],
    generator: mp.Generator | None = mp.default_generator,
) -> list[Subset[_T]]:
    """Split a dataset at random into subsets that do not overlap.

    Args:
        lengths: Counts that add up to the dataset's length, or fractions that add up to 1.

    >>> [len(part) for part in mp.utils.data.random_split(range(10), [0.75, 0.25])]
    [8, 2]
    """
    source: Any = dataset  # A Dataset does not declare its length.
    total, sizes = len(source), list(lengths)
    if math.isclose(sum(sizes), 1) and all(0 <= share <= 1 for share in sizes):
        sizes = [math.floor(total * share) for share in sizes]
        for extra in range(total - sum(sizes)):
            sizes[extra % len(sizes)] += 1
        if 0 in sizes:
            warnings.warn(f"random_split: part {sizes.index(0)} is empty", stacklevel=2)
    if sum(sizes) != total or any(size < 0 for size in sizes):
        raise ValueError(f"random_split: lengths {list(lengths)} do not divide {total} samples")
    order, ends = permutation(total, generator), itertools.accumulate(sizes)
    return [Subset(source, order[end - size : end]) for size, end in zip(sizes, ends, strict=True)]
