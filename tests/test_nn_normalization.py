"""The normalisation layers, against PyTorch's."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.nn import functional as F
from tests.torch_twin import assert_same, check_error, check_function, check_layer, fixed, randn

pytestmark = pytest.mark.usefixtures("backend")

LAYERS = [
    ("LayerNorm", (5,), {}, (2, 3, 5)),
    ("LayerNorm", ((3, 7),), {"bias": False, "eps": 0.1}, (2, 3, 7)),
    ("LayerNorm", (4,), {"elementwise_affine": False}, (4,)),
    ("RMSNorm", (5,), {}, (2, 3, 5)),
    ("RMSNorm", ([3, 5], 0.1, False), {}, (2, 3, 5)),
    ("GroupNorm", (2, 6), {}, (2, 6, 3, 2)),
    ("GroupNorm", (1, 4), {"affine": False}, (3, 4)),
    ("BatchNorm1d", (3,), {}, (6, 3)),
    ("BatchNorm1d", (3,), {"momentum": None, "bias": False}, (2, 3, 17)),
    ("BatchNorm2d", (3,), {"affine": False, "momentum": 0.7}, (2, 3, 4, 2)),
    ("BatchNorm3d", (2,), {"track_running_stats": False}, (2, 2, 3, 2, 2)),
    ("InstanceNorm1d", (3,), {}, (3, 6)),
    ("InstanceNorm2d", (3,), {"affine": True, "track_running_stats": True}, (2, 3, 4, 2)),
    ("InstanceNorm3d", (2,), {}, (2, 2, 3, 2, 2)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS)
def test_layers(name, args, options, shape):
    check_layer(
        lambda nn: getattr(nn, name)(*args, **options), randn(*shape), second=True, tol=5e-5
    )


def _layer_norm(F, x, w, b):
    return F.layer_norm(x, w.shape, w, b)


def _batch_norm(F, x, w, b):
    return F.batch_norm(x, None, None, w, b, True)


def _group_norm(F, x, w, b):
    return F.group_norm(x, 2, w, b)


each_norm = pytest.mark.parametrize("norm", [_layer_norm, _batch_norm, _group_norm])


@each_norm
def test_many_blocks_far_from_zero(norm):
    check_function(norm, randn(90, 40, 40) + 100, randn(40), randn(40, seed=1), tol=2e-4)


@each_norm
def test_float64_frozen_arguments_and_empty_batches(norm):
    x, w, b = (randn(*shape, dtype=np.float64) for shape in [(3, 4, 4), (4,), (4,)])
    check_function(norm, x, fixed(w), b, tol=1e-12)
    check_function(norm, fixed(x), w, None, tol=1e-12)
    check_function(norm, randn(0, 4, 4), fixed(randn(4)), None)


@each_norm
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_types_compute_in_float32(norm, half, mixed):
    def call(F, x, *parameters):
        dtype = getattr(mp if isinstance(x, mp.Tensor) else torch, half)
        return norm(F, x.to(dtype), *[p if mixed else p.to(dtype) for p in parameters])

    check_function(call, 300 * randn(5, 4, 4), randn(4), randn(4, seed=1), tol=3e-2)


def test_evaluation_survives_a_later_update_of_the_statistics():
    layer, x = mp.nn.BatchNorm1d(2), mp.tensor(randn(4, 2))
    result = layer.eval()(x)
    layer.train()(x)
    result.sum().backward()
    assert layer.bias.grad.tolist() == [4, 4]


def test_statistics_reset_and_load_without_their_count():
    layer = mp.nn.BatchNorm1d(2)
    layer(mp.tensor(randn(4, 2)))
    state = dict(layer.state_dict())  # Without a version, it counts as old.
    del state["num_batches_tracked"]
    layer.load_state_dict(state)
    assert layer.num_batches_tracked.item() == 1
    layer.reset_parameters()
    assert_same(layer.state_dict(), torch.nn.BatchNorm1d(2).state_dict())


def test_a_refused_batch_changes_nothing():
    layer = mp.nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match=r"more than 1 value per channel.*\(1, 2\)"):
        layer(mp.ones(1, 2))
    assert_same(layer.state_dict(), torch.nn.BatchNorm1d(2).state_dict())
    with pytest.raises(TypeError, match="layer_norm: expected a Tensor"):
        F.layer_norm([1.0], (1,))


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda nn, x: nn.LayerNorm(3)(x), r"\(3,\).*\(2, 3, 4\)"),
        (lambda nn, x: nn.LayerNorm(4)(x.double()), "float64"),
        (lambda nn, x: nn.functional.layer_norm(x.long(), (4,)), "int64"),
        (lambda nn, x: nn.functional.layer_norm(x, (4,), x[0]), r"weight.*\(3, 4\)"),
        (lambda nn, x: nn.GroupNorm(2, 3), "3 channels"),
        (lambda nn, x: nn.functional.group_norm(x, 2), "2 groups"),
        (lambda nn, x: nn.BatchNorm2d(3)(x), "4D"),
        (lambda nn, x: nn.BatchNorm1d(4)(x), r"\(4,\)"),
        (lambda nn, x: nn.BatchNorm1d(3, eps=0)(x), "eps"),
        (lambda nn, x: nn.functional.batch_norm(x, None, None), "running_mean"),
        (lambda nn, x: nn.InstanceNorm1d(3)(x[..., :1]), "more than 1"),
        (lambda nn, x: nn.InstanceNorm1d(4, affine=True)(x), "4 channels"),
    ],
)
def test_bad_input(call, match):
    check_error(call, randn(2, 3, 4), match=match, namespace="nn")


@pytest.mark.parametrize(("dtype", "tol"), [("bfloat16", 2e-2), ("float64", 1e-12)])
def test_statistics_keep_the_dtype_of_the_layer(dtype, tol):
    seen = []
    for lib in mp, torch:
        layer = lib.nn.BatchNorm1d(3, momentum=None, dtype=getattr(lib, dtype))
        batches = lib.tensor(randn(3, 8, 3)).to(getattr(lib, dtype))
        seen.append([[layer(x) for x in batches], layer.state_dict(), layer.eval()(batches[0])])
    assert_same(*seen, tol)
