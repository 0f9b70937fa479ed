"""The other forms of an op, each made from its one definition: in place, operator, reflected."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from mpsarray.backends.atomic import WRITES
from mpsarray.core.copies import copy_dense
from mpsarray.core.graph import history, needs_grad
from mpsarray.core.op import Op, apply
from mpsarray.core.promotion import OperandError
from mpsarray.core.storage import Storage, Tensor, on
from mpsarray.core.writes import check_writable, replace

_P = ParamSpec("_P")
_R = TypeVar("_R")
Operator = Callable[[Tensor, Any], Tensor]


def _snapshot(name: str, tensor: Tensor) -> Tensor:
    """What stands for `tensor` in the graph of an op that is about to overwrite it.

    It has a storage of its own, but borrows a whole array, which must be copied if it is saved.
    """
    storage, spec = tensor._storage, tensor._spec
    if spec.is_whole and type(storage) is Storage:
        copy = on(Storage(storage.array, spec.place, storage.layout), tensor._layout, None, spec)
    else:
        copy = copy_dense(name, tensor)
    copy._node, copy._storage.tracked = history(tensor), True
    return copy


def inplace(
    op: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """The method that stores `op(self, ...)` in `self`, through any view."""
    name = f"{op.__name__}_"
    takes_out = "out" in (inspect.unwrap(op).__kwdefaults__ or ())
    call: Callable[..., Tensor] = op

    @wraps(op)
    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        with WRITES:
            others = (*args, *kwargs.values()) if kwargs else args
            if needs_grad(self, *others):
                check_writable(name, self, *others)
                before = _snapshot(name, self)  # The derivative may need the values about to go.
                held = weakref.ref(before._storage)
                given: list[Any] = [before]
                for arg in args:
                    given.append(before if arg is self else arg)
                result = call(*given, **kwargs)
                del given, before
                if (saved := held()) is not None and saved.array is self._storage.array:
                    saved.array = copy_dense(name, on(saved, saved.layout))._storage.array
                return replace(name, self, result)
            if takes_out and 0 not in self._layout.shape:  # An empty `out` would be resized.
                return call(self, *args, out=self, **kwargs)
            return replace(name, self, call(self, *args, **kwargs))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The in-place form of `{op.__name__}`."
    if takes_out:
        signature = inspect.signature(op)
        kept = [parameter for key, parameter in signature.parameters.items() if key != "out"]
        vars(method)["__signature__"] = signature.replace(parameters=kept)
    return method


def operator(op: Operator | Op) -> Operator:
    """`op` as a Python operator, which defers to an operand of a type that it does not know."""
    is_op = isinstance(op, Op)
    target: Any = op

    def method(self: Tensor, other: Any) -> Tensor:
        try:
            return apply(target, self, other) if is_op else target(self, other)
        except OperandError:
            return NotImplemented  # type: ignore[no-any-return]

    return method


def reflected(op: Operator | Op) -> Operator:
    """`op` as a Python operator whose tensor is on the right."""
    call = partial(apply, op) if isinstance(op, Op) else op
    return operator(lambda self, other: call(other, self))


def numpy_keywords(op: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let `op` take `axis` for `dim` and `keepdims` for `keepdim`, as PyTorch's ops do."""

    @wraps(op)
    def spelled(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not kwargs:
            return op(*args)  # type: ignore[call-arg]
        if "axis" in kwargs or "keepdims" in kwargs:
            for theirs, ours in (("axis", "dim"), ("keepdims", "keepdim")):
                if theirs in kwargs and ours not in kwargs:
                    kwargs[ours] = kwargs.pop(theirs)
        return op(*args, **kwargs)

    return spelled
