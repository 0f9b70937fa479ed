"""The activations of `nn.functional`, and dropout."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.functions import from_scipy, sigmoid
from mpsarray.testing.table.reductions import along, log_softmax


def _not_float(x: Any, *args: Any, **kwargs: Any) -> bool:
    return x.dtype.kind in "buic"


TAKES_MORE = [Differs("accepts", "dtypes that PyTorch has no kernel for", _not_float)]
FLOATS_ONLY = [
    Differs(aspect, "it takes floats only", _not_float) for aspect in ("refuses", "error")
]


def layer(name: str, sample: Function, reference: Function | None, eps: float, **more: Any) -> Row:
    """The row of a function of `nn.functional`, on finite floats unless `more` says otherwise."""
    more = {"kinds": "f", "special": None, "scale": "largest" if eps else None, **more}
    return Row(f"nn.functional.{name}", sample, reference, eps=eps, **more)


def _activation(
    name: str, reference: Function, eps: float = 8, differs: Any = (), **options: Any
) -> Row:
    """Errors count against 1 or the input, since tails come from sums such as `1 + erf(x)`."""

    def sample(s: Sampler) -> Call:
        return Call(s.tensor(None, -8, 8), **s.some(**options))

    def scale(x: Any, **_: Any) -> Any:
        return np.fmax(1, abs(x))

    return layer(
        name, sample, reference, eps, scale=scale if eps else None, large=True, differs=differs
    )


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def _elu(x: Any, alpha: float = 1) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _selu(x: Any) -> Any:
    return 1.0507009873554805 * _elu(x, 1.6732632423543772)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * from_scipy("ndtr")(x)


def _leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    return np.where(x > 0, x, x * negative_slope)


def _hardtanh(x: Any, min_val: float = -1, max_val: float = 1) -> Any:
    return np.clip(x, min_val, max_val)


def _glu(x: Any, dim: int) -> Any:
    a, b = np.split(x, 2, dim)
    return a * sigmoid(b)


def _halves(s: Sampler) -> tuple[Any, int]:
    x = s.tensor(s.shape(1))
    dim = s.dim(x)
    return np.concatenate([x, s.tensor(x.shape)], dim), dim


def _with_slopes(s: Sampler) -> tuple[Any, Any]:
    x = s.tensor(s.shape(2, empty=False))
    return x, s.tensor([s.choice(1, x.shape[1])])


def _dropout(name: str, rank: int) -> list[Row]:
    """Putting back what was dropped gives a result, and a gradient, that chance has no part in."""

    def restored(op: Function, x: Any, p: float) -> Any:
        y = op(x, p)
        return y + (y == 0) * x / (1 - p)

    def drops_its_share(y: Any, x: Any, p: float) -> Any:
        kept = (y != 0).reshape(y.shape[0] * y.shape[1], -1)
        return abs(kept.mean() - (1 - p)) < 0.1 and (not rank or (kept == kept[:, :1]).all())

    def few(s: Sampler) -> tuple[Any, float]:
        return s.tensor(s.shape(rank + 2, rank + 2) if rank else None), s.choice(0, 0.25, 0.5)

    def many(s: Sampler) -> tuple[Any, float]:
        return s.tensor((32, 32, *[2] * rank), 1, 4), s.choice(0.25, 0.5, 1)

    bad = [Reject((ones(*[2] * (rank + 2)), 1.5), ValueError, "1.5")]
    more = {"random": True, "differs": FLOATS_ONLY}
    return [
        layer(name, few, lambda x, p: x / (1 - p), 2, via=restored, rejects=bad, **more),
        layer(name, many, None, 0, holds=drops_its_share, **more),
    ]


def _is_distribution(y: Any, x: Any, dim: int, **options: Any) -> Any:
    return (y >= 0).all() and (abs(y.sum(dim) - 1) < 0.02).all()


# fmt: off
ROWS = [
    _activation("relu", lambda x: np.maximum(x, 0), 0),
    _activation("relu6", lambda x: np.clip(x, 0, 6), 0),
    _activation("hardtanh", _hardtanh, 0, min_val=-2.0, max_val=0.5),
    _activation("leaky_relu", _leaky_relu, 2, negative_slope=-0.25),
    _activation("elu", _elu, alpha=1.5),
    _activation("celu", lambda x, alpha=1: alpha * _elu(x / alpha), alpha=1.5),
    _activation("selu", _selu),
    _activation("gelu", _gelu),
    layer("gelu", lambda s: Call(s.tensor(), approximate="tanh"), _gelu, 8,
          scale=lambda x, **k: np.fmax(1, abs(x))),
    _activation("silu", lambda x: x * sigmoid(x)),
    _activation("mish", lambda x: x * np.tanh(_softplus(x))),
    _activation("softplus", _softplus, beta=2.0, threshold=5.0),
    _activation("sigmoid", sigmoid),
    _activation("logsigmoid", lambda x: -_softplus(-x)),
    _activation("tanh", np.tanh),
    _activation("tanhshrink", lambda x: x - np.tanh(x)),
    _activation("softsign", lambda x: x / (1 + abs(x))),
    _activation("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    _activation("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    _activation("hardshrink", lambda x, lambd=0.5: x * (abs(x) > lambd), 0, lambd=2.0),
    _activation("softshrink", lambda x, lambd=0.5: x - np.clip(x, -lambd, lambd), 1, lambd=2.0),
    layer("relu_", Sampler.tensor, lambda x: np.maximum(x, 0), 0),
    layer("hardtanh_", Sampler.tensor, _hardtanh, 0),
    layer("leaky_relu_", Sampler.tensor, _leaky_relu, 2),
    layer("elu_", Sampler.tensor, _elu, 8),
    layer("celu_", Sampler.tensor, _elu, 8),
    layer("selu_", Sampler.tensor, _selu, 8),
    layer("threshold_", lambda s: (s.tensor(), 1, 0), lambda x, *_: x * (x > 1), 0,
          differs=TAKES_MORE),
    *[layer(name, lambda s: (s.tensor(), 0.25, 0.25, s.flag()),
            lambda x, *_: _leaky_relu(x, 0.25), 2, random=True) for name in ("rrelu", "rrelu_")],
    *[layer(f"{kind}alpha_dropout", lambda s: (s.given(s.rng.normal(size=(64, 64))), 0.25, True),
            None, 0, holds=lambda y, *_: abs(y.mean()) + abs(y.std() - 1) < 0.15, random=True)
      for kind in ("", "feature_")],
    layer("threshold", lambda s: (s.tensor(), s.scalar(), s.scalar()),
          lambda x, threshold, value: np.where(x <= threshold, value, x), 0, differs=TAKES_MORE),
    layer("prelu", _with_slopes,
          lambda x, weight: _leaky_relu(x, weight.reshape(-1, *[1] * (x.ndim - 2))), 2,
          differs=TAKES_MORE),
    layer("glu", _halves, _glu, 8),
    layer("softmax", along, lambda x, dim: np.exp(log_softmax(x, dim)), 40, scale=None),
    layer("softmin", along, lambda x, dim: np.exp(log_softmax(-x, dim)), 40, scale=None),
    layer("log_softmax", along, log_softmax, 16, scale=lambda x, dim: 4),
    layer("gumbel_softmax",
          lambda s: Call(s.tensor(s.shape(1, empty=False)), dim=-1, **s.some(tau=0.5)),
          None, 0, holds=_is_distribution, random=True),
    *_dropout("dropout", 0),
    *[row for rank in (1, 2, 3) for row in _dropout(f"dropout{rank}d", rank)],
]
# fmt: on
