"""The property tests that every row of the op table drives. None of them needs PyTorch."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.nested import leaves
from mpsarray.testing import table
from mpsarray.testing.accuracy import inner, noise_like, on_host, require, upcast
from mpsarray.testing.cases import Case, Operand, describe_call, realised
from mpsarray.testing.forms import Inapplicable, forms_of
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import Call, Row, find
from mpsarray.testing.sampler import Mode

EFFORT = int(os.environ.get("MPSARRAY_EFFORT", "1"))
"""Multiplies the number of samples."""
_SAMPLES = 24
"""About how many plain samples a row gets, spread over its dtypes."""
_USUAL = (dtypes.float32, dtypes.complex64, dtypes.int64)
_ON_SHADERS = ("lerp", "clone")
_SHADER_DTYPES = (dtypes.float16, dtypes.bfloat16, dtypes.complex64)


def check_values(case: Case) -> None:
    """On dense tensors the result is the reference's."""
    case.judge(case.run(case.op))


def _dtypes(result: Any) -> list[str]:
    return [leaf.dtype.name for leaf in leaves(result) if isinstance(leaf, np.ndarray)]


def check_layouts(case: Case) -> None:
    """So it is on awkward views."""
    case.judge(case.run(case.op, awkward=case.row.layouts))


def check_quickly(case: Case) -> None:
    """Both, on one sample."""
    check_values(case)
    check_layouts(case)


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


def check_gradients(case: Case) -> None:
    """Each input's gradient gives the slope that finite differences of the reference measure."""
    row, arrays, rng = case.row, case.call.arrays(), case.chance.rng
    inputs = [upload(arrays[i]).requires_grad_() for i in case.wrt]
    results = dict(enumerate(leaves(case.run_on(case.op, inputs))))
    outputs = {k: y for k, y in results.items() if isinstance(y, mp.Tensor) and y.requires_grad}
    if not outputs or row.reference is None or row.excuses("slope", case.call):
        return
    weights = {k: noise_like(rng, on_host(y)) for k, y in outputs.items()}
    mp.autograd.backward([*outputs.values()], [*map(upload, weights.values())])

    def height(array: HostArray, step: HostArray) -> float:
        moved = copy.copy(case)
        moved.call = case.call.map(lambda x: np.array(upcast(x) + step) if x is array else x)
        values = leaves(moved.expected(floating=True)[0])
        return inner([values[k] for k in weights], weights.values())

    # The first step may cross a jump, and an exact op such as a cast is linear only on a large one.
    steps = 1e-6, 1e-8 if row.eps else 1e3
    for i, input in zip(case.wrt, inputs, strict=True):
        gradient = upcast(0 * arrays[i] if input.grad is None else on_host(input.grad))
        # Along the gradient's own signs, its errors in size add up and do not cancel.
        direction = np.sign(gradient) + noise_like(rng, gradient) / 2
        got, moved = inner([gradient], [direction]), partial(height, arrays[i])
        slopes = [(moved(h * direction) - moved(-h * direction)) / (2 * h) for h in steps]
        good = np.isclose(got, slopes, 4e-3, 1e-4).any() or not np.isfinite(slopes[0])
        require(good, f"the gradient of array {i} gives the slope {got}, expected {slopes[0]}")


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
    "gradients": ("typical", check_gradients),
    "quick": ("typical", check_quickly),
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
                error.add_note(f"in {describe_call(row.name, call)}")
            error.add_note(self.reproducer())
            raise

    def reproducer(self) -> str:
        row, check, dtype, seed = self
        arguments = (row.name, check, dtype.name, seed, mp.backend_name())
        return f"from mpsarray.testing.checks import reproduce; reproduce{arguments!r}"


def trials(row: Row, effort: int = EFFORT) -> Iterator[Trial]:
    """Everything that is checked of a row. An effort of 0 keeps to one dtype, for few kernels."""
    trial = partial(Trial, row)
    usual = next((d for d in _USUAL if d in row.dtypes), row.dtypes[-1])
    for dtype, seed in samples(row, effort):
        yield trial("values", dtype, seed)
        yield trial("layouts", dtype, seed)
        if forms_of(row) and seed % 2 == 0:
            yield trial("forms", dtype, seed)
        if row.special and (dtype.kind == "f" or (row.special == "extreme" and seed % 2)):
            yield trial("special", dtype, seed)
    if not effort:
        yield from (trial("quick", usual, seed) for seed in range(2))
        if dtypes.complex64 in row.dtypes:  # These are never fused, so they need no kernel built.
            yield trial("quick", dtypes.complex64, 2)
    if usual.category > 1:
        yield from (trial("gradients", usual, seed) for seed in range(2 + 2 * effort))
    if row.name in _ON_SHADERS:  # The gather shader serves only large tensors.
        yield from (trial("large", d, seed) for d in _SHADER_DTYPES for seed in range(effort))
    if row.large:
        count = effort or row.name in _ON_SHADERS
        yield from (trial("large", usual, seed) for seed in range(count))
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
