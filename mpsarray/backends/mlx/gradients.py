"""Gives a fused MLX primitive its backward primitive, from MLX's own derivatives."""

from __future__ import annotations

from typing import Any, TypeVar

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX, primitive
from mpsarray.backends.protocol import Primitive

_P = TypeVar("_P", bound=Primitive)


def differentiated(function: _P) -> _P:
    """Register a primitive with one result, and its backward primitive (see `core.fused`)."""

    def backward(gradient: mx.array, wanted: tuple[bool, ...], _: Any, *args: Any) -> Any:
        arrays = [index for index, arg in enumerate(args) if isinstance(arg, mx.array)]
        varied = [index for index, is_wanted in zip(arrays, wanted, strict=True) if is_wanted]

        def forward(*values: mx.array) -> Any:
            given = dict(zip(varied, values, strict=True))
            return function(*[given.get(index, arg) for index, arg in enumerate(args)])

        return tuple(mx.vjp(forward, [args[index] for index in varied], [gradient])[1])

    MLX.primitives[f"{function.__name__.rstrip('_')}_backward"] = backward
    return primitive(function)
