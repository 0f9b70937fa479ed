"""Activation layers."""

from __future__ import annotations

from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.init import constant_
from mpsarray.nn.modules._applied import Applied
from mpsarray.nn.modules._attention import MultiheadAttention
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "MultiheadAttention",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class CELU(Applied, function=F.celu):
    alpha: float = 1.0
    inplace: bool = False


class ELU(Applied, function=F.elu):
    """Exponential linear unit: `x if x > 0 else alpha * (exp(x) - 1)`.

    Args:
        alpha: The output tends to `-alpha` for very negative input.

    Shape: any in, and the same out.

    >>> mp.nn.ELU()(mp.tensor([-100.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    alpha: float = 1.0
    inplace: bool = False


class GELU(Applied, function=F.gelu):
    """Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2`.

    Args:
        approximate: "none", or "tanh", which has `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))`
            in place of the `erf`.

    Shape: any in, and the same out.

    >>> round(mp.nn.GELU()(mp.tensor(1.0)).item(), 4)
    0.8413
    """

    approximate: str = "none"


class GLU(Applied, function=F.glu):
    dim: int = -1


class LeakyReLU(Applied, function=F.leaky_relu):
    """Leaky rectified linear unit: `x if x > 0 else negative_slope * x`.

    Args:
        negative_slope: The slope below zero.

    Shape: any in, and the same out.

    >>> mp.nn.LeakyReLU(0.25)(mp.tensor([-2.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    negative_slope: float = 0.01
    inplace: bool = False


class LogSigmoid(Applied, function=F.logsigmoid): ...


class Mish(Applied, function=F.mish):
    inplace: bool = False


class ReLU(Applied, function=F.relu):
    """Rectified linear unit: `max(x, 0)`.

    Args:
        inplace: Overwrite the input.

    Shape: any in, and the same out.

    >>> mp.nn.ReLU()(mp.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    inplace: bool = False


class SELU(Applied, function=F.selu):
    inplace: bool = False


class SiLU(Applied, function=F.silu):
    """Sigmoid linear unit, or swish: `x * sigmoid(x)`.

    Args:
        inplace: Overwrite the input.

    Shape: any in, and the same out.

    >>> round(mp.nn.SiLU()(mp.tensor(1.0)).item(), 4)
    0.7311
    """

    inplace: bool = False


class Sigmoid(Applied, function=F.sigmoid):
    """The logistic function: `1 / (1 + exp(-x))`, between 0 and 1.

    Shape: any in, and the same out.

    >>> mp.nn.Sigmoid()(mp.tensor([0.0, 100.0])).tolist()
    [0.5, 1.0]
    """


class Softsign(Applied, function=F.softsign): ...


class Tanh(Applied, function=F.tanh):
    """The hyperbolic tangent: `(exp(x) - exp(-x)) / (exp(x) + exp(-x))`, between -1 and 1.

    Shape: any in, and the same out.

    >>> round(mp.nn.Tanh()(mp.tensor(1.0)).item(), 4)
    0.7616
    """


class Tanhshrink(Applied, function=F.tanhshrink): ...


class Softplus(Applied, function=F.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Threshold(Applied, function=F.threshold):
    threshold: float
    value: float
    inplace: bool = False


class Hardsigmoid(Applied, function=F.hardsigmoid):
    inplace: bool = False
    _shown = ()


class Hardswish(Applied, function=F.hardswish):
    inplace: bool = False
    _shown = ()


class LogSoftmax(Applied, function=F.log_softmax):
    """Turns logits into log-probabilities, as `NLLLoss` takes them: `x - logsumexp(x, dim)`.

    Args:
        dim: The dimension of the classes.

    Shape: any in, and the same out.

    >>> mp.nn.LogSoftmax(dim=0)(mp.tensor([0.0, -200.0])).tolist()
    [0.0, -200.0]
    """

    dim: int | None = None


class Softmax(Applied, function=F.softmax):
    """Turns logits into probabilities: `exp(x) / exp(x).sum(dim)`.

    Args:
        dim: The dimension along which the output sums to 1.

    Shape: any in, and the same out.

    >>> mp.nn.Softmax(dim=1)(mp.tensor([[3.0, 3.0]])).tolist()
    [[0.5, 0.5]]
    """

    dim: int | None = None


class Softmin(Applied, function=F.softmin):
    dim: int | None = None


class _Shrink(Applied):
    lambd: float = 0.5

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink, function=F.hardshrink): ...


class Softshrink(_Shrink, function=F.softshrink): ...


class Hardtanh(Applied, function=F.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def _configure(self, settings: dict[str, Any]) -> None:
        super()._configure(settings)
        if self.min_val >= self.max_val:
            raise AssertionError(f"Hardtanh: min_val {self.min_val} is not below {self.max_val}")


class ReLU6(Hardtanh):
    """The input clamped between 0 and 6."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class PReLU(Module):
    """`LeakyReLU` with a learned slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(mp.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set each slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"


class RReLU(Module):
    """`LeakyReLU` with slopes drawn from `lower` to `upper` in training, and else their mean."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"lower={self.lower}, upper={self.upper}" + ", inplace=True" * self.inplace


class Softmax2d(Module):
    """`Softmax` over the channels of each pixel."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected 3 or 4 dimensions, got {tuple(input.shape)}")
        return input.softmax(-3)
