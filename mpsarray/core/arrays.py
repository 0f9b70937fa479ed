"""Tensors on the memory of NumPy arrays, as people really pass them."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, dense, extent
from mpsarray.core.devices import CPU, place
from mpsarray.core.dtypes import FROM_HOST
from mpsarray.core.storage import Storage, Tensor, on, wrap


def sharing(name: str, array: HostArray) -> Tensor:
    """A `cpu` tensor on the memory of `array`, or on a copy if it is byte-swapped or misaligned."""
    dtype = FROM_HOST.get(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    if dtype is None:
        raise TypeError(f"{name}: an array of dtype {array.dtype} cannot become a Tensor")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise TypeError(f"{name}: a Tensor has no mask. Pass array.filled(value).")
    array, where = np.asarray(array).view(), place(CPU, dtype)
    uneven = any(stride % dtype.itemsize for stride in array.strides)
    if uneven or not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(dtype.host, order="C")
    if array.flags.c_contiguous:
        return wrap(array, where)
    layout = Layout(array.shape, tuple(stride // dtype.itemsize for stride in array.strides), 0)
    low, high = extent(layout)
    lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides)]
    span = np.lib.stride_tricks.as_strided(lowest, (high - low + 1,), (dtype.itemsize,))
    return on(Storage(span, where, dense(span.shape)), layout._replace(offset=-low))
