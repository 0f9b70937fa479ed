"""`utils.checkpoint` gives the gradients of the plain call, and keeps no activations."""

import weakref

import pytest

import mpsarray as mp
from mpsarray.utils.checkpoint import checkpoint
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


@pytest.mark.parametrize("program", [dropped, related_inputs, structured, nested])
def test_first_and_second_gradients_are_those_of_the_plain_call(backend, program):
    def gradients(run):
        mp.manual_seed(0)
        layer, x = mp.nn.Linear(3, 3), mp.tensor(randn(4, 3), requires_grad=True)
        layer.weight.register_hook(lambda g: 2 * g)
        program(run, layer, x).sum().backward()
        found = [layer.weight.grad, layer.bias.grad, x.grad, mp.rand(1)]
        loss = program(run, layer, x).sum()
        (first,) = mp.autograd.grad(loss, layer.bias, create_graph=True)
        return [*found, *mp.autograd.grad(first.square().sum(), layer.bias)]

    mp.testing.assert_close(gradients(checkpoint), gradients(plainly))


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
