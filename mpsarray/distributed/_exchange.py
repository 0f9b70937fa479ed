"""Sends tensors of any dtype, layout and device through MLX's collectives."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.choice import require_mlx
from mpsarray.core.dispatch import adopt, call
from mpsarray.core.storage import read, wrap
from mpsarray.distributed._world import ProcessGroup

_NATIVE = (mp.float32, mp.float16, mp.bfloat16, mp.uint8, mp.int8, mp.int32, mp.int64)
"""The dtypes that every transport reduces."""
_LOCALLY: dict[str, Callable[..., Tensor]] = {
    "sum": Tensor.sum,
    "min": Tensor.amin,
    "max": Tensor.amax,
    "product": Tensor.prod,
}


def _exchanged(name: str, ranks: ProcessGroup, tensor: Tensor) -> Tensor:
    from mpsarray.backends.mlx.distributed import exchange

    MLX = require_mlx(name)
    result: Any = exchange(name, ranks._peers, read(tensor, MLX))
    home = tensor._storage.place.backend
    if home is not MLX:
        result = MLX.download(result)
        result.flags.writeable = True  # Nothing else holds the buffer, so it need not be copied.
    return adopt(result, home, tensor.device, tensor.dtype)


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1).view(mp.uint8)


def gathered(ranks: ProcessGroup, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked."""
    if ranks.size() == 1 or not tensor.numel():
        return tensor.detach().expand(ranks.size(), *tensor.shape)
    data = _exchanged("all_gather", ranks, _as_bytes(tensor))
    return data.view(tensor.dtype).view(ranks.size(), *tensor.shape)


def reduced(ranks: ProcessGroup, tensor: Tensor, how: str) -> Tensor:
    """The "sum", "min", "max" or "product" over the ranks."""
    if ranks.size() > 1 and how != "product" and tensor.dtype in _NATIVE and tensor.numel():
        return _exchanged(f"all_{how}", ranks, tensor)
    return _LOCALLY[how](gathered(ranks, tensor), 0).to(tensor.dtype)


def averaged(ranks: ProcessGroup, tensors: list[Tensor]) -> list[Tensor]:
    """The means over the ranks of inexact tensors of one dtype, by one exchange.

    Dividing first keeps a sum of halves from overflowing. Each mean has a storage of its own,
    since MLX would copy a shared one for every write.
    """
    total = reduced(ranks, call("pack", tensors, ranks.size(), dtype=tensors[0].dtype), "sum")
    where, shapes = total._storage.place, tuple([tensor._layout.shape for tensor in tensors])
    pieces = where.backend.run("unpack", read(total, where.backend), shapes)
    return [wrap(piece, where) for piece in pieces]


def copy_from(ranks: ProcessGroup, source: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The values that `tensors` have on one rank, to the bit: its bytes plus the others' zeros."""
    parts = [_as_bytes(tensor) for tensor in tensors]
    data = mp.cat(parts)
    data = reduced(ranks, data if ranks.rank() == source else mp.zeros_like(data), "sum")
    pairs = zip(tensors, data.split([len(part) for part in parts]), strict=True)
    return [part._dense_clone().view(tensor.dtype).view(tensor.shape) for tensor, part in pairs]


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
