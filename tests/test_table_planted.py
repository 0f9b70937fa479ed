"""The op table's checks can fail: each planted bug is found by the check that is meant for it."""

import dataclasses

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core.bounds import set_bounds
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.storage import Storage, on
from mpsarray.core.writes import deliver
from mpsarray.testing.checks import trials
from mpsarray.testing.rows import Differs, Reject, Row, ones
from tests.test_table_gradients import check_gradients
from tests.test_table_torch import compare_with_torch

ROW = Row(
    "planted",
    lambda s: s.tensor(),
    lambda x: x * x,
    "ifc",
    2,
    large=True,
    rejects=[Reject(ones(2, dtype=bool), RuntimeError, "planted: ")],
)


def square(x):
    if str(x.dtype).endswith("bool"):
        raise RuntimeError("planted: no bools")
    return x * x


@pytest.fixture
def plant(monkeypatch):
    """Puts an op in mpsarray, and a sound one in PyTorch, and gives a row for them."""
    monkeypatch.setattr(torch, "planted", square, raising=False)

    def planted(op, methods=(), **changes):
        monkeypatch.setattr(mp, "planted", op, raising=False)
        for name, method in dict(methods).items():
            monkeypatch.setattr(mp.Tensor, name, method, raising=False)
        return dataclasses.replace(ROW, **changes)

    return planted


def run(row, check=None):
    for trial in trials(row, effort=2):
        if check in (None, trial.check):
            trial.run()


def test_a_sound_op_passes_every_check(plant, backend):
    def op(x, *, out=None):
        return deliver("planted", square(x), out)

    row = plant(op, {"planted": op, "planted_": lambda x: x.mul_(x)})
    run(row)
    compare_with_torch(row)
    check_gradients(row)


def only(dtype, spoil):
    return lambda x: spoil(square(x)) if x.dtype is dtype else square(x)


def ignores_strides(x):
    dense = x.clone()
    return square(dense if 0 in x.stride() else x.as_strided(x.shape, dense.stride(), 0))


def changes_its_input(x):
    result = square(x)
    x.zero_()
    return result


def lies_about_its_dtype(x):
    real = square(x.to(mp.promote_types(x.dtype, mp.float32)))
    return on(Storage(real._storage.array, x._storage.place, real._layout), real._layout)


def changes_before_raising(x):
    return square(x.zero_() if x.dtype is mp.bool else x)


def wrong_message(x):
    raise RuntimeError("oops")


@pytest.mark.parametrize(
    ("op", "check", "message"),
    [
        (only(mp.float32, lambda y: y * (1 + 5e-7)), "values", "float32 are wrong"),
        (only(mp.float64, lambda y: y.float().double()), "values", "float64 are wrong"),
        (only(mp.bfloat16, lambda y: y * 1.03), "values", "bfloat16 are wrong"),
        (only(mp.int16, lambda y: y + 1), "values", "int16 are wrong"),
        (lambda x: square(x).real, "values", "expected a complex dtype"),
        (lambda x: square(x if x.ndim else x[None]), "values", r"shape \(1,\), expected \(\)"),
        (lambda x: square(x if x.numel() else x.flatten()), "values", r"shape \(0,\)"),
        (changes_its_input, "values", "an input was changed"),
        (lambda x: square(x) if x.numel() else x, "values", "shares its elements"),
        (lies_about_its_dtype, "values", "holds float32"),
        (ignores_strides, "layouts", "are wrong"),
        (lambda x: square(x) + int(0 in x.stride() and x.numel() > 1), "layouts", "are wrong"),
        (lambda x: square(x) + int(min(x.stride(), default=0) < 0), "layouts", "are wrong"),
        (lambda x: square(x) + (x - x), "special", "nan, expected inf"),
        (lambda x: square(x) + int(x.numel() >= 2**18), "large", "are wrong"),
        (lambda x: x * x, "errors", "no RuntimeError"),
        (wrong_message, "errors", "lacks 'planted: '"),
        (changes_before_raising, "errors", "an input was changed"),
    ],
)
def test_a_wrong_op_is_found(plant, backend, op, check, message):
    with pytest.raises(AssertionError, match=message):
        run(plant(op), check)


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_false_integer_bounds_are_found(plant, backend):
    with pytest.raises(AssertionError, match=r"is outside \(0, 5\)"):
        run(plant(lambda x: set_bounds(square(x), (0, 5))))


def test_a_false_property_is_found(plant):
    with pytest.raises(AssertionError, match="does not hold"):
        run(plant(square, kinds="f", reference=None, holds=lambda result, x: result >= abs(x)))


def spills(x):
    result = square(x)
    x._base.zero_()
    return x.copy_(result)


def forgets_out(x, *, out=None):
    return square(x) if out is None else out


@pytest.mark.parametrize(
    ("op", "methods", "message"),
    [
        (square, {"planted": lambda x: x + x}, "(?s)are wrong.*form Tensor.planted\n"),
        (square, {"planted_": square}, "did not return its tensor"),
        (square, {"planted_": lambda x: x}, "(?s)are wrong.*form Tensor.planted_"),
        (square, {"planted_": spills}, "missed its view"),
        (forgets_out, {}, "(?s)are wrong.*form out="),
        (lambda x, out=None: square(x), {}, "did not return `out`"),
    ],
)
def test_a_wrong_form_is_found(plant, backend, op, methods, message):
    with pytest.raises(AssertionError, match=message):
        run(plant(op, methods), "forms")


def raises_another_type(x):
    if x.dtype is mp.bool:
        raise TypeError("planted: no bools")
    return square(x)


@pytest.mark.parametrize(
    ("op", "aspect", "message"),
    [
        (only(mp.int8, mp.Tensor.long), "dtype", "int64"),
        (lambda x: square(x) + 1, "result", "Not equal to tolerance"),
        (lambda x: square(x)[None], "result", "shapes differ"),
        (lambda x: x.copy_(square(x)), "aliasing", "aliases an input"),
        (raises_another_type, "error", "TypeError.*but PyTorch: RuntimeError"),
        (lambda x: x * x, "accepts", "PyTorch: RuntimeError"),
    ],
)
def test_a_difference_from_pytorch_is_found_unless_stated(plant, op, aspect, message):
    with pytest.raises(AssertionError, match=message):
        compare_with_torch(plant(op))
    compare_with_torch(plant(op, differs=[Differs(aspect, "planted")]))


def with_rule(rule):
    op = Op("square", "x", lambda name, x: Result(x.shape, x.dtype), vjp=(rule,))
    return lambda x: apply(op, x)


@pytest.mark.parametrize("in_pytorch", [True, False])
@pytest.mark.parametrize(
    ("rule", "order"),
    [
        (lambda g, x: 2.001 * g * x.conj(), 1),
        (lambda g, x: 2 * x.conj(), 1),
        (lambda g, x: 2 * g * x, 1),
        (lambda g, x: 2 * g * x.conj().detach(), 2),
        (lambda g, x: 2 * g.detach() * x.conj(), 2),
    ],
)
@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_a_wrong_derivative_is_found(plant, backend, rule, order, in_pytorch):
    row = plant(with_rule(rule), differs=[] if in_pytorch else [Differs("absent", "planted")])
    with pytest.raises(AssertionError, match=f"derivative of order {order}"):
        check_gradients(row)


@pytest.mark.parametrize(
    "rule",
    [lambda g, x: 2.02 * g * x, lambda g, x: 0 * g, lambda g, x: 2 * x, lambda g, x: -2 * g * x],
)
def test_a_wrong_derivative_is_found_without_pytorch(plant, backend, rule):
    with pytest.raises(AssertionError, match="gives the slope"):
        run(plant(with_rule(rule)), "gradients")


def test_a_derivative_that_is_wrong_only_without_a_graph_is_found(plant, backend):
    op = with_rule(lambda g, x: 2 * g * x.conj() * mp.is_grad_enabled())
    with pytest.raises(AssertionError, match="without a graph"):
        check_gradients(plant(op))


def test_a_derivative_that_is_wrong_only_in_float32_is_found(plant, backend):
    op = with_rule(lambda g, x: (2.01 if x.dtype is mp.float32 else 2) * g * x.conj())
    with pytest.raises(AssertionError, match="float32"):
        check_gradients(plant(op))


@pytest.mark.parametrize("in_pytorch", [True, False])
@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_a_missing_history_is_found(plant, backend, in_pytorch):
    row = plant(lambda x: square(x.detach()), differs=[] if in_pytorch else [Differs("absent", "")])
    with pytest.raises(AssertionError, match="history"):
        check_gradients(row)


def test_a_wrong_derivative_in_place_or_on_views_is_found(plant, backend):
    with pytest.raises(RuntimeError, match="view: "):
        check_gradients(plant(with_rule(lambda g, x: 2 * g.view(-1).view(g.shape) * x.conj())))
    with pytest.raises(AssertionError, match=r"in Tensor\.planted_"):
        check_gradients(plant(square, {"planted_": lambda x: x.mul_(x.detach().clone())}))


def test_samples_cover_the_awkward_shapes(plant):
    seen = []
    run(plant(lambda x: seen.append(x.shape) or square(x)), "values")
    assert () in seen and any(0 in shape for shape in seen) and max(map(len, seen)) == 4
    assert max(map(np.prod, seen)) > 30
