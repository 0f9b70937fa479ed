"""Recurrent cells and the loops over time, written once for every kind of array.

A cell maps `wx` and `wh`, the projections of the input and of the last output, and `c` to the next
output and `c`, which is an LSTM's cell state, and the output of other cells. Its `vjp` maps those
arguments, then the gradients `dh` and `dc` of its results, to those of its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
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
    unstack: Primitive = list


def _lstm_gates(ops: Ops, wx: Array, wh: Array) -> Any:
    i, f, g, o = ops.split(wx + wh, 4)
    return ops.sigmoid(i), ops.sigmoid(f), ops.tanh(g), ops.sigmoid(o)


def _lstm(ops: Ops, wx: Array, wh: Array, c: Array) -> Any:
    i, f, g, o = _lstm_gates(ops, wx, wh)
    c = f * c + i * g
    return o * ops.tanh(c), c


def _lstm_vjp(ops: Ops, wx: Array, wh: Array, c: Array, dh: Array, dc: Array) -> Any:
    i, f, g, o = _lstm_gates(ops, wx, wh)
    tanh, dh = ops.tanh(f * c + i * g), dh * o
    dc = dc + dh * (1 - tanh * tanh)
    dg, dc = dc * i, dc * f
    parts = [dg * g * (1 - i), dc * c * (1 - f), dg * (1 - g * g), dh * tanh * (1 - o)]
    gates = ops.concatenate(parts, -1)
    return gates, gates, dc


def _gru_gates(ops: Ops, wx: Array, wh: Array) -> Any:
    wx, wh = ops.split(wx, 3), ops.split(wh, 3)
    r, z = ops.sigmoid(wx[0] + wh[0]), ops.sigmoid(wx[1] + wh[1])
    rh = r * wh[2]
    return r, z, rh, ops.tanh(wx[2] + rh)


def _gru(ops: Ops, wx: Array, wh: Array, h: Array) -> Any:
    _, z, _, n = _gru_gates(ops, wx, wh)
    return (n + z * (h - n),) * 2


def _gru_vjp(ops: Ops, wx: Array, wh: Array, h: Array, dh: Array, dc: Array) -> Any:
    r, z, rh, n = _gru_gates(ops, wx, wh)
    dh = dh + dc
    written = dh * (1 - z)
    dn = written * (1 - n * n)
    shared = [dn * rh * (1 - r), written * (h - n) * z]
    return *[ops.concatenate([*shared, last], -1) for last in (dn, dn * r)], dh * z


def _tanh(ops: Ops, wx: Array, wh: Array, c: Array) -> Any:
    return (ops.tanh(wx + wh),) * 2


def _tanh_vjp(ops: Ops, wx: Array, wh: Array, c: Array, dh: Array, dc: Array) -> Any:
    h = ops.tanh(wx + wh)
    return *((dh + dc) * (1 - h * h),) * 2, 0 * c


def _relu(ops: Ops, wx: Array, wh: Array, c: Array) -> Any:
    return (ops.relu(wx + wh),) * 2


def _relu_vjp(ops: Ops, wx: Array, wh: Array, c: Array, dh: Array, dc: Array) -> Any:
    return *((dh + dc) * (wx + wh > 0),) * 2, 0 * c


class Cell(NamedTuple):
    gates: int
    step: Primitive
    vjp: Primitive


CELLS = {
    "LSTM": Cell(4, _lstm, _lstm_vjp),
    "GRU": Cell(3, _gru, _gru_vjp),
    "RNN_TANH": Cell(1, _tanh, _tanh_vjp),
    "RNN_RELU": Cell(1, _relu, _relu_vjp),
}


class Loops:
    """A backend's primitives for a cell over time. `bound` gives a formula its first argument."""

    def __init__(self, ops: Ops, bound: Callable[[Primitive], Primitive]) -> None:
        self.ops, self.bound = ops, bound

    def recurrence(self, inputs: Array, h: Array, c: Array, *args: Any) -> Any:
        """The output of each step and then the last `c`. For the backward pass, in the order of
        the steps, the `wh` that each was given, and then its `h` and `c`."""
        weight, bias, mode, reverse = args
        step, weight, ops = self.bound(CELLS[mode].step), weight.T, self.ops
        order, whs, hs, cs = -1 if reverse else 1, [], [h], [c]
        for wx in ops.unstack(inputs)[::order]:
            whs.append(h @ weight if bias is None else ops.addmm(bias, h, weight))
            h, c = step(wx, whs[-1], c)
            hs.append(h)
            cs.append(c)
        return ops.stack([*hs[1:][::order], c]), ops.stack(whs), ops.stack(hs[:-1] + cs[:-1])

    def recurrence_backward(
        self, gradient: Array, wanted: tuple[bool, ...], results: list[Array], *args: Any
    ) -> tuple[Array, ...]:
        inputs, _, _, weight, _, mode, reverse = args
        vjp, ops, order = self.bound(CELLS[mode].vjp), self.ops, -1 if reverse else 1
        (_, whs, states), count, (*dhs, dc) = results, len(inputs), ops.unstack(gradient)
        wxs, whs, cs = map(ops.unstack, (inputs, whs, states[count:]))
        steps = zip(wxs[::order], whs, cs, dhs[::order], strict=True)
        dwxs: list[Array] = []
        dwhs: list[Array] = []
        for wx, wh, c, dh in reversed(list(steps)):
            dwx, dwh, dc = vjp(wx, wh, c, ops.addmm(dh, dwhs[-1], weight) if dwhs else dh, dc)
            dwxs.append(dwx)
            dwhs.append(dwh)
        dwx = ops.stack(dwxs[::-order])
        rows = (ops.stack(dwhs[::-1]) if mode == "GRU" or reverse else dwx).reshape(-1, len(weight))
        parts: tuple[Callable[[], Array], ...] = (
            lambda: dwx,
            lambda: dwh @ weight,
            lambda: dc,
            lambda: rows.T @ states[:count].reshape(len(rows), -1),
            lambda: rows.sum(0),
        )
        return tuple([part() for part in compress(parts, wanted)])
