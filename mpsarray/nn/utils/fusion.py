"""Folding a batch normalization into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from mpsarray.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_linear_bn_eval"]


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that computes `bn(conv(x))`. Say if `conv` is a transposed one."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusion needs both modules in eval mode, and running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    weight = conv.weight * scale.view(-1, *[1] * (conv.weight.ndim - 1 - transpose))
    fused, dtype = copy.deepcopy(conv), conv.weight.dtype
    fused.weight = Parameter(weight.to(dtype), conv.weight.requires_grad)
    fused.bias = Parameter((bias if bn.bias is None else bias + bn.bias).to(dtype))
    return fused


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    """A copy of `linear` that computes `bn(linear(x))`."""
    return fuse_conv_bn_eval(linear, bn)
