"""First and second derivatives of every row, against PyTorch and against finite differences."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.testing.accuracy import inner, largest, noise_like, on_host, upcast
from mpsarray.testing.cases import Case
from mpsarray.testing.checks import EFFORT
from mpsarray.testing.forms import forms_of
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import leaves
from tests.table_support import every_row, from_torch, noting, to_torch, torch_argument, torch_op

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STEP = 1e-6


class Library(NamedTuple):
    tensor_type: type
    tensor: object
    argument: object
    grad: object
    numpy: object


OURS = Library(mp.Tensor, upload, lambda leaf: leaf, mp.autograd.grad, on_host)
TORCH = Library(torch.Tensor, to_torch, torch_argument, torch.autograd.grad, from_torch)


def as_function(library, case, op):
    """The op as a function from a list of tensors to the list of its inexact results."""
    case = copy.copy(case)
    case.call = case.call.map(library.argument)

    def function(inputs):
        results = leaves(case.run_on(op, inputs, library.tensor))
        tensors = [leaf for leaf in results if isinstance(leaf, library.tensor_type)]
        return [y for y in tensors if y.is_floating_point() or y.is_complex()]

    return function


def pulled_back(library, function, count, create_graph=True):
    """The function from `count` inputs, then the outputs' gradients, to the inputs' gradients."""

    def gradients(tensors):
        inputs, weights = tensors[:count], tensors[count:]
        pairs = [(y, w) for y, w in zip(function(inputs), weights, strict=True) if y.requires_grad]
        found = [None] * count
        if pairs:
            outputs, weights = zip(*pairs, strict=True)
            tracked = [x for x in inputs if x.requires_grad]
            parts = iter(
                library.grad(
                    outputs, tracked, weights, create_graph=create_graph, allow_unused=True
                )
            )
            found = [next(parts) if x.requires_grad else None for x in inputs]
        return [
            x.new_zeros(x.shape) if g is None else g for x, g in zip(inputs, found, strict=True)
        ]

    return gradients


def evaluate(library, function, arrays):
    return function([library.tensor(array).requires_grad_() for array in arrays])


def compare_with_slope(function, point, weights, gradients, rng):
    direction = [noise_like(rng, x) for x in point]

    def height(step):
        moved = [np.array(x + step * d) for x, d in zip(point, direction, strict=True)]
        return inner(on_host(evaluate(OURS, function, moved)), weights)

    above, below = height(STEP), height(-STEP)
    if np.isfinite([above, below]).all():
        slope, slack = (above - below) / (2 * STEP), 1e-6 * max(1, abs(above), largest(gradients))
        assert inner(gradients, direction) == pytest.approx(slope, rel=1e-5, abs=slack)


def compare_gradients(got, wanted, eps):
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        finite = np.isfinite(upcast(theirs))
        slack = max(eps**0.5, 1e-7) * max(1, largest(wanted))
        np.testing.assert_allclose(upcast(ours)[finite], upcast(theirs)[finite], 0, slack)


def torch_result(function, arrays):
    """PyTorch's tensors, or None where it has no such op or derivative."""
    try:
        return function and evaluate(TORCH, function, arrays)
    except RuntimeError:
        return None


def compare_in_place(case, arrays, gradients, eps):
    """The in-place form, which overwrites what its rule may need, has the op's derivative."""
    forms = [form for form in forms_of(case.row) if form.kind == "in place"]
    if not forms or case.row.via or case.call.args[0] is not case.call.arrays()[0]:
        return
    if arrays[-1].dtype == case.call.args[0].dtype and not case.row.view:

        def op(first, *args, **kwargs):
            return forms[0].function(first.clone(), *args, **kwargs)

        function = pulled_back(OURS, as_function(OURS, case, op), len(gradients))
        with noting(forms[0].name):
            compare_gradients(on_host(evaluate(OURS, function, arrays)), gradients, eps)


def compare_without_graph(library, function, arrays, gradients, eps, rng):
    """Backward kernels run only where no graph is built, and must serve any choice of inputs."""
    count = len(gradients)
    backward = pulled_back(OURS, function, count, create_graph=False)
    for wanted in {tuple(range(count)), tuple(np.flatnonzero(rng.random(count) < 0.5))} - {()}:
        tensors = [library.tensor(x).requires_grad_(i in wanted) for i, x in enumerate(arrays)]
        with noting(f"a backward pass without a graph, to the inputs {wanted}"):
            got = on_host(backward(tensors))
            compare_gradients([got[i] for i in wanted], [gradients[i] for i in wanted], eps)


def check_derivatives(case, orders):
    row, call, rng = case.row, case.call, case.chance.rng
    point = [call.arrays()[i] for i in case.wrt]
    if not point:
        return
    op = None if row.excuses("gradient", call) else torch_op(row)
    library = OURS
    if row.layouts and case.seed % 2:  # Rules must take any view, as gradient or as saved tensor.
        library = OURS._replace(tensor=lambda a: case.awkward(a, writable=True).tensor.detach())
    ours, theirs = as_function(library, case, case.op), op and as_function(TORCH, case, op)
    outputs, wanted = evaluate(OURS, ours, point), torch_result(theirs, point)
    weights = [noise_like(rng, y) for y in on_host(outputs)]
    if wanted and torch_result(pulled_back(TORCH, theirs, len(point)), point + weights):
        for mine, other in zip(outputs, wanted, strict=True):
            assert mine.requires_grad == other.requires_grad or not other.numel(), "history differs"
    elif op is None and row.reference and not row.excuses("gradient", call):
        assert all(y.requires_grad for y in outputs), "no history: say `wrt=()` if that is meant"
    if not any(y.requires_grad for y in outputs):
        return
    weights = [
        w if y.requires_grad else np.zeros_like(w) for w, y in zip(weights, outputs, strict=True)
    ]
    sizes = [dtypes.FROM_HOST[a.dtype].to_real().itemsize for a in point + weights]
    eps = {2: 1e-3, 4: 1e-7, 8: 1e-16}[min(sizes)]
    measurable = case.mode == "smooth" and min(sizes) == 8 and not row.excuses("slope", call)
    if row.random:
        theirs = None
    for order in range(1, orders + 1):
        function, count = ours, len(point)
        ours, theirs = pulled_back(OURS, ours, count), theirs and pulled_back(TORCH, theirs, count)
        with noting(f"the derivative of order {order}"):
            gradients = on_host(evaluate(library, ours, point + weights))
            if wanted := torch_result(theirs, point + weights):
                compare_gradients(gradients, from_torch(wanted), eps)
            if measurable:
                compare_with_slope(function, point, weights, gradients, rng)
            if order == 1:
                compare_without_graph(library, function, point + weights, gradients, eps, rng)
            if order == 1 and [y.shape for y in outputs] == [call.arrays()[0].shape]:
                compare_in_place(case, point + weights, gradients, eps)
        point, weights = point + weights, [noise_like(rng, g) for g in gradients]


def check_gradients(row):
    # MLX has no float64, so the NumPy backend takes the finite differences.
    precise = (mp.float64, mp.complex128) if mp.backend_name() == "numpy" else ()
    for dtype in (*precise, mp.float32, mp.complex64):
        smooth = 3 if dtype is mp.float64 else 1 if dtype is mp.complex64 else 2
        # Plain samples have ties, zeros and empty shapes, where subgradients must be PyTorch's.
        plain = 0 if dtype.is_complex else 3
        for mode, count, orders in (("smooth", smooth, 2), ("plain", plain, 1)):
            for seed in range(count * EFFORT if dtype in row.dtypes else 0):
                case = Case(row, dtype, seed, mode)
                with noting(case), np.errstate(all="ignore"):
                    check_derivatives(case, orders)


@every_row
def test_derivatives(row, backend):
    check_gradients(row)
