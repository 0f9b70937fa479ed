"""Every row gives the same results and gradients when its ops are recorded and replayed."""

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.testing.accuracy import on_host
from mpsarray.testing.cases import Case, is_inexact, quietly, realised, tensors_of
from mpsarray.testing.layouts import upload
from tests.table_support import every_row, noting

pytestmark = pytest.mark.usefixtures("on_mlx")


def results_and_gradients(case, scale):
    inputs = []

    def make(array):
        if not is_inexact(array):
            return upload(array)
        inputs.append(upload(array * array.dtype.type(scale)))
        inputs[-1].requires_grad_()
        return inputs[-1].clone()

    results = tensors_of(case.apply(case.op, realised(case.call, make)))
    if tracked := [(y * y).real.sum() for y in results if y.requires_grad]:
        sum(tracked).backward()
    return [y.detach() for y in results] + [x.grad for x in inputs if x.grad is not None]


def outcome(function, *args):
    try:
        with quietly():
            return on_host(function(*args))
    except (BufferError, RuntimeError, ValueError) as error:  # Outside its domain, or no gradient.
        return [str(error)]


@every_row
def test_a_compiled_op_matches_eager(row):
    dtype = next(d for d in (mp.float32, mp.complex64, mp.int64, mp.bool) if d.kind in row.kinds)
    compiled = mp.compile(results_and_gradients)
    for seed in range(2):
        case = Case(row, dtype, seed)
        with noting(case):
            for scale in (1, 0.5):
                wanted = outcome(results_and_gradients, case, scale)
                np.testing.assert_equal(outcome(compiled, case, scale), wanted)
