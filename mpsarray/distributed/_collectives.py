"""Calls that every rank makes together. Each has finished when it returns, and has no gradient."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.choice import require_mlx
from mpsarray.core.devices import place
from mpsarray.core.storage import expect, from_host
from mpsarray.core.writes import check_writable
from mpsarray.distributed._world import ProcessGroup, world

__all__ = ["ReduceOp", "Work", "all_gather", "all_reduce", "barrier", "broadcast"]

_NATIVE = (mp.float32, mp.float16, mp.bfloat16, mp.uint8, mp.int8, mp.int32, mp.int64)
"""The dtypes that every transport reduces."""
_LOCALLY: dict[str, Callable[..., Tensor]] = {
    "sum": Tensor.sum,
    "min": Tensor.amin,
    "max": Tensor.amax,
    "product": Tensor.prod,
}


def _exchange(name: str, ranks: ProcessGroup, tensor: Tensor) -> Tensor:
    from mpsarray.backends.mlx.distributed import exchange

    MLX, result = require_mlx(name), exchange(name, ranks._peers, tensor.detach().to_mlx())
    if place(tensor.device, tensor.dtype).backend is MLX:
        return mp.from_mlx(result)
    values = MLX.download(result)
    values.flags.writeable = True  # Nothing else holds the buffer, so it need not be copied.
    return from_host(values, tensor.device)


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1).view(mp.uint8)


def gather_ranks(ranks: ProcessGroup, tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked."""
    if ranks.size() == 1 or not tensor.numel():
        return tensor.detach().expand(ranks.size(), *tensor.shape)
    data = _exchange("all_gather", ranks, _as_bytes(tensor))
    return data.view(tensor.dtype).view(ranks.size(), *tensor.shape)


def reduce_ranks(ranks: ProcessGroup, tensor: Tensor, how: str) -> Tensor:
    """The "sum", "min", "max" or "product" over the ranks."""
    if ranks.size() > 1 and how != "product" and tensor.dtype in _NATIVE and tensor.numel():
        return _exchange(f"all_{how}", ranks, tensor)
    return _LOCALLY[how](gather_ranks(ranks, tensor), 0).to(tensor.dtype)


def average_ranks(ranks: ProcessGroup, tensors: list[Tensor]) -> list[Tensor]:
    """The means over the ranks of inexact tensors of one dtype, by one exchange.

    Dividing first keeps a sum of halves from overflowing. Each mean has a storage of its own,
    since MLX would copy a shared one for every write.
    """
    flat = mp.cat([tensor.detach().reshape(-1) for tensor in tensors]).div_(ranks.size())
    parts = reduce_ranks(ranks, flat, "sum").split([tensor.numel() for tensor in tensors])
    return [part.view(t.shape).clone() for t, part in zip(tensors, parts, strict=True)]


def copy_from(ranks: ProcessGroup, source: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The values that `tensors` have on one rank, to the bit: its bytes plus the others' zeros."""
    parts = [_as_bytes(tensor) for tensor in tensors]
    data = mp.cat(parts)
    data = reduce_ranks(ranks, data if ranks.rank() == source else mp.zeros_like(data), "sum")
    pairs = zip(tensors, data.split([len(part) for part in parts]), strict=True)
    return [part._dense_clone().view(tensor.dtype).view(tensor.shape) for tensor, part in pairs]


def check_agreement(name: str, ranks: ProcessGroup, what: str, value: int = 0) -> list[int]:
    """Check that every rank is about to do `what`, and return each one's `value`.

    MLX trusts its callers, and would hang or mix up data. This message always has one size.
    """
    digest = int.from_bytes(hashlib.sha256(f"{name} {what}".encode()).digest()[:7])
    rows = gather_ranks(ranks, mp.tensor([digest, value], device="cpu")).tolist()
    if others := [rank for rank, row in enumerate(rows) if row[0] != digest]:
        raise RuntimeError(
            f"{name}: every rank must make the same call, but ranks {others} differ from "
            f"rank {ranks.rank()}, which has {what if len(what) < 400 else what[:400] + '...'}"
        )
    return [row[1] for row in rows]


def describe(tensor: Tensor) -> str:
    return f"shape {tuple(tensor.shape)} of {tensor.dtype}"


class ReduceOp(enum.Enum):
    """How `all_reduce` combines the tensors of the ranks."""

    SUM = "sum"
    AVG = "average"
    MIN = "min"
    MAX = "max"
    PRODUCT = "product"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]


class Work:
    """What a call with `async_op=True` returns. It has finished all the same."""

    def wait(self, timeout: Any = None) -> bool:
        """Return at once, since the collective has finished."""
        return True

    def is_completed(self) -> bool:
        """Whether the collective has finished, which it always has."""
        return True


def _target(name: str, tensor: Tensor) -> Tensor:
    target = expect(name, tensor).detach()
    check_writable(name, target)
    return target


def all_reduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Overwrite `tensor` with its reduction over the ranks."""
    ranks, target = world("all_reduce", group), _target("all_reduce", tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: expected a ReduceOp, got {op!r}")
    if target.is_complex() and op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise ValueError(f"all_reduce: {op} is not defined for {target.dtype}")
    check_agreement("all_reduce", ranks, f"{op} over {describe(target)}")
    if op is not ReduceOp.AVG:
        result = reduce_ranks(ranks, target, op.value)
    elif target.dtype.category >= 2:
        [result] = average_ranks(ranks, [target])
    else:
        result = reduce_ranks(ranks, target.long(), "sum").div(ranks.size(), rounding_mode="trunc")
    target.copy_(result)
    return Work() if async_op else None


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite `tensor` with its value on the rank `src`."""
    ranks, target = world("broadcast", group), _target("broadcast", tensor)
    source = group_src if src is None else src
    if source is None or source not in range(ranks.size()) or None not in (src, group_src):
        raise ValueError(f"broadcast: expected one source below {ranks.size()}, got {source!r}")
    check_agreement("broadcast", ranks, f"{describe(target)} from rank {source}")
    target.copy_(copy_from(ranks, source, [target])[0])
    return Work() if async_op else None


def all_gather(
    tensor_list: Sequence[Tensor],
    tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Overwrite each tensor of `tensor_list` with the `tensor` of that rank."""
    ranks, what = world("all_gather", group), describe(expect("all_gather", tensor))
    targets = [_target("all_gather", target) for target in tensor_list]
    if (given := list(map(describe, targets))) != [what] * ranks.size():
        error = RuntimeError if all(t.dtype is tensor.dtype for t in targets) else ValueError
        raise error(f"all_gather: expected {ranks.size()} tensors of {what}, got {given}")
    check_agreement("all_gather", ranks, what)
    for target, row in zip(targets, gather_ranks(ranks, tensor), strict=True):
        target.copy_(row)
    return Work() if async_op else None


def barrier(
    group: ProcessGroup | None = None, async_op: bool = False, device_ids: Any = None
) -> Work | None:
    """Wait until every rank has come here."""
    check_agreement("barrier", world("barrier", group), "a barrier")
    return Work() if async_op else None
