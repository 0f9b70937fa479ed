"""Makes batches of a dataset, in the calling thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from mpsarray import Generator
from mpsarray.utils.data._collate import default_collate, default_convert
from mpsarray.utils.data.dataset import Dataset, IterableDataset, gathered_at, samples_at
from mpsarray.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T = TypeVar("_T", covariant=True)
_FIXED = {"batch_sampler", "batch_size", "dataset", "drop_last", "sampler"}
"""The attributes from which others were derived."""


def get_worker_info() -> Any:
    """None, which means that this is no worker process. A loader starts none."""
    return None


class _Batches(Iterator[Any]):
    """One epoch. Unlike a generator it has a length, and goes on after a sample has raised."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[_T]):
    """Iterates over batches of `dataset`. The options for workers and pinning have no effect.

    >>> rows = mp.utils.data.TensorDataset(mp.arange(5))
    >>> [x.tolist() for (x,) in mp.utils.data.DataLoader(rows, batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Dataset[_T] | Sequence[_T],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if min(num_workers, timeout, prefetch_factor or 0) < 0:
            raise ValueError(
                "DataLoader: num_workers, timeout and prefetch_factor cannot be negative, "
                f"got {num_workers}, {timeout} and {prefetch_factor}"
            )
        self._streams = isinstance(dataset, IterableDataset)
        orders = {
            "an IterableDataset": self._streams,
            "shuffle": shuffle,
            "sampler": sampler is not None,
            "batch_sampler": batch_sampler is not None,
        }
        if len(given := [name for name, chosen in orders.items() if chosen]) > 1:
            raise ValueError(f"DataLoader: {given[0]} and {given[1]} are mutually exclusive")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: batch_sampler excludes batch_size and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: batch_size=None and drop_last are mutually exclusive")
        source: Any = dataset
        if shuffle:
            sampler = RandomSampler(source, generator=generator)
        elif sampler is None:
            sampler = source if self._streams else SequentialSampler(source)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        """The indices, or the samples themselves of an `IterableDataset`."""
        self.batch_sampler: Any = batch_sampler
        default = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = default if collate_fn is None else collate_fn
        self.generator, self.timeout, self.in_order = generator, timeout, in_order
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.multiprocessing_context = multiprocessing_context

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be set afterwards. Make another loader.")
        super().__setattr__(name, value)

    @property
    def _order(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _fetch(self, index: Any) -> Any:
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[index])
        batch = gathered_at(self.dataset, index) if self.collate_fn is default_collate else None
        return self.collate_fn(samples_at(self.dataset, index)) if batch is None else batch

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self, map(self.collate_fn if self._streams else self._fetch, self._order))

    def __len__(self) -> int:
        return len(self._order)
