"""Convolution, `unfold` and `fold`, against PyTorch's."""

import inspect
import random

import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy import convolution
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.nn import functional as F
from tests.torch_twin import (
    assert_same,
    check_error,
    check_function,
    check_layer,
    fixed,
    randn,
    twins,
)

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:Using padding='same'"),
]

LAYERS = [
    ("Conv1d", (2, 3, 3), {}, (2, 2, 7)),
    ("Conv1d", (2, 2, 2), {"padding": "same", "groups": 2, "bias": False}, (2, 7)),
    ("Conv1d", (2, 2, 4), {"padding": "same", "padding_mode": "circular"}, (1, 2, 7)),
    ("Conv2d", (4, 6, (3, 2), (2, 1), (1, 3), (1, 2), 2), {}, (2, 4, 6, 5)),
    ("Conv2d", (2, 3, 3), {"padding": (1, 2), "padding_mode": "reflect"}, (2, 4, 5)),
    ("Conv2d", (2, 3, 1, 2), {"padding": "valid", "padding_mode": "replicate"}, (1, 2, 4, 5)),
    ("Conv3d", (4, 2, 2), {"groups": 2, "padding": 1, "stride": (1, 2, 3)}, (2, 4, 3, 4, 3)),
    ("ConvTranspose1d", (2, 3, 3, 2, 1, 1), {}, (2, 5)),
    ("ConvTranspose2d", (4, 2, 4, 2, 1), {"groups": 2, "bias": False}, (2, 4, 3, 2)),
    ("ConvTranspose3d", (2, 4, 2, 2), {"groups": 2, "dilation": (1, 2, 1)}, (1, 2, 2, 3, 2)),
    ("Unfold", ((2, 3), 2, 1, (2, 1)), {}, (2, 2, 5, 6)),
    ("Unfold", (1,), {}, (2, 3, 2)),
    ("Fold", ((4, 5), 2), {}, (2, 8, 12)),
    ("Fold", (5, 2, 1, 1, 3), {}, (4, 4)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS)
def test_layers(name, args, options, shape):
    def build(nn):
        return getattr(nn, name)(*args, **options)

    check_layer(build, randn(*shape), second=True, modes=[True])


@pytest.mark.parametrize("seed", range(36))
def test_random_geometry(seed, monkeypatch):
    monkeypatch.setattr(convolution, "BLOCK", 1)
    monkeypatch.setattr(convolution, "FEWEST", 9)
    rng, rank, transposed = random.Random(seed), 1 + seed % 3, seed % 2

    def draw(low, high, count=rank):
        return [rng.randint(low, high) for _ in range(count)]

    (groups, inputs, outputs), kernel = draw(1, 3, 3), draw(1, 3)
    stride, dilation, padding = draw(1, 3), draw(1, 3), draw(0, 3)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    if transposed:
        options["output_padding"] = [
            rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)
        ]
    name = f"conv{'_transpose' * transposed}{rank}d"
    sides = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    arrays = randn(2, groups * inputs, *draw(7, 8)), randn(*sides, *kernel), randn(groups * outputs)
    check_function(lambda F, *args: getattr(F, name)(*args, **options), *arrays)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_other_dtypes_frozen_arguments_and_empty_batches(name):
    def call(F, *args, dtype=None):
        lib = mp if isinstance(args[0], mp.Tensor) else torch
        return getattr(F, name)(*[a.to(getattr(lib, dtype)) if dtype else a for a in args])

    x, w, b = randn(2, 2, 4, 3), randn(2, 2, 2, 2), randn(2)
    for dtype, tol in ("float16", 3e-3), ("bfloat16", 3e-2), ("float64", 1e-7):
        check_function(call, x, w, b, dtype=dtype, tol=tol)
    check_function(call, 9 * x, 9 * w, 9 * b, dtype="int64")
    check_function(call, x + 1j * x[::-1], w + 1j * w[::-1], b + 1j * b, second=True)
    check_function(call, fixed(x), w, fixed(b))
    check_function(call, x, fixed(w), b)
    check_function(call, x[:0], w, b)


def test_output_size_chooses_the_output_padding():
    def build(nn):
        return nn.ConvTranspose2d(1, 2, 3, 3, 1)

    for size in (5, 9), (2, 2, 6, 7):
        check_layer(build, randn(2, 1, 2, 3), output_size=size, modes=[True])
    for size in (7, 7), (3, 7), (1, 5, 7):
        x = randn(2, 1, 2, 3)
        check_error(
            lambda nn, x, size: build(nn)(x, size), x, size, match="output_size", namespace="nn"
        )


def test_a_network_with_inplace_activations_trains_as_in_pytorch():
    def build(nn):
        return nn.Sequential(
            *[nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)],
            *[nn.ConvTranspose2d(4, 2, 2), nn.ReLU(True), nn.AdaptiveAvgPool2d(2)],
        )

    def step(lib, model):
        model.zero_grad()
        model(lib.tensor(randn(3, 1, 8, 8))).view(3, -1).square().sum().backward()
        with lib.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad

    (ours, theirs), compiled = twins(build), mp.compile(step)
    for _ in range(4):
        compiled(mp, ours)
        step(torch, theirs)
    assert_same(ours.state_dict(), theirs.state_dict(), 1e-4)


def test_initial_weights_follow_the_fan_in():
    for layer, fan_in in (
        (mp.nn.Conv2d(8, 90, 3, groups=2), 36),
        (mp.nn.ConvTranspose1d(9, 80, 5), 400),
    ):
        for parameter in layer.parameters():
            assert 0.8 < parameter.abs().max().item() * fan_in**0.5 <= 1.0001


def test_the_functions_of_each_rank_have_their_own_names_and_signatures():
    assert F.conv_transpose1d.__name__ == "conv_transpose1d"
    assert list(inspect.signature(F.conv2d).parameters)[:3] == ["input", "weight", "bias"]


def test_huge_arguments_neither_overflow_nor_allocate():
    x, w = mp.ones(1, 1, 3, 3), mp.ones(1, 1, 1, 1)
    assert F.conv2d(x, w, stride=2**31 - 1, dilation=2**31 - 1).tolist() == [[[[1.0]]]]
    for call in (
        lambda: F.conv2d(x, w, padding=2**24),
        lambda: F.conv_transpose2d(x, w, stride=2**24),
    ):
        with pytest.raises(MemoryError):
            call()


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda nn, x, w: nn.Conv2d(3, 1, 1)(x), "takes 3 channels"),
        (lambda nn, x, w: nn.ConvTranspose2d(3, 1, 1)(x), "takes 3 channels"),
        (lambda nn, x, w: nn.Conv1d(2, 1, 1)(x), "3D"),
        (lambda nn, x, w: nn.Conv2d(2, 1, 5)(x), r"\(5, 5\)"),
        (lambda nn, x, w: nn.Conv2d(2, 1, 1)(x.double()), "float64"),
        (lambda nn, x, w: nn.Conv2d(2, 1, 1)(x[:, :, :0]), "empty"),
        (lambda nn, x, w: nn.Conv2d(2, 3, 1, groups=2), "2 groups"),
        (lambda nn, x, w: nn.Conv2d(2, 2, 1, 2, "same"), "stride 2"),
        (lambda nn, x, w: nn.Conv2d(2, 2, 1, padding_mode="wrap"), "wrap"),
        (lambda nn, x, w: nn.ConvTranspose2d(2, 2, 1, padding_mode="reflect"), "reflect"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, stride=0), "stride"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, stride=1.5), "1.5"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, padding=-1), "-1"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, padding="full"), "full"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, groups=0), "groups"),
        (lambda nn, x, w: nn.functional.conv2d(x, w[0]), "4D weight"),
        (lambda nn, x, w: nn.functional.conv2d(x, w, x.flatten()), "bias"),
        (lambda nn, x, w: nn.functional.conv_transpose2d(x, w, output_padding=1), "output_padding"),
        (lambda nn, x, w: nn.functional.conv_transpose2d(x, w, padding=3), "padding 3"),
        (lambda nn, x, w: nn.Unfold(5)(x), "does not fit"),
        (lambda nn, x, w: nn.Fold(4, 2)(x[0]), "9 columns"),
    ],
)
def test_bad_input(call, match):
    check_error(call, randn(1, 2, 4, 4), randn(2, 2, 2, 2), match=match, namespace="nn")


def test_the_module_paths_that_other_packages_use():
    from mpsarray.nn.modules.utils import _pair

    modules = mp.nn.modules
    assert _pair(3) == _pair([3, 3]) == (3, 3)
    assert issubclass(mp.nn.BatchNorm2d, modules.batchnorm._BatchNorm)
    assert mp.nn.utils is not modules.utils


def test_inplace_activations_do_not_repeat_the_forward_pass(backend, monkeypatch):
    model = mp.nn.Sequential(mp.nn.Conv1d(2, 2, 1), mp.nn.ReLU(True))
    loss = model(mp.tensor(randn(2, 2, 3))).sum()
    monkeypatch.delitem((MLX if backend == "mlx" else NUMPY).primitives, "convolution")
    loss.backward()
    assert model[0].weight.grad.shape == (2, 2, 1)
