"""Automatic differentiation."""

from mpsarray.autograd import forward_ad, function, functional, graph
from mpsarray.autograd.anomaly import detect_anomaly, set_detect_anomaly
from mpsarray.autograd.checks import GradcheckError, gradcheck, gradgradcheck
from mpsarray.autograd.function import Function
from mpsarray.autograd.passes import grad
from mpsarray.autograd.tensors import backward
from mpsarray.autograd.variable import Variable
from mpsarray.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
