"""Lazy layers become the plain ones, with PyTorch's shapes."""

import copy

import pytest
import torch

import mpsarray as mp

LAYERS = [
    ("Linear", (4,), (2, 5, 3)),
    *[(f"Conv{n}d", (4, 2, 1, 0, 1, 2), (6, *[3] * n)) for n in (1, 2, 3)],
    *[(f"ConvTranspose{n}d", (4, 2, 1, 0, 0, 2, False), (2, 6, *[3] * n)) for n in (1, 2, 3)],
    *[(f"BatchNorm{n}d", (), (2, 6, *[3] * n)) for n in (1, 2, 3)],
    *[(f"InstanceNorm{n}d", (), (2, 6, *[3] * n)) for n in (1, 2, 3)],
]


@pytest.mark.parametrize(("name", "args", "shape"), LAYERS)
def test_the_first_call_gives_the_layer_that_pytorch_gives(backend, name, args, shape):
    def program(xp):
        layer = getattr(xp.nn, f"Lazy{name}")(*args).double()
        layer = copy.deepcopy(layer) if xp is mp else layer  # PyTorch cannot copy lazy buffers.
        seen, params = [repr(layer), layer.has_uninitialized_params()], list(layer.parameters())
        y = layer(xp.randn(shape, dtype=xp.float64))
        assert y.std() > 0 and type(layer) is getattr(xp.nn, name)
        assert all(a is b for a, b in zip(params, layer.parameters(), strict=True))
        state = layer.state_dict(keep_vars=True).items()
        kinds = [(k, tuple(t.shape), type(t).__name__, t.itemsize) for k, t in state]
        return seen, repr(layer), tuple(y.shape), kinds, len(layer._forward_pre_hooks)

    assert program(mp) == program(torch)


def test_loading_gives_the_shapes_and_a_failed_load_changes_nothing(backend):
    source, x = mp.nn.Sequential(mp.nn.Linear(3, 2), mp.nn.BatchNorm1d(2)), mp.randn(4, 3)
    lazy = mp.nn.Sequential(mp.nn.LazyLinear(2), mp.nn.LazyBatchNorm1d())
    with pytest.raises(RuntimeError, match="Unexpected"):
        lazy.load_state_dict(source.state_dict() | {"stray": x})
    lazy.load_state_dict(lazy.state_dict())
    assert all(layer.has_uninitialized_params() for layer in lazy)
    with pytest.raises(ValueError, match="first call"):
        lazy[0].weight.numel()
    lazy.load_state_dict(source.state_dict())
    assert lazy(x).tolist() == source(x).tolist()


@pytest.mark.parametrize("compiled", [False, True])
def test_an_optimizer_that_is_made_first_trains_the_weights(backend, compiled):
    model, x = mp.nn.LazyLinear(1), mp.ones(2, 3)
    optimizer = mp.optim.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        (loss := (model(x) - 5).square().mean()).backward()
        optimizer.step()
        return loss

    step = mp.compile(step) if compiled else step
    assert [step().item() for _ in range(8)][-1] < 1e-4
