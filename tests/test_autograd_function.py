"""`autograd.Function`, the gradient checks, and the derivatives of whole functions."""

import weakref

import numpy as np
import pytest
import torch

import mpsarray as mp
from tests import autograd_support
from tests.autograd_support import leaf

xp, no_collector = autograd_support.xp, autograd_support.no_collector


def function(xp, forward, backward, **others):
    methods = {"forward": forward, "backward": backward, **others}
    return type("Mine", (xp.autograd.Function,), {k: staticmethod(f) for k, f in methods.items()})


def doubles(xp, *shape):
    values = np.random.default_rng(shape).uniform(0.5, 1.5, shape)
    return xp.tensor(values, requires_grad=True)


def exp_and_product(xp):
    def forward(ctx, x, label, w):
        assert not xp.is_grad_enabled()
        y = x.exp()
        ctx.save_for_backward(x, None, w, y)
        return y, label, x * w

    def backward(ctx, g, no_gradient, h):
        x, nothing, w, y = ctx.saved_tensors
        assert nothing is no_gradient is None
        return g * y + h * w, None, h * x if ctx.needs_input_grad[2] else None

    return function(xp, forward, backward)


def test_several_outputs_have_first_and_second_derivatives(xp):
    def both(x, w):
        first, label, second = exp_and_product(xp).apply(x, "label", w)
        assert label == "label" and "MineBackward" in repr(first.grad_fn)
        return first, second

    inputs = doubles(xp, 2, 3), doubles(xp, 3)
    for checked in (both, lambda x, w: both(x, w)[1]):
        assert xp.autograd.gradcheck(checked, inputs)
        assert xp.autograd.gradgradcheck(checked, inputs, gen_non_contig_grad_outputs=True)


def test_setup_context_gets_defaults_and_keywords(xp):
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]
        assert ctx.needs_input_grad == (True, False)

    scale = function(
        xp,
        lambda x, factor=3: x * factor,
        lambda ctx, g: (g * ctx.factor, None),
        setup_context=setup_context,
    )
    x = leaf(xp, 1)
    (scale.apply(x) + scale.apply(x, factor=10)).backward()
    assert x.grad.tolist() == [13]


@pytest.mark.parametrize("materialize", [True, False])
def test_outputs_without_a_gradient(xp, materialize):
    seen = []

    def forward(ctx, x):
        outputs = x * 2, x * 3, x * 4, x.long()
        ctx.mark_non_differentiable(outputs[2])
        ctx.set_materialize_grads(materialize)
        return outputs

    mine = function(xp, forward, lambda ctx, g, *rest: seen.extend(rest) or g)
    outputs = mine.apply(leaf(xp, 1))
    assert [y.requires_grad for y in outputs] == [True, True, False, False]
    outputs[0].backward()
    assert [g if g is None else g.tolist() for g in seen] == [[0] if materialize else None] * 3
    assert not mine.apply(xp.ones(1))[0].requires_grad


def exp_in_place(xp):
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    return function(xp, forward, lambda ctx, g: g * ctx.saved_tensors[0])


@pytest.mark.parametrize("key", [None, (slice(None), 1)])
def test_a_dirty_input_continues_its_history(xp, key):
    def program(x):
        base = x * 1
        sibling, target = base[0], base if key is None else base[key]
        assert exp_in_place(xp).apply(target) is target
        return base * sibling

    assert xp.autograd.gradcheck(program, doubles(xp, 2, 3))
    assert xp.autograd.gradgradcheck(program, doubles(xp, 2, 3))


def test_what_cannot_be_dirty(xp):
    with pytest.raises(RuntimeError, match="leaf"):
        exp_in_place(xp).apply(leaf(xp, 1))
    unreturned = function(xp, lambda ctx, x: ctx.mark_dirty(x) or x * 2, None)
    with pytest.raises(RuntimeError, match="dirty"):
        unreturned.apply(leaf(xp, 1) * 1)


@pytest.mark.parametrize("forward", [lambda ctx, x: x, lambda ctx, x: x.view_as(x)])
def test_an_output_that_is_a_view_of_an_input(xp, forward):
    reverse, x = function(xp, forward, lambda ctx, g: -g), leaf(xp, 1)
    base = x * 1
    y = reverse.apply(base)
    assert y is not base
    (y * 3 + base).backward(retain_graph=True)
    assert x.grad.tolist() == [-2]
    for view in (y, y[0]):
        with pytest.raises(RuntimeError, match="view"):
            view.mul_(2)
    base.mul_(2)
    with pytest.raises(RuntimeError, match="view"):
        y.sum()


def test_saved_tensors_are_guarded(xp):
    mine, x = exp_and_product(xp), leaf(xp, 1)
    changed, _, product = mine.apply(x, "", x)
    changed.detach().zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()
    product = mine.apply(x, "", x)[2]
    product.backward()
    with pytest.raises(RuntimeError, match="second time"):
        product.backward()


def test_a_saved_output_makes_no_cycle(backend, no_collector):
    x = leaf(mp, 1)
    for goes_back in (False, True):
        y, _, product = exp_and_product(mp).apply(x, "", x)
        array = weakref.ref(y._storage.array)
        del y
        assert array() is not None
        if goes_back:
            product.backward()
        else:
            del product
        assert array() is None


@pytest.mark.parametrize(
    "backward",
    [
        lambda ctx, g: g,
        lambda ctx, g: (g, None, g),
        lambda ctx, g: (g, g),
        lambda ctx, g: (g[:1], None),
        lambda ctx, g: (1.0, None),
    ],
)
def test_a_bad_gradient_names_the_function(xp, backward):
    y = function(xp, lambda ctx, x, k: x * k, backward).apply(leaf(xp, 1, 2), 2)
    with pytest.raises(RuntimeError, match="Mine" if xp is mp else None):
        y.sum().backward()


def test_a_gradient_that_the_function_keeps_is_not_taken_over(backend):
    kept, x = mp.ones(2), leaf(mp, 1, 2)
    mine = function(mp, lambda ctx, x: x * 1, lambda ctx, g: kept)
    for _ in range(2):
        (x[0] + mine.apply(x)).sum().backward()
    assert (kept.tolist(), x.grad.tolist()) == ([1, 1], [6, 2])


def test_once_differentiable(xp):
    backward = xp.autograd.function.once_differentiable(lambda ctx, g: g * 2)
    x = leaf(xp, 3)
    y = function(xp, lambda ctx, x: x * 2, backward).apply(x)
    (slope,) = xp.autograd.grad(y * y, x, create_graph=True)
    assert slope.tolist() == [24]
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_a_backward_function_may_run_a_pass_of_its_own(xp):
    def backward(ctx, g):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with xp.enable_grad():
            (x * x).backward(g)
        return x.grad

    x = leaf(xp, 3)
    function(xp, lambda ctx, x: ctx.save_for_backward(x) or x * x, backward).apply(x).backward()
    assert x.grad.tolist() == [6]


@pytest.mark.parametrize("fast_mode", [False, True])
def test_gradcheck_tells_right_from_wrong(xp, fast_mode):
    def check(function, x, which=xp.autograd.gradcheck):
        return which(function, x, raise_exception=False, fast_mode=fast_mode)

    x = doubles(xp, 2, 2)
    z, before = (x.detach() * (1 + 2j)).requires_grad_(), x.tolist()
    transposed = function(xp, lambda ctx, x: x * 2, lambda ctx, g: g.T * 2).apply
    unconjugated = function(xp, lambda ctx, z: z * 1j, lambda ctx, g: g * 1j).apply
    first_only = function(
        xp,
        lambda ctx, x: ctx.save_for_backward(x) or x * x,
        lambda ctx, g: 2 * g * ctx.saved_tensors[0].detach(),
    ).apply
    assert check(lambda z: (z * z.conj() * z, z.abs()), z)
    assert check(lambda _: x.sin(), x)
    assert check(first_only, x)
    assert not check(first_only, x, xp.autograd.gradgradcheck)
    assert not check(transposed, x)
    assert not check(unconjugated, z)
    assert not check(lambda x: x.detach() * 2, x)
    assert x.tolist() == before
    with pytest.raises(RuntimeError, match="Jacobian mismatch for output 0"):
        xp.autograd.gradcheck(transposed, x, fast_mode=fast_mode)
    with pytest.raises(ValueError, match="at least one input"):
        xp.autograd.gradcheck(transposed, x.detach())


def described(value):
    if isinstance(value, tuple):
        return tuple(described(item) for item in value)
    return tuple(value.shape), np.round(value.tolist(), 9).tolist()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, w, **o: f.jacobian(lambda x: x.sin(), x, **o),
        lambda f, x, w, **o: f.jacobian(lambda x, w: (x * w, w.sum()), (x, w), **o),
        lambda f, x, w, **o: f.jacobian(lambda a, b: a * b * b, (w, w), vectorize=True, **o),
        lambda f, x, w, **o: f.hessian(lambda x: (x * x * x).sum(), x, **o),
        lambda f, x, w, **o: f.hessian(lambda x, w: (x * w * w).sum(), (x, w), **o),
        lambda f, x, w, **o: f.vjp(lambda x: x.exp().sum(), x, **o),
        lambda f, x, w, **o: f.vjp(lambda x, w: (x * x, x[0]), (x, w), (x, w), **o),
    ],
)
def test_functional_agrees_with_pytorch(backend, call, create_graph):
    ours, theirs = [
        call(xp.autograd.functional, doubles(xp, 2, 3), doubles(xp, 3), create_graph=create_graph)
        for xp in (mp, torch)
    ]
    assert described(ours) == described(theirs)


def test_a_jacobian_is_differentiable_only_on_request(xp):
    jacobian, x = xp.autograd.functional.jacobian, doubles(xp, 2)
    assert not jacobian(xp.sin, x).requires_grad
    assert xp.autograd.gradcheck(lambda x: jacobian(xp.sin, x, create_graph=True), x)


def test_functional_refuses(xp):
    functional, x = xp.autograd.functional, doubles(xp, 2)
    for call in (
        lambda: functional.jacobian(lambda a, b: a * 2, (x, x), strict=True),
        lambda: functional.jacobian(lambda a: a.detach(), x, strict=True),
        lambda: functional.hessian(lambda a: a * a, x),
        lambda: functional.vjp(lambda a: a * a, x),
        lambda: functional.vjp(lambda a: a * a, x, x[:1]),
    ):
        with pytest.raises(RuntimeError):
            call()
    with pytest.raises(TypeError):
        functional.jacobian(lambda a: 1.0, x)
