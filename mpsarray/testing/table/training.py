"""The optimizers' updates, and a whole training step under `compile`."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.testing.rows import Call, Differs, Function, Row
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.losses import nll_loss
from mpsarray.testing.table.reductions import log_softmax

State = defaultdict[str, Any]
"""An optimizer's averages, which start at zero, and its count of steps `t`."""
_LR, _EPS, _DECAY = 0.125, 0.25, 0.25
"""So large an `eps` keeps an update well-conditioned where a gradient is near zero."""


def _average(state: State, key: str, value: Any, beta: float) -> Any:
    state[key] = beta * state[key] + (1 - beta) * value
    return state[key]


def _sgd(state: State, g: Any, momentum: float = 0, nesterov: bool = False) -> Any:
    state["b"] = momentum * state["b"] + g
    return g + momentum * state["b"] if nesterov else state["b"]


def _adam(state: State, g: Any, eps: float, amsgrad: bool = False) -> Any:
    m, v = _average(state, "m", g, 0.9), _average(state, "v", g * g, 0.999)
    state["peak"] = v = np.maximum(state["peak"], v) if amsgrad else v
    return m / (1 - 0.9 ** state["t"]) / (np.sqrt(v / (1 - 0.999 ** state["t"])) + eps)


def _rmsprop(state: State, g: Any, eps: float, momentum: float = 0, centered: bool = False) -> Any:
    v = _average(state, "v", g * g, 0.99) - centered * _average(state, "m", g, 0.99) ** 2
    return _sgd(state, g / (np.sqrt(v) + eps), momentum)


def _adagrad(state: State, g: Any, eps: float) -> Any:
    state["sum"] = state["sum"] + g * g
    return g / (np.sqrt(state["sum"]) + eps)


def _adadelta(state: State, g: Any, eps: float) -> Any:
    delta = g * np.sqrt((state["u"] + eps) / (_average(state, "v", g * g, 0.9) + eps))
    _average(state, "u", delta * delta, 0.9)
    return delta


def _take_steps(op: Function, starts: list[Any], gradients: list[Any], **options: Any) -> Any:
    params = [start.detach().clone() for start in starts]
    optimizer = op(params, lr=_LR, **options)
    for step in zip(*gradients, strict=True):
        for param, gradient in zip(params, step, strict=True):
            param.grad = gradient.detach().clone()
        optimizer.step()
    return params


def _optimizer(name: str, direction: Function, fixed: dict[str, Any], **options: Any) -> Row:
    """Three steps on two parameters. `direction(state, g, **options)` is what `lr` multiplies."""

    def sample(s: Sampler) -> Call:
        shapes = s.shape(empty=False), s.shape(0, 2, empty=False) if not s.large else ()
        starts = [s.tensor(shape, -1, 1) for shape in shapes]
        chosen = fixed | (options if s.flag() else {}) | s.some(maximize=True)
        gradients = [s.tensor((3, *shape), -2, 2) for shape in shapes]
        return Call(starts, gradients, weight_decay=s.choice(0, _DECAY), **chosen)

    def descend(p: Any, gs: Any, weight_decay: float, maximize: bool = False, **rest: Any) -> Any:
        state: State = defaultdict(float)
        for state["t"], g in enumerate(-gs if maximize else gs, 1):
            coupled, apart = (0, weight_decay * p) if name == "AdamW" else (weight_decay * p, 0)
            p = p - _LR * (direction(state, g + coupled, **rest) + apart)
        return p

    def reference(starts: Any, gradients: Any, **given: Any) -> Any:
        return [descend(*pair, **given) for pair in zip(starts, gradients, strict=True)]

    more: Any = {"scale": "largest", "special": None, "wrt": ()}
    more["differs"] = [Differs("error", "bools are refused", lambda x, *a, **k: x[0].dtype == bool)]
    return Row(f"optim.{name}", sample, reference, "f", 8, via=_take_steps, large=True, **more)


def _tensors(s: Sampler) -> list[Any]:
    return [s.tensor(s.shape(empty=False)) for _ in range(s.integer(1, 3))]


def _on_copies(op: Function, tensors: list[Any], factor: float) -> Any:
    op(copies := [tensor.detach().clone() for tensor in tensors], factor)
    return copies


def _batches(s: Sampler) -> tuple[Any, ...]:
    return s.tensor((4, 5, 3)), s.index((4, 5), 2), s.tensor((2, 3), -1, 1)


def _train(compile: Function, batches: Any, labels: Any, start: Any) -> Any:
    weight, losses = start.detach().clone().requires_grad_(), batches.new_zeros(len(batches))
    optimizer = mp.optim.Adam([weight], _LR, eps=_EPS)

    def step(i: int) -> None:
        optimizer.zero_grad()
        loss = mp.nn.functional.cross_entropy(batches[i].clone() @ weight.T, labels[i])
        loss.backward()
        mp.nn.utils.clip_grad_norm_([weight], 0.5)
        optimizer.step()
        losses[i] = loss.detach()

    compiled = compile(step)
    for i in range(len(batches)):
        compiled(i)
    return losses, weight.detach()


def _train_by_hand(batches: Any, labels: Any, weight: Any) -> Any:
    state: State = defaultdict(float)
    losses = []
    for state["t"], (x, y) in enumerate(zip(batches, labels, strict=True), 1):
        logs = log_softmax(x @ weight.T, 1)
        losses.append(nll_loss(logs, y))
        g = (np.exp(logs) - np.eye(len(weight))[y]).T @ x / len(x)
        weight = weight - _LR * _adam(state, g * min(1, 0.5 / (np.linalg.norm(g) + 1e-6)), _EPS)
    return np.array(losses), weight


def _norm_and_rotate(xp: Any, x: Any, cos: Any, sin: Any) -> Any:
    """A decoder's RMS norm and rotary embedding, in the plain ops that `compile` rewrites."""
    scale = (x * x).mean(-1, keepdims=True) + _EPS
    x = x * (scale**-0.5 if xp is np else scale.rsqrt())
    return x * cos + xp.concatenate([-x[..., 4:], x[..., :4]], -1) * sin


def _decode(compile: Function, *args: Any) -> Any:
    compiled = compile(partial(_norm_and_rotate, mp))
    return [compiled(*args) for _ in range(3)][-1]


def _on_grid(s: Sampler) -> tuple[Any, ...]:
    """Rows, and weights that 4 bits hold exactly, since each group has all of 0 to 15."""
    weight = [[(3 * row + column) % 16 for column in range(32)] for row in range(3)]
    return s.tensor((2, 32)), s.given(weight)


def _quantized(quantize: Function, x: Any, weight: Any) -> Any:
    layer = mp.nn.Linear(32, 3, bias=False, device="meta")
    layer.weight = mp.nn.Parameter(weight.detach().clone())
    return quantize(layer, 4, 32)(x), layer.dequantize()


def _channels_last(pool: Function, x: Any, size: int) -> Any:
    return pool(x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), size)


def _gamma_draws(gamma: Function, concentration: Any) -> Any:
    return gamma(concentration, 1.0, validate_args=False).sample()


# fmt: off
ROWS = [
    _optimizer("SGD", _sgd, {}, momentum=0.5, nesterov=True),
    _optimizer("Adam", _adam, {"eps": _EPS}, amsgrad=True),
    _optimizer("AdamW", _adam, {"eps": _EPS}, amsgrad=True),
    _optimizer("RMSprop", _rmsprop, {"eps": _EPS}, momentum=0.5, centered=True),
    _optimizer("Adagrad", _adagrad, {"eps": _EPS}),
    _optimizer("Adadelta", _adadelta, {"eps": _EPS}),
    Row("_foreach_mul_", lambda s: (_tensors(s), s.scalar()),
        lambda tensors, factor: [x * factor for x in tensors], "f", 1, via=_on_copies, wrt=()),
    Row("nn.utils.get_total_norm", _tensors,
        lambda tensors: np.sqrt(sum((x * x).sum() for x in tensors)), "f", 8, wrt=()),
    Row("compile", _batches, _train_by_hand, "f", 32, scale="largest", special=None, via=_train,
        wrt=(), differs=[Differs("absent", "the step is written for mpsarray")]),
    Row("compile", lambda s: (s.tensor((2, 3, 8)), s.tensor((3, 8)), s.tensor((3, 8))),
        partial(_norm_and_rotate, np), "f", 16, half_eps=4, scale="largest", special=None,
        via=_decode, wrt=(), differs=[Differs("absent", "the step is written for mpsarray")]),
    Row("nn.quantize", _on_grid, lambda x, w: (x @ w.T, w), "f", 8, scale="magnitudes",
        special=None, via=_quantized, wrt=(), differs=[Differs("absent", "it is MLX's format")]),
    Row("nn.functional.avg_pool2d", lambda s: (s.tensor((2, 3, 4, 4)), 2),
        lambda x, _: x.reshape(2, 3, 2, 2, 2, 2).mean((3, 5)), "f", 4, scale="magnitudes",
        via=_channels_last),
    Row("distributions.Gamma", lambda s: s.tensor(None, 100, 200), None, "f", special=None,
        holds=lambda y, a: abs(y - a) < 95, random=True, via=_gamma_draws, wrt=()),
]
# fmt: on
