"""Activations. Most are one primitive forward and one backward."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.activations import GELU_CUBIC, GELU_LINEAR
from mpsarray.core.autocast import keeps_float32, lowers
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace as in_place
from mpsarray.core.op import apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dim
from mpsarray.core.storage import Spec, expect
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.rules import FLOATING, as_real

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]

_P = ParamSpec("_P")

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


_BACKWARDS: dict[str, tuple[Elementwise, Callable[..., Any]]] = {}
"""By an activation's name, the op of its backward pass, and its second derivative."""


def _activation_vjp(g: Tensor, a: Tensor, *settings: float, name: str) -> Tensor:
    return apply(_BACKWARDS[name][0], g, a, *settings)


def _curvature_vjp(g: Tensor, gradient: Tensor, a: Tensor, *settings: float, name: str) -> Tensor:
    return mp.mul(g * gradient, _BACKWARDS[name][1](a, *settings))


def _check_floating(name: str, input: Spec, *settings: float) -> None:
    check_kind(name, input.dtype, "f")  # A setting would promote integers.


def curve(name: str, curvature: Callable[..., Any]) -> Callable[..., Tensor]:
    """The function `(input, inplace, *settings)` of the kernels `name` and `name_backward`.

    `curvature(input, *settings)` is the second derivative.
    """
    operands = " ".join(["a", *[f"{key}~" for key in inspect.signature(curvature).parameters][1:]])
    op = Elementwise(name, operands, FLOATING, check=_check_floating, vjp=(_activation_vjp,))
    backward = Elementwise(
        name,
        f"gradient {operands}",
        FLOATING,
        kernel=f"{name}_backward",
        vjp=(_activation_vjp, _curvature_vjp),
    )
    _BACKWARDS[name] = backward, curvature

    def compute(input: Tensor, *settings: float, out: Tensor | None = None) -> Tensor:
        return apply(op, input, *settings, out=out)

    compute.__name__ = name
    store = in_place(compute)

    def activate(input: Tensor, inplace: bool, *settings: Any) -> Tensor:
        numbers = settings and [as_real(name, "a setting", setting) for setting in settings]
        return store(expect(name, input), *numbers) if inplace else apply(op, input, *numbers)

    return activate


def _bell(x: Tensor) -> Tensor:
    """The slope of the sigmoid."""
    return x.sigmoid() * (-x).sigmoid()


def _gelu_tanh_curvature(x: Tensor) -> Tensor:
    cubic = x * x * GELU_CUBIC
    inner, rate = (cubic + GELU_LINEAR) * x, cubic * 3 + GELU_LINEAR
    return _bell(inner) * (2 * rate + 6 * cubic - x * rate * rate * (inner / 2).tanh())


def _mish_curvature(x: Tensor) -> Tensor:
    gate, rate = softplus(x).tanh(), x.sigmoid()
    return (1 - gate * gate) * rate * (2 + x * (1 - rate - 2 * gate * rate))


def _elu_curvature(x: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
    return (x <= 0) * (x.clamp_max(0) * rate).exp() * (alpha * scale * rate * rate)


_elu = curve("elu", _elu_curvature)
_gelu = curve("gelu", lambda x: (2 - x * x) * (x * x / -2).exp() / math.sqrt(2 * math.pi))
_gelu_tanh = curve("gelu_tanh", _gelu_tanh_curvature)
_hardsigmoid = curve("hardsigmoid", lambda x: 0)
_hardswish = curve("hardswish", lambda x: (x.abs() < 3).to(x.dtype) / 3)
_hardtanh = curve("hardtanh", lambda x, low, high: 0)
_leaky_relu = curve("leaky_relu", lambda x, slope: 0)
_logsigmoid = curve("logsigmoid", lambda x: -_bell(x))
_mish = curve("mish", _mish_curvature)
_silu = curve("silu", lambda x: _bell(x) * (2 - x * (x / 2).tanh()))
_softplus = curve("softplus", lambda x, beta, limit: (x * beta < limit) * _bell(x * beta) * beta)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Rectified linear unit: `max(x, 0)` for each element. NaN is kept.

    Args:
        inplace: Overwrite the input.

    >>> mp.nn.functional.relu(mp.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return expect("relu", input).relu_() if inplace else mp.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Leaky rectified linear unit: `x if x > 0 else negative_slope * x`."""
    return _leaky_relu(input, inplace, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Exponential linear unit: `x if x > 0 else alpha * (exp(x) - 1)`."""
    return _elu(input, inplace, alpha, 1.0, 1.0)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Continuously differentiable ELU: `x if x > 0 else alpha * (exp(x / alpha) - 1)`."""
    if not as_real("celu", "alpha", alpha):
        raise RuntimeError("celu: alpha cannot be 0")
    return _elu(input, inplace, alpha, 1.0, 1 / alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled to keep the mean and the variance of a standard normal input."""
    return _elu(input, inplace, SELU_ALPHA, SELU_SCALE, 1.0)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2`, or its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return (_gelu if approximate == "none" else _gelu_tanh)(input, False)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Sigmoid linear unit, or swish: `x * sigmoid(x)`."""
    if isinstance(input, Tensor) and input._spec.dtype.is_complex:
        return input.mul_(input.sigmoid()) if inplace else input * input.sigmoid()
    return _silu(input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """The Mish activation: `x * tanh(softplus(x))`."""
    return _mish(input, inplace)


@keeps_float32
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is over `threshold`."""
    return _softplus(input, False, beta, threshold)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, which stays finite where the sigmoid underflows."""
    return _logsigmoid(input, False).contiguous()  # As in PyTorch, and unlike its neighbours.


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """The input clamped to a range, with no gradient at its ends."""
    if as_real("hardtanh", "min_val", min_val) > as_real("hardtanh", "max_val", max_val):
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    if expect("hardtanh", input).dtype.category == 1:
        return (input.clamp_ if inplace else input.clamp)(int(min_val), int(max_val))
    return _hardtanh(input, inplace, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """The input clamped between 0 and 6."""
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Piecewise linear sigmoid: `relu6(x + 3) / 6`."""
    return _hardsigmoid(input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Piecewise approximation of swish: `x * hardsigmoid(x)`."""
    return _hardswish(input, inplace)


def always_in_place(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """`function` with `inplace=True`, which is its last parameter."""
    call: Callable[..., Tensor] = function

    def form(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        return call(*args, **kwargs, inplace=True)

    signature = inspect.signature(function)
    vars(form)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values()][:-1]
    )
    form.__name__ = form.__qualname__ = f"{function.__name__}_"
    form.__doc__ = f"The in-place form of `{function.__name__}`."
    return form


elu_, hardtanh_ = always_in_place(elu), always_in_place(hardtanh)
leaky_relu_, relu_ = always_in_place(leaky_relu), always_in_place(relu)


def sigmoid(input: Tensor) -> Tensor:
    """The logistic function: `1 / (1 + exp(-x))`."""
    return mp.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return mp.tanh(input)


def softsign(input: Tensor) -> Tensor:
    """The softsign activation: `x / (1 + abs(x))`."""
    return input / (mp.abs(input) + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """The tanhshrink activation: `x - tanh(x)`."""
    return input - mp.tanh(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Hard shrinkage: `x if abs(x) > lambd else 0`."""
    check_kind("hardshrink", expect("hardshrink", input).dtype, "f")
    return mp.where(input.abs() <= as_real("hardshrink", "lambd", lambd), 0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Soft shrinkage: `sign(x) * max(abs(x) - lambd, 0)`."""
    if not 0 <= as_real("softshrink", "lambd", lambd) < math.inf:
        raise RuntimeError(f"softshrink: lambd cannot be negative or infinite, got {lambd}")
    return hardshrink(input, lambd) - input.detach().clamp(-lambd, lambd) * (input.abs() > lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Thresholding: `x if x > threshold else value`."""
    below = mp.le(expect("threshold", input), threshold)
    return (input.masked_fill_ if inplace else input.masked_fill)(below, value)


celu_, selu_, threshold_ = always_in_place(celu), always_in_place(selu), always_in_place(threshold)


@lowers
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel."""
    check_same_dtype("prelu", expect("prelu", input).dtype, expect("prelu", weight).dtype)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: a weight of shape {tuple(weight.shape)} does not fit {channels} channels"
        )
    slope = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim else ())
    return mp.where(input > 0, input, input * slope)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Gated linear unit: `a * sigmoid(b)`, for the two halves of the input along `dim`."""
    if not expect("glu", input).ndim or input.shape[as_dim("glu", dim, input.ndim)] % 2:
        raise RuntimeError(f"glu: cannot halve dimension {dim} of shape {tuple(input.shape)}")
    check_kind("glu", input.dtype, "f")
    values, gates = input.tensor_split(2, dim)
    return values * gates.sigmoid()


def _class_dim(name: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is None:
        dim = 0 if expect(name, input).ndim in (0, 1, 3) else 1
        message = f"{name}: an implicit dimension is deprecated. Pass dim={dim}."
        warnings.warn(message, stacklevel=stacklevel)
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: mp.dtype | None = None
) -> Tensor:
    """Turn logits into probabilities of the same shape: `exp(x) / exp(x).sum(dim)`.

    Args:
        dim: The dimension along which the result sums to 1.
        dtype: The input is cast to this first.

    >>> mp.nn.functional.softmax(mp.tensor([3.0, 3.0]), dim=-1).tolist()
    [0.5, 0.5]
    """
    return mp.softmax(input, _class_dim("softmax", input, dim, _stacklevel), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: mp.dtype | None = None
) -> Tensor:
    """The softmax of the negated input, which favours the smallest values."""
    return mp.softmax(mp.neg(input), _class_dim("softmin", input, dim, _stacklevel), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: mp.dtype | None = None
) -> Tensor:
    """Turn logits into log-probabilities: `x - logsumexp(x, dim)`, finite where softmax underflows.

    Args:
        dim: The dimension of the classes.
        dtype: The input is cast to this first.

    >>> mp.nn.functional.log_softmax(mp.tensor([0.0, -200.0]), dim=-1).tolist()
    [0.0, -200.0]
    """
    return mp.log_softmax(input, _class_dim("log_softmax", input, dim, _stacklevel), dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Gumbel-softmax sample of a class. If `hard` it is one-hot, with the soft one's gradient."""
    soft = (logits - mp.empty_like(logits).exponential_().log()).div(tau).softmax(dim)
    if not hard:
        return soft
    return mp.zeros_like(soft).scatter_(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())
