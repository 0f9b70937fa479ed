"""How layers lay out their results, and what they ask of MLX."""

import mlx.core as mx
import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.mlx import attention, channels, convolution
from mpsarray.nn import functional as F
from tests.test_nn_attention import additive, allowed, attend, operands
from tests.torch_twin import assert_same, check_function, fixed, randn

LAYERS = {
    "conv": lambda F, x, w: F.conv2d(x, w, padding=1),
    "transposed": lambda F, x, w: F.conv_transpose2d(x, w, stride=2),
    "max": lambda F, x, w: F.max_pool2d(x, 3, 2),
    "tiled mean": lambda F, x, w: F.avg_pool2d(x, 2),
    "mean": lambda F, x, w: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive mean": lambda F, x, w: F.adaptive_avg_pool2d(x, (4, 2)),
    "adaptive max": lambda F, x, w: F.adaptive_max_pool2d(x, (4, 2)),
    "batch norm": lambda F, x, w: F.batch_norm(x, None, None, w.sum((1, 2, 3)), None, True),
    "evaluation": lambda F, x, w: F.batch_norm(x, x.new_zeros(4), x.new_ones(4)),
    "group norm": lambda F, x, w: F.group_norm(x, 2, w.sum((1, 2, 3)), w.mean((1, 2, 3))),
    "instance norm": lambda F, x, w: F.instance_norm(x),
    "repeat": lambda F, x, w: F.interpolate(x, scale_factor=2),
    "nearest": lambda F, x, w: F.interpolate(x, (7, 5)),
    "bilinear": lambda F, x, w: F.interpolate(x, (7, 5), mode="bilinear"),
}


@pytest.mark.parametrize("memory_format", ["channels_last", "contiguous_format"])
@pytest.mark.parametrize("layer", LAYERS)
def test_results_are_laid_out_as_pytorchs(backend, layer, memory_format):
    seen = []
    for xp in mp, torch:
        x = xp.tensor(randn(2, 4, 6, 8)).contiguous(memory_format=getattr(xp, memory_format))
        y = LAYERS[layer](xp.nn.functional, x.requires_grad_(), xp.tensor(randn(4, 4, 3, 3)))
        [gradient] = xp.autograd.grad(y.mul_(0.5).sin().sum(), x)
        seen.append([y.stride(), y, gradient])
    assert_same(*seen, 1e-4)


def spy_on(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append((a, k)) or function(*a, **k))
    return calls


@pytest.mark.parametrize("norm", [lambda: mp.nn.BatchNorm2d(4), lambda: mp.nn.GroupNorm(2, 4)])
def test_every_convolution_of_a_residual_network_reads_dense_memory(on_mlx, monkeypatch, norm):
    monkeypatch.setattr("tests.metal.refusals._audit", lambda *args: None)  # It repeats calls.
    nn, seen, convolve = mp.nn, [], convolution._convolve
    monkeypatch.setattr(convolution, "_convolve", lambda x, *a: seen.append(x) or convolve(x, *a))
    stem = nn.Sequential(nn.Conv2d(3, 4, 1), norm(), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    x = stem(mp.randn(2, 3, 8, 8))
    for between in nn.Dropout(), nn.AvgPool2d(2), nn.Upsample(scale_factor=2):
        y = nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1), norm(), nn.ReLU(), nn.Conv2d(4, 4, 1))(x)
        y += x * mp.ones(4, 1, 1)
        x = between(y.relu())
    nn.Conv2d(8, 4, 1)(mp.cat([x, x], 1)).square().sum().backward()
    assert len(seen) == 15
    assert [np.asarray(image).flags.c_contiguous for image in seen[1:]] == [True] * 14


@pytest.mark.parametrize("dim", range(-4, 4))
def test_images_are_joined_along_any_dimension(on_mlx, dim):
    def join(F, x, w):
        return (mp if isinstance(x, mp.Tensor) else torch).cat([F.conv2d(x, w), x], dim)

    check_function(join, randn(2, 3, 4, 5), randn(3, 3, 1, 1))


def test_an_image_is_forgotten_with_its_tensor(on_mlx):
    image = F.conv2d(mp.ones(1, 2, 3, 3), mp.ones(2, 2, 1, 1)).relu()
    key = id(image._storage.array)
    assert key in channels.sources
    image[0, 1] = 5
    assert key not in channels.sources
    assert (image + 1)[0, :, 0, 0].tolist() == [3, 6]


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_half_norms_reach_mlx_as_they_are(on_mlx, monkeypatch, name):
    calls = spy_on(monkeypatch, mx.fast, name)
    x, w = [mp.randn(shape, dtype=mp.bfloat16, requires_grad=True) for shape in ((3, 8), 8)]
    getattr(F, name)(x, (8,), w).sum().backward()
    assert {args[0].dtype for args, _ in calls} == {mx.bfloat16}


def test_half_norms_add_the_gradients_of_many_rows(on_mlx):
    x = mp.tensor([-1.0, 1.0], dtype=mp.bfloat16).repeat(4096, 1)
    layer = mp.nn.LayerNorm(2, dtype=mp.bfloat16)
    layer(x).sum().backward()
    assert [p.grad.tolist() for p in layer.parameters()] == [[-4096, 4096], [4096, 4096]]


@pytest.mark.parametrize(("side", "dtype"), [(8, mx.float16), (64, mx.float32)])
def test_only_a_convolution_large_enough_for_winograd_is_widened(on_mlx, monkeypatch, side, dtype):
    monkeypatch.setattr(convolution, "GPU", "mps")
    calls = spy_on(monkeypatch, mx, "conv_general")
    F.conv2d(mp.empty(1, 128, side, side).half(), mp.empty(128, 128, 3, 3).half(), padding=1)
    assert calls[-1][0][1].dtype == dtype


@pytest.mark.parametrize(
    ("size", "length", "dtype"),
    [
        *[(size, 9, mx.bfloat16) for size in (64, 72, 80, 96, 128)],
        *[(96, 1, mx.bfloat16), (80, 1, mx.float32), (48, 9, mx.float32)],
    ],
)
def test_half_heads_that_metal_has_a_kernel_for_stay_half(on_mlx, monkeypatch, size, length, dtype):
    monkeypatch.setattr(attention, "GPU", "mps")
    calls = spy_on(monkeypatch, mx.fast, "scaled_dot_product_attention")
    q, k = [mp.randn(1, 2, rows, size).bfloat16() for rows in (length, 9)]
    attend(F, q, k, k, mp.full((length, 9), mp.finfo(mp.bfloat16).min, dtype=mp.bfloat16))
    args, options = calls[0]
    assert args[0].dtype == dtype
    assert mx.isfinite(options["mask"].astype(mx.float32) * 1.4427).all()


@pytest.mark.parametrize("length", [2, 9])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16"])
def test_the_kernel_gives_zeros_for_a_query_that_sees_no_key(on_mlx, monkeypatch, name, length):
    monkeypatch.setattr(attention, "GPU", "mps")
    calls = spy_on(monkeypatch, mx.fast, "scaled_dot_product_attention")
    q, k, v = [mp.tensor(x) for x in operands((2, 4, length, 64), (2, 2, 9, 64))]
    mask, dtype = mp.tensor(allowed(2, 1, length, 9)), getattr(mp, name)
    got = attend(F, *[x.to(dtype) for x in (q, k, v)], mask, enable_gqa=True)
    wanted = attend(F, *[x.cpu() for x in (q, k, v, mask)], enable_gqa=True)
    assert ("sinks" in calls[0][1]) == (name != "float16")
    assert not got[:, :, 0].any()
    assert (got.cpu() - wanted).abs().max() < max(8 * mp.finfo(dtype).eps, 1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_the_backward_kernel_of_attention_is_used_where_mlx_has_one(on_mlx, monkeypatch, causal):
    monkeypatch.setattr(attention, "GPU", "mps")
    args = operands((1, 4, 9, 64), (1, 2, 9, 64))
    assert not attention._builds_vjp_kernel((1, 4, 9, 64), (1, 2, 9, 64), mx.float32, causal)
    monkeypatch.setattr(attention, "_builds_vjp_kernel", lambda *args: True)
    calls = spy_on(monkeypatch, attention, "_fast_vjp")
    check_function(attend, *args, is_causal=causal, enable_gqa=True)
    assert calls


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (7, {}),
        (7, {"is_causal": True}),
        (13, {"is_causal": True}),
        (7, {"attn_mask": allowed(7, 11)}),
        (7, {"attn_mask": additive(allowed(4, 7, 11))}),
        (7, {"attn_mask": randn(2, 1, 1, 11)}),
    ],
)
def test_attention_in_blocks_on_mlx(on_mlx, monkeypatch, length, options):
    monkeypatch.setattr(attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "BLOCK_ROWS", 3)
    monkeypatch.setattr("mpsarray.nn.functional.attention._MOST_SAVED_KEYS", 0)
    q, k, v = operands((2, 4, length, 6), (2, 2, 11, 6))
    check_function(attend, q, k, v, enable_gqa=True, **options)
    check_function(attend, fixed(q), k, fixed(v), enable_gqa=True, **options)


def test_attention_never_holds_all_of_its_scores(on_mlx, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "BLOCK_ROWS", 16)
    q, k, v = [mp.randn(1, 1, 2048, 4, requires_grad=True) for _ in range(3)]
    mp.mps.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    attend(F, q, k, v).square().sum().backward()
    mx.eval([x.grad._storage.array for x in (q, k, v)])
    assert mx.get_peak_memory() - before < 2048 * 2048 * 4 / 2
