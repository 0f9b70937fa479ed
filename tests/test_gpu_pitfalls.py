"""Inputs that MLX's GPU kernels get wrong. Under `on_mlx`, reaching such a kernel is refused."""

import math

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.mlx import fusion, losses, memory, ordering
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.core.storage import read
from mpsarray.kernels import gpu

pytestmark = pytest.mark.usefixtures("on_mlx")


def agree(function, *shapes, dtype="float32", rtol=1e-5, atol=1e-5):
    """`function(library, *tensors)` against PyTorch's in float64, on the same rounded inputs."""
    generator = np.random.default_rng(0)
    ours = [mp.tensor(generator.normal(size=s), dtype=getattr(mp, dtype)) for s in shapes]
    got = function(mp, *ours)
    wanted = function(torch, *[torch.tensor(x.float().numpy()).double() for x in ours])
    assert got.dtype.to_real() == getattr(mp, dtype)
    got = got if got.is_complex() else got.float()
    np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=rtol, atol=atol)


def as_mlx_has_it(tensor):
    return MLX.download(read(tensor, MLX))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("most_rows", [5, 65535])
def test_sort_of_permuted_rows_and_of_more_than_a_grid_has(monkeypatch, descending, most_rows):
    monkeypatch.setattr(ordering, "MAX_ROWS", most_rows)
    agree(lambda _, x: x.sort(1, descending=descending).values, (3, 4, 9))
    agree(lambda _, x: x.transpose(0, 1).sort(descending=descending).values, (3, 4, 8))


@pytest.mark.parametrize(
    ("reduce", "gathers"),
    [
        (lambda x: x[..., :3].max(), True),
        (lambda x: x[:, 1:].sum((0, 1)), True),
        (lambda x: x[..., :3].sum(2), False),
        (lambda x: x[1:].permute(2, 0, 1).mean((1, 2)), False),
    ],
)
def test_a_reduction_does_not_step_over_gaps(monkeypatch, reduce, gathers):
    calls = []
    monkeypatch.setitem(MLX.primitives, "gather", lambda *a: calls.append(a) or memory.gather(*a))
    agree(lambda _, x: reduce(x), (5, 6, 4))
    assert bool(calls) == gathers


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 2)])
def test_cross_entropy_as_a_gpu_runs_it(monkeypatch, shape):
    monkeypatch.setattr(losses, "GPU", losses.GPU or "mps")
    labels = np.reshape([2, -100, 0, 1], shape[:1] + shape[2:])
    agree(lambda xp, x: xp.nn.functional.cross_entropy(x, xp.tensor(labels)), shape)


@pytest.mark.parametrize("alpha", [0, 2])
def test_addmm_with_one_column_or_no_product(alpha):
    agree(lambda xp, c, a, b: xp.addmm(c, a, b, alpha=alpha), (3, 2), (3, 4), (4, 2))
    agree(lambda xp, c, a, b: xp.addmm(c.T, a, b, alpha=alpha), (1, 3), (3, 4), (4, 1))
    agree(lambda xp, c, a, b: xp.addmv(c[::2], a, b, alpha=alpha), (6,), (3, 4), (4,))
    agree(lambda xp, c, a, b: xp.baddbmm(c, a, b, alpha=alpha), (3, 1), (2, 3, 4), (2, 4, 1))


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_real_transforms(n):
    agree(lambda xp, x: xp.fft.rfft2(x), (2, 3, n))
    agree(lambda xp, re, im: xp.fft.irfft2(xp.complex(re, im), (3, n)), (2, 3, 4), (2, 3, 4))


def test_a_row_of_a_real_transform_ignores_its_neighbour():
    rows = mp.tensor([[math.nan, 1e30, 0, 0], [1, 0, 0, 0]])
    assert mp.fft.rfft(rows)[1].tolist() == [1, 1, 1]
    assert mp.fft.irfft(rows[:, :3].cfloat())[1].tolist() == [0.25] * 4


def test_a_transform_in_five_dimensions():
    agree(lambda xp, x: xp.fft.fftn(x), (2, 3, 2, 4, 3))


def test_a_broad_half_convolution_rounds_once(monkeypatch):
    monkeypatch.setattr("mpsarray.backends.mlx.convolution.WINOGRAD_FROM", 0)

    def convolve(xp, x, weight, bias):
        return xp.nn.functional.conv2d(x, weight, bias)

    agree(convolve, (1, 128, 4, 4), (128, 128, 3, 3), (128,), dtype="bfloat16", rtol=2**-8)


@pytest.mark.parametrize(("heads", "queries", "keys"), [(1, 4, 2), (8, 5, 6)])
def test_half_attention_with_no_kernel_keeps_large_scores(heads, queries, keys):
    def attend(xp, q, k, v):
        return xp.nn.functional.scaled_dot_product_attention(q * 512, k * 512, v, enable_gqa=True)

    agree(attend, (1, heads, queries, 64), *[(1, 1, keys, 64)] * 2, dtype="float16")


def test_logsumexp_keeps_nan_beside_infinity():
    rows = mp.tensor([[math.inf, math.nan], [math.inf, 0], [-math.inf, -math.inf]])
    for result in (rows.logsumexp(1), rows.T.logsumexp(0)):
        np.testing.assert_array_equal(result.numpy(), [math.nan, math.inf, -math.inf])


def test_floats_wrap_into_narrow_integers():
    assert mp.tensor([-1.0, 300.0]).byte().tolist() == [255, 44]


def test_no_kernel_is_given_a_negative_stride():
    base = mp.arange(24.0)
    for view in (base.view(4, 6)[::-1, ::-2], base[::-1].unfold(0, 4, 3)):
        assert min(as_mlx_has_it(view).strides) >= 0


def test_a_strided_view_of_a_huge_base_is_laid_out(monkeypatch):
    monkeypatch.setattr(memory, "MAX_DIMENSION", 20)
    assert as_mlx_has_it(mp.arange(24.0).view(4, 6)[:, 1:]).flags.c_contiguous


def test_wider_elements_and_atomic_words_are_aligned():
    words = mp.arange(9).byte()[1:].clone().view(mp.int32)
    assert words.tolist() == [0x04030201, 0x08070605]
    assert as_mlx_has_it(words).ctypes.data % 4 == 0
    flags = mp.arange(9).byte()[1:].clone()
    flags[mp.tensor([0])] = 7
    assert as_mlx_has_it(flags).ctypes.data % 4 == 0
    constant = mp.arange(3).half()[1:].clone().to_mlx()
    assert MLX.download(gpu._bindable(constant)).ctypes.data % 4 == 0


def test_precise_functions_in_a_kernel_that_serves_every_shape(monkeypatch):
    def chain(xp, a, b):
        return xp.remainder(a, b) + xp.logaddexp(a, b)

    monkeypatch.setattr(fusion, "COMPILES", True)
    for shapes in [[(2, 3), (2, 3)], [(4, 1), (1, 5)]]:
        agree(chain, *shapes)
