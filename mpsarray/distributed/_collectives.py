"""Calls that every rank makes together. Each has finished when it returns, and has no gradient."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from mpsarray import Tensor
from mpsarray.core.storage import expect
from mpsarray.core.writes import check_writable
from mpsarray.distributed._exchange import agree, averaged, copy_from, described, gathered, reduced
from mpsarray.distributed._world import ProcessGroup, world

__all__ = ["ReduceOp", "Work", "all_gather", "all_reduce", "barrier", "broadcast"]


class ReduceOp(enum.Enum):
    SUM = "sum"
    AVG = "average"
    MIN = "min"
    MAX = "max"
    PRODUCT = "product"


class Work:
    """What a call with `async_op=True` returns. It has finished all the same."""

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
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
    agree("all_reduce", ranks, f"{op} over {described(target)}")
    if op is not ReduceOp.AVG:
        result = reduced(ranks, target, op.value)
    elif target.dtype.category >= 2:
        [result] = averaged(ranks, [target])
    else:
        result = reduced(ranks, target.long(), "sum").div(ranks.size(), rounding_mode="trunc")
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
    agree("broadcast", ranks, f"{described(target)} from rank {source}")
    target.copy_(copy_from(ranks, source, [target])[0])
    return Work() if async_op else None


def all_gather(
    tensor_list: Sequence[Tensor],
    tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Overwrite each tensor of `tensor_list` with the `tensor` of that rank."""
    ranks, what = world("all_gather", group), described(expect("all_gather", tensor))
    targets = [_target("all_gather", target) for target in tensor_list]
    if (given := list(map(described, targets))) != [what] * ranks.size():
        error = RuntimeError if all(t.dtype is tensor.dtype for t in targets) else ValueError
        raise error(f"all_gather: expected {ranks.size()} tensors of {what}, got {given}")
    agree("all_gather", ranks, what)
    for target, row in zip(targets, gathered(ranks, tensor), strict=True):
        target.copy_(row)
    return Work() if async_op else None


def barrier(
    group: ProcessGroup | None = None, async_op: bool = False, device_ids: Any = None
) -> Work | None:
    """Wait until every rank has come here."""
    agree("barrier", world("barrier", group), "a barrier")
    return Work() if async_op else None
