"""The rewrites of a compiled segment fire where they should, and keep eager's values."""

import math
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import mpsarray as mp
from benchmarks import counting
from mpsarray.backends.mlx import fusion, graphs
from mpsarray.nn import functional as F

pytestmark = pytest.mark.usefixtures("on_mlx")
DTYPES = [mp.float32, mp.float16, mp.bfloat16]


@pytest.fixture
def built(monkeypatch):
    """The values in the last graph. MLX runs each trace as it is, so no kernel is compiled."""
    values, sort = [], graphs._sort

    def listed(results):
        values[:] = readers = sort(results)
        return readers

    monkeypatch.setattr(fusion, "COMPILES", True)
    monkeypatch.setattr(graphs, "_sort", listed)
    mx.disable_compile()
    yield values
    mx.enable_compile()


def names(values):
    return Counter(value.name for value in values)


def draw(*shape, dtype=mp.float32, seed=0):
    return mp.tensor(np.random.default_rng(seed).normal(size=shape), dtype=dtype)


def check(function, *args, ulps=4):
    """Each of several compiled calls gives eager's results, with NaN and inf in their places."""
    compiled = mp.compile(function)
    for _ in range(4):
        pairs = [f(*args) for f in (compiled, function)]
        for got, wanted in zip(*[x if type(x) is tuple else (x,) for x in pairs], strict=True):
            assert (got.dtype, got.stride()) == (wanted.dtype, wanted.stride())
            error = ulps * mp.finfo(got.dtype).eps
            got, wanted = got.detach().float().numpy(), wanted.detach().float().numpy()
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, 0, error * scale, strict=True)
    assert compiled.statistics.graphs


def scale_of(x, dim=-1, eps=1e-6):
    return mp.rsqrt(x.pow(2).mean(dim, keepdim=True) + eps)


def llama_norm(x, weight):
    wide = x.float()
    return weight * (wide * scale_of(wide)).to(x.dtype)


def hard_rows(dtype):
    x = draw(2, 4, 8, dtype=dtype)
    x[0, 0], x[0, 1, 2], x[0, 2, 5], x[0, 3] = 0, math.nan, -math.inf, mp.finfo(dtype).max
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.view(2, 2, 2, 8), lambda x: x[1, 1:]])
def test_an_rms_norm_in_plain_ops_is_one_primitive(built, dtype, view):
    check(lambda x, w: llama_norm(view(x), w), hard_rows(dtype), draw(8, dtype=dtype))
    assert names(built).keys() - {"input", "view"} == {"layer_norm"}
    assert names(built)["layer_norm"] == 1


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: mp.rsqrt(1e-6 + (x * x).mean(-1, True)) * x * w,
        lambda x, w: (x * scale_of(x) * (1 + w)).bfloat16(),
        lambda x, w: x * scale_of(x) * w[:1],
        lambda x, w: x * scale_of(x) * w[:4, None],
        lambda x, w: (x * scale_of(x)).half() * w,
        lambda x, w: ((wide := x.half().float()) * scale_of(wide)).bfloat16(),
        lambda x, w: (x * (scale := scale_of(x)) * w, scale),
        lambda x, w: (unit := x * scale_of(x), unit * w),
    ],
)
def test_other_uses_of_an_rms_norm(built, norm):
    check(norm, hard_rows(mp.float32), draw(8))
    assert names(built)["layer_norm"]


@pytest.mark.parametrize(
    "miss",
    [
        lambda x, y: y * scale_of(x),
        lambda x, y: x.mT * scale_of(x),
        lambda x, y: x[0] * scale_of(x[1]),
        lambda x, y: x * scale_of(x, 1),
        lambda x, y: x * scale_of(x, (1, 2)),
        lambda x, y: x * scale_of(x, eps=y.abs()[0, 0, 0]),
        lambda x, y: x * mp.rsqrt(x.pow(2).mean(-1) + 1e-6),
        lambda x, y: x * mp.rsqrt(x.pow(2).sum(-1, True) + 1e-6),
        lambda x, y: x * mp.rsqrt(x.pow(2).mean(-1, True) - 1e-6),
        lambda x, y: x * mp.rsqrt((x * y).mean(-1, True) + 9),
        lambda x, y: x * mp.sqrt(x.pow(2).mean(-1, True) + 1e-6),
        lambda x, y: (half := (300 * x).half()) * scale_of(half),
        lambda x, y: (scale_of(own := x.clone()), own.add_(1))[0] * own,
    ],
)
def test_what_is_nearly_an_rms_norm_is_left(built, miss):
    check(miss, draw(4, 4, 4), draw(4, 4, 4, seed=1), ulps=0)
    assert built
    assert not names(built)["layer_norm"]


def test_an_eps_that_changes_is_not_frozen(built):
    x, compiled = draw(3, 8), mp.compile(lambda x, eps: x * scale_of(x, eps=eps))
    for eps in (1.0, 1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 1.0):
        assert mp.allclose(compiled(x, eps), x * scale_of(x, eps=eps))


def rotate_half(x):
    half = x.shape[-1] // 2
    return mp.cat([-x[..., half:], x[..., :half]], -1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 1, 1), (1, 5, 1), (2, 5, 3)])
@pytest.mark.parametrize(
    "rotate",
    [
        lambda x, cos, sin: x * cos + rotate_half(x) * sin,
        lambda x, cos, sin: sin * rotate_half(x) + cos * x,
        lambda x, cos, sin: x[..., 2:6] * cos[0, :4] + rotate_half(x[..., 2:6]) * sin[0, ::2],
    ],
)
def test_a_rotary_embedding_joins_nothing(built, rotate, shape, dtype):
    x, cos, sin = [
        draw(*s, 8, dtype=dtype, seed=n) for n, s in enumerate([shape, *[shape[1:2]] * 2])
    ]
    x[0, 0, 0, 2], x[0, 0, 0, 5] = math.inf, math.nan
    check(lambda x, cos, sin: rotate(x.transpose(1, 2), cos, sin), x, cos, sin, ulps=0)
    assert names(built).keys() == {"input", "view", "rotate_halves"}


@pytest.mark.parametrize(
    "turn",
    [
        lambda x, y: rotate_half(y),
        lambda x, y: rotate_half(x.mT),
        lambda x, y: rotate_half(x).mT,
        lambda x, y: rotate_half(x[:1]),
        lambda x, y: rotate_half(x.half()),
        lambda x, y: mp.cat([x[..., 2:], x[..., :2]], -1),
        lambda x, y: mp.cat([x[..., 2:], -x[..., :2]], -1),
        lambda x, y: mp.cat([-x[..., :2], x[..., 2:]], -1),
        lambda x, y: mp.cat([-x[..., 1:], x[..., :1]], -1),
        lambda x, y: mp.cat([-x[..., 1::2], x[..., ::2]], -1),
        lambda x, y: mp.cat([-x[:, 2:], x[:, :2]], 1),
        lambda x, y: mp.cat([-x[..., 2:], y[..., :2]], -1),
        lambda x, y: mp.cat([-x[..., 2:], x[..., :1], x[..., :1]], -1),
    ],
)
def test_what_is_nearly_a_rotary_embedding_is_left(built, turn):
    args = [draw(4, 4, 4, seed=n) for n in range(4)]
    check(lambda x, y, cos, sin: x * cos + turn(x, y) * sin, *args, ulps=0)
    assert names(built)["cat"]


@pytest.mark.parametrize("dim", range(-1, 4))
@pytest.mark.parametrize("order", [(2, 0, 3, 1), (1, 0, 2, 3), (3, 2, 1, 0)])
def test_a_stack_is_made_in_the_order_of_its_copy(built, dim, order):
    parts = draw(3, 4, 5), draw(5, 4, 3, seed=1).permute(2, 1, 0)
    check(lambda *parts: mp.stack(parts, dim).permute(order).contiguous(), *parts, ulps=0)
    assert not names(built)["gather"]


STEPS = [
    lambda x, y, w: F.linear(x, w, w[0]),
    lambda x, y, w: F.linear(x, w).tanh(),
    lambda x, y, w: x @ w,
    lambda x, y, w: x @ y.mT / 4,
    lambda x, y, w: F.layer_norm(x, (4,), w[0], w[1], 0.1),
    lambda x, y, w: F.layer_norm(x, (4, 4), w, eps=0.1),
    lambda x, y, w: llama_norm(x, w[2]),
    lambda x, y, w: x * w[0] + rotate_half(x) * y,
    lambda x, y, w: x + y,
    lambda x, y, w: F.silu(x) * y,
    lambda x, y, w: F.gelu(x) + w,
    lambda x, y, w: x * y.mean(-1, True),
    lambda x, y, w: x - y.sum((0, 1), True) / 8,
    lambda x, y, w: mp.where(x > 0, y, 0.5),
    lambda x, y, w: x.mT,
    lambda x, y, w: x.reshape(4, 2, 4).transpose(0, 1),
    lambda x, y, w: x.reshape(2, 2, 2, 4).sin().reshape(2, 4, 4),
    lambda x, y, w: F.conv1d(x, w[..., None]),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_and_their_gradients(built, seed):
    def run(x, w):
        rng, values = random.Random(seed), [x]
        for step in rng.choices(STEPS, k=8):
            values.append(step(values[-1], rng.choice(values), w))
        kept = values[-1], rng.choice(values[1:])
        gradients = mp.autograd.grad(kept[0].sin().sum() + w.sum(), (x, w))
        return *[value.detach() for value in kept], *gradients

    check(run, draw(2, 4, 4).requires_grad_(), (draw(4, 4, seed=1) / 2).requires_grad_(), ulps=256)


def graph_of(function, *args):
    """The ops of a compiled call, and its kernels. None is evaluated."""
    compiled = mp.compile(function)
    with counting.waits(evaluates=False):
        arrays = [each._storage.array for each in [compiled(*args) for _ in range(2)][-1]]
    ops = Counter(node[1] for node in counting._nodes(arrays))
    return ops, counting.costs(arrays)[0].total()


def test_nothing_is_reshaped_between_products(fusing):
    def blocks(x, w):
        for _ in range(3):
            x = x + F.linear(F.gelu(F.linear(x, w)), w)
        return [x]

    ops, kernels = graph_of(blocks, draw(2, 3, 4), draw(4, 4))
    assert (ops["Reshape"] + ops["Flatten"] + ops["Unflatten"], kernels) == (2, 12)


@pytest.mark.parametrize(
    "block",
    [
        lambda y, table: [F.gelu(y) + table],
        lambda y, table: [gate := y.tanh(), gate * y],
        lambda y, table: [F.linear(y.tanh() * table + y, table)],
    ],
)
def test_no_reshape_parts_a_fused_kernel(fusing, block):
    ops, kernels = graph_of(lambda x, w: block(F.linear(x, w), w), draw(2, 4, 4), draw(4, 4))
    assert kernels == ops["Matmul"] + 1


@pytest.mark.parametrize("dtype", [mp.float32, mp.bfloat16])
@pytest.mark.parametrize("activation", [F.gelu, F.silu, F.elu])
def test_an_activation_is_one_kernel_each_way(fusing, activation, dtype):
    def both(x, g):
        y = activation(x)
        return y.detach(), *mp.autograd.grad(y, x, g)

    assert graph_of(both, draw(8, dtype=dtype).requires_grad_(), draw(8, dtype=dtype))[1] == 2


def test_fused_kernels_compute_the_same(fusing):
    def block(x, w, cos, sin):
        q = F.linear(llama_norm(x, w[0]), w).view(2, 3, 2, 4).transpose(1, 2)
        return q * cos + rotate_half(q) * sin

    check(block, draw(2, 3, 8), draw(8, 8, seed=1), draw(3, 4, seed=2), draw(3, 4, seed=3), ulps=8)


def test_a_position_that_turns_negative_still_counts_from_the_end(built):
    cache, wanted = mp.zeros(2, 8), np.zeros((2, 8))

    @mp.compile
    def store(position, value):
        cache[:, position] = value

    for value, position in enumerate([0, 1, 2, 3, 4, 5, -1, -2, 3, -8]):
        store(mp.tensor([position]), mp.tensor(float(value)))
        wanted[:, position] = value
        assert cache.tolist() == wanted.tolist()
    assert store.statistics.replays


def test_the_spellings_of_transformers_are_recognised():
    root = Path(__file__).parents[1]
    line = [sys.executable, "-m", "mpsarray", "run", "--backend", "mlx", "-m"]
    paths = [root, *[root / "tests/mac"] * (sys.platform == "linux")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run(
        [*line, "tests.libraries.rewritten"], env=variables, capture_output=True, text=True
    )
    assert done.stdout == "done\n", done.stderr
