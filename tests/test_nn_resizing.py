"""Pooling, padding and interpolation, against PyTorch's."""

import random

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.numpy import convolution
from tests.torch_twin import check_error, check_function, check_layer, fixed, randn

pytestmark = pytest.mark.usefixtures("backend")

LINE, IMAGE, VOLUME = (2, 2, 7), (2, 2, 7, 6), (1, 2, 4, 5, 3)
LAYERS = [
    ("MaxPool1d", (3, 2, 1), LINE),
    ("MaxPool2d", (2,), IMAGE),
    ("MaxPool2d", ((3, 2), 2, 1, (1, 2), True, True), LINE),
    ("MaxPool3d", (2, 1, 0, 1, True), VOLUME),
    ("AvgPool1d", (3, 2, 1, True, False), LINE),
    ("AvgPool2d", (2,), LINE),
    ("AvgPool2d", (3, 2, 1, True, True, 5), IMAGE),
    ("AvgPool3d", (2, (1, 2, 2), 1), VOLUME),
    ("AdaptiveAvgPool1d", (10,), LINE),
    ("AdaptiveAvgPool2d", (1,), IMAGE),
    ("AdaptiveAvgPool2d", ((3, None),), LINE),
    ("AdaptiveAvgPool3d", (2,), VOLUME),
    ("AdaptiveMaxPool1d", (1,), LINE),
    ("AdaptiveMaxPool2d", ((4, 3), True), IMAGE),
    ("AdaptiveMaxPool3d", ((3, None, 5), True), IMAGE),
    ("ZeroPad2d", (1,), IMAGE),
    ("ConstantPad1d", ((2, -3), 1.5), LINE),
    ("ConstantPad3d", ((0, 1, -1, -1, 2, 0), -2), LINE),
    ("ReflectionPad1d", ((6, -2),), LINE),
    ("ReflectionPad2d", ((1, 2, 0, 3),), IMAGE),
    ("ReplicationPad2d", ((9, 0, -1, 2),), LINE),
    ("ReplicationPad3d", (1,), VOLUME),
    ("CircularPad1d", ((-2, 3),), LINE),
    ("CircularPad2d", ((6, 1, 0, 2),), IMAGE),
    ("Upsample", (None, (2, 3)), IMAGE),
    ("Upsample", (5, None, "trilinear"), VOLUME),
    ("UpsamplingNearest2d", (9,), IMAGE),
    ("UpsamplingBilinear2d", (None, 2), IMAGE),
    ("PixelShuffle", (2,), (2, 8, 3, 2)),
    ("PixelUnshuffle", (3,), (2, 3, 6)),
]


@pytest.mark.parametrize(("name", "args", "shape"), LAYERS)
def test_layers(name, args, shape):
    def build(nn):
        return getattr(nn, name)(*args)

    check_layer(build, randn(*shape), modes=[True])
    check_function(lambda F, x: build(_lib(x).nn)(x * x), randn(*shape), second=True)
    if len(shape) > 3 + name.endswith("3d"):
        check_layer(build, fixed(randn(0, *shape[1:])), modes=[True])


def _lib(x):
    return mp if isinstance(x, mp.Tensor) else torch


@pytest.mark.parametrize("seed", range(24))
def test_random_pooling_with_ties_infinities_and_nan(seed, monkeypatch):
    monkeypatch.setattr(convolution, "BLOCK", 1)
    monkeypatch.setattr(convolution, "FEWEST", 5)
    rng, rank = random.Random(seed), 1 + seed % 3
    kernel, stride, dilation = ([rng.randint(1, n) for _ in range(rank)] for n in (4, 3, 2))
    geometry = kernel, stride, [rng.randint(0, k // 2) for k in kernel]
    ceil, shape = rng.random() < 0.5, (2, 2, *[rng.randint(7, 9) for _ in range(rank)])
    x = np.random.default_rng(seed).choice(
        np.float32([0, 1, -np.inf, np.nan]), shape, p=[0.3, 0.2, 0.45, 0.05]
    )
    x[0, 0] = -np.inf

    def call(F, name, x, *args):
        return getattr(F, f"{name}_pool{rank}d")(x, *args)

    check_function(call, "max", x, *geometry, dilation, ceil, True)
    check_function(call, "avg", randn(*shape), *geometry, ceil, seed % 2 == 0)
    check_function(call, "adaptive_max", x, [k + 1 for k in kernel], True)
    check_function(call, "adaptive_avg", x, [k + 1 for k in kernel])


def test_windows_with_more_taps_than_a_byte_counts():
    check_function(lambda F, x: F.max_pool2d(x, 17, 2, return_indices=True), randn(1, 2, 20, 19))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *[
            (mode, {})
            for mode in ("nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic")
        ],
        *[(mode, {"align_corners": True}) for mode in ("linear", "bilinear", "bicubic")],
        *[(mode, {"antialias": True}) for mode in ("bilinear", "bicubic")],
        ("bilinear", {"recompute_scale_factor": True}),
    ],
)
def test_interpolation(mode, options):
    x = randn(*(LINE if mode == "linear" else IMAGE))
    sizes = [] if "recompute_scale_factor" in options else [{"size": n} for n in (1, 4, 7, 23)]
    for how in sizes + [{"scale_factor": f} for f in (0.5, 1, 1.1, 1.15, 1.7, 2, 2.05)]:
        # Where such a factor keeps a size, PyTorch's gradient is not that of its own result.
        given = fixed(x) if how.get("scale_factor") in (1.1, 1.15) else x
        check_function(
            lambda F, x, **how: F.interpolate(x, mode=mode, **options, **how), given, **how
        )


@pytest.mark.parametrize(
    ("call", "others"),
    [
        (lambda F, x: F.max_pool2d(x, 3, 2, 1), ["int64", "int8"]),
        (lambda F, x: F.avg_pool2d(x, 3, 2, 1), []),
        (lambda F, x: F.adaptive_avg_pool2d(x, 4), []),
        (lambda F, x: F.interpolate(x, 9, mode="bilinear"), []),
        (lambda F, x: F.pad(x, (1, 2), value=1), ["int64", "bool", "complex64"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_other_dtypes(call, others):
    tolerances = {"float16": 3e-3, "bfloat16": 3e-2, "float64": 1e-7}
    for dtype in *tolerances, *others:
        check_function(
            lambda F, x, dtype: call(F, x.to(getattr(_lib(x), dtype))),
            9 * randn(*IMAGE) - 9,
            dtype,
            tol=tolerances.get(dtype, 0),
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.pad(x, (0, 0)),
        lambda F, x: F.pad(x, (0, 0, -1, 0), "reflect"),
        lambda F, x: F.interpolate(x, scale_factor=1),
        lambda F, x: F.interpolate(x, scale_factor=1, mode="bilinear"),
        lambda F, x: F.max_pool2d(x, 1),
        lambda F, x: F.adaptive_avg_pool2d(x, (None, None)),
        lambda F, x: F.pixel_shuffle(x, 1),
        lambda F, x: F.unfold(x, 1),
    ],
)
def test_results_never_share_the_memory_of_the_input(call):
    x = mp.ones(1, 1, 2, 2)
    call(mp.nn.functional, x).zero_()
    assert x.sum().item() == 4


def test_a_window_that_misses_the_input_is_refused():
    with pytest.raises(RuntimeError, match="misses the input"):
        mp.nn.functional.max_pool1d(mp.ones(1, 1), 2, padding=1, dilation=2)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda F, x: F.max_pool2d(x, 5), "does not fit"),
        (lambda F, x: F.max_pool2d(x, 2, padding=2), "half"),
        (lambda F, x: F.max_pool2d(x, (1, 2, 3)), r"\(1, 2, 3\)"),
        (lambda F, x: F.max_pool2d(x, 2, 0), "stride"),
        (lambda F, x: F.max_pool1d(x, 2), "3D"),
        (lambda F, x: F.avg_pool2d(x, 2, divisor_override=0), "divisor"),
        (lambda F, x: F.adaptive_avg_pool2d(x, -1), "-1"),
        (lambda F, x: F.pad(x, (1,)), "pairs"),
        (lambda F, x: F.pad(x, (-5, 2)), "cuts more"),
        (lambda F, x: F.pad(x, (4, 0, 0, 0), "reflect"), "too few"),
        (lambda F, x: F.pad(x, (5, 0, 0, 0), "circular"), "too few"),
        (lambda F, x: F.pad(x, (1, 1), "reflect"), "reflect"),
        (lambda F, x: F.pad(x, (1,) * 4, "wrap"), "wrap"),
        (lambda F, x: F.pad(x, (1,) * 4, "reflect", 1), "no value"),
        (lambda F, x: F.interpolate(x), "either"),
        (lambda F, x: F.interpolate(x, (1, 2, 3)), "does not match"),
        (lambda F, x: F.interpolate(x, 2, align_corners=True), "align_corners"),
        (lambda F, x: F.interpolate(x, 2, antialias=True), "antialias"),
        (lambda F, x: F.interpolate(x, 2, mode="linear"), "linear"),
        (lambda F, x: F.interpolate(x, scale_factor=0.1), "size"),
        (lambda F, x: F.pixel_shuffle(x, 2), "factor of 2"),
        (lambda F, x: F.pixel_unshuffle(x, 3), "factor of 3"),
    ],
)
def test_bad_input(call, match):
    check_error(call, randn(1, 2, 4, 4), match=match)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_bytes_are_resized_bit_for_bit(mode):
    rng = np.random.default_rng(0)
    for _ in range(40):
        pixels = rng.integers(0, 256, (2, rng.integers(1, 6), *rng.integers(1, 30, 2)), np.uint8)
        antialias, corners = (True, False) if mode == "lanczos" else (rng.random(2) < 0.5).tolist()
        options = {"mode": mode, "antialias": antialias, "align_corners": corners}
        size = rng.integers(1, 40, 2).tolist()
        options |= {"size": size} if rng.random() < 0.7 else {"scale_factor": (1.02, 2.3)}
        ours, theirs = (
            xp.nn.functional.interpolate(xp.tensor(pixels), **options) for xp in (mp, torch)
        )
        assert ours.dtype is mp.uint8 and ours.tolist() == theirs.tolist(), options


@pytest.mark.parametrize("size", [(3, 11), (7, 4)])
def test_lanczos(size):
    options = {"size": size, "mode": "lanczos", "antialias": True}
    check_function(lambda F, x, **given: F.interpolate(x, **given), randn(*IMAGE), **options)
