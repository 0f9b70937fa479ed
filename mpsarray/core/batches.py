"""Ops that write to lists of tensors, in one backend call for each dtype and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from mpsarray.backends.protocol import Array, Backend
from mpsarray.core import dtypes
from mpsarray.core.copies import converted
from mpsarray.core.devices import CPU, META, Place
from mpsarray.core.dtypes import DType
from mpsarray.core.op import Op, Plan, Result
from mpsarray.core.storage import Storage, Tensor, read


class Row(NamedTuple):
    """One write: its positions among an op's tensors and numbers, and the kernel's parameters."""

    tensors: range
    """The second is only read, and the others are written."""
    numbers: range
    params: tuple[Any, ...]


class WriteEach(Op):
    """An op that changes rows of tensors: `apply(op, tensors, numbers, *params)`.

    The kernel takes the rows' params, a list of arrays for each column, and the numbers as 0-d
    arrays. It returns the written arrays, row by row. It gets the rows whose tensors have one shape
    and place, unless written memory is used twice, so that the order of the rows matters. A caller
    holds `WRITES`, and holds back Ctrl-C.

    Args:
        find_rows: Maps the name, the tensors' specs and the params to the rows, and checks them.
        kinds: The kinds of dtype that the kernel takes.
    """

    def __init__(
        self, name: str, kernel: str, find_rows: Callable[..., Iterable[Row]], kinds: str
    ) -> None:
        super().__init__(name, "tensors* numbers*", _infer_nothing, kernel=kernel)
        self.find_rows, self.dtype_kinds = find_rows, kinds

    def load_number(self, number: float, dtype: DType, backend: Backend) -> Array:
        return backend.scalar(float(number), dtype.host)

    def check_row(self, tensors: list[Tensor], numbers: list[Any]) -> None:
        """Raise what `write_row` would, before anything is written."""

    def write_row(self, tensors: list[Tensor], numbers: list[Any], *params: Any) -> None:
        """Write a row that the kernel does not get."""
        raise NotImplementedError

    def plan(self, args: Sequence[Any]) -> Plan:
        specs, _, *params = self.describe(args)
        rows = list(self.find_rows(self.name, specs, *params))
        alike, others = defaultdict(list), []
        for row in rows:
            first = specs[row.tensors[0]]
            fits = (
                first.device is not META
                and first.dtype.kind in self.dtype_kinds
                and all(
                    spec.place is first.place
                    and spec.shape == first.shape
                    and (spec.is_whole or i == 1)
                    for i, spec in enumerate(_pick(specs, row.tensors))
                )
            )
            if fits:
                alike[first.place, row.numbers, row.params].append(row.tensors)
            else:
                others.append(row)
        batches = [
            (*key, list(zip(*batch, strict=True)), _list_written(batch))
            for key, batch in alike.items()
        ]
        plan = Plan(self, [], self.infer())
        written = _list_written([row.tensors for row in rows])
        sources = [index for row in rows for index in row.tensors[1:2]]
        plan.detour = partial(self._write, rows, written, sources, batches, others)
        return plan

    def _write(
        self,
        rows: list[Row],
        written: list[int],
        sources: list[int],
        batches: list[Any],
        others: list[Row],
        args: Sequence[Any],
    ) -> Any:
        tensors, numbers = args[:2]
        storages = [tensor._storage for tensor in tensors]
        distinct = set(_pick(storages, written))
        inputs = _pick(storages, sources) + [n._storage for n in numbers if isinstance(n, Tensor)]
        is_apart = len(distinct) == len(written) and distinct.isdisjoint(inputs)
        if not is_apart or {*map(type, storages + inputs)} != {Storage}:
            batches, others = [], rows
        for row in others:
            self.check_row(_pick(tensors, row.tensors), _pick(numbers, row.numbers))
        for batch in batches:
            self._run_kernel(tensors, numbers, *batch)
        for row in others:
            self.write_row(_pick(tensors, row.tensors), _pick(numbers, row.numbers), *row.params)
        return tensors

    def _run_kernel(
        self,
        tensors: list[Tensor],
        numbers: list[Any],
        where: Place,
        chosen: range,
        params: tuple[Any, ...],
        columns: list[tuple[int, ...]],
        written: list[int],
    ) -> None:
        backend, real = where.backend, dtypes.widened(where.dtype.to_real())
        scalars = [
            read(converted(self.name, n.reshape(()), real, where.device), backend)
            if isinstance(n, Tensor)
            else self.load_number(n, real, backend)
            for n in _pick(numbers, chosen)
        ]
        arrays = [
            [t._storage.array if t._spec.is_whole else read(t, backend) for t in _pick(tensors, at)]
            for at in columns
        ]
        results = backend.run(self.kernel, *params, arrays, scalars)
        commit_all(_pick(tensors, written), results)


def commit_all(targets: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    """`writes.commit` for each, spelled out: an optimizer's step has hundreds."""
    for target, array in zip(targets, arrays, strict=True):
        storage, root = target._storage, target if target._base is None else target._base
        storage.array, storage.bounds, storage.views = array, None, None
        (root._counter or root._storage).version += 1


def _infer_nothing() -> Result:
    return Result((), dtypes.bool, device=CPU)


def _pick(values: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return [values[position] for position in positions]


def _list_written(rows: Iterable[range]) -> list[int]:
    return [position for row in rows for position in (row[0], *row[2:])]
