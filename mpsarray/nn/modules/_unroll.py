"""Runs one recurrent cell over a batch of sequences, in one direction."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Fused
from mpsarray.backends.cells import CELLS, Ops
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import widen
from mpsarray.core.op import Result, apply
from mpsarray.core.storage import Spec
from mpsarray.nn.functional import linear

MAX_STEPS = 64
"""The most steps in one primitive, since MLX's pending work is bounded by counting primitives."""

_OPS = Ops(
    mp.sigmoid, mp.tanh, mp.relu, lambda x, count: x.chunk(count, -1), mp.cat, mp.stack, mp.addmm
)


class Run(NamedTuple):
    """Consecutive steps that all have the same number of sequences."""

    steps: int
    batch: int


def runs_of(batch_sizes: list[int]) -> list[Run]:
    """The runs of steps with these batch sizes."""
    whole = [(len(list(steps)), batch) for batch, steps in itertools.groupby(batch_sizes)]
    return [
        Run(min(MAX_STEPS, left), batch)
        for steps, batch in whole
        for left in range(steps, 0, -MAX_STEPS)
    ]


def _run_steps(
    input_gates: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mode: str,
    reverse: bool,
    projection: Tensor | None = None,
) -> tuple[list[Tensor], Tensor]:
    outputs, order = [], -1 if reverse else 1
    for row in input_gates.unbind()[::order]:
        hidden, cell = CELLS[mode].step(_OPS, row, linear(hidden, weight, bias), cell)
        hidden = hidden if projection is None else linear(hidden, projection)
        outputs.append(hidden)
    return outputs[::order], cell


def _recurrence(*args: Any) -> Tensor:
    outputs, cell = _run_steps(*args)
    return mp.stack([*outputs, cell])


def _infer_recurrence(name: str, inputs: Spec, h: Spec, c: Spec, *args: Any) -> Result:
    *_, mode, reverse = args
    return Result((inputs.shape[0] + 1, *h.shape), inputs.dtype, mode=mode, reverse=reverse)


RECURRENCE = Fused(
    "recurrence",
    "inputs h c weight bias?",
    _infer_recurrence,
    _recurrence,
    saves="inputs h c weight bias",
)


@keeps_float32
def _advance(
    input_gates: Tensor, state: list[Tensor], weights: list[Any], mode: str, reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """One run: its outputs as (step, sequence, feature), and the state after it."""
    weight, bias, projection = weights
    args = input_gates, state[0], state[-1], weight, bias, mode, reverse
    steps = len(input_gates)
    if projection is None:
        result = apply(RECURRENCE, *args)
        outputs, cell = result.narrow(0, 0, steps), result.select(0, steps)
    else:
        rows, cell = _run_steps(*args, projection)
        outputs, result = (mp.stack(rows),) * 2
    if len(state) == 1:
        return outputs, [cell]
    return outputs, [result.select(0, 0 if reverse else steps - 1), cell]


def unroll(
    mode: str,
    input: Tensor,
    runs: list[Run],
    state: list[Tensor],
    weights: dict[str, Tensor],
    reverse: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """The output for each step, and each sequence's state after its last: `h`, and an LSTM's `c`.

    `input` is (step, sequence, feature), or packed: rows in order of time, longer sequences first.
    """
    input_gates = linear(input, weights["weight_ih"], weights.get("bias_ih"))
    dtype, wide = input_gates.dtype, widen(input_gates.dtype)
    recurrent: list[Any] = [weights.get(name) for name in ("weight_hh", "bias_hh", "weight_hr")]
    if wide is not dtype:
        input_gates, state = input_gates.to(wide), [part.to(wide) for part in state]
        recurrent = [tensor if tensor is None else tensor.to(wide) for tensor in recurrent]
    is_packed, pieces = input.ndim == 2, [input_gates]
    if len(runs) > 1:
        pieces = list(input_gates.split([n * batch if is_packed else n for n, batch in runs]))
    outputs, order = [], -1 if reverse else 1
    for piece, (steps, batch) in zip(pieces[::order], runs[::order], strict=True):
        gates = piece.unflatten(0, (steps, batch)) if is_packed else piece
        ragged = batch < len(state[0])
        before = [part[:batch] for part in state] if ragged else state
        hidden, after = _advance(gates, before, recurrent, mode, reverse)
        if ragged:
            after = [mp.cat([new, old[batch:]]) for new, old in zip(after, state, strict=True)]
        state = after
        outputs.append(hidden.flatten(0, 1) if is_packed else hidden)
    hidden = mp.cat(outputs[::order]) if len(outputs) > 1 else outputs[0]
    return (hidden, state) if wide is dtype else (hidden.to(dtype), [s.to(dtype) for s in state])
