"""The transforms of `mp.func` and forward mode, composed, against PyTorch's."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.autograd.forward_ad

import mpsarray as mp
from mpsarray.core.nested import leaves
from mpsarray.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.torch.jit")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def values(t, *shape, seed=0):
    return t.tensor(np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32))


def network(t, kind="mlp", seed=0):
    nn = t.nn
    layers = {
        "mlp": [nn.Linear(4, 5), nn.SiLU(), nn.ReLU(inplace=True), nn.Linear(5, 3)],
        "cnn": [nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.MaxPool2d(2), nn.Flatten()],
        "text": [nn.Embedding(7, 4, padding_idx=1), nn.GELU(), nn.Flatten(), nn.Linear(8, 3)],
    }
    model = nn.Sequential(*layers[kind])
    for index, p in enumerate(model.parameters()):
        p.data = values(t, *p.shape, seed=seed + index)
    return model


def samples(t, kind):
    if kind == "text":
        return t.tensor([[0, 1], [6, 6], [3, 1], [2, 5]])
    return values(t, 4, 4) if kind == "mlp" else values(t, 4, 2, 4, 4)


def per_sample(t, model):
    def loss(parameters, x, y):
        scores = t.func.functional_call(model, parameters, x[None])
        return t.nn.functional.cross_entropy(scores, y[None])

    return t.vmap(t.func.grad(loss), (None, 0, 0))


@program
def per_sample_gradients(t):
    found = []
    for kind in ("mlp", "cnn", "text"):
        model = network(t, kind)
        parameters = {name: p.detach() for name, p in model.named_parameters()}
        found += per_sample(t, model)(parameters, samples(t, kind), t.tensor([0, 2, 1, 1])).values()
    return found, [g.requires_grad for g in found]


@program
def backward_through_vmap(t):
    found = []
    for kind in ("mlp", "cnn", "text"):
        model = network(t, kind)
        t.vmap(model)(samples(t, kind).unflatten(0, (2, 2))).square().sum().backward()
        found += [p.grad for p in model.parameters()]
    return found


@program
def backward_through_per_sample_gradients(t):
    model = network(t)
    found = per_sample(t, model)(dict(model.named_parameters()), values(t, 2, 4), t.tensor([0, 2]))
    sum(g.square().sum() for g in found.values()).backward()
    return [p.grad for p in model.parameters()]


@program
def ensemble(t):
    models = [network(t, seed=seed) for seed in range(3)]
    state = t.func.stack_module_state(models)
    y = t.vmap(lambda p, b: t.func.functional_call(models[0], (p, b), values(t, 2, 4)))(*state)
    y.square().sum().backward()
    return y, [p.grad for p in state[0].values()]


@program
def nested_masks(t):
    padding = t.tensor([[True, False, True], [True, True, False]])

    def mask(b, h, q, k):
        return q.new_ones((), dtype=t.bool) & (k <= q) & padding[b, k]

    for at in (3, 2, 1, 0):
        mask = t.vmap(mask, tuple(0 if i == at else None for i in range(4)))
    return mask(t.arange(2), t.arange(1), t.arange(3), t.arange(3))


@program
def structures_and_chunks(t):
    def f(pair, scale, *, shift):
        return {"sum": pair["a"] + pair["b"][0] * scale + shift, "same": t.ones(2)}, 3

    args = {"a": values(t, 2, 5), "b": [values(t, 5, 2)]}, 2.0
    dims = ({"a": -1, "b": 0}, None), ({"sum": 1, "same": 0}, None)
    chunked = t.vmap(t.outer, (0, None), 2, chunk_size=2)(values(t, 5, 2), values(t, 3))
    return t.vmap(f, *dims)(*args, shift=1), chunked, t.vmap(t.sum)(t.ones(0, 3)).shape[0]


def written(x):
    y = x.new_zeros(2, 3)
    y[0], y[1, 1:] = x.sin(), x[:2] * x[2]
    y.T[1].mul_(x[0]).add_(1)
    return y.flatten()[1:].cumsum(0)


@program
def views_and_writes(t):
    f, x = t.func, values(t, 4, 3)
    jacobians = [t.vmap(jac(written))(x) for jac in (f.jacrev, f.jacfwd)]
    return jacobians, f.jacrev(t.vmap(written))(x), f.jacfwd(t.vmap(written))(x)


@program
def writes_to_the_input(t):
    x = values(t, 3, 2).requires_grad_()
    y = x * 2
    t.vmap(lambda row: row.mul_(3).add_(1), 1)(y)
    y.square().sum().backward()
    return y, x.grad


@program
def higher_orders(t):
    f, x, w = t.func, values(t, 3), values(t, 2, 3)

    def height(x, w):
        return (t.vmap(lambda row: (row * x).tanh() @ x)(w) ** 2).sum()

    pairs = [(a, b) for a in (f.jacrev, f.jacfwd) for b in (f.jacrev, f.jacfwd)]
    inner = f.grad(lambda x: x * f.grad(lambda y: x * y * y)(x))(t.tensor(2.0))
    hvp = f.jvp(lambda x: f.grad(height)(x, w), (x,), (x.cos(),))
    return [a(b(height))(x, w) for a, b in pairs], f.hessian(height, (0, 1))(x, w), inner, hvp


@program
def grad_of_nested_vmaps_around_grad(t):
    f = t.func

    def outer(w, x):
        inner = f.grad(lambda w, x: (w @ x).sin().sum() + w[0, 1:].prod())
        return t.vmap(t.vmap(inner, (None, 0)), (None, 1))(w, x).square().sum()

    return f.grad_and_value(outer, (0, 1))(values(t, 2, 3), values(t, 4, 2, 3))


@program
def auxiliary_results_and_no_grad(t):
    f, x = t.func, values(t, 3)

    def g(x, unused):
        return x.exp().sum(), {"twice": x * 2}

    with t.no_grad():
        found = [it(g, (0, 1), has_aux=True)(x, x) for it in (f.grad, f.jacrev, f.jacfwd)]
        return found, f.jvp(lambda x: x.exp().add_(x.detach()), (x,), (x,))


@program
def dual_tensors(t):
    fw, model, x = t.autograd.forward_ad, network(t), values(t, 2, 4)
    with fw.dual_level():
        primal, tangent = fw.unpack_dual(model(fw.make_dual(x, x.cos())))
        absent = [fw.unpack_dual(y).tangent is None for y in (primal, model(x))]
    (tangent * primal).sum().backward()
    return primal, tangent, absent, model[0].weight.grad


@program
def functional_products(t):
    f, point = t.autograd.functional, (values(t, 3), values(t, 2, 3))
    v = point[0].cos(), point[1].sin()
    found = [it(lambda x, w: (w @ x).sin().prod(), point, v) for it in (f.jvp, f.hvp, f.vhp)]
    return found, f.jvp(written, point[0], v[0]), f.jvp(t.exp, t.tensor(1.0))


@program
def custom_functions(t):
    class Scale(t.autograd.Function):
        """Its rules differ from those of its `forward`, to show which of them ran."""

        @staticmethod
        def forward(x, factor):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.save_for_forward(inputs[0])

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0], None

        @staticmethod
        def jvp(ctx, tangent, _):
            return tangent * ctx.saved_tensors[0].sin()

        @staticmethod
        def vmap(info, in_dims, x, factor):
            return Scale.apply(x, factor) + info.batch_size, in_dims[0]

    f, x = t.func, values(t, 2, 3)

    def scaled(x):
        return Scale.apply(x.exp(), 2.0).square()

    return t.vmap(scaled)(x), f.jacrev(scaled)(x), f.jacfwd(scaled)(x), t.vmap(f.jacrev(scaled))(x)


@program
def distributions_and_hooks(t):
    model, x = network(t), values(t, 2, 4).requires_grad_()
    density = t.vmap(lambda row: t.distributions.Normal(row, 2.0).log_prob(row * 3))(x)
    model.register_full_backward_hook(lambda module, gradients, _: (gradients[0] * 0,))
    if t is torch:  # Its hooks do not take forward mode.
        model = network(t)
    return density, t.func.jvp(model, (x,), (x.cos(),))


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_program_gives_pytorchs_results(function, backend):
    for ours, theirs in zip(leaves(function(mp)), leaves(function(torch)), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), 2e-4, 2e-4)
        else:
            assert ours == theirs


def test_transforms_compose_with_compile(backend):
    model = network(mp)
    eager, y = per_sample(mp, model), mp.tensor([0, 2, 1, 1])
    parameters = {name: p.detach() for name, p in model.named_parameters()}

    def step(x):
        model.zero_grad()
        mp.vmap(model)(x).square().sum().backward()
        tangent = mp.func.jvp(model, (x,), (x,))[1]
        return eager(parameters, x, y)["0.weight"], model[0].weight.grad, tangent

    compiled, inner = mp.compile(step), mp.compile(lambda x: x.sin() * 2)
    fused = mp.compile(eager)
    for seed in range(5):
        x = values(mp, 4, 4, seed=seed)
        mp.testing.assert_close(compiled(x), step(x), rtol=1e-4, atol=1e-4)
        mp.testing.assert_close(inner(x), x.sin() * 2)
        mp.testing.assert_close(mp.vmap(inner)(x), x.sin() * 2)
        mp.testing.assert_close(mp.func.grad(lambda x: inner(x).sum())(x), x.cos() * 2)
        mp.testing.assert_close(mp.func.jvp(inner, (x,), (x,))[1], x.cos() * 2 * x)
        mp.testing.assert_close(fused(parameters, x, y), eager(parameters, x, y))
    assert fused.statistics.replays or mp.backend_name() == "numpy"


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: mp.randn(32),
        lambda x: mp.randperm(32),
        lambda x: x.clone().uniform_(),
        lambda x: mp.poisson(mp.full((32,), 9.0)),
        mp.nn.functional.dropout,
        lambda x: mp.nn.functional.dropout(mp.ones(32)),
    ],
)
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_randomness(draw, chunk_size, backend):
    x = mp.ones(2, 32)
    mp.manual_seed(0)
    assert mp.equal(*mp.vmap(draw, randomness="same", chunk_size=chunk_size)(x))
    assert not mp.equal(*mp.vmap(draw, randomness="different", chunk_size=chunk_size)(x))
    with pytest.raises(RuntimeError, match="randomness"):
        mp.vmap(draw)(x)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda x: mp.vmap(lambda row: row[0].item())(x), RuntimeError, "cannot be read"),
        (lambda x: mp.vmap(mp.zeros(3).add_)(x), RuntimeError, "in-place"),
        (lambda x: mp.vmap(lambda row: row[row > 0])(x), RuntimeError, "depends on the sample"),
        (lambda x: mp.vmap(lambda i: x[i])(mp.tensor([0, 2])), IndexError, "out of range"),
        (lambda x: mp.vmap(mp.add)(x, x.T), ValueError, "one size"),
        (lambda x: mp.vmap(mp.neg, 2)(x), ValueError, "no dimension 2"),
        (lambda x: mp.vmap(mp.neg, (0, 0))(x), ValueError, "not compatible"),
        (lambda x: mp.vmap(mp.neg, 0, None)(x), ValueError, "batched tensor"),
        (lambda x: mp.func.grad(mp.neg)(x), RuntimeError, "scalar"),
        (lambda x: mp.func.grad(mp.sum)(x.long()), RuntimeError, "floating"),
        (lambda x: mp.func.grad(mp.sum, 1)(x), RuntimeError, "argnums"),
        (lambda x: mp.func.jvp(mp.neg, (x,), (x.T,)), RuntimeError, "must match"),
        (lambda x: mp.func.jvp(mp.no_grad(mp.exp), (x,), (x,)), NotImplementedError, "no_grad"),
        (lambda x: mp.autograd.forward_ad.make_dual(x, x), RuntimeError, "dual_level"),
    ],
)
def test_refusals(call, error, match, backend):
    with pytest.raises(error, match=match):
        call(mp.ones(2, 3))
    assert mp.randn(1).shape == (1,)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints_inside_vmap(use_reentrant, backend):
    model, x = network(mp), values(mp, 3, 4).requires_grad_()
    mp.vmap(partial(checkpoint, model, use_reentrant=use_reentrant))(x).square().sum().backward()
    wanted = mp.autograd.grad(model(x).square().sum(), [x, model[0].weight])
    mp.testing.assert_close((x.grad, model[0].weight.grad), wanted, rtol=1e-4, atol=1e-4)


def test_shared_weights_get_no_gradient_for_each_sample(backend):
    model = network(mp)
    with mp.profiler.profile(record_shapes=True) as profiler:
        mp.vmap(model)(values(mp, 7, 4)).sum().backward()
    assert not [event for event in profiler.events() if "[7, 5, 4]" in event.input_shapes]


def test_custom_ops_run_sample_by_sample(backend):
    @mp.library.custom_op(f"transformed::sine_{backend}", mutates_args=())
    def sine(x: mp.Tensor) -> mp.Tensor:
        return mp.tensor(np.sin(x.tolist()), dtype=x.dtype)

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    sine.register_autograd(lambda ctx, g: g * ctx.saved_tensors[0].cos(), setup_context=save)
    x = values(mp, 2, 3)
    found = mp.vmap(mp.vmap(mp.func.grad_and_value(sine)))(x)
    mp.testing.assert_close(found, (x.cos(), x.sin()))
    mp.testing.assert_close(mp.func.jvp(sine, (x,), (x,))[1], x * x.cos())
    sine.register_autograd(lambda ctx, g: g.detach(), setup_context=save)
    with pytest.raises(NotImplementedError, match="differentiable backward"):
        mp.func.jvp(sine, (x,), (x,))


def test_gradient_through_vmap_does_not_alias_its_seed(backend):
    x, seed = mp.ones(2, 3, requires_grad=True), mp.ones(2, 3)
    mp.vmap(lambda row: row)(x).backward(seed)
    x.grad.zero_()
    assert seed.sum().item() == 6


def test_functional_call_ties_weights_and_restores_them(backend):
    model = mp.nn.Sequential(mp.nn.Linear(1, 1, bias=False), mp.nn.Linear(1, 1, bias=False))
    model[1].weight = own = model[0].weight
    given, x = {"0.weight": mp.full((1, 1), 3.0)}, mp.ones(1)
    assert mp.func.functional_call(model, given, x).item() == 9
    with pytest.raises(RuntimeError, match=r"1\.weight"):
        mp.func.functional_call(model, given, x, tie_weights=False, strict=True)
    with pytest.raises(RuntimeError, match="multiplied"):
        mp.func.functional_call(model, given, mp.ones(2))
    assert model[0].weight is model[1].weight is own
