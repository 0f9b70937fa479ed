"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.core.graph import untie
from mpsarray.core.storage import expect

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _cast_to(dtype: mp.dtype) -> Any:
    def cast(self: PackedSequence) -> PackedSequence:
        return self.to(dtype)

    cast.__doc__ = f"The sequences with their data cast to {dtype.name}."
    return cast


class PackedSequence(_Fields):
    """Sequences without padding: the first step of each, then the second of those that have one.

    `batch_sizes` counts the sequences at each step. They are in order of falling length, and
    `sorted_indices` tells where each was in the batch, unless that was already in this order.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """`Tensor.to` for the data. The indices follow its device, and `batch_sizes` stays."""
        data = self.data.to(*args, **kwargs)
        indices = [index if index is None else index.to(data.device) for index in self[2:]]
        return self if data is self.data else type(self)(data, self.batch_sizes, *indices)

    def cpu(self) -> Self:
        """The sequences on the CPU."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """The sequences on the accelerator."""
        return self.to("cuda")

    def pin_memory(self) -> Self:
        """The sequence itself, since no memory needs pinning."""
        return self

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a `cuda` device."""
        return self.data.is_cuda

    double, float, half = map(_cast_to, (mp.float64, mp.float32, mp.float16))
    long, int, short = map(_cast_to, (mp.int64, mp.int32, mp.int16))
    char, byte = map(_cast_to, (mp.int8, mp.uint8))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo `permutation`."""
    return None if permutation is None else permutation.argsort()


def sizes_of(name: str, sequence: PackedSequence) -> list[int]:
    """The batch size at each step, once it is known to describe the data."""
    sizes: list[int] = sequence.batch_sizes.tolist()
    rows = len(sequence.data)
    if not sizes or sizes[-1] < 1 or sum(sizes) != rows or sizes != sorted(sizes, reverse=True):
        raise RuntimeError(
            f"{name}: batch_sizes must be positive, never rise, and add up to the {rows} rows of "
            f"data, got {np.array(sizes)}"
        )
    return sizes


def _ragged_indices(counts: HostArray) -> tuple[HostArray, HostArray]:
    """For each item of consecutive groups of these sizes, its group and its place there."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def _conjugate(counts: HostArray) -> HostArray:
    """How many of the falling `counts` exceed 0, 1, 2...: lengths from batch sizes, or back."""
    return np.searchsorted(-counts, -np.arange(counts[0]))


def _scatter_rows(
    rows: Tensor, steps: Any, members: Any, shape: tuple[int, int], batch_first: bool, value: Any
) -> Tensor:
    """A (step, sequence) grid of `value`, or its transpose, with each of `rows` at its place."""
    if batch_first:
        steps, members, shape = members, steps, (shape[1], shape[0])
    places = mp.tensor(steps * shape[1] + members, device=rows.device)
    grid = rows.new_full((shape[0] * shape[1], *rows.shape[1:]), value)
    return grid.index_copy(0, places, rows).unflatten(0, shape)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences as (step, sequence, ...), each filled up to the length of the longest.

    >>> pad_sequence([mp.tensor([1, 2]), mp.tensor([3])], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}"
        )
    parts = [expect("pad_sequence", part) for part in sequences]
    if len({part.shape[1:] for part in parts}) != 1 or not all(part.ndim for part in parts):
        raise RuntimeError(
            "pad_sequence: expected at least one sequence, all alike after their first dimension, "
            f"got shapes {sorted({tuple(part.shape) for part in parts})}"
        )
    lengths = np.array([len(part) for part in parts])
    (members, steps), longest = _ragged_indices(lengths), int(lengths.max())
    if padding_side == "left":
        steps += longest - lengths[members]
    rows = mp.cat([part.to(parts[0].dtype) for part in parts])
    return untie(
        _scatter_rows(rows, steps, members, (longest, len(parts)), batch_first, padding_value)
    )


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`."""
    members = padded_sequences.unbind(0 if batch_first else 1)
    return [
        member[:length]._dense_clone()
        for member, length in zip(members, lengths.tolist(), strict=True)
    ]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | list[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of (step, sequence, ...). With `enforce_sorted`, `lengths` may not rise."""
    name = "pack_padded_sequence"
    if expect(name, input).ndim < 2 or not input.numel():
        raise RuntimeError(f"{name}: cannot pack a tensor of shape {tuple(input.shape)}")
    input = input.transpose(0, 1) if batch_first else input
    counts = mp.as_tensor(lengths, dtype=mp.int64, device="cpu").numpy()
    longest, batch = input.shape[:2]
    if counts.shape != (batch,) or counts.min() < 1 or counts.max() > longest:
        raise RuntimeError(f"{name}: expected {batch} lengths from 1 to {longest}, got {counts}")
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (counts[order] != counts).any():
        raise RuntimeError(
            f"{name}: lengths must be in decreasing order, got {counts}. Pass enforce_sorted=False."
        )
    sizes = _conjugate(counts[order])
    steps, ranks = _ragged_indices(sizes)
    places = mp.tensor(steps * batch + order[ranks], device=input.device)
    indices = () if enforce_sorted else (order, np.argsort(order))
    return PackedSequence(
        input.flatten(0, 1).index_select(0, places),
        mp.tensor(sizes, device="cpu"),
        *[mp.tensor(index, device=input.device) for index in indices],
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the padded batch in its first order, and the lengths."""
    sizes = np.array(sizes_of("pad_packed_sequence", sequence))
    longest = len(sizes) if total_length is None else total_length
    if longest < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length is {longest}, but a sequence has {len(sizes)} steps"
        )
    (steps, members), lengths = _ragged_indices(sizes), _conjugate(sizes)
    if sequence.unsorted_indices is not None:
        ranks = sequence.unsorted_indices.numpy()
        members, lengths = np.argsort(ranks)[members], lengths[ranks]
    shape = longest, len(lengths)
    padded = _scatter_rows(sequence.data, steps, members, shape, batch_first, padding_value)
    return padded, mp.tensor(lengths, device="cpu")


def pack_sequence(sequences: list[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
