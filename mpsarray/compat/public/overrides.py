"""Lets a program's own functions offer their calls to `__torch_function__`."""

from collections.abc import Iterable

from mpsarray.core.subclasses import TorchFunctionMode as TorchFunctionMode
from mpsarray.core.subclasses import find_overloaded
from mpsarray.core.subclasses import handle_torch_function as handle_torch_function


def has_torch_function(relevant_args: Iterable[object]) -> bool:
    """Whether any of these values has a hook, and hooks are enabled."""
    return bool(find_overloaded(relevant_args))


def has_torch_function_variadic(*args: object) -> bool:
    """`has_torch_function` of the arguments."""
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic
