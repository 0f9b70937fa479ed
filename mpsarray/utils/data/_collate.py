"""Turns samples into tensors. Data from the host stays on `cpu`, as in PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.nested import map_nested, rebuilt


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO"


def _is_container(value: Any) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes)


def _rebuild_like(sample: Any, items: Any) -> Any:
    """A tuple without names becomes a list."""
    plain = isinstance(sample, tuple) and not hasattr(sample, "_fields")
    return items if plain else rebuilt(sample, items)


def default_convert(data: Any) -> Any:
    """One sample, with tensors for its NumPy arrays."""

    def convert(leaf: Any) -> Any:
        return mp.as_tensor(leaf, device="cpu") if _is_numeric(leaf) else leaf

    return map_nested(convert, data, _is_container, _rebuild_like)


def _check_alike(what: str, sizes: list[Any]) -> None:
    for size in sizes:
        if size != sizes[0]:
            raise RuntimeError(
                f"default_collate: samples must be of equal size, got {what} {sizes[0]} and {size}"
            )


def default_collate(batch: Sequence[Any]) -> Any:
    """One sample's structure, in which tensors, arrays and numbers are stacked over `batch`.

    >>> batch = mp.utils.data.default_collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
    >>> batch["x"].tolist(), batch["name"]
    ([1, 2], ['a', 'b'])
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return mp.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first):
        if len({getattr(sample, "dtype", None) for sample in batch}) > 1:
            return mp.stack([mp.as_tensor(sample, device="cpu") for sample in batch])
        _check_alike("shapes", [sample.shape for sample in batch])
        return mp.from_numpy(np.array(batch))
    if isinstance(first, int | float):
        return mp.tensor(
            batch, dtype=mp.float64 if isinstance(first, float) else None, device="cpu"
        )
    if isinstance(first, Mapping):
        return _rebuild_like(
            first, {key: default_collate([s[key] for s in batch]) for key in first}
        )
    if _is_container(first):
        _check_alike("lengths", [len(sample) for sample in batch])
        return _rebuild_like(
            first, [default_collate(column) for column in zip(*batch, strict=True)]
        )
    raise TypeError(
        "default_collate: expected tensors, NumPy arrays, numbers, strings, dicts or lists, "
        f"got {first.dtype if isinstance(first, np.ndarray) else type(first).__name__}"
    )
