"""Losses, against PyTorch."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.nn import functional as F
from tests.torch_twin import check_error, check_function, check_layer, fixed, randn

pytestmark = pytest.mark.usefixtures("backend")
each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])

X, Y, Z = [2 * randn(4, 3, seed=seed) for seed in range(3)]
P, Q = [1 / (1 + np.exp(values)) for values in (X, Y)]
SIGNS = fixed(np.sign(Z))
WEIGHT = fixed(np.float32([0.5, 2, 1.5]))
LABELS = np.array([2, 0, 1, 2])


def layer_of(name, **settings):
    def build(nn):
        lib = mp if nn is mp.nn else torch
        given = {k: lib.tensor(np.asarray(v)) if np.ndim(v) else v for k, v in settings.items()}
        return getattr(nn, name)(**given)

    return build


@each_reduction
@pytest.mark.parametrize(
    ("name", "args", "settings"),
    [
        ("MSELoss", (X, Y), {}),
        ("L1Loss", (X, Y), {}),
        ("SmoothL1Loss", (X, Y), {"beta": 2}),
        ("SmoothL1Loss", (X, Y), {"beta": 0.0}),
        ("HuberLoss", (X, Y), {"delta": 1.5}),
        ("BCELoss", (P, Q), {"weight": WEIGHT}),
        ("BCEWithLogitsLoss", (X, Q), {}),
        ("BCEWithLogitsLoss", (X, Q), {"weight": WEIGHT, "pos_weight": WEIGHT[::-1].copy()}),
        ("PoissonNLLLoss", (X, 4 * Q), {"full": True}),
        ("PoissonNLLLoss", (P, Q), {"log_input": False}),
        ("SoftMarginLoss", (X, SIGNS), {}),
        ("MarginRankingLoss", (X, Y, SIGNS), {"margin": 0.5}),
        ("HingeEmbeddingLoss", (X, SIGNS), {}),
        ("CosineEmbeddingLoss", (X, Y, SIGNS[:, 0]), {"margin": -0.5}),
        ("TripletMarginLoss", (X, Y, Z), {"swap": True}),
        ("NLLLoss", (X, LABELS), {"weight": WEIGHT, "ignore_index": 0}),
        ("CrossEntropyLoss", (X, LABELS), {}),
        ("CrossEntropyLoss", (X, Q), {"weight": WEIGHT, "label_smoothing": 0.2}),
        ("CrossEntropyLoss", (X[0], Q[0]), {"weight": WEIGHT}),
        ("CrossEntropyLoss", (randn(2, 3, 4), abs(randn(2, 3, 4, seed=1))), {"weight": WEIGHT}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loss(name, args, settings, reduction):
    build = layer_of(name, reduction=reduction, **settings)
    ours, theirs = check_layer(build, *args, second=reduction == "mean", modes=[True], tol=2e-5)
    public = {name: value for name, value in vars(theirs).items() if name[0] != "_"}
    assert {name: getattr(ours, name) for name in public} == public


@each_reduction
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_weighted_errors(name, reduction):
    check_function(
        lambda F, x, y, w: getattr(F, name)(x, y, reduction=reduction, weight=w), X, Y, P
    )


@pytest.mark.parametrize("reduction", ["batchmean", "sum", "none"])
def test_kl_div(reduction):
    check_layer(layer_of("KLDivLoss", reduction=reduction), X, Q, second=True)
    check_layer(layer_of("KLDivLoss", reduction=reduction), X, fixed(Q * (Y > 0)))
    check_layer(layer_of("KLDivLoss", reduction=reduction, log_target=True), X, Y)


@each_reduction
@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        (X, np.array([2, -100, 0, 2])),
        (X, np.full(4, -100)),
        (X[0], np.array(1)),
        (X[:0], LABELS[:0]),
        (randn(2, 3, 2, 2), np.array([0, 1, 2, -100, 1, 1, 0, 2]).reshape(2, 2, 2)),
    ],
    ids=["ignored", "all ignored", "single", "empty", "image"],
)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_losses_over_labels(scores, labels, weight, reduction):
    def call(F, *args):
        losses = [loss(*args, reduction=reduction) for loss in (F.nll_loss, F.cross_entropy)]
        if (labels >= 0).any():
            losses.append(F.cross_entropy(*args, reduction=reduction, label_smoothing=0.3))
        return losses

    check_function(call, scores, labels, weight)


@pytest.mark.parametrize("ignored", [-1, 3, 255])
def test_the_ignored_label_need_be_no_class(ignored):
    labels = np.array([2, ignored, 0, 1])
    check_function(lambda F, x, t: F.cross_entropy(x, t, ignore_index=ignored), X, labels)


def test_cross_entropy_of_extreme_and_masked_scores():
    scores = np.float32([[1e4, 1e4 + 1, 1e4 - 2], [-np.inf, 0, 1], [-300, 300, 0], [-np.inf, 1, 2]])
    labels = np.array([0, 1, 0, -100])
    check_function(lambda F, x, t: F.cross_entropy(x, t, reduction="none"), scores, labels)


def test_cross_entropy_of_a_large_batch():
    labels = np.arange(600) * 7 % 2000
    check_function(lambda F, x, t: 600 * F.cross_entropy(x, t), randn(600, 2000), labels)


def test_a_loss_may_be_scaled_in_place():
    check_function(lambda F, x, t: F.cross_entropy(x, t).div_(4), X, LABELS)


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16], ids=str)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_a_half_loss_does_not_overflow_in_its_sum(dtype, smoothing):
    scores = mp.zeros(70000, 4, dtype=dtype, requires_grad=True)
    loss = F.cross_entropy(scores, mp.zeros(70000, dtype=mp.long), label_smoothing=smoothing)
    (loss * 1000).backward()
    assert loss.dtype is scores.grad.dtype is dtype
    assert loss.item() == pytest.approx(np.log(4), rel=1e-2)
    assert scores.grad[0, 1].item() == pytest.approx((1 - smoothing) / 280, rel=2e-2)


def test_an_infinite_logit_on_the_wrong_side_has_an_infinite_loss(backend):
    logits, targets = mp.tensor([1.0, 1.0, -1.0, -1.0]) / 0, mp.tensor([0.0, 0.5, 1.0, 0.5])
    losses = mp.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    assert losses.tolist() == [float("inf")] * 4


def test_binary_cross_entropy_stays_finite_when_saturated():
    ends, targets = np.float32([0, 0, 1, 1]), fixed(np.float32([0, 1, 0, 1]))
    check_function(lambda F, *a: F.binary_cross_entropy(*a, reduction="none"), ends, targets)
    logits = 400 * ends - 200
    check_function(lambda F, *a: F.binary_cross_entropy_with_logits(*a), logits, targets)


def test_a_step_reads_no_values_when_the_range_of_labels_is_known(backend, monkeypatch):
    table, tokens = mp.nn.Embedding(5, 5), mp.tensor([[1, 4], [0, -1]])
    inputs = mp.randint(5, (4,))
    monkeypatch.setattr(MLX, "download", None)
    logits = F.dropout(table(inputs))
    F.cross_entropy(logits, tokens.view(-1), ignore_index=-1).backward()
    mp.nn.utils.clip_grad_norm_(table.parameters(), 1e-3)
    monkeypatch.undo()
    assert table.weight.grad.norm().item() <= 1.001e-3


def test_deprecated_and_doubtful_arguments_warn():
    with pytest.warns(UserWarning, match="reduction='sum'"):
        check_layer(layer_of("MSELoss", size_average=False), X, Y)
    with pytest.warns(UserWarning, match="reduction='none'"):
        check_function(lambda F, x, t: F.nll_loss(x, t, reduce=False), X, LABELS)
    with pytest.warns(UserWarning, match=r"target size \(3,\)"):
        F.mse_loss(mp.ones(3, 1), mp.ones(3))
    with pytest.warns(UserWarning, match="batchmean"):
        check_function(lambda F, x, t: F.kl_div(x, t), X, Q)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda F, x, p, t: F.cross_entropy(x, t + 1), "target 3 .* 3 classes"),
        (lambda F, x, p, t: F.nll_loss(x, t - 1), "target -1 "),
        (lambda F, x, p, t: F.nll_loss(x, t - 2, ignore_index=-2), "target -1 "),
        (lambda F, x, p, t: F.cross_entropy(x, t[:3]), r"\(4,\).*\(3,\)"),
        (lambda F, x, p, t: F.cross_entropy(x, t[:, None]), r"\(4, 1\)"),
        (lambda F, x, p, t: F.cross_entropy(x, t.float()), "float32"),
        (lambda F, x, p, t: F.cross_entropy(x, t.int()), "int32"),
        (lambda F, x, p, t: F.cross_entropy(x, x.long()), "probabilities"),
        (lambda F, x, p, t: F.cross_entropy(x, p, ignore_index=0), "ignore_index"),
        (lambda F, x, p, t: F.cross_entropy(x, t, p[:, 0]), r"3 classes.*\(4,\)"),
        (lambda F, x, p, t: F.cross_entropy(x, t, p[0].requires_grad_()), "no gradient"),
        (lambda F, x, p, t: F.cross_entropy(x, t, label_smoothing=2.0), "2.0"),
        (lambda F, x, p, t: F.cross_entropy(x.long(), t), "int64"),
        (lambda F, x, p, t: F.mse_loss(x, p, reduction="avg"), "avg"),
        (lambda F, x, p, t: F.smooth_l1_loss(x, p, beta=-1.0), "-1"),
        (lambda F, x, p, t: F.huber_loss(x, p, delta=0.0), "delta"),
        (lambda F, x, p, t: F.binary_cross_entropy(p * 0 + 1.5, p), "input .* got 1.5"),
        (lambda F, x, p, t: F.binary_cross_entropy(p, p * 0 - 1), "target .* got -1"),
        (lambda F, x, p, t: F.binary_cross_entropy(p, p[0]), r"\(3,\).*\(4, 3\)"),
        (lambda F, x, p, t: F.binary_cross_entropy(p, p.long()), "int64"),
        (lambda F, x, p, t: F.binary_cross_entropy_with_logits(x, p[0]), r"\(3,\)"),
        (lambda F, x, p, t: F.margin_ranking_loss(x, x, p[0]), "rank"),
    ],
)
def test_bad_input(call, match):
    check_error(call, X, P, LABELS, match=match)


def derivatives_of_cross_entropy(lib, logits, labels, **options):
    """The loss and two orders of gradient, after both the logits and the loss have changed."""
    leaf = lib.tensor(logits, requires_grad=True)
    scores = leaf * 1
    loss = lib.nn.functional.cross_entropy(scores, lib.tensor(labels), **options)
    scores.zero_()
    loss /= 2
    [first] = lib.autograd.grad(loss.sum(), leaf, retain_graph=True)
    [again] = lib.autograd.grad(loss.sum(), leaf, create_graph=True)
    [second] = lib.autograd.grad(again.square().sum(), leaf)
    return [tensor.detach().numpy() for tensor in (loss, first, again, second)]


@each_reduction
@pytest.mark.parametrize("masked", [0, -1e9, -np.inf])
def test_cross_entropy_does_not_save_its_logits(reduction, masked):
    logits, labels = X.copy(), np.array([2, -100, 1, 0])
    logits[:, 0] += masked
    found, wanted = [
        derivatives_of_cross_entropy(lib, logits, labels, reduction=reduction)
        for lib in (mp, torch)
    ]
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
