"""Custom ops: their schemas, mutations, bodies and gradients, and `opcheck`."""

import gc
import weakref
from pathlib import Path

import nbformat
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.library import custom_op, opcheck
from tests.metal.emulator import Emulator
from tests.view_steps import slices

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "05_custom_ops.ipynb"


def add_to_each_body(x: Tensor, ys: list[Tensor] | None) -> Tensor:
    out = 2 * x
    for y in ys or []:
        out = out + y
        y += x
    return out


def add_to_each_backward(ctx, grad_out, grad_ys):
    return 2 * grad_out + sum(grad_ys or []), grad_ys and [grad_out + g for g in grad_ys]


def make(body=add_to_each_body, backward=add_to_each_backward, mutates=("ys",), **options):
    op = custom_op("test::op", body, mutates_args=mutates)
    op.register_autograd(backward, **options)
    return op


def ramp(*shape, requires_grad=False, dtype=mp.float32):
    values = mp.arange(1, np.prod(shape) + 1, dtype=dtype).view(shape) / 4
    return values.requires_grad_(requires_grad)


TARGETS = {
    "absent": lambda base: None,
    "empty": lambda base: [],
    "rows": lambda base: [base[0], base[2]],
    "interleaved": lambda base: [base[:, 0], base[:, 1], base.t()[2]],
    "reversed": lambda base: (base[1, ::-1], base[0] * 2),
}


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_an_op_matches_its_body_run_under_autograd(backend, targets, wanted):
    found = []
    for function in (make(), add_to_each_body):
        x, start = ramp(3, requires_grad=wanted[0]), ramp(3, 3, requires_grad=wanted[1])
        base = start * 1
        sibling, ys = base.diagonal(), TARGETS[targets](base)
        results = [function(x, ys), base, sibling, *(ys or [])]
        leaves = [leaf for leaf in (x, start) if leaf.requires_grad]
        loss = sum((result**3).sum() for result in results)
        first = mp.autograd.grad(loss, leaves, create_graph=True)
        second = mp.autograd.grad(sum((g * g).sum() for g in first), leaves)
        found.append([*results, *first, *second])
    for got, want in zip(*found, strict=True):
        np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=1e-5)


def test_backward_gets_zeros_for_unused_tensors_and_none_for_an_absent_list(backend):
    seen = []

    def backward(ctx, grad_out, grad_ys):
        seen.append((ctx.needs_input_grad, grad_out.item(), grad_ys and [*map(float, grad_ys)]))
        return grad_out, None

    op, x, ys = make(backward=backward), ramp(1, requires_grad=True), [ramp(1), ramp(1)]
    op(x, None).backward()
    op(x, ys=[]).backward()
    op(x, ys)
    ys[1].backward()
    assert seen == [
        ((True, False), 1, None),
        ((True, []), 1, []),
        ((True, [False, False]), 0, [0, 1]),
    ]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_mutated_arguments_come_back_as_the_same_objects(backend, requires_grad):
    def body(y: Tensor | None, ys: list[Tensor] | None) -> tuple[Tensor, list[Tensor] | None]:
        return y.mul_(2), ys and [item.mul_(3) for item in ys]

    def backward(ctx, grad_first, grad_rest, grad_y, grad_ys):
        rest = grad_ys and [3 * (g + h) for g, h in zip(grad_rest, grad_ys, strict=True)]
        return 2 * (grad_first + grad_y), rest

    op, x = make(body, backward, "unknown"), ramp(2, requires_grad=requires_grad)
    base = x * 4
    y, ys = base[0], [base[1]]
    first, [second] = op(y, ys)
    assert first is y and second is ys[0] and base.tolist() == [2, 6]
    assert op(y, None)[1] is None
    if requires_grad:
        (first + base.sum()).backward()
        assert x.grad.tolist() == [32, 12]
    assert set(opcheck(op, (ramp(2), [ramp(3)])).values()) == {"SUCCESS"}


def test_setup_context_and_plain_arguments(backend):
    def body(y: Tensor, shift: float, dims: list[int] | None = None, *, power: int = 2) -> None:
        y.add_(shift).pow_(power)

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        assert output is None and inputs[1:] == (1, None)
        ctx.save_for_backward(inputs[0])
        ctx.power = keyword_only_inputs["power"]

    def backward(ctx, g):
        return g * ctx.power * ctx.saved_tensors[0] ** (1 - 1 / ctx.power), None, None

    op = make(body, backward, {"y"}, setup_context=setup_context)

    def program(x):
        base = x * 1
        assert op(base[1:], 1, power=3) is None
        return base

    assert mp.autograd.gradcheck(program, ramp(3, requires_grad=True, dtype=mp.float64))
    assert mp.autograd.gradgradcheck(program, ramp(3, requires_grad=True, dtype=mp.float64))


def test_an_argument_that_is_read_and_mutated_is_read_as_it_was(backend):
    x = ramp(1, requires_grad=True)
    y, other = x * 4, mp.zeros(1)
    out = make()(y, [y, other])
    assert (out.item(), y.item(), other.item()) == (3, 2, 1)
    (out + y + other).backward()
    assert x.grad.item() == 24


def test_an_output_never_aliases_an_argument(backend):
    def body(x: Tensor, ys: list[Tensor]) -> list[Tensor]:
        return [x, x[0], ys[0][0]]

    x, y = ramp(2), ramp(2)
    for output in make(body)(x, [y]):
        output.zero_()
    assert x.tolist() == y.tolist() == [0.25, 0.5]


def test_a_write_through_numpy_is_counted():
    def body(ys: list[Tensor]) -> None:
        ys[0].numpy()[...] = 7

    y = mp.ones(1, device="cpu")
    product = y * mp.ones(1, requires_grad=True)
    make(body)([y])
    assert y.item() == 7
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_a_call_holds_no_tensor_and_makes_no_cycle(backend):
    op, x, y = make(), ramp(2, requires_grad=True), ramp(2)
    gc.disable()
    try:
        out = op(x, [y])
        refs = [weakref.ref(item) for item in (y, y._storage.array, out._storage.array)]
        loss = (out + y).sum()
        del y, out
        assert [ref() for ref in refs] == [None] * 3
    finally:
        gc.enable()
    loss.backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda y: (1.0, [y]), TypeError, "'x' must be"),
        (lambda y: (None, [y]), TypeError, "'x' must be"),
        (lambda y: (y * 1, y), TypeError, "'ys' must be"),
        (lambda y: (y * 1, [y, None]), TypeError, "'ys' must be"),
        (lambda y: (y * 1, [y, [y]]), TypeError, "'ys' must be"),
        (lambda y: (y,), TypeError, "'ys'"),
        (lambda y: (y, [y], 1), TypeError, "too many"),
        (lambda y: (y * 1, [y, y]), RuntimeError, r"'ys\[0\]' and 'ys\[1\]' overlap"),
        (lambda y: (y[0] * 1, [y[:1], y[1:], y[2]]), RuntimeError, r"'ys\[1\]' and 'ys\[2\]'"),
        (lambda y: (y * 1, [y, y.view(mp.uint8)[5:6]]), RuntimeError, "overlap"),
        (lambda y: (y * 1, [y, mp.ones(1).expand(3)]), RuntimeError, r"'ys\[1\]'.*single memory"),
        (lambda y: (y * 1, [y, ramp(3, requires_grad=True)]), RuntimeError, r"'ys\[1\]'.*leaf"),
    ],
)
def test_bad_arguments_are_refused_before_anything_changes(backend, arguments, error, message):
    y = mp.ones(3)
    with pytest.raises(error, match=f"test::op: .*{message}"):
        make()(*arguments(y))
    assert (y.tolist(), y._version) == ([1, 1, 1], 0)


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_overlap_is_decided_exactly(backend, device):
    op = make()

    @given(st.lists(st.tuples(slices(5), slices(6)), min_size=2, max_size=3), st.integers(0, 4))
    def check(keys, row):
        base, counts = mp.zeros(5, 6, device=device), np.zeros((5, 6))
        keys = [*keys[:-1], (row, keys[-1][1])]
        for key in keys:
            counts[key] += 1
        ys = [base[key] for key in keys]
        op.register_kernel(None, lambda x, ys: [y.add_(x) for y in ys] and x * 1)
        if counts.max() > 1:
            with pytest.raises(RuntimeError, match="overlap"):
                op(mp.ones(()), ys)
        else:
            op(mp.ones(()), ys)
            assert base.tolist() == counts.tolist()

    check()


def test_overlap_is_seen_across_tensors_on_one_numpy_array():
    array, op = np.zeros(4, np.float32), make()
    op(mp.ones(()), [mp.from_numpy(array[::2]), mp.from_numpy(array[1::2])])
    with pytest.raises(RuntimeError, match="overlap"):
        op(mp.ones(()), [mp.from_numpy(array[:3]), mp.from_numpy(array[2:])])
    assert array.tolist() == [1] * 4


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.add_(1),
        lambda x: x[1:].zero_(),
        lambda x: x.data.mul_(2),
        lambda x: x.__setitem__(mp.tensor([0]), 9.0),
        lambda x: x.view(mp.int32).zero_(),
        lambda x: x.unsqueeze_(0),
    ],
)
@pytest.mark.parametrize("same_base", [False, True])
def test_an_undeclared_mutation_is_refused_and_has_no_effect(backend, change, same_base):
    def body(x: Tensor, ys: list[Tensor]) -> None:
        change(x)

    base = mp.ones(2, 2)
    x = base[0]
    with pytest.raises(RuntimeError, match=r"test::op: .*'x'"):
        make(body)(x, [base[1] if same_base else mp.ones(2)])
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g, gs: g, r"1 gradients for the 2 arguments \['x', 'ys'\]"),
        (lambda ctx, g, gs: (g, gs, None), "3 gradients"),
        (lambda ctx, g, gs: (g, gs[:1]), "2 gradients for argument 'ys'"),
        (lambda ctx, g, gs: (g, g), "argument 'ys'"),
        (lambda ctx, g, gs: (g[None], gs), r"\(1, 2\) for argument 'x'"),
        (lambda ctx, g, gs: (g, [g, g.sum()]), r"argument 'ys\[1\]'"),
        (lambda ctx, g, gs: (gs, gs), "list for argument 'x'"),
    ],
)
def test_a_bad_gradient_names_the_op_and_the_argument(backend, backward, message):
    out = make(backward=backward)(ramp(2, requires_grad=True), [ramp(2), ramp(2)])
    with pytest.raises(RuntimeError, match=f"test::op: .*{message}"):
        out.sum().backward()


def test_an_op_without_gradients_raises_on_the_way_back(backend):
    op, y = custom_op("test::op", add_to_each_body, mutates_args={"ys"}), ramp(1)
    op(ramp(1, requires_grad=True), [y])
    with pytest.raises(RuntimeError, match=r"test::op: .*register_autograd"):
        y.backward()


def test_bad_definitions_are_refused():
    def bare(x) -> None: ...
    def no_result(x: Tensor): ...
    def mapping(x: dict[str, Tensor]) -> None: ...
    def nested(x: list[list[Tensor]]) -> None: ...
    def variadic(*x: Tensor) -> None: ...
    def keyword(*, x: Tensor) -> None: ...
    def plain(x: int) -> None: ...

    for body in (bare, no_result, mapping, nested, variadic, keyword, plain):
        with pytest.raises(ValueError, match=r"test::op: '(x|return)'"):
            custom_op("test::op", body, mutates_args={"x"})
    with pytest.raises(ValueError, match="set of names"):
        make(mutates="ys")
    with pytest.raises(ValueError, match="namespace::op"):
        custom_op("op", mutates_args=())
    with pytest.raises(ValueError, match="'tpu'"):
        make().register_kernel("tpu")


def test_a_result_that_breaks_the_schema_is_refused(backend):
    op = make()
    op.register_kernel(backend, lambda x, ys: [x])
    with pytest.raises(TypeError, match="test::op: output 0 must be"):
        op(ramp(1), None)


def test_each_backend_runs_its_own_body(backend):
    @custom_op("test::which", mutates_args=())
    def which(x: Tensor) -> str:
        return "default"

    @which.register_kernel("mlx")
    def _(x):
        return "mlx" if x.ndim else NotImplemented

    assert which(ramp(1)) == ("mlx" if backend == "mlx" else "default")
    assert which(ramp(1)[0]) == which(ramp(1).cpu()) == "default"
    mp.library.register_kernel("test::which", "numpy", lambda x: "numpy")
    assert which(ramp(1)) == backend
    assert which(ramp(1).double()) == "numpy"


def test_an_op_with_no_body_for_its_backend():
    op = custom_op("test::op", add_to_each_body, mutates_args={"ys"}, device_types="mlx")
    with pytest.raises(NotImplementedError, match=r"test::op: .*numpy"):
        op(ramp(1).cpu(), None)


@pytest.mark.parametrize("targets", TARGETS)
def test_opcheck_passes_a_sound_op_and_leaves_its_arguments(backend, targets):
    op, base = make(), ramp(3, 3)
    op.register_kernel("mlx", add_to_each_body)
    outcomes = opcheck(op, (ramp(3, requires_grad=True), TARGETS[targets](base)))
    assert set(outcomes.values()) == {"SUCCESS"}
    assert base.tolist() == ramp(3, 3).tolist() and mp.backend_name() == backend


def wrong_on_views(x, ys):
    return add_to_each_body(x.as_strided(x.shape, (1,)), ys)


@pytest.mark.parametrize(
    ("kernel", "backward", "test", "message"),
    [
        (lambda x, ys: x.add_(1) * 1, None, "test_schema", "'x'.*mutates_args"),
        (lambda x, ys: 2 * x + ys[0], None, "test_kernels", r"argument 'ys\[0\]'"),
        (wrong_on_views, None, "test_kernels", "disagree"),
        (None, lambda ctx, g, gs: (2 * g, [g + gs[0]]), "test_autograd", "argument 'x'"),
        (None, lambda ctx, g, gs: (2 * g + gs[0], gs), "test_autograd", r"argument 'ys\[0\]'"),
    ],
)
@pytest.mark.parametrize("size", [3, 300])
def test_opcheck_finds_each_kind_of_fault(backend, kernel, backward, test, message, size):
    op, args = make(backward=backward or add_to_each_backward), (ramp(2 * size)[::2], [ramp(size)])
    op.register_kernel("mlx", kernel or add_to_each_body)
    with pytest.raises(mp.library.OpCheckError, match=f"{test} failed. test::op: .*{message}"):
        opcheck(op, args)
    assert isinstance(opcheck(op, args, test_utils=test, raise_exception=False)[test], Exception)


def test_opcheck_says_when_a_body_did_not_run(backend):
    op = make()
    op.register_kernel("mlx", lambda x, ys: NotImplemented)
    assert opcheck(op, (ramp(2), None))["test_kernels"].startswith("SKIPPED: the mlx body")


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_the_notebooks_metal_kernel_agrees_with_its_fallback(backend, monkeypatch):
    names = {"emulator": Emulator()}
    monkeypatch.setattr(mp.backends.mps, "is_available", lambda: True)
    for cell in nbformat.read(NOTEBOOK, as_version=4).cells:
        if cell.cell_type == "code":
            source = cell.source.replace("mx.fast.metal_kernel", "emulator")
            exec(source, names)
    outcomes = opcheck(names["gated_softsign"], (ramp(3, 100).T - 9, ramp(100, 3)))
    assert set(outcomes.values()) == {"SUCCESS"}
    assert names["emulator"].launches > 1


def test_a_list_of_only_nones_is_still_a_list_to_the_backward_function(backend):
    @mp.library.custom_op("lists::doubled", mutates_args={"spare"})
    def doubled(x: mp.Tensor, spare: list[mp.Tensor | None]) -> mp.Tensor:
        return x * 2

    def backward(ctx, g, of_spare):
        assert (of_spare, ctx.needs_input_grad) == ([None, None], (True, [False, False]))
        return g * 2, of_spare

    doubled.register_autograd(backward)
    x = mp.ones(2, requires_grad=True)
    doubled(x, [None, None]).sum().backward()
    assert x.grad.tolist() == [2, 2]
