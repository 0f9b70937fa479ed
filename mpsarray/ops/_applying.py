"""Runs primitives whose results are always new memory, with less Python than `call` needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.devices import CPU
from mpsarray.core.dispatch import ON_CPU, call, call_many
from mpsarray.core.dtypes import DType, int64
from mpsarray.core.storage import Tensor, read, wrap


def on_cpu(array: Any, dtype: DType) -> Tensor:
    """A `cpu` tensor of `dtype` on the result of such a primitive."""
    array = np.asarray(array, order="C")
    if array.dtype is not dtype.host:
        array = NUMPY.run("astype", array, dtype.host)
    return wrap(array, ON_CPU[dtype])


def applied(primitive: str, input: Tensor, dtype: DType, *args: Any) -> Tensor:
    """`call`, for a primitive of one tensor and plain `args`."""
    if input._storage.place.device is not CPU:
        return call(primitive, input, *args, dtype=dtype)
    return on_cpu(NUMPY.run(primitive, read(input, NUMPY), *args), dtype)


def with_indices(primitive: str, input: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """`applied`, for a primitive that returns elements of `input` and their indices."""
    where = input._storage.place
    if where.device is not CPU:
        return call_many(primitive, input, *args, dtypes=(where.dtype, int64))
    values, indices = NUMPY.run(primitive, read(input, NUMPY), *args)
    return on_cpu(values, where.dtype), on_cpu(indices, int64)
