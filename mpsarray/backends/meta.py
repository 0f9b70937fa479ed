"""The backend of the meta device, whose arrays have a shape and a dtype but no elements."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NoReturn

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Backend, HostType
from mpsarray.backends.strided import Layout, Shape


class Placeholder:
    def __init__(self, shape: Shape, dtype: HostType) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)


def refuse_read(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name}: a meta tensor has no data to read. Give a module memory with to_empty(), "
        "or with load_state_dict(assign=True)."
    )


class MetaBackend(Backend):
    """A plan makes its own results, so this serves only moves, views and writes."""

    name = "meta"
    max_rank = NUMPY.max_rank

    def __init__(self) -> None:
        super().__init__()
        self.primitives = NUMPY.primitives  # So that ops are planned as they are for `cpu`.

    def run(self, name: str, *args: Any) -> Any:
        match name, args:
            case "upload", (array,):
                return Placeholder(array.shape, array.dtype)
            case "scalar", (_, dtype):
                return Placeholder((), dtype)
            case "view", (array, layout):
                return Placeholder(layout.shape, array.dtype)
            case "reinterpret", (_, dtype, shape):
                return Placeholder(shape, dtype)
            case _, (target, Layout(), *_):
                return target
        refuse_read(name)

    def bind(self, name: str) -> partial[Any]:
        return partial(self.run, name)

    def bind_map(self, name: str, *signature: Any) -> partial[Any]:
        return self.bind(name)

    def download(self, array: Placeholder) -> NoReturn:
        refuse_read("read")

    def memory(self) -> int:
        return 2**63 - 1


NO_DATA = MetaBackend()
