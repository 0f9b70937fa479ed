"""Recurrent cells and the loops over time, written once for every kind of array.

A cell maps `fed` and `echo`, the projections of the input and of the last output, and a `carry`
to the next output and carry. The carry is an LSTM's cell state, and the output of other cells.
Its slope maps those arguments, then the gradients of its results, to those of its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from mpsarray.backends.protocol import Array, Primitive


class Ops(NamedTuple):
    """What cells need of an array library, besides its operators."""

    sigmoid: Primitive
    tanh: Primitive
    relu: Primitive
    split: Callable[[Array, int], Any]
    """Equal parts of the last dimension."""
    concatenate: Primitive
    stack: Primitive
    addmm: Primitive


def _gates(ops: Ops, fed: Array, echo: Array) -> Any:
    write, keep, news, read = ops.split(fed + echo, 4)
    return ops.sigmoid(write), ops.sigmoid(keep), ops.tanh(news), ops.sigmoid(read)


def _lstm(ops: Ops, fed: Array, echo: Array, carry: Array) -> Any:
    write, keep, news, read = _gates(ops, fed, echo)
    carry = keep * carry + write * news
    return read * ops.tanh(carry), carry


def _lstm_slope(ops: Ops, fed: Array, echo: Array, carry: Array, g: Array, of_carry: Array) -> Any:
    write, keep, news, read = _gates(ops, fed, echo)
    shown = ops.tanh(keep * carry + write * news)
    g = g * read
    of_carry = of_carry + g * (1 - shown * shown)
    written, kept = of_carry * write, of_carry * keep
    parts = written * news * (1 - write), kept * carry * (1 - keep), written * (1 - news * news)
    slope = ops.concatenate([*parts, g * shown * (1 - read)], -1)
    return slope, slope, kept


def _gru_gates(ops: Ops, fed: Array, echo: Array) -> Any:
    fed, echo = ops.split(fed, 3), ops.split(echo, 3)
    reset, keep = ops.sigmoid(fed[0] + echo[0]), ops.sigmoid(fed[1] + echo[1])
    recalled = reset * echo[2]
    return reset, keep, recalled, ops.tanh(fed[2] + recalled)


def _gru(ops: Ops, fed: Array, echo: Array, carry: Array) -> Any:
    _, keep, _, news = _gru_gates(ops, fed, echo)
    return (news + keep * (carry - news),) * 2


def _gru_slope(ops: Ops, fed: Array, echo: Array, carry: Array, g: Array, of_carry: Array) -> Any:
    reset, keep, recalled, news = _gru_gates(ops, fed, echo)
    g = g + of_carry
    written = g * (1 - keep)
    of_news = written * (1 - news * news)
    shared = [of_news * recalled * (1 - reset), written * (carry - news) * keep]
    of_fed, of_echo = [ops.concatenate([*shared, last], -1) for last in (of_news, of_news * reset)]
    return of_fed, of_echo, g * keep


def _tanh(ops: Ops, fed: Array, echo: Array, carry: Array) -> Any:
    return (ops.tanh(fed + echo),) * 2


def _tanh_slope(ops: Ops, fed: Array, echo: Array, carry: Array, g: Array, of_carry: Array) -> Any:
    output = ops.tanh(fed + echo)
    slope = (g + of_carry) * (1 - output * output)
    return slope, slope, 0 * carry


def _relu(ops: Ops, fed: Array, echo: Array, carry: Array) -> Any:
    return (ops.relu(fed + echo),) * 2


def _relu_slope(ops: Ops, fed: Array, echo: Array, carry: Array, g: Array, of_carry: Array) -> Any:
    slope = (g + of_carry) * (fed + echo > 0)
    return slope, slope, 0 * carry


class Cell(NamedTuple):
    gates: int
    step: Primitive
    slope: Primitive


CELLS = {
    "LSTM": Cell(4, _lstm, _lstm_slope),
    "GRU": Cell(3, _gru, _gru_slope),
    "RNN_TANH": Cell(1, _tanh, _tanh_slope),
    "RNN_RELU": Cell(1, _relu, _relu_slope),
}


class Loops:
    """A backend's primitives for a cell over time. `bound` gives a formula its first argument."""

    def __init__(self, ops: Ops, bound: Callable[[Primitive], Primitive]) -> None:
        self.ops, self.bound = ops, bound

    def recurrence(self, fed: Array, output: Array, carry: Array, *args: Any) -> Any:
        """The output of each step and then the last carry, and for the backward pass, in the order
        of the steps, the echoes and carries that they were given."""
        weight, bias, mode, reverse = args
        step, weight, ops = self.bound(CELLS[mode].step), weight.T, self.ops
        outputs, echoes, carries = [], [], []
        for time in range(len(fed))[:: -1 if reverse else 1]:
            echoes.append(output @ weight if bias is None else ops.addmm(bias, output, weight))
            carries.append(carry)
            output, carry = step(fed[time], echoes[-1], carry)
            outputs.append(output)
        outputs = outputs[::-1] if reverse else outputs
        return ops.stack([*outputs, carry]), ops.stack(echoes), ops.stack(carries)

    def recurrence_backward(
        self, gradient: Array, wanted: tuple[bool, ...], results: list[Array], *args: Any
    ) -> tuple[Array, ...]:
        fed, first, _, weight, _, mode, reverse = args
        (outputs, echoes, carries), count = results, len(fed)
        slope, ops, order = self.bound(CELLS[mode].slope), self.ops, -1 if reverse else 1
        of_feds: list[Array] = []
        of_echoes: list[Array] = []
        of_carry = gradient[count]
        for turn, time in reversed(list(enumerate(range(count)[::order]))):
            g = ops.addmm(gradient[time], of_echoes[-1], weight) if of_echoes else gradient[time]
            of_fed, of_echo, of_carry = slope(fed[time], echoes[turn], carries[turn], g, of_carry)
            of_feds.append(of_fed)
            of_echoes.append(of_echo)
        of_fed = ops.stack(of_feds[::-order])
        rows = (ops.stack(of_echoes[::-order]) if mode == "GRU" else of_fed).reshape(
            -1, len(weight)
        )
        past = [outputs[1:count], first[None]] if reverse else [first[None], outputs[: count - 1]]
        parts: tuple[Callable[[], Array], ...] = (
            lambda: of_fed,
            lambda: of_echo @ weight,
            lambda: of_carry,
            lambda: rows.T @ ops.concatenate(past).reshape(len(rows), -1),
            lambda: rows.sum(0),
        )
        return tuple([part() for part, is_wanted in zip(parts, wanted, strict=False) if is_wanted])
