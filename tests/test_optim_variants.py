"""The less usual optimizers take PyTorch's steps: eagerly, resumed and scheduled."""

import copy
import inspect

import pytest
import torch

import mpsarray as mp
from tests.optim_support import SHAPES, as_in_torch, assert_same, parameters, train

OPTIONS = {
    "RAdam": {"betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True},
    "NAdam": {"momentum_decay": 0.5, "weight_decay": 0.1, "maximize": True},
    "Adamax": {"betas": (0.8, 0.7), "eps": 0.1, "weight_decay": 0.1},
    "ASGD": {"lambd": 0.3, "t0": 3, "weight_decay": 0.1, "maximize": True},
    "Rprop": {"etas": (0.4, 1.5), "step_sizes": (0.01, 0.2), "maximize": True},
    "Adafactor": {"eps": (0.1, 0.5), "d": 1.2, "weight_decay": 0.1, "maximize": True},
    "Muon": {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw"},
}
each_optimizer = pytest.mark.parametrize("name", OPTIONS)


def make(xp, name, rich=True, dtype="float32"):
    shapes = [(3, 4), (5, 2)] if name == "Muon" else [s for s in SHAPES if 0 not in s]
    options = {"lr": 0.05, **OPTIONS[name]} if rich else {}
    return getattr(xp.optim, name)(parameters(xp, dtype, shapes), **options)


@each_optimizer
@pytest.mark.parametrize("rich", [False, True])
def test_steps_and_state_match_while_parameters_idle_and_the_rate_changes(backend, name, rich):
    def program(xp):
        optimizer = make(xp, name, rich)
        for step in range(12):
            seen = train(xp, optimizer, [step], lambda step, number: (step + number) % 4 == 0)
            optimizer.param_groups[0]["lr"] *= 0.9
        return seen

    as_in_torch(program, 3e-3 if name == "Muon" else 2e-5)  # Muon rounds to bfloat16.


@pytest.mark.parametrize("name", list(OPTIONS)[:5])
def test_complex_parameters(backend, name):
    as_in_torch(lambda xp: train(xp, make(xp, name, dtype="complex64"), range(8)))


@each_optimizer
def test_signatures_match(name):
    def described(xp):
        listed = inspect.signature(getattr(xp.optim, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in listed], repr(make(xp, name))

    assert described(mp) == described(torch)


@each_optimizer
def test_resuming_is_exact(backend, name):
    whole, resumed = make(mp, name), make(mp, name)
    params, saved = train(mp, whole, range(4))
    resumed.load_state_dict(copy.deepcopy(saved))
    for param, source in zip(resumed.param_groups[0]["params"], params, strict=True):
        param.detach().copy_(source.detach())
    assert_same(train(mp, resumed, range(4, 8)), train(mp, whole, range(4, 8)), 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RAdam", {"betas": (0.9, 1.0)}),
        ("NAdam", {"momentum_decay": -1}),
        ("Rprop", {"etas": (1.0, 1.2)}),
        ("Adafactor", {"d": 0.5}),
        ("Muon", {}),
    ],
)
def test_bad_options_are_refused(name, options):
    with pytest.raises(ValueError, match=name):
        getattr(mp.optim, name)(parameters(mp), **options)
