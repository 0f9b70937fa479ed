"""The engine and a tensor's side of it."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import mpsarray as mp
from tests import autograd_support
from tests.autograd_support import leaf

xp, no_collector = autograd_support.xp, autograd_support.no_collector


def test_modes_nest_and_are_restored(xp):
    x = leaf(xp, 1)
    with pytest.raises(KeyError), xp.no_grad():
        assert not xp.is_grad_enabled()
        with xp.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    with xp.set_grad_enabled(False):
        assert not (x * 2).requires_grad
    with xp.inference_mode(), xp.enable_grad():
        assert not (x * 2).requires_grad
        with xp.inference_mode(False):
            assert (x * 2).requires_grad
    assert xp.is_grad_enabled()
    xp.set_grad_enabled(False)
    assert not xp.is_grad_enabled()
    xp.set_grad_enabled(True)


def test_modes_decorate_functions(xp):
    for off in (xp.no_grad, xp.no_grad(), xp.inference_mode, xp.inference_mode()):
        assert off(lambda: xp.is_grad_enabled())() is False
    nested = xp.set_grad_enabled(False)(lambda depth: depth and nested(depth - 1))
    assert xp.is_grad_enabled()
    nested(3)
    assert xp.is_grad_enabled()


@pytest.mark.filterwarnings(
    "ignore:.*signature of throw:DeprecationWarning:torch.utils._contextlib"
)
def test_a_decorated_generator_holds_its_mode_only_while_it_runs(xp):
    seen = []

    @xp.no_grad()
    def generate():
        try:
            seen.append((yield xp.is_grad_enabled()))
            yield
        except KeyError:
            yield xp.is_grad_enabled()
        finally:
            seen.append(xp.is_grad_enabled())

    generator = generate()
    assert next(generator) is False
    assert xp.is_grad_enabled()
    generator.send(5)
    assert generator.throw(KeyError()) is False
    generator.close()
    assert seen == [5, False]
    assert xp.is_grad_enabled()


def test_attributes(xp):
    x = leaf(xp, 1, 2)
    y = x * 2
    assert (x.is_leaf, x.grad_fn, x.grad, x._base) == (True, None, None, None)
    assert not y.is_leaf and "MulBackward" in repr(y.grad_fn)
    assert y[0]._base is y and y[:1][0]._base is y
    assert y.detach().is_leaf and not y.detach().requires_grad
    assert not (y > 0).requires_grad and not y.long().requires_grad
    with pytest.warns(UserWarning, match="retain_grad"):
        assert y.grad is None
    assert y.detach_() is y and y.is_leaf and not y.requires_grad


GUARDS = {
    "leaf": lambda xp, x: x.add_(1),
    "view of a leaf": lambda xp, x: x[0].zero_(),
    "assignment to a leaf": lambda xp, x: x.__setitem__(0, 5.0),
    "leaf turned in place": lambda xp, x: x.unsqueeze_(0),
    "view made under no_grad": lambda xp, x: xp.no_grad()(lambda y: y[:1])(x * 2).mul_(x[0]),
    "out=": lambda xp, x: xp.add(x, 1, out=xp.zeros(2)),
    "no history": lambda xp, x: x.detach().sum().backward(),
    "no seed": lambda xp, x: (x * 2).backward(),
    "no seed for a complex": lambda xp, x: (x * 1j).sum().backward(),
    "seed's shape": lambda xp, x: (x * 2).backward(xp.ones(3)),
    "seed's kind": lambda xp, x: (x * 2).backward(xp.ones(2) * 1j),
    "seed count": lambda xp, x: xp.autograd.grad([x * 2, x * 3], x, [xp.ones(2)]),
    "no inputs": lambda xp, x: x.sum().backward(inputs=[]),
    "unused input": lambda xp, x: xp.autograd.grad(x.sum(), leaf(xp, 1)),
    "constant input": lambda xp, x: xp.autograd.grad(x.sum(), x.detach()),
    "integer leaf": lambda xp, x: x.long().requires_grad_(),
    "integer data": lambda xp, x: setattr(x, "data", x.long()),
    "frozen result": lambda xp, x: (x * 2).requires_grad_(False),
    "flag of a result": lambda xp, x: setattr(x * 2, "requires_grad", False),
    "detach_ of a view": lambda xp, x: (x * 2)[0].detach_(),
    "hook on a constant": lambda xp, x: x.detach().register_hook(print),
    "retain_grad of a constant": lambda xp, x: x.detach().retain_grad(),
    "grad's shape": lambda xp, x: setattr(x, "grad", xp.ones(3)),
    "grad's dtype": lambda xp, x: setattr(x, "grad", xp.ones(2).half()),
    "own grad": lambda xp, x: setattr(x, "grad", x),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_guard_raises_and_changes_nothing(xp, guard):
    x = leaf(xp, 1, 2)
    with pytest.raises(RuntimeError):
        GUARDS[guard](xp, x)
    assert (x.tolist(), x.grad, x.requires_grad) == ([1, 2], None, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.add_(1),
        lambda t: t[0].zero_(),
        lambda t: t.detach().mul_(2),
        lambda t: t.detach().t_(),
        lambda t: t.t_(),
    ],
)
def test_a_changed_saved_tensor_is_refused(xp, change):
    x, factor = xp.ones(2, 2, requires_grad=True), xp.ones(2, 2)
    exponential = x.exp()
    for saved, result in ((factor, x * factor), (exponential, exponential + 1)):
        change(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_a_second_pass_needs_retain_graph(xp):
    x = leaf(xp, 3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    nothing_saved = x + x
    nothing_saved.backward()
    nothing_saved.backward()
    assert x.grad.tolist() == [16]


def test_data_has_its_own_count_of_writes(xp):
    x = leaf(xp, 3)
    y = x * x
    x.data[0] = 5
    x.data.add_(1)
    x.data -= 2
    assert x._version == 0
    y.backward()
    assert x.grad.tolist() == [8]
    x.detach().add_(1)
    assert x._version == 1


def test_data_may_change_dtype_device_and_shape(xp):
    x, seen = leaf(xp, 1, 2), []
    x.register_hook(lambda g: seen.append(g.dtype))
    x.data = xp.ones(3, 1, dtype=xp.float64, device="cpu")
    (x * x).sum().backward()
    assert x.is_leaf and x.grad.device == x.device
    assert (x.grad.tolist(), x.grad.dtype, seen) == ([[2]] * 3, xp.float64, [xp.float64])


def test_a_write_after_new_data_is_still_noticed(xp):
    x = leaf(xp, 3)
    y = x * x
    x.data = xp.ones(1)
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_a_gradient_of_an_outdated_shape_is_refused(backend):
    x = leaf(mp, 1, 2)
    before = x.sum()
    before.backward()
    x.data = mp.ones(1)
    for loss in (before, x.sum()):
        with pytest.raises(RuntimeError, match="reassigned"):
            loss.backward()
    assert x.grad.tolist() == [1, 1]


def test_new_data_frees_the_old(backend, no_collector):
    x = leaf(mp, 1, 2)
    old = weakref.ref(x._storage.array)
    x.data = x.data.half()
    assert old() is None


def test_a_frozen_leaf_keeps_its_hooks_and_its_grad(xp):
    x = leaf(xp, 1)
    x.register_hook(lambda g: g * 10)
    earlier, skipped = x * 2, x * 7
    (x * 1).backward()
    x.requires_grad = False
    skipped.backward()
    assert x.grad.tolist() == [10] and not (x * 2).requires_grad
    x.requires_grad_()
    (earlier + x).backward()
    assert x.grad.tolist() == [40]


def test_hooks_run_in_order_on_the_whole_gradient_until_removed(xp):
    x, seen = leaf(xp, 1), []
    y = x * 1
    handle = y.register_hook(lambda g: g + 1)
    y.register_hook(lambda g: seen.append(g.item()))
    with y.register_hook(lambda g: g * 2):
        (y + y * 3).backward(retain_graph=True)
    handle.remove()
    handle.remove()
    y.backward()
    assert (seen, x.grad.tolist()) == ([5, 1], [11])


@pytest.mark.parametrize("hook", [lambda g: g.sum(), lambda g: g.half(), lambda g: 1.0])
def test_a_hook_cannot_change_the_type_of_a_gradient(backend, hook):
    x = leaf(mp, 1, 2)
    x.register_hook(hook)
    with pytest.raises((RuntimeError, TypeError), match="register_hook"):
        x.sum().backward()
    assert mp.is_grad_enabled()


def test_retain_grad_follows_a_write_and_a_hook_does_not(xp):
    y, seen = leaf(xp, 1) * 1, []
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.item()))
    y.mul_(5)
    (y * 3).backward()
    assert (y.retains_grad, y.grad.tolist(), seen) == (True, [3], [15])


def test_backward_reaches_only_its_inputs(xp):
    x, w = leaf(xp, 2), leaf(xp, 3)
    y = x * w
    (y * y).backward(inputs=[x, y])
    assert (x.grad.tolist(), y.grad.tolist(), w.grad) == ([36], [12], None)


@pytest.mark.parametrize(
    "layer",
    [
        lambda F, x: F.layer_norm(x, (4,)),
        lambda F, x: F.conv2d(x, x),
        lambda F, x: F.scaled_dot_product_attention(x, x, x),
    ],
    ids=["layer_norm", "conv2d", "attention"],
)
def test_a_pass_that_stops_at_a_result_leaves_its_op_alone(xp, layer):
    x = leaf(xp, 0.5, 1, 0, -1, 1, 0.25, 2, 0)
    whole, y = [layer(xp.nn.functional, x.view(1, 1, 2, 4)) for _ in range(2)]
    (wanted,) = xp.autograd.grad((whole**3).sum(), x)
    y.backward(*xp.autograd.grad((y**3).sum(), y))
    assert x.grad.tolist() == wanted.tolist()
    assert xp.autograd.grad((y * 2).sum(), y)[0].unique().tolist() == [2]


def test_backward_from_several_outputs(xp):
    x = leaf(xp, 1, 2)
    y = x * x
    xp.autograd.backward([y, y.sum()], [xp.tensor([1.0, 10]).double(), None])
    assert x.grad.tolist() == [4, 44]


def test_the_options_of_grad(xp):
    x, unused = leaf(xp, 1, 2), leaf(xp, 0)
    grad, y = xp.autograd.grad, x * x
    assert grad(x.sum(), [x, unused], allow_unused=True)[1] is None
    assert grad(x.sum(), [x, unused], materialize_grads=True)[1].tolist() == [0]
    assert grad(x.sum(), {"x": x})["x"].tolist() == [1, 1]
    both = grad((y * 3).sum(), [y, x, x], retain_graph=True)
    assert [g.tolist() for g in both] == [[3, 3], [6, 12], [6, 12]]
    assert grad(y, x, xp.eye(2), is_grads_batched=True)[0].tolist() == [[2, 0], [0, 4]]
    assert x.grad is None


@pytest.mark.filterwarnings("ignore:Using backward")
def test_create_graph_leaves_a_differentiable_grad(xp):
    x = leaf(xp, 2)
    for _ in range(2):
        (x * x * x).backward(create_graph=True)
    assert xp.autograd.grad(x.grad, x)[0].tolist() == [24]


def test_gradients_take_the_dtype_and_device_of_their_leaves(backend):
    half = mp.ones(2, 1, dtype=mp.float16, device="mps", requires_grad=True)
    wide = mp.ones(3, dtype=mp.float64, device="cpu", requires_grad=True)
    (half * wide * (2 + 1j)).real.sum().backward()
    for x, want in ((half, [[6], [6]]), (wide, [4, 4, 4])):
        assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (x.dtype, x.device, want)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: (a + b) * 1,
        lambda a, b: (a + b).view(2, 1).t()[0],
        lambda a, b: mp.cat([a[:1], b[1:]]) + (a + b),
        lambda a, b: mp.view_as_real(mp.complex(a, b))[:, 0],
        lambda a, b: (a * 1).add_(b),
    ],
)
def test_grad_aliases_nothing(backend, function):
    a, b, seed, seen = leaf(mp, 1, 2), leaf(mp, 3, 4), mp.ones(2), []
    y = function(a, b)
    y.retain_grad()
    b.register_hook(seen.append)
    y.backward(seed)
    tensors = [a.grad, b.grad, y.grad, seed, *seen]
    for changed in tensors[:3]:
        before = [t.tolist() for t in tensors if t is not changed]
        changed.add_(100)
        assert [t.tolist() for t in tensors if t is not changed] == before
        assert changed.is_contiguous() and not changed.requires_grad


def test_a_pass_never_writes_to_a_gradient_that_others_hold(backend):
    x, seed, seen = leaf(mp, 1, 2, 3), mp.ones(3), []
    y = x * 1
    y[0] = 0
    y.register_hook(seen.append)
    y[1] = 0
    (last,) = mp.autograd.grad(y, x, seed)
    assert (seed.tolist(), seen[0].tolist(), last.tolist()) == ([1, 1, 1], [1, 0, 1], [0, 0, 1])


def test_a_long_chain_goes_back_and_is_dropped_without_recursion(no_collector):
    x = mp.ones(1, device="cpu", requires_grad=True)
    for goes_back in (True, False):
        y = x * 1
        first = weakref.ref(y.grad_fn)
        for _ in range(50_000):
            y = y * x + 0.0
        if goes_back:
            y.backward()
        del y
        assert first() is None
    assert x.grad.tolist() == [50_001]


def test_a_chain_longer_than_the_pending_queue(backend):
    y = x = leaf(mp, 1)
    for _ in range(3000):
        y = y + x
    y.backward()
    assert x.grad.tolist() == [3001]


def test_saved_tensors_are_freed_as_the_pass_goes(backend, no_collector):
    x, alive = leaf(mp, 0.5), []
    early = x.exp()
    late = (early * 2).exp()
    arrays = [weakref.ref(t._storage.array) for t in (early, late)]
    early.register_hook(lambda g: alive.extend(array() is not None for array in arrays))
    loss = late.sum()
    del early, late
    loss.backward()
    assert alive == [True, False]
    assert arrays[0]() is None


def test_a_graph_of_views_and_writes_has_no_cycle(backend, no_collector):
    x = leaf(mp, 1, 2)
    y = x.exp() * 1
    y[0].mul_(x[1])
    y.tanh_().retain_grad()
    refs = [weakref.ref(item) for item in (x, y, y.grad_fn, y._storage.array)]
    del x, y
    assert [ref() for ref in refs] == [None] * 4


def test_threads_have_their_own_mode_and_share_a_grad(backend):
    x = leaf(mp, 1, 2)
    shared = x * x

    def work(_):
        assert mp.is_grad_enabled()
        for _ in range(50):
            (shared + x).sum().backward(retain_graph=True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with mp.no_grad(), ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert x.grad.tolist() == [600, 1000]


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "exp", "sin", "relu", "abs"])
@pytest.mark.parametrize("order", [(2, 0, 1), (0, 2, 1), (1, 0, 2)])
def test_an_activations_gradient_follows_a_permuted_input(backend, name, order):
    start, weights = np.random.default_rng(0).normal(size=(2, 3, 3, 3)).astype(np.float32)
    found = []
    for xp in (mp, torch):
        x = xp.tensor(start, requires_grad=True)
        y = getattr(xp, name)(x.permute(order))
        for seed in (xp.tensor(weights), xp.tensor(weights).mT, xp.ones(()).expand(3, 3, 3)):
            found.append(xp.autograd.grad(y, x, seed, retain_graph=True)[0].tolist())
    np.testing.assert_allclose(found[:3], found[3:], atol=1e-5)


def test_a_power_of_zero_has_finite_gradients(xp):
    base, exponent = leaf(xp, 0, 0, 0, 2), leaf(xp, 0, 1, 3.5, 3)
    (base**exponent).sum().backward()
    np.testing.assert_allclose(base.grad.tolist(), [0, 1, 0, 12], rtol=1e-5)
    np.testing.assert_allclose(exponent.grad.tolist(), [0, 0, 0, 8 * np.log(2)], rtol=1e-5)
