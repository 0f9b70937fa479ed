"""The safetensors container: named arrays, and text beside them.

The library writes it. Reading is done here, as the library's readers take no open file, copy
what they map, and do not tell a truncated file from a damaged one.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping

import numpy as np
import safetensors

from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.core import dtypes
from mpsarray.core.shapes import MAX_ELEMENTS, MAX_RANK
from mpsarray.serialization._files import (
    Sink,
    Source,
    is_written_in_place,
    open_output,
    replace_atomically,
    view_bytes,
)
from mpsarray.serialization._limits import (
    MAX_HEADER,
    CheckpointError,
    LimitError,
    as_counts,
    require,
)

ADVICE = "Save it to a path that ends in .pt instead."
RESERVED = "__metadata__"
_ENTRY_BYTES = 100
"""More than an array takes in the header, its name and shape aside."""
_DTYPES: dict[str, HostType] = {
    safetensors.TensorSpec(dtype=dtype.name, shape=[0], data_ptr=1, data_len=0).dtype: dtype.host
    for dtype in dtypes.FROM_HOST.values()
    if dtype is not dtypes.complex128
}


def _spec(array: HostArray) -> safetensors.TensorSpec:
    pairs = array.dtype == np.complex128
    return safetensors.TensorSpec(
        dtype="float64" if pairs else array.dtype.name,
        shape=(*array.shape, 2) if pairs else array.shape,
        data_ptr=array.ctypes.data,
        data_len=array.nbytes,
    )


def write(arrays: Mapping[str, HostArray], metadata: dict[str, str], path: str) -> None:
    """Write dense arrays. The format has no complex128, so that becomes pairs of float64."""
    header = json.dumps([metadata, {name: array.shape for name, array in arrays.items()}])
    if len(header) + _ENTRY_BYTES * len(arrays) > MAX_HEADER:
        raise ValueError(f"save: what is not tensor data takes over {MAX_HEADER:,} bytes. {ADVICE}")
    specs = {name: _spec(array) for name, array in arrays.items()}
    if is_written_in_place(path):
        with open_output(path) as file:
            Sink(file).write(safetensors.serialize(specs, metadata))
        return
    with replace_atomically(path) as draft:
        try:
            safetensors.serialize_file(specs, draft, metadata)
        except safetensors.SafetensorError as error:
            code = re.search(r"os error (\d+)", str(error))
            cause = (int(code[1]), os.strerror(int(code[1])), path) if code else (str(error),)
            raise OSError(*cause) from error


def as_shape(sizes: object) -> tuple[int, ...]:
    shape = as_counts(sizes)
    fits = len(shape) <= MAX_RANK and math.prod(filter(None, shape)) < MAX_ELEMENTS
    require(fits, "a tensor has too many dimensions or elements")
    return shape


class Container:
    """An open file, whose header has been checked against its size."""

    def __init__(self, source: Source) -> None:
        length = int.from_bytes(source.head(8), "little")
        if length > MAX_HEADER:
            raise LimitError(f"its header claims {length:,} bytes, over {MAX_HEADER:,}")
        self._source, self._start = source, 8 + length
        self.entries = json.loads(source.read(8, length).tobytes().decode())
        self.metadata: dict[str, str] = dict(self.entries.pop(RESERVED, None) or {})
        self.read: set[str] = set()
        """The names of the arrays that have been read."""
        position = 0
        for begin, end in sorted(
            as_counts(entry["data_offsets"]) for entry in self.entries.values()
        ):
            require(begin == position <= end, "tensors overlap or leave a gap")
            position = end
        source.reaches(self._start + position)
        require(self._start + position == source.size, "bytes follow the last tensor")

    def array(self, name: str, pairs: bool = False) -> HostArray:
        """One array. With `pairs`, its last dimension holds the parts of a complex128."""
        entry = self.entries[name]
        self.read.add(name)
        code, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
        if code not in _DTYPES:
            raise CheckpointError(f"holds {name!r} as {code[:20]}, a dtype that mpsarray lacks")
        require(not pairs or (code, shape[-1:]) == ("F64", [2]), f"{name!r} is not complex")
        dtype = np.dtype(np.complex128) if pairs else _DTYPES[code]
        shape = as_shape(shape[:-1] if pairs else shape)
        require(
            math.prod(shape) * dtype.itemsize == end - begin,
            f"{name!r} has shape {shape} but {end - begin:,} bytes",
        )
        return view_bytes(self._source.read(self._start + begin, end - begin), dtype).reshape(shape)
