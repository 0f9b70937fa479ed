"""Grids, bags of embeddings, CTC and the rarer layers, against PyTorch."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import MLX
from tests.torch_twin import check_error, check_function, check_layer, fixed, randn


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [False, True])
def test_grid_sample(backend, mode, padding, corners):
    def sample(F, x, grid):
        return F.grid_sample(x, grid, mode, padding, corners)

    check_function(sample, randn(2, 3, 4, 5), randn(2, 6, 3, 2) * 2, tol=3e-5)
    check_function(sample, randn(1, 1, 1, 3), randn(1, 2, 2, 2) * 2, tol=3e-5)
    check_function(sample, randn(0, 2, 2, 3), randn(0, 2, 2, 2))
    if mode != "bicubic":
        check_function(sample, randn(2, 2, 3, 4, 2), randn(2, 2, 3, 2, 3), tol=3e-5)
    if mode != "bicubic" and padding != "reflection":
        far = np.float32([[[[np.nan, 0.1], [1e30, 0.1], [0.1, -1e30]]]])
        check_function(sample, fixed(randn(1, 2, 3, 3)), fixed(far))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("sizes", [(2, 40, 90, 80), (300, 5, 16, 9)], ids=["points", "images"])
def test_grid_sample_in_several_blocks(mode, sizes):
    images, grid = randn(*sizes[:2], 5, 4), randn(sizes[0], *sizes[2:], 2)
    check_function(
        lambda F, *a: F.grid_sample(*a, mode, align_corners=False), images, grid, tol=1e-4
    )


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 3, 2, 4, 3)])
def test_affine_grid(backend, size, corners):
    theta = randn(2, len(size) - 2, len(size) - 1)
    check_function(lambda F, theta: F.affine_grid(theta, size, corners), theta)


TOKENS, OFFSETS = np.array([1, 4, 1, 0, 2, 2, 3]), np.array([0, 0, 3, 4, 7])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 0}, {"include_last_offset": True}, {"max_norm": 1.0}], ids=str
)
def test_embedding_bag(backend, mode, options):
    def build(nn):
        return nn.EmbeddingBag(5, 3, mode=mode, **options)

    check_layer(build, TOKENS, OFFSETS, *[randn(7)] * (mode == "sum"))
    check_layer(build, TOKENS[:6].reshape(2, 3).astype(np.int32))
    ties = np.ones((5, 2), np.float32)
    check_function(lambda F, *args: F.embedding_bag(*args, mode=mode), TOKENS, ties, OFFSETS)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_many_equal_bags(mode):
    tokens = np.random.default_rng(0).integers(50, size=(70, 30))
    check_function(lambda F, *a: F.embedding_bag(*a, mode=mode), tokens, randn(50, 64))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_may_be_looked_up_again_before_the_backward_pass(backend, mode):
    def twice(F, tokens, table):
        table = table * 1
        return [F.embedding_bag(t, table, max_norm=1.0, mode=mode) for t in (tokens, tokens + 1)]

    check_function(twice, TOKENS[:6].reshape(2, 3), randn(6, 4))


def test_an_unlikely_blank_has_an_accurate_gradient(backend):
    logs, targets = randn(50, 1, 8) - 3, np.arange(30)[None] % 7 + 1
    logs[..., 0] -= 20

    def gradient(xp):
        x = xp.tensor(logs, requires_grad=True)
        xp.nn.functional.ctc_loss(x, xp.tensor(targets), (50,), (30,)).backward()
        return x.grad[..., 0].cpu().numpy()

    np.testing.assert_allclose(gradient(mp), gradient(torch), 1e-2, 1e-12)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_ctc_loss_of_odds_beyond_the_range_of_float64(scale):
    def loss(F, logits, targets):
        return F.ctc_loss(logits.log_softmax(2), targets, (120, 90), (40, 25), reduction="none")

    targets = np.random.default_rng(0).integers(1, 5, size=(2, 40))
    check_function(loss, randn(120, 2, 5, dtype=np.float64) * scale, targets, tol=1e-8)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_ctc_loss(backend, reduction, zero_infinity, padded):
    """Repeated labels, an empty target, no time, and a target that is too long for its time."""
    targets = np.array([[1, 1, 3], [-1, -1, -1], [0, 3, -1], [1, 1, -1], [-1, -1, -1]])
    lengths = np.array([6, 4, 3, 2, 0]), (targets >= 0).sum(1)

    def loss(F, logs, targets, *args):  # PyTorch misreads concatenated targets that have a stride.
        return F.ctc_loss(logs, targets.contiguous(), *args, 2, reduction, zero_infinity)

    check_function(loss, randn(6, 5, 4) - 2, targets if padded else targets[targets >= 0], *lengths)
    check_function(loss, randn(6, 4) - 2, targets[0], (5,), (3,))


def test_only_indices_are_read_from_the_gpu(on_mlx, monkeypatch):
    F, download = mp.nn.functional, MLX.download
    x, tokens = mp.randn(2, 3, 4, 2, requires_grad=True), mp.tensor([[1, 2], [2, 0], [1, 1]])
    read = []
    monkeypatch.setitem(vars(MLX), "download", lambda a: read.append(str(a.dtype)) or download(a))
    F.grid_sample(x, x, "bicubic", "reflection", False).sum().backward()
    assert not read
    for mode in "sum", "mean", "max":
        F.embedding_bag(tokens, x.view(6, 8), mode=mode, padding_idx=0).sum().backward()
    F.ctc_loss(x.view(4, 3, 4), tokens, (4, 4, 3), (2, 1, 2)).backward()
    assert all("int" in dtype for dtype in read)


IMAGE, LABELS = randn(2, 4, 7, 9), np.array([1, 3, 0])


@pytest.mark.parametrize(
    ("build", "args"),
    [
        (lambda nn: nn.LPPool2d(2, (2, 3), 2, True), [IMAGE]),
        (lambda nn: nn.LPPool1d(np.inf, 2), [IMAGE[0]]),
        (lambda nn: nn.LocalResponseNorm(4, 0.5), [IMAGE]),
        (lambda nn: nn.ChannelShuffle(2), [IMAGE]),
        (lambda nn: nn.Softmax2d(), [IMAGE]),
        (lambda nn: nn.RReLU(0.2, 0.2), [IMAGE]),
        (lambda nn: nn.MaxUnpool1d(2), [randn(1, 3), np.array([[1, 2, 6]]), (7,)]),
        (lambda nn: nn.MultiMarginLoss(2, 0.5), [randn(3, 4), LABELS]),
        (lambda nn: nn.MultiLabelMarginLoss(), [randn(2, 3), np.array([[2, 2, -1], [0, -1, 1]])]),
        (lambda nn: nn.GaussianNLLLoss(full=True, eps=0.5), [IMAGE, -IMAGE, abs(IMAGE[..., 0])]),
        (lambda nn: nn.TripletMarginWithDistanceLoss(swap=True), [*randn(3, 4, 5)]),
    ],
)
def test_rarer_layers(backend, build, args):
    check_layer(build, *args)


@pytest.mark.parametrize("shape", [(2, 3, 9, 11), (1, 2, 7, 9, 8)])
def test_fractional_max_pool(backend, shape):
    def pool(F, x, u):
        return getattr(F, f"fractional_max_pool{x.ndim - 2}d")(
            x, 2, None, (0.6,) * (x.ndim - 2), True, u
        )

    check_function(pool, randn(*shape), fixed(randn(*shape[:2], len(shape) - 2) % 1))


def test_top_level_forms(backend):
    def program(xp, x):
        return xp.constant_pad_nd(x, (1, -2), 3), xp.grid_sampler(x, x[..., :2], 2, 1, True)

    check_function(lambda F, x: program(mp if F is mp.nn.functional else torch, x), IMAGE, tol=3e-5)


def test_dtypes_beyond_floats(backend):
    z, counts = IMAGE + 1j * IMAGE[::-1], (IMAGE * 9).astype(np.int64)
    check_function(lambda F, z: (F.silu(z), F.rms_norm(z, (9,), z[0, 0, 0])), fixed(z), tol=1e-4)
    check_function(lambda F, x: (F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)), counts)
    check_function(lambda F, x: F.dropout(x, 1.0), counts)
    check_function(lambda F, x: F.margin_ranking_loss(x, x // 2, x), counts.astype(np.uint8))


@pytest.mark.parametrize(
    ("call", "args"),
    [
        (lambda F, x: F.grid_sample(x, x, align_corners=True), [IMAGE]),
        (lambda F, x: F.grid_sample(x, x[..., :2], "cubic", align_corners=True), [IMAGE]),
        (lambda F, x: F.affine_grid(x, (2, 1, 3, 3), True), [randn(2, 3, 3)]),
        (lambda F, *a: F.embedding_bag(*a), [TOKENS, randn(4, 2), OFFSETS]),
        (lambda F, *a: F.embedding_bag(*a), [TOKENS, randn(5, 2), OFFSETS + 1]),
        (lambda F, *a: F.embedding_bag(*a), [TOKENS, randn(5, 2)]),
        (lambda F, *a: F.ctc_loss(*a, (4,), (3,)), [randn(3, 4), LABELS]),
        (lambda F, *a: F.max_unpool1d(*a, 2), [randn(1, 2), np.array([[0, 4]])]),
        (lambda F, *a: F.multi_margin_loss(*a), [randn(3, 3), LABELS]),
        (lambda F, x: F.gaussian_nll_loss(x, x, x), [IMAGE]),
        (lambda F, x: F.fractional_max_pool2d(x, 3, 6), [IMAGE]),
    ],
)
def test_bad_input_raises_as_in_pytorch(backend, call, args):
    check_error(call, *args)
