"""Makes one batch, in the caller or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mpsarray.utils.data._collate import default_collate
from mpsarray.utils.data.dataset import fetch_samples, gather_batch, holds_rows


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere None."""
    return worker_info


@dataclass
class Fetcher:
    """All that a worker needs of a loader. The samplers of indices stay with the caller."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    is_batched: bool
    stream: Iterable[Any] | None
    """The samples of an `IterableDataset`, or lists of them."""

    def fetch(self, index: Any) -> Any:
        if not self.is_batched:
            return self.collate_fn(self.dataset[index])
        batch = gather_batch(self.dataset, index) if self.collate_fn is default_collate else None
        return self.collate_fn(fetch_samples(self.dataset, index)) if batch is None else batch

    def batches(self, indices: Iterable[Any]) -> Iterator[Any]:
        """One epoch. Unlike a generator, it goes on after a sample has raised."""
        if self.stream is None:
            return map(self.fetch, indices)
        return map(self.collate_fn, self.stream)

    def only_gathers(self) -> bool:
        """Whether none of the user's code runs, so that workers would change only the speed."""
        is_plain = self.collate_fn is default_collate and self.worker_init_fn is None
        return is_plain and self.is_batched and holds_rows(self.dataset)
