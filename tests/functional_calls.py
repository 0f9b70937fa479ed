"""One valid call of each function in `nn.functional`. Arrays stand for tensors."""

import math

import numpy as np

from mpsarray.testing.rows import Call


def _x(*shape):
    return np.linspace(0.1, 0.9, math.prod(shape), dtype=np.float32).reshape(shape)


def _each(names, *args, **kwargs):
    return dict.fromkeys(names.split(), Call(*args, **kwargs))


def _spatial(n):
    image, kernel, bias = _x(2, 2, *[4] * n), _x(2, 2, *[2] * n), _x(2)
    return {
        **_each(f"conv{n}d conv_transpose{n}d", image, kernel, bias, (1,) * n, (1,) * n),
        **_each(f"avg_pool{n}d max_pool{n}d", image, (2,) * n),
        **_each(f"adaptive_avg_pool{n}d adaptive_max_pool{n}d", image, (3,) * n),
        **_each(f"dropout{n}d", image),
    }


_ROWS, _IMAGE, _HEADS, _LABELS = _x(2, 4), _x(2, 4, 4, 4), _x(2, 2, 3, 4), np.array([1, 3])
_STEPS = _x(3, 2, 4)

CALLS = {
    **_spatial(1),
    **_spatial(2),
    **_spatial(3),
    **_each("celu elu elu_ gelu glu hardshrink hardsigmoid hardswish hardtanh hardtanh_", _ROWS),
    **_each("leaky_relu leaky_relu_ logsigmoid mish relu relu6 relu_ selu sigmoid silu", _ROWS),
    **_each("softplus softshrink softsign tanh tanhshrink dropout gumbel_softmax", _ROWS),
    **_each("softmax softmin log_softmax", _ROWS, 1),
    **_each("binary_cross_entropy binary_cross_entropy_with_logits kl_div", _ROWS, _ROWS),
    **_each("hinge_embedding_loss huber_loss l1_loss mse_loss poisson_nll_loss", _ROWS, _ROWS),
    **_each("smooth_l1_loss soft_margin_loss cosine_similarity pairwise_distance", _ROWS, _ROWS),
    **_each("margin_ranking_loss triplet_margin_loss", _ROWS, _ROWS, _ROWS),
    **_each("cross_entropy nll_loss", _ROWS, _LABELS, _x(4)),
    **_each("batch_norm instance_norm", _IMAGE, _x(4), _x(4), _x(4), _x(4), True),
    **_each("layer_norm rms_norm", _ROWS, (4,), _x(4)),
    **_each("pixel_shuffle pixel_unshuffle group_norm unfold", _IMAGE, 2),
    "bilinear": Call(_ROWS, _ROWS, _x(3, 4, 4), _x(3)),
    "cosine_embedding_loss": Call(_ROWS, _ROWS, np.array([1, -1])),
    "embedding": Call(_LABELS, _x(5, 3)),
    "fold": Call(_x(2, 4, 9), (4, 4), 2),
    "interpolate": Call(_IMAGE, (3, 5), mode="bilinear"),
    "linear": Call(_ROWS, _x(3, 4), _x(3)),
    "multi_head_attention_forward": Call(
        *[_STEPS] * 3, 4, 2, _x(12, 4), _x(12), None, None, False, 0.0, _x(4, 4), _x(4)
    ),
    "normalize": Call(_ROWS),
    "one_hot": Call(_LABELS),
    "pad": Call(_IMAGE, (1, 1)),
    "prelu": Call(_ROWS, _x(4)),
    "scaled_dot_product_attention": Call(_HEADS, _HEADS, _HEADS, _x(3, 3)),
    "threshold": Call(_ROWS, 0.5, 0.0),
}
