"""NumPy's primitives that update many arrays in place, in one call."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import cast, convert
from mpsarray.backends.numpy.memory import writable
from mpsarray.backends.protocol import HostArray, Primitive
from mpsarray.kernels.blocks import BLOCK_BYTES, in_blocks
from mpsarray.kernels.cpu import block_body

Arrays = list[HostArray]


@primitive
def update(
    rule: Primitive, names: tuple[str, ...], columns: list[Arrays], numbers: Arrays
) -> tuple[HostArray, ...]:
    """An optimizer's `rule` on each row of `columns`: a parameter, its gradient and its states.

    `names` are those of the states and then of the 0-d numbers, which have the dtype to compute in.
    The results are each row's parameter and states, as they are afterwards.
    """
    named = dict(zip(names[len(columns) - 2 :], numbers, strict=True))
    compute = numbers[0].dtype

    def body(param: HostArray, grad: HostArray, *states: HostArray) -> None:
        if param.dtype == compute:
            rule(np, param, grad, **dict(zip(names, states, strict=False)), **named)
        elif param.dtype.kind == "c":
            body(param.real, grad.real, *[state.real for state in states])
            body(param.imag, grad.imag, *[state.imag for state in states])
        else:
            wide = [cast(block, compute) for block in (param, *states)]
            body(wide[0], cast(grad, compute), *wide[1:])
            for block, values in zip((param, *states), wide, strict=True):
                convert(block, values)

    results: Arrays = []
    for param, grad, *states in zip(*columns, strict=True):
        param, *states = written = [*map(writable, (param, *states))]
        in_blocks(body, param, grad, *states)
        results += written
    return tuple(results)


@primitive
def map_each(name: str, columns: list[Arrays], numbers: Arrays) -> tuple[HostArray, ...]:
    """`map` on each row of `columns`, followed by `numbers`, into the row's first array."""
    if name == "mul" and numbers[0] == 1:  # Most gradients need no clipping.
        return tuple(columns[0])
    body = block_body(name, (numbers[0].dtype,) * (len(columns) + len(numbers)))
    outs = [writable(array) for array in columns[0]]
    for out, *others in zip(outs, *columns[1:], strict=True):
        if out.nbytes > BLOCK_BYTES:  # Two storages may lie on one NumPy array.
            others = [a.copy() if np.may_share_memory(out, a) else a for a in others]
        in_blocks(body, out, out, *others, *numbers)
    return tuple(outs)
