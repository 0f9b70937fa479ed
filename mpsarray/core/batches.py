"""Ops that write to lists of tensors, in one backend call for each dtype and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from mpsarray.backends.protocol import Array, Backend
from mpsarray.core import dtypes
from mpsarray.core.copies import copy_as
from mpsarray.core.devices import CPU, META, Place, place
from mpsarray.core.dtypes import DType
from mpsarray.core.op import Op, Plan, Result
from mpsarray.core.storage import Spec, Storage, Tensor, read

Picker = Callable[[Sequence[Any]], Sequence[Any]]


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
        batches = [self._bind_batch(specs, *key, batch) for key, batch in alike.items()]
        plan = Plan(self, [], self.infer())
        written = _picker(_list_written([row.tensors for row in rows]))
        sources = _picker([index for row in rows for index in row.tensors[1:2]])
        plan.detour = partial(self._write, rows, written, sources, batches, others)
        return plan

    def _write(
        self,
        rows: list[Row],
        written: Picker,
        sources: Picker,
        batches: list[Callable[..., None]],
        others: list[Row],
        args: Sequence[Any],
    ) -> Any:
        tensors, numbers = args[:2]
        storages = [tensor._storage for tensor in tensors]
        held = [number._storage for number in numbers if isinstance(number, Tensor)]
        distinct = set(targets := written(storages))
        is_apart = len(distinct) == len(targets) and distinct.isdisjoint(sources(storages))
        is_plain = {*map(type, storages + held)} == {Storage}
        if not (is_apart and is_plain and distinct.isdisjoint(held)):
            batches, others = [], rows
        for row in others:
            self.check_row(_pick(tensors, row.tensors), _pick(numbers, row.numbers))
        for run in batches:
            run(tensors, storages, numbers)
        for row in others:
            self.write_row(_pick(tensors, row.tensors), _pick(numbers, row.numbers), *row.params)
        return tensors

    def _bind_batch(
        self,
        specs: list[Spec],
        where: Place,
        chosen: range,
        params: tuple[Any, ...],
        rows: list[range],
    ) -> Callable[..., None]:
        """What runs the kernel on `rows`. A step has hundreds, so `commit` is spelled out."""
        backend, real = where.backend, dtypes.widen(where.dtype.to_real())
        columns = [*map(_picker, zip(*rows, strict=True))]
        written, scalar = _picker(_list_written(rows)), place(where.device, real)
        views = [(n, at) for n, row in enumerate(rows) for at in row if not specs[at].is_whole]

        def load(number: Tensor) -> Array:
            if number._spec.shape or number._spec.place is not scalar:
                number = copy_as(self.name, number.reshape(()), real, where.device)
            return read(number, backend)

        def run(tensors: list[Tensor], storages: list[Storage], numbers: list[Any]) -> None:
            scalars = [
                load(n) if isinstance(n, Tensor) else self.load_number(n, real, backend)
                for n in numbers[chosen.start : chosen.stop]
            ]
            arrays = [[storage.array for storage in column(storages)] for column in columns]
            for row, at in views:
                arrays[1][row] = read(tensors[at], backend)
            results = backend.run(self.kernel, *params, arrays, scalars)
            for target, array in zip(written(tensors), results, strict=True):
                storage, root = target._storage, target if target._base is None else target._base
                storage.array, storage.views = array, None
                (root._counter or storage).version += 1

        return run


def _infer_nothing() -> Result:
    return Result((), dtypes.bool, device=CPU)


def _pick(values: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return [values[position] for position in positions]


def _picker(positions: Sequence[int]) -> Picker:
    """`_pick` for these positions, as one call into C."""
    run = range(start := min(positions, default=0), start + len(positions))
    return itemgetter(slice(start, run.stop)) if [*positions] == [*run] else itemgetter(*positions)


def _list_written(rows: Iterable[range]) -> list[int]:
    return [position for row in rows for position in (row[0], *row[2:])]
