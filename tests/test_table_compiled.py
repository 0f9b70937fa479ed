"""Every row gives the same results and gradients when its ops are recorded and replayed."""

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.backends.mlx import fusion
from mpsarray.testing import table
from mpsarray.testing.accuracy import largest, on_host
from mpsarray.testing.cases import Case, ignore_warnings, is_inexact, realised, tensors_of
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import leaves
from tests.table_support import every_row, noting

pytestmark = pytest.mark.usefixtures("on_mlx")


def results_and_gradients(case, scale=1):
    inputs, wanted = [], case.wrt

    def make(array):
        tensor = upload(array * array.dtype.type(scale) if is_inexact(array) else array)
        inputs.append(tensor.requires_grad_(len(inputs) in wanted))
        return tensor.clone()

    with ignore_warnings():
        results = leaves(case.apply(case.op, realised(case.call, make)))
    if tracked := [(y * y).real.sum() for y in tensors_of(results) if y.requires_grad]:
        sum(tracked).backward()
    return results + [x.grad for x in inputs]


def on_other_values(function, case):
    try:
        return on_host(function(case, 0.5))
    except RuntimeError as error:  # Halving may leave the op's domain.
        return [str(error)]


@every_row
def test_a_compiled_op_matches_eager(row):
    dtype = next(d for d in (mp.float32, mp.complex64, mp.int64, mp.bool) if d.kind in row.kinds)
    compiled = mp.compile(results_and_gradients)
    for seed in range(2):
        case = Case(row, dtype, seed)
        with noting(case):
            wanted = on_host(results_and_gradients(case))
            np.testing.assert_equal(on_host(compiled(case)), wanted)
            other = on_other_values(results_and_gradients, case)
            np.testing.assert_equal(on_other_values(compiled, case), other)
            np.testing.assert_equal(on_host(compiled(case)), wanted)


@every_row
def test_a_replayed_op_matches_eager_on_other_values(row):
    """An op that keeps a number from a tensor, or has state that no guard knows, would differ."""
    dtype = next(d for d in (mp.float32, mp.complex64, mp.int64, mp.bool) if d.kind in row.kinds)
    case = Case(row, dtype, 0)

    def run(function, scale):
        def make(array):
            return upload(array * array.dtype.type(scale) if is_inexact(array) else array)

        call = realised(case.call, make)
        try:
            with ignore_warnings():
                return on_host(leaves(case.apply(function, call)) + tensors_of(call.args))
        except RuntimeError as error:  # Halving may leave the op's domain.
            return [str(error)]

    compiled = mp.compile(case.op)
    with noting(case):
        for scale in 1, 1, 1, 0.5:
            got = run(compiled, scale)
        np.testing.assert_equal(got, run(case.op, 0.5))
    # That would be trusted code which calls Python that the observer does not know.
    assert "callback" not in compiled.explain() or row.name.startswith("optim.")


@pytest.mark.parametrize("name", ["lerp", "nn.functional.gelu", "nn.functional.mse_loss"])
def test_mlxs_own_compiler_matches_eager(name, monkeypatch):
    """On a GPU that is so above. On the CPU each fused kernel takes a run of a C++ compiler."""
    case = Case(next(row for row in table.rows() if row.name == name), mp.float32, 0, "smooth")
    compiled, fused = mp.compile(results_and_gradients), []
    wanted = on_host(compiled(case))
    fits = fusion.fits_metal
    monkeypatch.setattr(fusion, "COMPILES", True)
    monkeypatch.setattr(fusion, "fits_metal", lambda results: fused.append(1) or fits(results))
    for _ in range(2):
        for got, expected in zip(on_host(compiled(case)), wanted, strict=True):
            if expected is not None:
                np.testing.assert_allclose(got, expected, 0, 1e-5 * largest(expected))
    assert fused and compiled.statistics.hits
