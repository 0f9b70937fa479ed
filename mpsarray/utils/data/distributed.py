"""Shares a dataset out among the ranks of a distributed run."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

import mpsarray as mp
from mpsarray.distributed import get_rank, get_world_size
from mpsarray.utils.data.sampler import Sampler, permutation

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """This rank's share of the indices. Call `set_epoch` before each epoch, to shuffle anew.

    All shares are equally long: the first indices come again, or with `drop_last` the last do not.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        ranks = get_world_size() if num_replicas is None else num_replicas
        rank = get_rank() if rank is None else rank
        if not 0 <= rank < ranks:
            raise ValueError(f"DistributedSampler: there is no rank {rank} among {ranks}")
        self.dataset, self.num_replicas, self.rank = dataset, ranks, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (0 if drop_last else ranks - 1)) // ranks
        self.total_size = self.num_samples * ranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the order, which is the same on every rank."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), mp.Generator().manual_seed(self.seed + self.epoch)
        order = itertools.cycle(permutation(count, generator) if self.shuffle else range(count))
        return itertools.islice(order, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
