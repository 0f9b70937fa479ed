"""PyTorch's assertions, which libraries prefer to `assert` since a tracer can follow them."""

from __future__ import annotations

from collections.abc import Callable

from mpsarray import Tensor

_Message = Callable[[], object] | None


def _check_with(error_type: type[Exception], cond: object, message: _Message = None) -> None:
    if not cond:
        raise error_type("expected a condition to hold" if message is None else str(message()))


def _check(cond: bool, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: _Message = None
) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check(bool(cond.all()), message)


def _assert(condition: object, message: str) -> None:
    _check_with(AssertionError, condition, lambda: message)


def _assert_async(input: Tensor, assert_msg: str = "assertion failed") -> None:
    _check_with(RuntimeError, input, lambda: assert_msg)
