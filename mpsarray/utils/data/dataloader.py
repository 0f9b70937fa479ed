"""Makes batches of a dataset, in the calling thread or in worker processes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mpsarray import Generator
from mpsarray.utils.data._collate import default_collate, default_convert
from mpsarray.utils.data._fetch import Fetcher, get_worker_info
from mpsarray.utils.data.dataset import Dataset, IterableDataset
from mpsarray.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, draw_seed

if TYPE_CHECKING:
    from mpsarray.utils.data._pool import WorkerBatches

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T = TypeVar("_T", covariant=True)
_FIXED = {"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"}
"""The attributes from which others were derived."""


def _as_context(context: Any) -> Any:
    import multiprocessing.context

    if isinstance(context, str):
        return multiprocessing.get_context(context)
    if not isinstance(context, multiprocessing.context.BaseContext):
        raise TypeError(
            "DataLoader: multiprocessing_context must be a context or the name of a start method, "
            f"got {context!r}"
        )
    return context


class _Batches(Iterator[Any]):
    """One epoch. Unlike a generator it has a length, and goes on after a sample has raised."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[_T]):
    """Iterates over batches of `dataset`.

    Args:
        batch_size: Samples in a batch. With None, each sample comes by itself.
        sampler: Yields the indices of samples. `shuffle` picks one that draws from `generator`.
        batch_sampler: Yields a list of indices for each batch.
        num_workers: Processes that load, each from its own copy of the dataset. With 0, the caller.
        collate_fn: Makes a batch of a list of samples.
        pin_memory: Has no effect, as in PyTorch on a Mac.
        drop_last: Leave out a short batch at the end.
        timeout: The longest wait for a worker's batch, in seconds. 0 is no limit.
        worker_init_fn: Called in each worker with its number, after it has been seeded.
        multiprocessing_context: With "fork", workers are forked. Otherwise they are spawned.
        prefetch_factor: Batches that each worker loads ahead, 2 by default.
        persistent_workers: Keep each worker's dataset and random state from epoch to epoch.
        in_order: If False, batches come as they are ready.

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
        needs_workers = {
            "prefetch_factor": prefetch_factor is not None,
            "persistent_workers": persistent_workers,
            "multiprocessing_context": multiprocessing_context is not None,
        }
        if num_workers == 0 and (named := [name for name, on in needs_workers.items() if on]):
            raise ValueError(f"DataLoader: {named[0]} needs num_workers > 0")
        if num_workers and prefetch_factor is None:
            prefetch_factor = 2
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
        self._is_sendable = True
        self._idle: list[Any] = []
        """The last epoch's processes, if they can serve the next."""
        self._persistent: WorkerBatches | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": [], "_persistent": None}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be set afterwards. Make another loader.")
        if name == "multiprocessing_context" and value is not None:
            value = _as_context(value)
        super().__setattr__(name, value)

    @property
    def _order(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __iter__(self) -> Iterator[Any]:
        if self.prefetch_factor == 0:
            raise AssertionError("DataLoader: prefetch_factor must be greater than 0")
        if self.timeout and not self.num_workers:
            raise AssertionError("DataLoader: timeout needs num_workers > 0")
        if self._persistent is not None and self._persistent.is_running:
            self._persistent.restart()
            return self._persistent
        # Drawn without workers too, so that their number does not change the shuffle.
        seed = draw_seed(self.generator)
        is_batched, stream = self.batch_sampler is not None, self._order if self._streams else None
        fetcher = Fetcher(self.dataset, self.collate_fn, self.worker_init_fn, is_batched, stream)
        if self.num_workers and self._is_sendable and not fetcher.only_gathers():
            from mpsarray.utils.data._pool import Unsendable, WorkerBatches

            try:
                batches = WorkerBatches(self, fetcher, seed, self._idle)
            except Unsendable as cause:
                warnings.warn(
                    "DataLoader: the dataset, collate_fn or worker_init_fn cannot be pickled for "
                    f"workers ({cause}), so it loads in the caller, as with num_workers=0",
                    stacklevel=2,
                )
                self._is_sendable = False
            else:
                self._persistent = batches if self.persistent_workers else None
                return batches
        return _Batches(self, fetcher.batches(self._order))

    def __len__(self) -> int:
        return len(self._order)
