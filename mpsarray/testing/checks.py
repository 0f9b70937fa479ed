"""The property tests that every row of the op table drives. None of them needs PyTorch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.core.nested import leaves
from mpsarray.testing import table
from mpsarray.testing.accuracy import require
from mpsarray.testing.cases import Case, Mode, Operand, described, realised
from mpsarray.testing.forms import Inapplicable, forms_of
from mpsarray.testing.rows import Call, Row, find

EFFORT = int(os.environ.get("MPSARRAY_EFFORT", "1"))
"""Multiplies the number of samples."""
_SAMPLES = 24
"""About how many plain samples a row gets, spread over its dtypes."""


def check_values(case: Case) -> None:
    """On dense tensors the result is the reference's."""
    case.judge(case.run(case.op))


def _dtypes(result: Any) -> list[str]:
    return [leaf.dtype.name for leaf in leaves(result) if isinstance(leaf, np.ndarray)]


def check_layouts(case: Case) -> None:
    """So it is on awkward views."""
    case.judge(case.run(case.op, awkward=case.row.layouts))


def check_forms(case: Case) -> None:
    """So it is by each other form, written through views."""
    forms = forms_of(case.row)
    wanted = _dtypes(case.run(case.op)) if forms else []
    for form in forms:
        try:
            with suppress(Inapplicable):
                got = case.run(form.on(case))
                require(_dtypes(got) == wanted, f"{_dtypes(got)}, expected {wanted}")
                case.judge(got)
        except Exception as error:
            error.add_note(f"in the form {form.name}")
            raise


def check_reject(row: Row, index: int) -> None:
    """Bad arguments raise at the call and change nothing."""
    reject, operands = row.rejects[index], list[Operand]()

    def make(values: Any) -> mp.Tensor:
        operands.append(Operand(values))
        return operands[-1].tensor

    call, op = realised(Call.of(reject.args), make), find(mp, row.name)
    try:
        op and call.to(op)
    except reject.error as error:
        require(re.search(reject.match, str(error)), f"{error!r} lacks {reject.match!r}")
    else:
        raise AssertionError(f"no {reject.error.__name__} was raised")
    for operand in operands:
        operand.check_unchanged()


CHECKS: dict[str, tuple[Mode, Callable[[Case], None]]] = {
    "values": ("plain", check_values),
    "layouts": ("plain", check_layouts),
    "forms": ("plain", check_forms),
    "special": ("special", check_layouts),
    "large": ("large", check_layouts),
}


def samples(row: Row, effort: int = EFFORT) -> Iterator[tuple[dtypes.DType, int]]:
    """The dtypes and seeds on which a row is tried."""
    for seed in range(max(2, _SAMPLES // len(row.dtypes)) * effort):
        for dtype in row.dtypes:
            yield dtype, seed


class Trial(NamedTuple):
    """One check of one sample. For "errors" the seed counts the row's rejects."""

    row: Row
    check: str
    dtype: dtypes.DType
    seed: int

    def run(self) -> None:
        """Raise if the check fails, with notes that give the call and a way to repeat it."""
        row, check, dtype, seed = self
        call = None
        try:
            if check == "errors":
                call = Call.of(row.rejects[seed].args)
                return check_reject(row, seed)
            mode, function = CHECKS[check]
            case = Case(row, dtype, seed, mode)
            call = case.call
            function(case)
        except Exception as error:
            if call is not None:
                error.add_note(f"in {described(row.name, call)}")
            error.add_note(self.reproducer())
            raise

    def reproducer(self) -> str:
        row, check, dtype, seed = self
        arguments = (row.name, check, dtype.name, seed, mp.backend_name())
        return f"from mpsarray.testing.checks import reproduce; reproduce{arguments!r}"


def trials(row: Row, effort: int = EFFORT) -> Iterator[Trial]:
    """Everything that is checked of a row."""
    trial = partial(Trial, row)
    for dtype, seed in samples(row, effort):
        yield trial("values", dtype, seed)
        yield trial("layouts", dtype, seed)
        if forms_of(row) and seed % 2 == 0:
            yield trial("forms", dtype, seed)
        if row.special and (dtype.kind == "f" or (row.special == "extreme" and seed % 2)):
            yield trial("special", dtype, seed)
    if row.large:
        dtype = dtypes.float32 if dtypes.float32 in row.dtypes else row.dtypes[-1]
        yield from (trial("large", dtype, seed) for seed in range(effort))
    yield from (trial("errors", dtypes.float32, index) for index in range(len(row.rejects)))


def reproduce(name: str, check: str, dtype: str, seed: int, backend: str) -> None:
    """Repeat one failed check, on `backend`, which stays in use afterwards."""
    mp.set_backend(backend)
    kind = getattr(dtypes, dtype)
    rows = [
        row
        for row in table.rows()
        if row.name == name
        and (seed < len(row.rejects) if check == "errors" else kind in row.dtypes)
    ]
    if not rows:
        raise ValueError(f"reproduce: the table has no such check of {name!r} in {dtype}")
    for row in rows:
        Trial(row, check, kind, seed).run()
