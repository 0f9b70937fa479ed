"""Dense layers, embeddings, normalization, attention and recurrence."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mpsarray.core.dtypes import float32
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.activations import FLOATS_ONLY, TAKES_MORE, layer
from mpsarray.testing.table.functions import sigmoid
from mpsarray.testing.table.reductions import log_softmax


def _linear_sample(s: Sampler) -> Call:
    x, outputs = s.tensor(s.shape(1)), 64 if s.large else s.size()
    return Call(x, s.tensor((outputs, x.shape[-1])), **s.some(bias=s.tensor([outputs])))


def _bilinear_sample(s: Sampler) -> Call:
    batch, (k, i, j) = s.shape(0, 2, empty=False), s.shape(3, 3, empty=False)
    operands = map(s.tensor, [(*batch, i), (*batch, j), (k, i, j)])
    return Call(*operands, **s.some(bias=s.tensor([k])))


def _embedding_sample(s: Sampler) -> Call:
    weight = s.tensor(s.shape(2, 2, empty=False))
    return Call(s.index(s.shape(0, 3), len(weight)), weight, **s.some(padding_idx=0))


def _affine(s: Sampler, shape: Any) -> dict[str, Any]:
    return s.some(weight=s.tensor(shape), bias=s.tensor(shape), eps=0.125)


def _activations(s: Sampler, min_rank: int) -> Any:
    """Values that lie apart, since the variance of nearly equal ones is ill-conditioned."""
    shape = s.shape(min_rank, empty=False)
    return s.tensor((*shape[:-1], shape[-1] + 3), distinct=True)


def _layer_norm_sample(centred: bool, s: Sampler) -> Call:
    x = _activations(s, 1)
    shape = x.shape[-s.integer(1, min(x.ndim, 2)) :]
    options = _affine(s, shape) if centred else {"eps": 1e-3, **s.some(weight=s.tensor(shape))}
    return Call(x, shape, **options)


def _standardize(x: Any, dims: Any, eps: float, centred: bool = True) -> Any:
    x = x - x.mean(tuple(dims), keepdims=True) * centred
    return x / np.sqrt((x * x).mean(tuple(dims), keepdims=True) + eps)


def _layer_norm(
    centred: bool, x: Any, shape: Any, weight: Any = 1, bias: Any = 0, eps: float = 1e-5
) -> Any:
    return _standardize(x, range(-len(shape), 0), eps, centred) * weight + bias


def _by_channel(x: Any, weight: Any, bias: Any) -> Any:
    return np.moveaxis(np.moveaxis(x, 1, -1) * weight + bias, -1, 1)


def _group_norm_sample(s: Sampler) -> Call:
    x = _activations(s, 3)
    groups = s.choice(*[n for n in range(1, 8) if x.shape[1] % n == 0])
    return Call(x, groups, **_affine(s, x.shape[1:2]))


def _group_norm(x: Any, groups: int, weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Any:
    y = _standardize(x.reshape(len(x), groups, -1), [2], eps)
    return _by_channel(y.reshape(x.shape), weight, bias)


def _running_sample(s: Sampler) -> Call:
    x = _activations(s, 3)
    channels = x.shape[1:2]
    options = _affine(s, channels) | s.some(momentum=0.25)
    return Call(s.tensor(channels), s.tensor(channels, 0.5, 4), x, s.flag(0.7), **options)


def _running_row(name: str, flag: str, first: int) -> Row:
    """Batch or instance normalization, whose results include the running statistics."""

    def via(op: Function, mean: Any, var: Any, x: Any, own: bool, **options: Any) -> Any:
        mean, var = mean.detach().clone(), var.detach().clone()
        return op(x, mean, var, **{flag: own}, **options), mean, var

    def reference(mean: Any, var: Any, x: Any, own: bool, **k: Any) -> Any:
        dims, eps = (*range(first), *range(2, x.ndim)), k.get("eps", 1e-5)
        if own:
            y, momentum = _standardize(x, dims, eps), k.get("momentum", 0.1)
            mean = mean + momentum * (np.atleast_2d(x.mean(dims)).mean(0) - mean)
            var = var + momentum * (np.atleast_2d(x.var(dims, ddof=1)).mean(0) - var)
        else:
            y = _by_channel(_by_channel(x, 1, -mean), (var + eps) ** -0.5, 0)
        return _by_channel(y, k.get("weight", 1), k.get("bias", 0)), mean, var

    return layer(name, _running_sample, reference, 32, via=via, wrt=range(2, 5), large=True)


def _norm(x: Any, p: float, dim: int, keepdim: bool = True) -> Any:
    return np.linalg.norm(x, p, dim, keepdim)


def _vectors(s: Sampler) -> tuple[Any, Any]:
    shape = s.shape(2, 3, empty=False)
    return s.tensor(shape, nonzero=True), s.tensor(shape, nonzero=True)


def _attention_sample(s: Sampler) -> Call:
    batch, heads, sharing = s.integer(1, 2), s.integer(1, 2), s.choice(1, 1, 2)
    # Metal has fused kernels for heads of 64, one for a few queries and one for many.
    size = 64 if s.large or s.flag() else s.integer(2, 5)
    length, keys = (300, 300) if s.large else (s.choice(1, 3, 9), s.choice(2, 3, 9))
    query = s.tensor((batch, heads * sharing, length, size), -1, 1)
    key, value = [s.tensor((batch, heads, keys, size), -2, 2) for _ in range(2)]
    shape = (*s.choice((), (batch, 1)), length, keys)
    given = [{"attn_mask": mask} for mask in (s.mask(shape), s.tensor(shape))]
    masks: list[dict[str, Any]] = [{}, {"is_causal": True}, *given]
    return Call(query, key, value, **s.choice(*masks), **s.some(scale=0.25), enable_gqa=sharing > 1)


def _attention(q: Any, k: Any, v: Any, attn_mask: Any = None, **options: Any) -> Any:
    k, v = [x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v)]
    scores = q @ k.mT * options.get("scale", q.shape[-1] ** -0.5)
    mask = np.tri(*scores.shape[-2:]) > 0 if options.get("is_causal") else attn_mask
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    return np.nan_to_num(np.exp(log_softmax(scores, -1))) @ v


def _multi_head_sample(s: Sampler) -> Call:
    batch, heads, length, keys = [s.integer(1, 3) for _ in range(4)]
    n = heads * s.integer(2, 3)
    q, k, v = [s.tensor((steps, batch, n), -1, 1) for steps in (length, keys, keys)]
    w, b, w_out, b_out = [s.tensor(shape, -1, 1) for shape in ((3 * n, n), [3 * n], (n, n), [n])]
    options = s.some(need_weights=False, attn_mask=s.tensor((length, keys)))
    return Call(q, k, v, n, heads, w, b, None, None, False, 0.0, w_out, b_out, **options)


def _multi_head(*args: Any, need_weights: bool = True, attn_mask: Any = None) -> Any:
    *inputs, n, heads, w, b, _, _, _, _, w_out, b_out = args
    q, k, v = [
        np.moveaxis((x @ w.T + b).reshape(*x.shape[:2], heads, -1), 0, 2)
        for x, w, b in zip(inputs, np.split(w, 3), np.split(b, 3), strict=True)
    ]
    weights = _attention(q, k, np.eye(k.shape[2])[None], attn_mask)
    y = np.moveaxis(weights @ v, 2, 0).reshape(-1, len(q), n) @ w_out.T + b_out
    return y, weights.mean(1) if need_weights else None


def _rnn_cell(from_x: Any, from_h: Any, h: Any, c: Any) -> tuple[Any, Any]:
    return np.tanh(from_x + from_h), c


def _lstm_cell(from_x: Any, from_h: Any, h: Any, c: Any) -> tuple[Any, Any]:
    i, f, g, o = np.split(from_x + from_h, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def _gru_cell(from_x: Any, from_h: Any, h: Any, c: Any) -> tuple[Any, Any]:
    r, z, _ = np.split(sigmoid(from_x + from_h), 3, -1)
    n = np.tanh(from_x[:, -h.shape[1] :] + r * from_h[:, -h.shape[1] :])
    return (1 - z) * n + z * h, c


def _recurrent_row(name: str, cell: Function, gates: int) -> Row:
    def sample(s: Sampler) -> tuple[Any, ...]:
        steps, batch, inputs, n = [s.integer(1, 4) for _ in range(4)]
        shapes = (gates * n, inputs), (gates * n, n), [gates * n], [gates * n]
        state = [s.tensor((1, batch, n), -1, 1) for _ in range(2 if name == "LSTM" else 1)]
        dtype = s.dtype if s.dtype.is_floating_point else float32
        weights = [s.tensor(shape, -1, 1, dtype=dtype) for shape in shapes]
        return s.tensor((steps, batch, inputs), -1, 1), state, weights

    def via(op: Function, x: Any, state: list[Any], weights: list[Any]) -> Any:
        module = op(x.shape[2], state[0].shape[2])
        for (key, _), weight in zip(list(module.named_parameters()), weights, strict=True):
            delattr(module, key)
            setattr(module, key, weight)
        return module(x, tuple(state) if name == "LSTM" else state[0])

    def reference(x: Any, state: list[Any], weights: list[Any]) -> Any:
        (w_ih, w_hh, b_ih, b_hh), h, c, outputs = weights, state[0][0], state[-1][0], []
        for row in x:
            h, c = cell(row @ w_ih.T + b_ih, h @ w_hh.T + b_hh, h, c)
            outputs.append(h)
        return np.stack(outputs), (h[None], c[None]) if name == "LSTM" else h[None]

    return Row(
        f"nn.{name}",
        sample,
        reference,
        "f",
        32,
        scale="largest",
        special=None,
        via=via,
    )


_PADDING = Differs("slope", "the padding row gets no gradient", lambda *a, **k: "padding_idx" in k)

# fmt: off
ROWS = [
    layer("linear", _linear_sample, lambda x, weight, bias=0: x @ weight.T + bias, 16,
          scale="magnitudes", large=True,
          rejects=[Reject((ones(2, 3), ones(3, 2)), RuntimeError, "linear: ")]),
    layer("bilinear", _bilinear_sample,
          lambda a, b, weight, bias=0: np.einsum("...i,kij,...j->...k", a, weight, b) + bias, 16,
          scale="magnitudes"),
    layer("embedding", _embedding_sample, lambda tokens, weight, **k: weight[tokens], 0,
          differs=[_PADDING],
          rejects=[Reject((np.array([2]), ones(2, 3)), IndexError, "embedding: token 2")]),
    layer("embedding_bag",
          lambda s: Call(s.index((5,), 4), s.tensor((4, 3), distinct=True), np.array([0, 2]),
                         mode=s.choice("sum", "mean", "max")),
          lambda i, w, _, mode: np.stack([getattr(w[b], mode)(0) for b in (i[:2], i[2:])]), 8),
    layer("one_hot", lambda s: (s.index(s.shape(), 5), 5), lambda x, n: np.eye(n, dtype=int)[x], 0,
          kinds="i", rejects=[Reject((np.array([2]), 2), RuntimeError, "one_hot: label 2")]),

    layer("layer_norm", partial(_layer_norm_sample, True), partial(_layer_norm, True), 32,
          large=True, rejects=[Reject((ones(2, 3), (2,)), RuntimeError, "layer_norm: ")]),
    layer("rms_norm", partial(_layer_norm_sample, False), partial(_layer_norm, False), 32,
          large=True, differs=FLOATS_ONLY),
    layer("group_norm", _group_norm_sample, _group_norm, 32, large=True,
          rejects=[Reject((ones(2, 3, 2), 2), RuntimeError, "group_norm: ")]),
    _running_row("batch_norm", "training", 1),
    _running_row("instance_norm", "use_input_stats", 0),
    layer("local_response_norm", lambda s: (s.tensor((2, 2, 3)), 3, 1.5),
          lambda x, size, alpha: x / (1 + (x * x).sum(1, keepdims=True) / 2) ** 0.75, 8,
          differs=TAKES_MORE),
    layer("pdist", lambda s: s.tensor((3, s.size(False)), distinct=True),
          lambda x: _norm(x[[0, 0, 1]] - x[[1, 2, 2]], 2, 1, False), 8),
    layer("normalize", lambda s: Call(_vectors(s)[0], **s.some(p=1.0, dim=-1)),
          lambda x, p=2, dim=1: x / _norm(x, p, dim), 8, scale=None),
    layer("cosine_similarity", lambda s: Call(*_vectors(s), **s.some(dim=-1)),
          lambda a, b, dim=1: (a / _norm(a, 2, dim) * b / _norm(b, 2, dim)).sum(dim), 8,
          scale="magnitudes"),
    layer("pairwise_distance", lambda s: Call(*_vectors(s), **s.some(p=1.0, keepdim=True)),
          lambda a, b, p=2, keepdim=False: _norm(a - b + 1e-6, p, -1, keepdim), 8),

    layer("scaled_dot_product_attention", _attention_sample, _attention, 32, large=True,
          differs=FLOATS_ONLY,
          rejects=[Reject((ones(2, 3), ones(2, 4), ones(2, 4)), RuntimeError, "attention: ")]),
    layer("multi_head_attention_forward", _multi_head_sample, _multi_head, 32, half_eps=4),
    _recurrent_row("RNN", _rnn_cell, 1),
    _recurrent_row("LSTM", _lstm_cell, 4),
    _recurrent_row("GRU", _gru_cell, 3),
]
# fmt: on
