"""The names in PyTorch's extension module that subclasses of `Tensor` use."""

from mpsarray.core.subclasses import DisableTorchFunctionSubclass as DisableTorchFunctionSubclass
from mpsarray.core.subclasses import no_hook

DisableTorchFunction = DisableTorchFunctionSubclass
_disabled_torch_function_impl = no_hook
