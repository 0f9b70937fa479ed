"""Ops on each tensor of a list, in one backend call for each dtype and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.devices import Place
from mpsarray.core.graph import memory_of, needs_grad
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Tensor, expect, is_whole, read
from mpsarray.core.writes import check_result, commit

__all__ = [
    "_foreach_add",
    "_foreach_add_",
    "_foreach_copy_",
    "_foreach_lerp",
    "_foreach_lerp_",
    "_foreach_mul",
    "_foreach_mul_",
    "_foreach_sign_",
]

Tensors = Sequence[Tensor]
Operands = Sequence[Tensor | complex] | Tensor | complex
"""One operand for each tensor, or one for all."""
Row = tuple[Any, ...]
Method = Callable[..., Tensor]


def _rows(name: str, tensors: Tensors, *operands: Operands) -> list[Row]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a list of tensors, got {type(tensors).__name__}")
    columns = [o if isinstance(o, list | tuple) else [o] * len(tensors) for o in operands]
    if not tensors or any(len(column) != len(tensors) for column in columns):
        sizes = [len(column) for column in (tensors, *columns)]
        raise RuntimeError(f"{name}: the lists must have one length of at least 1, got {sizes}")
    return list(zip([expect(name, tensor) for tensor in tensors], *columns, strict=True))


def _is_plain(tensor: Any, like: Tensor) -> bool:
    """Whether `tensor` is a whole storage with no history, of the place and shape of `like`."""
    return (
        isinstance(tensor, Tensor)
        and (storage := tensor._storage).place is like._storage.place
        and tensor._layout.shape == like._layout.shape
        and is_whole(tensor)
        and not (storage.tracked and needs_grad(tensor))
    )


def _check(name: str, method: Method, row: Row) -> None:
    """Raise what `method` would. A trial on empty tensors judges the dtypes."""
    shape = broadcast(name, *[item._layout.shape for item in row if isinstance(item, Tensor)])
    method(*[item.new_empty(0) if isinstance(item, Tensor) else item for item in row])
    check_result(name, row[0], shape, row[0].dtype)


def _are_apart(rows: list[Row]) -> bool:
    """Whether no row writes to memory that any other operand uses, so that order is immaterial."""
    targets, *others = zip(*rows, strict=True)
    written = set(map(memory_of, targets))
    read = [memory_of(item) for column in others for item in column if isinstance(item, Tensor)]
    return len(written) == len(rows) and written.isdisjoint(read)


def _is_number(value: Any) -> bool:
    """Whether `value` is one real number that needs no gradient, though perhaps in a tensor."""
    if isinstance(value, Tensor):
        return not value._layout.shape and value.dtype.category == 2 and not needs_grad(value)
    return type(value) in (int, float)


def _in_place(
    name: str, method: Method, rows: list[Row], primitive: str = "", number: Any = None
) -> None:
    """`method` on each row. Given a `number`, it is `primitive` on the row's tensors and that."""
    batches: dict[Place, list[Row]] = defaultdict(list)
    others = []
    is_batched = _is_number(number) and _are_apart(rows)
    for row in rows:
        target = row[0]
        where = target._storage.place
        if (
            is_batched
            and where.dtype.category == 2
            and _is_plain(target, target)
            and (len(row) < 3 or _is_plain(row[1], target))
        ):
            batches[where].append(row)
        else:
            _check(name, method, row)
            others.append(row)
    for where, batch in batches.items():
        compute, backend = dtypes.widened(where.dtype), where.backend
        *tensors, _ = zip(*batch, strict=True)
        columns = [[tensor._storage.array for tensor in column] for column in tensors]
        if isinstance(number, Tensor):
            shared = read(number.detach().to(where.device, compute), backend)
        else:
            shared = backend.scalar(float(number), compute.host)
        types = (compute.host,) * (len(columns) + 1)
        arrays = backend.run("map_each", primitive, where.dtype.host, types, columns, shared)
        for target, array in zip(tensors[0], arrays, strict=True):
            commit(target, array)
    for row in others:
        method(*row)


def _foreach_lerp(self: Tensors, tensors1: Tensors, weight: Operands) -> tuple[Tensor, ...]:
    """`lerp` of each tensor with its own end."""
    return tuple([a.lerp(b, w) for a, b, w in _rows("_foreach_lerp", self, tensors1, weight)])


def _foreach_lerp_(self: Tensors, tensors1: Tensors, weight: Operands) -> Tensors:
    """Move each tensor towards its own end. If one pair does not fit, no tensor changes.

    >>> averages = [mp.zeros(2), mp.ones(1)]
    >>> _ = mp._foreach_lerp_(averages, [mp.ones(2), mp.zeros(1)], 0.25)
    >>> [average.tolist() for average in averages]
    [[0.25, 0.25], [0.75]]
    """
    rows = _rows("_foreach_lerp_", self, tensors1, weight)
    _in_place("_foreach_lerp_", lambda a, b, w: a.lerp_(b, w), rows, "lerp", weight)
    return self


def _foreach_add(self: Tensors, other: Operands, *, alpha: complex = 1) -> tuple[Tensor, ...]:
    """Each tensor plus `alpha` times its operand."""
    return tuple([a.add(b, alpha=alpha) for a, b in _rows("_foreach_add", self, other)])


def _foreach_add_(self: Tensors, other: Operands, *, alpha: complex = 1) -> Tensors:
    """Add `alpha` times its operand to each tensor."""
    rows = _rows("_foreach_add_", self, other, alpha)
    _in_place("_foreach_add_", lambda a, b, c: a.add_(b, alpha=c), rows, "add_scaled", alpha)
    return self


def _foreach_mul(self: Tensors, other: Operands) -> tuple[Tensor, ...]:
    """Each tensor times its operand."""
    return tuple([a.mul(b) for a, b in _rows("_foreach_mul", self, other)])


def _foreach_mul_(self: Tensors, other: Operands) -> Tensors:
    """Multiply each tensor by its operand."""
    rows = _rows("_foreach_mul_", self, other)
    _in_place("_foreach_mul_", lambda a, b: a.mul_(b), rows, "mul", other)
    return self


def _foreach_copy_(self: Tensors, src: Tensors, non_blocking: bool = False) -> Tensors:
    """Copy into each tensor its own source."""
    rows = _rows("_foreach_copy_", self, src)
    _in_place("_foreach_copy_", lambda a, b: a.copy_(b), rows)
    return self


def _foreach_sign_(self: Tensors) -> Tensors:
    """Replace each tensor by its signs."""
    _in_place("_foreach_sign_", lambda a: a.sign_(), _rows("_foreach_sign_", self))
    return self
