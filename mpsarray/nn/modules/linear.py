"""Dense layers."""

from __future__ import annotations

import math
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class _Affine(Module):
    """A weight whose first dimension is the output's, and perhaps a bias."""

    weight: Parameter
    bias: Parameter | None

    def __init__(self, shape: tuple[int, ...], bias: bool, device: Any, dtype: Any) -> None:
        super().__init__()
        self.out_features = shape[0]
        self.weight = Parameter(mp.empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(self.weight.new_empty(shape[0])) if bias else None
        )

    def reset_parameters(self) -> None:
        """Draw the weight and bias uniformly within `1 / sqrt(in_features)` of zero."""
        inputs = self.weight.shape[1]
        bound = 1 / math.sqrt(inputs) if inputs else 0
        for tensor in (self.weight, self.bias):
            if tensor is not None:
                init.uniform_(tensor, -bound, bound)

    def extra_repr(self) -> str:
        return f"out_features={self.out_features}, bias={self.bias is not None}"


class Linear(_Affine):
    """Fully connected layer: `input @ weight.T + bias`.

    Args:
        in_features, out_features: The sizes of an input vector and of an output vector.
        bias: Whether to learn a bias.

    Shape: `(*, in_features)` in, `(*, out_features)` out.
    `weight` is `(out_features, in_features)`.

    >>> mp.nn.Linear(3, 5)(mp.ones(8, 3)).shape
    mpsarray.Size([8, 5])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype)
        self.in_features = in_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, {super().extra_repr()}"


class NonDynamicallyQuantizableLinear(Linear):
    """PyTorch's name for the output projection, whose weights are used without calling it."""


class Bilinear(_Affine):
    """Bilinear layer: `input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__((out_features, in1_features, in2_features), bias, device, dtype)
        self.in1_features, self.in2_features = in1_features, in2_features
        self.reset_parameters()

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs = f"in1_features={self.in1_features}, in2_features={self.in2_features}"
        return f"{inputs}, {super().extra_repr()}"
