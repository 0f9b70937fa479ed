"""Computed weights: parametrizations, and both forms of weight and spectral normalisation."""

import copy
import operator

import pytest
import torch

import mpsarray as mp
from mpsarray.nn.utils import parametrizations, parametrize
from tests.torch_twin import assert_same, check_error, check_layer, randn, twins

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")

NORMS = [
    f"{home}{kind}_norm" for home in ("", "parametrizations.") for kind in ("weight", "spectral")
]
LAYERS = {
    "linear": (lambda nn: nn.Linear(3, 4), {}),
    "bias": (lambda nn: nn.Linear(3, 4), {"name": "bias"}),
    "conv": (lambda nn: nn.Conv1d(2, 4, 2), {"dim": 1}),
    "whole": (lambda nn: nn.Conv1d(2, 4, 2), {"dim": None}),
    "transposed": (lambda nn: nn.ConvTranspose1d(2, 4, 2), {}),
    "recurrent": (lambda nn: nn.GRUCell(3, 4), {"name": "weight_hh"}),
}


def normed(norm, layer="linear"):
    build, options = LAYERS[layer]
    return lambda nn: operator.attrgetter(norm)(nn.utils)(build(nn), **options)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("norm", NORMS)
def test_a_normalised_layer_matches(backend, norm, layer):
    check_layer(normed(norm, layer), randn(2, 3), tol=1e-4)


@pytest.mark.parametrize("norm", NORMS)
def test_second_derivatives_match_finite_differences(norm):
    # PyTorch is no judge: its fused weight normalisation fails this check.
    layer = normed(norm)(mp.nn).double().eval()
    names, values = zip(*layer.named_parameters(), strict=True)

    def output(*values):
        for path, value in zip(names, values, strict=True):
            home, _, name = path.rpartition(".")
            layer.get_submodule(home)._parameters[name] = value
        return layer(mp.tensor(randn(2, 3)).double())

    assert mp.autograd.gradgradcheck(output, values)


@pytest.mark.parametrize("norm", NORMS)
def test_training_with_two_calls_a_step_and_then_removing_it(backend, norm):
    seen = []
    for lib, layer in zip((mp, torch), twins(normed(norm)), strict=True):
        optimizer, x = lib.optim.SGD(layer.parameters(), 0.1), lib.tensor(randn(2, 3))
        for _ in range(3):
            optimizer.zero_grad()
            (layer(x) * layer(x + 1)).mean().backward()
            optimizer.step()
        if "." in norm:
            lib.nn.utils.parametrize.remove_parametrizations(layer.eval(), "weight")
        else:
            getattr(lib.nn.utils, f"remove_{norm}")(layer)
        assert type(layer) is lib.nn.Linear
        seen.append([layer(x), dict(layer.named_parameters()), layer.state_dict()])
    assert_same(*seen)


def test_the_weight_starts_unchanged_or_with_a_largest_singular_value_of_one(backend):
    for norm in mp.nn.utils.weight_norm, parametrizations.weight_norm:
        before = (layer := mp.nn.Conv2d(2, 3, 2)).weight.detach().clone()
        mp.testing.assert_close(norm(layer).weight, before)
    layer = mp.nn.Linear(3, 3)
    layer.weight.data = mp.diag(mp.tensor([1.0, -4.0, 2.0]))
    found = parametrizations.spectral_norm(layer).weight.diagonal().tolist()
    assert found == pytest.approx([0.25, -1, 0.5])


def test_the_older_keys_load_into_the_newer_weight_norm(backend):
    old, new = (mp.nn.Sequential(normed(norm)(mp.nn)) for norm in NORMS[::2])
    new.load_state_dict(old.state_dict())
    assert mp.equal(new[0].weight, old[0].weight)


def doubling(nn):
    class Double(nn.Module):
        def forward(self, x):
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    return Double()


@pytest.mark.parametrize("leave", [True, False])
def test_chains_assignment_buffers_and_removal(backend, leave):
    seen = []
    for lib, layer in zip((mp, torch), twins(lambda nn: nn.BatchNorm1d(3)), strict=True):
        tools, weight = lib.nn.utils.parametrize, layer.weight
        for name in "weight", "weight", "running_var":
            tools.register_parametrization(layer, name, doubling(lib.nn))
        tools.register_parametrization(layer, "bias", lib.nn.Tanh())
        layer.weight = lib.tensor(randn(3))
        during = [repr(layer), layer.weight, copy.deepcopy(layer.state_dict())]
        for name in "weight", "running_var":
            tools.remove_parametrizations(layer, name, leave)
        assert layer.weight is weight
        flags = [tools.is_parametrized(layer, name) for name in (None, "weight", "bias")]
        seen.append([during, flags, layer.state_dict(), list(dict(layer.named_buffers()))])
    assert_same(*seen)


def test_a_copy_keeps_its_parametrization_when_the_original_loses_it(backend):
    layer = parametrizations.weight_norm(mp.nn.Linear(3, 2))
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight")
    assert parametrize.is_parametrized(twin) and mp.equal(twin.weight, layer.weight)


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, u, layer: u.remove_weight_norm(layer),
        lambda nn, u, layer: u.remove_spectral_norm(u.weight_norm(layer)),
        lambda nn, u, layer: u.spectral_norm(layer, n_power_iterations=0),
        lambda nn, u, layer: u.parametrizations.spectral_norm(layer, "nope"),
        lambda nn, u, layer: u.parametrizations.weight_norm(layer, "nope"),
        lambda nn, u, layer: u.parametrize.remove_parametrizations(layer, "weight"),
        lambda nn, u, layer: u.parametrize.register_parametrization(layer, "weight", nn.Flatten(0)),
    ],
)
def test_bad_input(call):
    check_error(lambda nn: call(nn, nn.utils, nn.Linear(3, 2)), namespace="nn")


def test_a_refused_parametrization_changes_nothing():
    layer = mp.nn.Linear(3, 2)
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(6,\)"):
        parametrize.register_parametrization(layer, "weight", mp.nn.Flatten(0))
    assert type(layer) is mp.nn.Linear and list(layer.state_dict()) == ["weight", "bias"]
