"""Attention and transformers, against PyTorch."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.nn import functional as F
from tests.torch_twin import (
    assert_same,
    check_error,
    check_function,
    check_layer,
    converted,
    fixed,
    randn,
    twins,
)

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Support for mismatched"),
]
Q, K = (2, 4, 3, 5), (2, 4, 6, 5)


def attend(F, *args, **kwargs):
    return F.scaled_dot_product_attention(*args, **kwargs)


def attend_plainly(F, *args, **kwargs):
    """PyTorch's other kernels have no second derivative."""
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return attend(F, *args, **kwargs)


def operands(q=Q, k=K, v=None, dtype=np.float32):
    return [randn(*shape, seed=n, dtype=dtype) for n, shape in enumerate((q, k, v or k))]


def allowed(*shape):
    """A mask whose first row allows nothing."""
    mask = randn(*shape) > -0.5
    mask[..., 0, :] = False
    return mask


def additive(mask, low=-np.inf):
    return np.where(mask, randn(*mask.shape), np.float32(low))


ATTENTION = {
    "plain": (operands(), {}),
    "float64": (operands(dtype=np.float64), {"is_causal": True, "tol": 1e-12}),
    "causal": (operands(K), {"is_causal": True}),
    "causal, more keys": (operands(), {"is_causal": True}),
    "causal, fewer keys": (operands(K, Q), {"is_causal": True}),
    "causal, one query": (operands((2, 4, 1, 5)), {"is_causal": True}),
    "scale": (operands(), {"scale": -0.3}),
    "large scores": (operands(), {"scale": 40.0, "tol": 3e-4}),
    "narrow values": (operands(v=(2, 4, 6, 2)), {}),
    "bool mask": (operands(), {"attn_mask": allowed(3, 6)}),
    "mask per head": (operands(), {"attn_mask": allowed(4, 3, 6)}),
    "padding mask": (operands(), {"attn_mask": randn(2, 1, 1, 6) > -1}),
    "learnt mask": (operands(), {"attn_mask": additive(allowed(2, 1, 3, 6))}),
    "lowest mask": (operands(), {"attn_mask": additive(allowed(3, 6), np.finfo("f").min)}),
    "shared heads": (operands(k=(2, 2, 6, 5)), {"enable_gqa": True, "attn_mask": randn(4, 3, 6)}),
    "unequal sharing": (operands(k=(2, 2, 6, 5), v=(2, 1, 6, 5)), {"enable_gqa": True}),
    "rank 2": (operands((3, 5), (6, 5)), {"attn_mask": randn(6)}),
    "rank 3": (operands(Q[1:], K[1:]), {"attn_mask": allowed(4, 3, 6)}),
    "rank 5": (operands((3, *Q), (3, *K)), {"attn_mask": randn(2, 1, 3, 6)}),
    "broadcast": (operands((2, 1, 3, 5), (4, 6, 5), (6, 5)), {}),
    "no batch": (operands((0, 4, 3, 5), (0, 4, 6, 5)), {}),
    "no keys": (operands(k=(2, 4, 0, 5)), {}),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_attention(case):
    args, kwargs = ATTENTION[case]
    check_function(attend_plainly, *args, second=not case.startswith("no "), **kwargs)
    unrecorded = {k: fixed(v) if isinstance(v, np.ndarray) else v for k, v in kwargs.items()}
    check_function(attend_plainly, *map(fixed, args), **unrecorded)


@pytest.mark.parametrize(
    ("q", "k", "kwargs"),
    [
        ((70, 2, 40, 4), (70, 2, 40, 4), {"attn_mask": allowed(70, 1, 40, 40)}),
        ((2, 6, 150, 4), (2, 3, 300, 4), {"enable_gqa": True, "attn_mask": randn(6, 150, 300)}),
        ((1, 2, 140, 4), (1, 1, 200, 4), {"is_causal": True}),
        ((2, 1, 140, 4), (2, 1, 9, 4), {"attn_mask": randn(2, 1, 1, 9)}),
        ((1, 3, 260, 4), (1, 3, 260, 4), {"is_causal": True}),
    ],
)
def test_attention_in_blocks_and_with_recomputed_weights(q, k, kwargs):
    check_function(attend, *operands(q, k), **kwargs)


def test_a_mask_and_is_causal_both_apply():
    for mask in (allowed(3, 6), randn(3, 6)):
        args = [*operands(), mask]
        assert_same(
            *[attend(x.nn.functional, *converted(x, args), is_causal=True) for x in (mp, torch)]
        )


@pytest.mark.parametrize("wanted", range(4))
def test_attention_with_one_gradient(wanted):
    args = [x if n == wanted else fixed(x) for n, x in enumerate([*operands(), randn(3, 6)])]
    check_function(attend, *args)


def test_heads_split_from_one_projection_join_again_as_a_view():
    def call(F, x):
        heads = [part.view(2, 5, 3, 4).transpose(1, 2) for part in x.contiguous().split(12, 2)]
        return attend_plainly(F, *heads, is_causal=True)

    check_function(call, randn(2, 5, 36), second=True)
    assert call(F, mp.randn(2, 5, 36)).transpose(1, 2).is_contiguous()
    assert attend(F, *converted(mp, operands())).is_contiguous()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_attention_keeps_scores_that_a_half_type_cannot(name):
    def call(F, *args):
        lib = mp if F is mp.nn.functional else torch
        return attend_plainly(F, *[x.to(getattr(lib, name)) for x in args], is_causal=True)

    q, k, v = operands()
    check_function(call, q, k, v, tol=2e-2)
    check_function(call, fixed(400 * q), fixed(400 * k), fixed(v), tol=2e-2)


def test_attention_dropout_is_the_same_forward_and_backward():
    q, k = converted(mp, operands((2, 2, 20, 4), (2, 2, 30, 4))[:2], leaves=[])
    identity = mp.eye(30, requires_grad=True)
    mp.manual_seed(0)
    dropped, weights = attend(F, q, k, identity, dropout_p=0.25), attend(F, q, k, identity)
    kept = dropped != 0
    assert 0.7 < kept.float().mean() < 0.8
    expected, seed = weights * kept / 0.75, mp.randn_like(dropped)
    mp.testing.assert_close(dropped, expected)
    found = mp.autograd.grad(dropped, (q, k, identity), seed)
    of_value = (expected.mT @ seed).sum((0, 1))
    mp.testing.assert_close(found, (*mp.autograd.grad(expected, (q, k), seed), of_value))
    assert not attend(F, q, k, identity, dropout_p=1.0).any()


@pytest.mark.parametrize(
    ("args", "kwargs", "match"),
    [
        (operands((5,)), {}, r"\(5,\)"),
        (operands(k=(2, 4, 6, 4)), {}, r"\(2, 4, 6, 4\)"),
        (operands(v=(2, 4, 7, 3)), {}, r"\(2, 4, 7, 3\)"),
        (operands(k=(2, 2, 6, 5)), {}, r"\(2, 2\)"),
        (operands(k=(2, 3, 6, 5)), {"enable_gqa": True}, "3 heads"),
        (operands((3, 5), (6, 5)), {"enable_gqa": True}, "heads"),
        (operands(dtype=np.int64), {}, "int64"),
        ([randn(*Q, dtype=np.float64), *operands()[1:]], {}, "float64"),
        ([1.0, *operands()[1:]], {}, "float"),
        (operands(), {"attn_mask": allowed(3, 5)}, r"\(3, 5\)"),
        (operands(), {"attn_mask": allowed(2, 2, 4, 3, 6)}, "attn_mask"),
        (operands(), {"attn_mask": np.ones((3, 6), np.int64)}, "int64"),
        (operands(), {"dropout_p": 2.0}, "2.0"),
    ],
)
def test_attention_refuses(args, kwargs, match):
    check_error(attend, *args, match=match, **kwargs)


X, MEMORY = randn(5, 2, 8), randn(4, 2, 8)
FUTURE = ~np.tri(5, dtype=bool)
PADDING = np.arange(4) >= np.array([[4], [2]])
HEADS = {
    "cross": ({}, (X, MEMORY, -MEMORY), {"key_padding_mask": PADDING}),
    "both masks": (
        {},
        (X, MEMORY, MEMORY),
        {"key_padding_mask": PADDING, "attn_mask": FUTURE[:, :4]},
    ),
    "mixed masks": (
        {"bias": False},
        (X, MEMORY, MEMORY),
        {"key_padding_mask": PADDING, "attn_mask": randn(4, 5, 4), "average_attn_weights": False},
    ),
    "causal": ({}, (X, X, X), {"attn_mask": FUTURE, "is_causal": True}),
    "batch first": ({"batch_first": True}, (X, randn(5, 3, 8), randn(5, 3, 8)), {}),
    "unbatched": ({}, (X[:, 0], MEMORY[:, 0], MEMORY[:, 1]), {"key_padding_mask": PADDING[1]}),
    "other widths": ({"kdim": 3, "vdim": 6}, (X, randn(4, 2, 3), randn(4, 2, 6)), {}),
    "added keys": (
        {"add_bias_kv": True, "add_zero_attn": True},
        (X, MEMORY, MEMORY),
        {"key_padding_mask": PADDING},
    ),
    "added key": ({"add_bias_kv": True}, (X, MEMORY, MEMORY), {"attn_mask": randn(5, 4)}),
}


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("case", HEADS)
def test_multihead_attention(case, need_weights):
    settings, args, kwargs = HEADS[case]
    kwargs = kwargs | {"need_weights": need_weights, "modes": (True,)}
    check_layer(lambda nn: nn.MultiheadAttention(8, 2, **settings), *args, **kwargs)


def test_multi_head_attention_with_static_keys_and_values():
    def call(F, x, weight, out, k, v):
        settings = 8, 2, weight, None, None, None, False, 0.0, out, None
        return F.multi_head_attention_forward(x, x, x, *settings, static_k=k, static_v=v)

    check_function(call, X, randn(24, 8), randn(8, 8), randn(4, 3, 4), randn(4, 3, 4, seed=1))


@pytest.mark.parametrize(
    ("args", "kwargs", "match"),
    [
        ((X[None], X, X), {}, r"\(1, 5, 2, 8\)"),
        ((X[..., :7], X, X), {}, r"\(5, 2, 7\)"),
        ((X, X[..., :7], X), {}, r"\(5, 2, 7\)"),
        ((X, X, MEMORY), {}, r"\(4, 2, 8\)"),
        ((X, X[:, :1], X[:, :1]), {}, "batch sizes"),
        ((X, X, X), {"is_causal": True}, "attn_mask"),
        ((X, X, X), {"attn_mask": FUTURE[:4]}, r"\(4, 5\)"),
        ((X, X, X), {"attn_mask": FUTURE[0]}, r"\(5,\)"),
        ((X, X, X), {"attn_mask": FUTURE.astype(np.int64)}, "int64"),
        ((X, X, X), {"key_padding_mask": PADDING}, r"\(2, 4\)"),
    ],
)
def test_multihead_attention_refuses(args, kwargs, match):
    def call(nn, *args, **kwargs):
        nn.MultiheadAttention(8, 2)(*args, **kwargs)

    check_error(call, *args, match=match, namespace="nn", **kwargs)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda nn, x: nn.MultiheadAttention(8, 3), "8 and 3"),
        (lambda nn, x: nn.MultiheadAttention(8, 0), "8 and 0"),
        (lambda nn, x: nn.TransformerEncoderLayer(8, 2, activation="elu"), "elu"),
        (lambda nn, x: nn.Transformer(8, 2, 1, 1, 4)(x, x[:, :1]), r"\(5, 1, 8\)"),
        (lambda nn, x: nn.Transformer(4, 2, 1, 1, 4)(x, x), "4 features"),
    ],
)
def test_transformers_refuse(call, match):
    check_error(call, X, match=match, namespace="nn")


@pytest.mark.parametrize(
    "settings", [{}, {"norm_first": True, "activation": "gelu", "bias": False, "batch_first": True}]
)
def test_transformer(settings):
    src, tgt = [x.swapaxes(0, 1) if settings else x for x in (MEMORY, X)]
    masks = {"src_mask": fixed(randn(4, 4)), "tgt_mask": FUTURE, "memory_mask": FUTURE[:, :4]}
    masks |= {"src_key_padding_mask": PADDING, "memory_key_padding_mask": PADDING}
    masks["tgt_key_padding_mask"] = FUTURE[2:4]
    check_layer(
        lambda nn: nn.Transformer(8, 2, 2, 2, 12, 0.0, **settings), src, tgt, modes=(True,), **masks
    )


def test_dropout_acts_only_in_training():
    def build(nn):
        layer = nn.TransformerEncoderLayer(8, 2, 12, activation=nn.SiLU())
        return nn.TransformerEncoder(layer, 2)

    mask = mp.nn.Transformer.generate_square_subsequent_mask(5)
    assert_same(mask, torch.nn.Transformer.generate_square_subsequent_mask(5))
    ours, _ = check_layer(build, X, mask=fixed(mask.numpy()), is_causal=True, modes=(False,))
    x = mp.tensor(X)
    for need_weights in (True, False):
        heads = ours.layers[0].self_attn.train()
        assert not mp.equal(*[heads(x, x, x, need_weights=need_weights)[0] for _ in range(2)])


def test_a_subclass_may_replace_the_decoder():
    def build(nn):
        class Model(nn.Transformer):
            def __init__(self):
                super().__init__(d_model=8, nhead=2, dim_feedforward=4, num_encoder_layers=1)
                self.decoder = nn.Linear(8, 3)

            def forward(self, x):
                return self.decoder(self.encoder(x, self.generate_square_subsequent_mask(len(x))))

        return Model()

    check_layer(build, X, modes=(False,))


def test_initial_weights_are_spread_as_in_pytorch():
    mp.manual_seed(0)
    torch.manual_seed(0)
    for build in (
        lambda nn: nn.Transformer(128, 2, 1, 1, 128),
        lambda nn: nn.MultiheadAttention(256, 2, add_bias_kv=True, kdim=9),
    ):
        ours, theirs = [[p.std().item() for p in build(x.nn).parameters()] for x in (mp, torch)]
        np.testing.assert_allclose(ours, theirs, rtol=0.25)


def test_compiled_attention_matches_eager():
    layer, _ = twins(lambda nn: nn.TransformerEncoderLayer(8, 2, 12, 0.0))

    def step(x):
        output = layer(x, mp.tensor(FUTURE), is_causal=True)
        return output, mp.autograd.grad(output.sin().sum(), list(layer.parameters()))

    compiled = mp.compile(step)
    for seed in range(4):
        x = mp.tensor(randn(5, 2, 8, seed=seed))
        mp.testing.assert_close(compiled(x), step(x))
