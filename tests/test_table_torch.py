"""Every row of the op table against PyTorch: shapes, dtypes, values, aliasing and exceptions."""

from functools import partial

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.testing import table
from mpsarray.testing.accuracy import largest, on_host, upcast
from mpsarray.testing.cases import Case, describe_call, is_inexact, realised, shares, tensors_of
from mpsarray.testing.checks import samples
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import Call, find, leaves
from tests.table_support import (
    every_row,
    for_torch,
    from_torch,
    has_lifted_dtype,
    noting,
    to_torch,
    torch_op,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def attempt(function, *args):
    """The result, or the exception."""
    try:
        return function(*args)
    except Exception as error:
        return error


def compare_leaves(case, got, wanted):
    row = case.row
    if not isinstance(wanted, np.ndarray):
        assert isinstance(got, type(wanted)) or not isinstance(wanted, int | float | complex)
        if row.reference and isinstance(wanted, int | float | complex | np.dtype):
            assert (
                got == pytest.approx(wanted, nan_ok=True) if type(got) is float else got == wanted
            )
        return
    assert got.shape == wanted.shape, "shapes differ"
    assert got.dtype == wanted.dtype or row.excuses("dtype", case.call)
    # NumPy measures accuracy. This shows only that the reference means what PyTorch means.
    if row.reference and not has_lifted_dtype(case.call):
        slack = 1e-3 * max(1, largest(wanted)) if is_inexact(wanted) else 0
        got, wanted = upcast(got), upcast(wanted)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(np.isfinite(got), finite)
        np.testing.assert_allclose(got[finite], wanted[finite], rtol=0, atol=slack)


def compare_aliasing(got, ours, wanted, theirs):
    def address(tensor):
        return tensor.untyped_storage().data_ptr()

    inputs = {address(leaf) for leaf in theirs.leaves() if isinstance(leaf, torch.Tensor)}
    for mine, other in zip(leaves(got), leaves(wanted), strict=True):
        if isinstance(other, torch.Tensor) and other.numel():
            shared = any(shares(mine, tensor) for tensor in tensors_of(ours.leaves()))
            assert shared == (address(other) in inputs), "only one result aliases an input"


def compare_case(case, op):
    row, call = case.row, case.call
    ours, theirs = realised(call, upload), for_torch(call)
    wanted = attempt(case.apply, op, theirs)
    if isinstance(wanted, Exception):
        assert has_lifted_dtype(call) or row.excuses("accepts", call), f"PyTorch: {wanted!r}"
        return
    got = case.apply(case.op, ours)
    if row.excuses("result", call):
        return
    if type(wanted).__module__ == "torch.return_types":
        for index, field in enumerate(type(wanted).__match_args__):
            assert getattr(got, field) is got[index]
    for pair in zip(leaves(on_host(got)), leaves(from_torch(wanted)), strict=True):
        compare_leaves(case, *pair)
    if not row.excuses("aliasing", call):
        compare_aliasing(got, ours, wanted, theirs)


def compare_errors(row, call, ours, theirs):
    if isinstance(theirs, Exception):
        assert isinstance(ours, Exception) or row.excuses("accepts", call), f"PyTorch: {theirs!r}"
        if isinstance(ours, Exception) and not row.excuses("error", call):
            own = isinstance(theirs, torch.linalg.LinAlgError)
            wanted = mp.linalg.LinAlgError if own else type(theirs)
            assert isinstance(ours, wanted), f"{ours!r}, but PyTorch: {theirs!r}"
    elif isinstance(ours, Exception):
        assert row.excuses("refuses", call), f"{ours!r}, but PyTorch accepts it"


def compare_refused_dtype(row, dtype, op):
    case = attempt(Case, row, dtype, 0, "smooth")  # A sample function need not serve this dtype.
    if isinstance(case, Case) and any(a.dtype == dtype.host for a in case.call.arrays()[:1]):
        with noting(case):
            ours = attempt(case.apply, case.op, realised(case.call, upload))
            compare_errors(row, case.call, ours, attempt(case.apply, op, for_torch(case.call)))


def compare_with_torch(row):
    op = torch_op(row)
    if op is None:
        return
    for dtype, seed in samples(row):
        case = Case(row, dtype, seed)
        with noting(case):
            compare_case(case, op)
    for reject in row.rejects:
        call = Call.of(reject.args)
        with noting(describe_call(row.name, call)):
            ours = attempt(realised(call, upload).to, find(mp, row.name))
            compare_errors(row, call, ours, attempt(for_torch(call).to, op))
    for dtype in (dtypes.bool, dtypes.int64, dtypes.float32, dtypes.complex64):
        if dtype not in row.dtypes:
            compare_refused_dtype(row, dtype, op)


@every_row
@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_row_means_what_pytorch_means(row, backend):
    compare_with_torch(row)


def _tracked(make):
    return lambda array: make(array).requires_grad_(array.dtype.kind == "f")


def views_of_temporaries(ours, theirs, call):
    """Our results that are views of no input, where PyTorch's are no views.

    Once such a result is changed in place, the gradients of its own views pass it by.
    """
    given = realised(call, _tracked(mp.tensor))
    wanted = attempt(theirs, for_torch(call, _tracked(to_torch)))
    if isinstance(wanted, Exception) or isinstance(got := attempt(ours, given), Exception):
        return []
    return [
        mine
        for mine, other in zip(leaves(got), leaves(wanted), strict=False)
        if isinstance(mine, mp.Tensor) and mine.requires_grad and mine._base is not None
        if other._base is None and not any(mine._base is x for x in tensors_of(given.leaves()))
    ]


def test_no_new_result_is_a_view_of_a_temporary():
    found = set()
    for row in (row for rows in table.families().values() for row in rows):
        op = torch_op(row)
        for seed in range(12 if op and mp.float32 in row.dtypes else 0):
            case = Case(row, mp.float32, seed, "smooth")
            if views_of_temporaries(
                partial(case.apply, case.op), partial(case.apply, op), case.call
            ):
                found.add(row.name)
    assert found == set()
