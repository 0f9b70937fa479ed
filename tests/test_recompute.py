"""`utils.checkpoint` gives the gradients of the plain call, and keeps no activations."""

import weakref
from functools import partial

import pytest

import mpsarray as mp
from mpsarray.autograd.graph import save_on_cpu, saved_tensors_hooks
from mpsarray.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.torch_twin import randn


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def dropped(run, layer, x):
    return run(lambda x: mp.nn.functional.dropout(layer(x).tanh()), x.detach()) * mp.rand(3)


def related_inputs(run, layer, x):
    hidden = layer(x).sin()
    return run(lambda a, scale: layer(a * hidden).cos() * x * scale, hidden, scale=2)


def structured(run, layer, x):
    def function(pair):
        y = layer(pair[0]).tanh()
        return {"y": y, "more": (y, pair[1], pair[0][1:], y.exp(), y.argmax(), "text")}

    result = run(function, [x, x * x])
    return result["y"] * result["more"][0] * result["more"][1] + result["more"][2].sum()


def nested(run, layer, x):
    return run(lambda x: run(lambda x: layer(x).tanh(), x.sin()).square(), x)


def written(run, layer, x):
    def function(x):
        y = layer(x).relu_() + 1
        y[0] = y[1].clone().exp()
        return y.mul_(x).softmax(0)

    return run(function, x).square()


def fused(run, layer, x):
    def function(x):
        h = mp.nn.functional.layer_norm(layer(x), (3,))[None, None]
        attended = mp.nn.functional.scaled_dot_product_attention(h, h, h)
        return attended.mul_(2)[0, 0].sin() * norm(layer(x) * x)

    norm = mp.nn.BatchNorm1d(3)
    return run(function, x)


def offloaded(function, *args, **kwargs):
    with save_on_cpu():
        return function(*args, **kwargs)


@pytest.mark.parametrize("run", [checkpoint, partial(checkpoint, early_stop=False), offloaded])
@pytest.mark.parametrize("program", [dropped, related_inputs, structured, nested, written, fused])
def test_first_and_second_gradients_are_those_of_the_plain_call(backend, program, run):
    def gradients(run):
        mp.manual_seed(0)
        layer, x = mp.nn.Linear(3, 3), mp.tensor(randn(4, 3), requires_grad=True)
        layer.weight.register_hook(lambda g: 2 * g)
        program(run, layer, x).sum().backward()
        found = [layer.weight.grad, layer.bias.grad, x.grad, mp.rand(1)]
        loss = program(run, layer, x).sum()
        (first,) = mp.autograd.grad(loss, layer.bias, create_graph=True)
        return [*found, *mp.autograd.grad(first.square().sum(), layer.bias)]

    mp.testing.assert_close(gradients(run), gradients(plainly))


def test_activations_are_freed_and_a_changed_argument_is_refused(backend):
    seen = []

    def function(x):
        hidden = x * 2
        seen.append(weakref.ref(hidden))
        return hidden.sin()

    x = mp.ones(3, requires_grad=True) * 1
    y = checkpoint(function, x, use_reentrant=False)
    assert seen[0]() is None
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_a_function_that_changes_its_result_is_refused(backend):
    sizes = iter([2, 3])
    y = checkpoint(lambda x: x[: next(sizes)].sin(), mp.ones(3, requires_grad=True))
    with pytest.raises(RuntimeError, match="computed again"):
        y.sum().backward()


def test_results_that_hold_no_tensor_come_back_as_they_are():
    x, extras = mp.ones(2, requires_grad=True), (range(3), [1], {"a": b"b"})
    _, *got = checkpoint(lambda x: (x * 2, *extras), x)
    assert [a is b for a, b in zip(got, extras, strict=True)] == [True] * 3


def test_an_activation_inside_is_part_of_the_graph(backend):
    taken, x = [], mp.zeros(2, requires_grad=True)
    y = checkpoint(lambda x: taken.append(x.exp()) or taken[-1].square(), x)
    assert mp.autograd.grad(y.sum(), taken[0], retain_graph=True)[0].tolist() == [2, 2]
    (y + taken[0]).sum().backward()
    assert x.grad.tolist() == [3, 3] and len(taken) == 3


def test_a_change_to_what_an_op_inside_has_saved_is_refused(backend):
    x, weight = mp.ones(2, requires_grad=True), mp.ones(2)
    inside = checkpoint(lambda x: x.exp().add_(1).sin(), x)
    outside = checkpoint(lambda x: x * weight, x)
    weight.add_(1)
    for y in inside, outside:
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            y.sum().backward()


def test_hooks_replace_what_is_saved(backend):
    x = mp.ones(3, requires_grad=True)
    with saved_tensors_hooks(mp.Tensor.tolist, lambda values: mp.tensor(values) * 5):
        y = x * x
    assert mp.autograd.grad(y.sum() + (x * x).sum(), x)[0].tolist() == [12, 12, 12]
    with saved_tensors_hooks(mp.Tensor.tolist, list), pytest.raises(TypeError, match="list"):
        x.sin().sum().backward()


@pytest.mark.parametrize("wrap", [lambda step: step, mp.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_sequence_is_computed_again_in_segments(backend, reentrant, wrap):
    def gradients(run):
        mp.manual_seed(0)
        layers = [layer for _ in range(3) for layer in (mp.nn.Linear(3, 3), mp.nn.Dropout())]
        model, x = mp.nn.Sequential(*layers), mp.tensor(randn(4, 3), requires_grad=True)
        step = wrap(lambda: run(model, x).square().sum().backward())
        for _ in range(4):
            step()
        return [tensor.grad for tensor in (x, *model.parameters())]

    segmented = gradients(lambda model, x: checkpoint_sequential(model, 3, x, reentrant))
    mp.testing.assert_close(segmented, gradients(plainly))


def test_the_reentrant_form_runs_without_gradients_and_serves_only_whole_passes(backend):
    layer, x, modes = mp.nn.Linear(2, 2), mp.ones(2, requires_grad=True), []
    y = checkpoint(lambda x: modes.append(mp.is_grad_enabled()) or layer(x), x, use_reentrant=True)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        mp.autograd.grad(y.sum(), x, retain_graph=True)
    y.sum().backward()
    assert modes == [False, True] and layer.bias.grad.tolist() == [1, 1]
    with pytest.warns(UserWarning, match="no input"):
        assert not checkpoint(layer, x.detach(), use_reentrant=True).requires_grad
