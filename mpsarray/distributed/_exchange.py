"""Sends tensors of any dtype, layout and device through MLX's collectives."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.choice import MLX
from mpsarray.core.dispatch import adopt
from mpsarray.core.storage import read
from mpsarray.distributed._world import ProcessGroup

_NATIVE = (mp.float32, mp.float16, mp.bfloat16, mp.uint8, mp.int8, mp.int32, mp.int64)
"""The dtypes that every transport reduces."""
_LOCALLY = {"sum": Tensor.sum, "min": Tensor.amin, "max": Tensor.amax, "product": Tensor.prod}


def _exchanged(name: str, ranks: ProcessGroup, flats: Sequence[Tensor]) -> list[Tensor]:
    from mpsarray.backends.mlx.distributed import exchange

    assert MLX is not None
    results = []
    arrays = exchange(name, ranks._peers, [read(flat, MLX) for flat in flats])
    for array, flat in zip(arrays, flats, strict=True):
        home = flat._storage.place.backend
        values = array if home is MLX else MLX.download(array)
        results.append(adopt(values, home, flat.device, flat.dtype))
    return results


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1).view(mp.uint8)


def gathered(ranks: ProcessGroup, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked."""
    if ranks.size() == 1 or not tensor.numel():
        return tensor.detach().expand(ranks.size(), *tensor.shape)
    [data] = _exchanged("all_gather", ranks, [as_bytes(tensor)])
    return data.view(tensor.dtype).view(ranks.size(), *tensor.shape)


def reduced(ranks: ProcessGroup, tensors: Sequence[Tensor], how: str) -> list[Tensor]:
    """The "sum", "min", "max" or "product" over the ranks of each of `tensors`, of one dtype."""
    dtype = tensors[0].dtype
    if (
        ranks.size() > 1
        and how != "product"
        and dtype in _NATIVE
        and all(map(Tensor.numel, tensors))
    ):
        return _exchanged(f"all_{how}", ranks, tensors)
    reduce: Any = _LOCALLY[how]
    return [reduce(gathered(ranks, tensor), 0).to(dtype) for tensor in tensors]


def copy_from(ranks: ProcessGroup, source: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The values that `tensors` have on one rank, to the bit: its bytes plus the others' zeros."""
    parts = [as_bytes(tensor) for tensor in tensors]
    data = mp.cat(parts)
    [data] = reduced(ranks, [data if ranks.rank() == source else mp.zeros_like(data)], "sum")
    pairs = zip(tensors, data.split([len(part) for part in parts]), strict=True)
    return [part.clone().view(tensor.dtype).view(tensor.shape) for tensor, part in pairs]


def agree(name: str, ranks: ProcessGroup, what: str, value: int = 0) -> list[int]:
    """Check that every rank is about to do `what`, and return each one's `value`.

    MLX trusts its callers, and would hang or mix up data. This message always has one size.
    """
    digest = int.from_bytes(hashlib.sha256(f"{name} {what}".encode()).digest()[:7])
    rows = gathered(ranks, mp.tensor([digest, value], device="cpu")).tolist()
    if others := [rank for rank, row in enumerate(rows) if row[0] != digest]:
        raise RuntimeError(
            f"{name}: every rank must make the same call, but ranks {others} differ from "
            f"rank {ranks.rank()}, which has {what if len(what) < 400 else what[:400] + '...'}"
        )
    return [row[1] for row in rows]


def described(tensor: Tensor) -> str:
    return f"shape {tuple(tensor.shape)} of {tensor.dtype}"
