"""Custom ops: functions with a checked schema, a body for each backend, and gradients."""

from mpsarray.library.checks import OpCheckError, opcheck
from mpsarray.library.ops import (
    CustomOpDef,
    custom_op,
    register_autograd,
    register_fake,
    register_kernel,
)

__all__ = [
    "CustomOpDef",
    "OpCheckError",
    "custom_op",
    "opcheck",
    "register_autograd",
    "register_fake",
    "register_kernel",
]
