"""NumPy's primitives that update many arrays in place, in one call."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import cast, convert
from mpsarray.backends.numpy.memory import writable
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.updates import descend
from mpsarray.kernels.blocks import BLOCK_BYTES, in_blocks
from mpsarray.kernels.cpu import block_body

Arrays = list[HostArray]


@primitive
def update(
    rule: str,
    names: tuple[str, ...],
    params: Arrays,
    grads: Arrays,
    states: Arrays,
    numbers: Arrays,
) -> tuple[HostArray | None, ...]:
    """One step of an optimizer. Each of `states` is flat, and spans all of `params`.

    `names` are those of the states and then of the 0-d numbers, which have the dtype to compute in.
    The results are None, then the states and the parameters as they are afterwards.
    """
    constants, compute = dict(zip(names[len(states) :], numbers, strict=True)), numbers[0].dtype

    def body(param: HostArray, grad: HostArray, *blocks: HostArray) -> None:
        if param.dtype.kind == "c":
            body(param.real, grad.real, *[block.real for block in blocks])
            body(param.imag, grad.imag, *[block.imag for block in blocks])
        elif param.dtype != compute:
            wide = [cast(block, compute) for block in (param, *blocks)]
            body(wide[0], cast(grad, compute), *wide[1:])
            for block, values in zip((param, *blocks), wide, strict=True):
                convert(block, values)
        else:
            descend(np, rule, param, grad, **dict(zip(names, blocks, strict=False)), **constants)

    params, end = [writable(param) for param in params], 0
    for param, grad in zip(params, grads, strict=True):
        start, end = end, end + param.size
        in_blocks(body, param, grad, *[state[start:end].reshape(param.shape) for state in states])
    return None, *states, *params


@primitive
def map_each(
    name: str,
    dtype: HostType,
    types: tuple[HostType, ...],
    columns: list[Arrays],
    *shared: HostArray,
) -> tuple[HostArray, ...]:
    """`map` on each row of `columns`, followed by `shared`, into the row's first array."""
    body, outs = block_body(name, types), [writable(array) for array in columns[0]]
    for out, *others in zip(outs, *columns[1:], strict=True):
        if out.nbytes > BLOCK_BYTES:  # Two storages may lie on one NumPy array.
            others = [a.copy() if np.may_share_memory(out, a) else a for a in others]
        in_blocks(body, out, out, *others, *shared)
    return tuple(outs)
