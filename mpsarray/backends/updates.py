"""Each optimizer's update, as one chain of array ops for NumPy and MLX alike.

A rule changes the parameter and its state by augmented assignment, and never the gradient. The
arrays are real, and never of a half type. An option that is off has no argument.
"""

from __future__ import annotations

from types import ModuleType

from mpsarray.backends.protocol import Array, Primitive


def _average(mean: Array, kept: Array, addition: Array) -> None:
    mean *= kept
    mean += addition


def _weighted_square(values: Array, weight: Array) -> Array:
    square = values * weight
    square *= values
    return square


def _over_root(xp: ModuleType, values: Array, square: Array, eps: Array) -> Array:
    root = xp.sqrt(square)
    root += eps
    return values / root


def sgd(
    xp: ModuleType,
    grad: Array,
    momentum_buffer: Array = None,
    momentum: Array = None,
    gain: Array = None,
    lookahead: Array = None,
) -> Array:
    if momentum_buffer is None:
        return grad
    _average(momentum_buffer, momentum, grad if gain is None else grad * gain)
    return momentum_buffer if lookahead is None else grad + momentum_buffer * lookahead


def adam(
    xp: ModuleType,
    grad: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    beta1: Array,
    gain1: Array,
    beta2: Array,
    gain2: Array,
    eps: Array,
    max_exp_avg_sq: Array = None,
) -> Array:
    """The bias corrections are in `eps` and in the learning rate."""
    _average(exp_avg, beta1, grad * gain1)
    _average(exp_avg_sq, beta2, _weighted_square(grad, gain2))
    if max_exp_avg_sq is not None:
        max_exp_avg_sq[...] = exp_avg_sq = xp.maximum(max_exp_avg_sq, exp_avg_sq)
    return _over_root(xp, exp_avg, exp_avg_sq, eps)


def rmsprop(
    xp: ModuleType,
    grad: Array,
    square_avg: Array,
    alpha: Array,
    gain: Array,
    eps: Array,
    grad_avg: Array = None,
    momentum_buffer: Array = None,
    momentum: Array = None,
) -> Array:
    _average(square_avg, alpha, _weighted_square(grad, gain))
    if grad_avg is not None:
        _average(grad_avg, alpha, grad * gain)
        square_avg = square_avg - grad_avg * grad_avg
    return sgd(xp, _over_root(xp, grad, square_avg, eps), momentum_buffer, momentum)


def adagrad(xp: ModuleType, grad: Array, sum: Array, eps: Array) -> Array:
    sum += grad * grad
    return _over_root(xp, grad, sum, eps)


def adadelta(
    xp: ModuleType,
    grad: Array,
    square_avg: Array,
    acc_delta: Array,
    rho: Array,
    gain: Array,
    eps: Array,
) -> Array:
    _average(square_avg, rho, _weighted_square(grad, gain))
    delta = xp.sqrt((acc_delta + eps) / (square_avg + eps))
    delta *= grad
    _average(acc_delta, rho, _weighted_square(delta, gain))
    return delta


_RULES: tuple[Primitive, ...] = sgd, adam, rmsprop, adagrad, adadelta
_BY_NAME = {rule.__name__: rule for rule in _RULES}


def descend(
    xp: ModuleType,
    rule: str,
    param: Array,
    grad: Array,
    lr: Array,
    sign: Array = None,
    weight_decay: Array = None,
    shrink: Array = None,
    **rest: Array,
) -> None:
    """Move `param` against the direction that `rule` makes of the gradient."""
    if sign is not None:
        grad = grad * sign
    if weight_decay is not None:
        grad = grad + param * weight_decay
    change = _BY_NAME[rule](xp, grad, **rest) * lr
    if shrink is not None:
        param *= shrink
    param -= change
