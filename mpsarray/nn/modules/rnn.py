"""Recurrent layers and their cells."""

from __future__ import annotations

import numbers
import warnings
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.cells import CELLS
from mpsarray.core import autocast
from mpsarray.core.graph import own
from mpsarray.core.storage import expect
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.modules._unroll import Run, runs_of, unroll
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter
from mpsarray.nn.utils.rnn import PackedSequence, sizes_of

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_NONLINEARITIES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


class _Recurrent(Module):
    """The weights, checks and repr that layers and cells share."""

    mode: str
    _SHOWN: tuple[tuple[str, object], ...]
    """The settings that the repr names when they differ from these defaults."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._kinds = ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * bool(bias)
        self._kinds += ["weight_hr"] * bool(proj_size)
        self._output_size = proj_size or hidden_size

    def _add_weights(self, suffix: str, gates: int, inputs: int, device: Any, dtype: Any) -> None:
        rows, outputs = gates * self.hidden_size, self._output_size
        matrices = {"ih": (rows, inputs), "hh": (rows, outputs), "hr": (outputs, self.hidden_size)}
        for kind in self._kinds:
            shape = (rows,) if kind.startswith("bias") else matrices[kind[-2:]]
            setattr(self, kind + suffix, Parameter(mp.empty(shape, device=device, dtype=dtype)))

    def _weights(self, suffix: str) -> dict[str, Tensor]:
        return {kind: getattr(self, kind + suffix) for kind in self._kinds}

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within `1 / sqrt(hidden_size)` of zero."""
        bound = self.hidden_size**-0.5 if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _state(self, input: Tensor, hx: Any, outer: tuple[int, ...]) -> list[Tensor]:
        """Check `input` and `hx`, and give the parts of the state, of shape `outer` and a width."""
        name, widths = type(self).__name__, [self._output_size]
        widths += [self.hidden_size] * (self.mode == "LSTM")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: expected {self.input_size} features, got shape {tuple(input.shape)}"
            )
        if hx is None:
            return [input.new_zeros((*outer, width)) for width in widths]
        state = [expect(name, part) for part in (hx if self.mode == "LSTM" else [hx])]
        given = [tuple(part.shape) for part in state]
        if given != (expected := [(*outer, width) for width in widths]):
            is_misshapen = len(outer) < 2 and any(len(shape) not in (1, 2) for shape in given)
            error = ValueError if is_misshapen and name.endswith("Cell") else RuntimeError
            raise error(f"{name}: expected a state of shapes {expected}, got {given}")
        for part in state:
            if part.dtype is not input.dtype and autocast.state.low is None:
                raise RuntimeError(f"{name}: the input is {input.dtype}, but hx is {part.dtype}")
        return state

    def extra_repr(self) -> str:
        settings = [(name, getattr(self, name, default), default) for name, default in self._SHOWN]
        changed = [f", {name}={value}" for name, value, default in settings if value != default]
        return f"{self.input_size}, {self.hidden_size}{''.join(changed)}"


def _check_settings(name: str, settings: dict[str, Any]) -> None:
    for key in ("input_size", "hidden_size", "num_layers", "bias", "batch_first"):
        value, kind = settings[key], bool if key in ("bias", "batch_first") else numbers.Integral
        if not isinstance(value, kind):
            raise TypeError(f"{name}: {key} must be {kind.__name__.lower()}, got {value!r}")
        if kind is not bool and value <= 0:
            raise ValueError(f"{name}: {key} must be positive, got {value}")
    mode, dropout, projected = settings["mode"], settings["dropout"], settings["proj_size"]
    if mode not in CELLS:
        raise ValueError(f"{name}: mode must be one of {list(CELLS)}, got {mode!r}")
    if (
        isinstance(dropout, bool)
        or not isinstance(dropout, numbers.Real)
        or not 0 <= float(dropout) <= 1
    ):
        raise ValueError(f"{name}: dropout must be a number between 0 and 1, got {dropout!r}")
    if not 0 <= projected < settings["hidden_size"] or (projected and mode != "LSTM"):
        raise ValueError(
            f"{name}: proj_size must be 0, or for an LSTM less than hidden_size "
            f"({settings['hidden_size']}), got {projected}"
        )
    if dropout and settings["num_layers"] == 1:
        warnings.warn(f"{name}: dropout acts between layers, but num_layers is 1", stacklevel=4)


class RNNBase(_Recurrent):
    """A stack of recurrent layers, each of which may also read its input from the end."""

    _SHOWN = (
        ("proj_size", 0),
        ("num_layers", 1),
        ("bias", True),
        ("batch_first", False),
        ("dropout", 0),
        ("bidirectional", False),
    )

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        _check_settings(type(self).__name__, locals())
        super().__init__(input_size, hidden_size, bias, proj_size)
        self.mode, self.num_layers, self.batch_first = mode, num_layers, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        directions = ["", "_reverse"] if bidirectional else [""]
        self._suffixes = [f"_l{layer}{way}" for layer in range(num_layers) for way in directions]
        for index, suffix in enumerate(self._suffixes):
            inputs = input_size if index < len(directions) else len(directions) * self._output_size
            self._add_weights(suffix, CELLS[mode].gates, inputs, device, dtype)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights and biases of each layer and direction."""
        return [list(self._weights(suffix).values()) for suffix in self._suffixes]

    def flatten_parameters(self) -> None:
        """Do nothing: no backend needs the weights in one block of memory."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's last state.

        `input` is a `PackedSequence`, or of shape (step, sequence, feature), with the first two
        exchanged if `batch_first`, or (step, feature). A state is (layer and direction, sequence,
        feature), and an LSTM's is a pair of those: its output and its cell.
        """
        name, count = type(self).__name__, len(self._suffixes)
        if isinstance(input, PackedSequence):
            sizes = sizes_of(name, input)
            if input.data.ndim != 2:
                raise RuntimeError(
                    f"{name}: packed data must be 2-D, got {tuple(input.data.shape)}"
                )
            state = self._state(input.data, hx, (count, sizes[0]))
            if hx is not None and input.sorted_indices is not None:
                state = [part.index_select(1, input.sorted_indices) for part in state]
            rows, state = self._layers(input.data, sizes, state)
            if input.unsorted_indices is not None:
                state = [part.index_select(1, input.unsorted_indices) for part in state]
            return input._replace(data=rows), tuple(state) if len(state) > 1 else state[0]
        if expect(name, input).ndim not in (2, 3):
            raise ValueError(f"{name}: expected 2 or 3 dimensions, got shape {tuple(input.shape)}")
        swapped = self.batch_first and input.ndim == 3
        steps, *batch, _ = (ordered := input.transpose(0, 1) if swapped else input).shape
        if not steps:
            raise RuntimeError(
                f"{name}: expected at least one step, got shape {tuple(input.shape)}"
            )
        state = self._state(input, hx, (count, *batch))
        if not batch:
            ordered, state = ordered[:, None], [part[:, None] for part in state]
        output, state = self._layers(ordered, (batch or [1]) * steps, state)
        if not batch:
            output, state = output[:, 0], [part[:, 0] for part in state]
        output = own(output)
        output = output.transpose(0, 1) if swapped else output
        return output, tuple(state) if len(state) > 1 else state[0]

    def _layers(
        self, rows: Tensor, sizes: list[int], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        if rows.dtype is not self.weight_ih_l0.dtype and autocast.state.low is None:
            raise ValueError(
                f"{type(self).__name__}: the input is {rows.dtype}, but the weights are "
                f"{self.weight_ih_l0.dtype}. Convert one of them with .to()."
            )
        runs, directions, finals = runs_of(sizes), 2 if self.bidirectional else 1, []
        for first in range(0, len(self._suffixes), directions):
            rows, outputs = F.dropout(rows, self.dropout, self.training) if first else rows, []
            for index in range(first, first + directions):
                initial, weights = (
                    [part.select(0, index) for part in state],
                    self._weights(self._suffixes[index]),
                )
                output, final = unroll(self.mode, rows, runs, initial, weights, index > first)
                outputs.append(output)
                finals.append(final)
            rows = mp.cat(outputs, -1) if self.bidirectional else outputs[0]
        return rows, [mp.stack(parts) for parts in zip(*finals, strict=True)]


class RNN(RNNBase):
    """Elman recurrent network. At each step, `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`.

    Args:
        nonlinearity: "tanh" or "relu".
        num_layers, batch_first, dropout, bidirectional: As in `LSTM`.

    Shape: `(L, N, input_size)` and optionally `h` in, `(L, N, D * hidden_size)` and `h` out.
    `h` is `(D * num_layers, N, hidden_size)`, and `D` is 2 if bidirectional, else 1.

    >>> output, h = mp.nn.RNN(3, 4)(mp.zeros(7, 5, 3))
    >>> tuple(output.shape), tuple(h.shape)
    ((7, 5, 4), (1, 5, 4))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise ValueError(f"RNN: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(_NONLINEARITIES[nonlinearity], *settings, 0, device, dtype)
        self.nonlinearity = nonlinearity


class _GatedRNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(self.mode, *settings, proj_size, device, dtype)


class LSTM(_GatedRNN):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997): `LSTMCell` over a sequence.

    Args:
        input_size, hidden_size: The features of the input, and of the states `h` and `c`.
        num_layers, dropout: How many layers are stacked, and the dropout between them.
        batch_first: Input and output are `(N, L, features)`. The states keep their shape.
        bidirectional: Also read the sequence backward, which makes `D` 2 instead of 1.
        proj_size: If not 0, `h` and the output are projected to this size.

    Shape: `(L, N, input_size)` and optionally `(h, c)` in, `(L, N, D * hidden_size)` and `(h, c)`
    out. Each state is `(D * num_layers, N, hidden_size)`, and starts as zeros by default.

    >>> output, (h, c) = mp.nn.LSTM(3, 4, num_layers=2)(mp.zeros(7, 5, 3))
    >>> tuple(output.shape), tuple(c.shape)
    ((7, 5, 4), (2, 5, 4))
    """

    mode = "LSTM"


class GRU(_GatedRNN):
    """Gated recurrent unit (Cho et al., 2014). At each step, `h = (1 - z) * n + z * h`.

    The gates `r` and `z` are sigmoids of projections of `x` and `h`, and
    `n = tanh(W_in x + b_in + r * (W_hn h + b_hn))`.

    Args:
        num_layers, batch_first, dropout, bidirectional: As in `LSTM`.

    Shape: `(L, N, input_size)` and optionally `h` in, `(L, N, D * hidden_size)` and `h` out.
    `h` is `(D * num_layers, N, hidden_size)`, and `D` is 2 if bidirectional, else 1.

    >>> output, h = mp.nn.GRU(3, 4, batch_first=True, bidirectional=True)(mp.zeros(5, 7, 3))
    >>> tuple(output.shape), tuple(h.shape)
    ((5, 7, 8), (2, 5, 4))
    """

    mode = "GRU"


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer, with `num_chunks` gates."""

    _SHOWN = (("bias", True), ("nonlinearity", "tanh"))

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", num_chunks, input_size, device, dtype)
        for name in () if bias else ("bias_ih", "bias_hh"):
            self.register_parameter(name, None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, given an input of shape (sequence, feature) or (feature,)."""
        name = type(self).__name__
        if expect(name, input).ndim not in (1, 2):
            raise ValueError(f"{name}: expected 1 or 2 dimensions, got shape {tuple(input.shape)}")
        state, batched = self._state(input, hx, tuple(input.shape)[:-1]), input.ndim == 2
        if not batched:
            input, state = input[None], [part[None] for part in state]
        _, state = unroll(self.mode, input, [Run(1, len(input))], state, self._weights(""))
        # The parts are views of one result, but people change and detach them in place.
        state = [(part if batched else part[0])._dense_clone() for part in state]
        return tuple(state) if len(state) > 1 else state[0]


class RNNCell(RNNCellBase):
    """One step of `RNN`: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or the same with `relu`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise RuntimeError(
                f"RNNCell: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}"
            )
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity, self.mode = nonlinearity, _NONLINEARITIES[nonlinearity]


class _GatedCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, CELLS[self.mode].gates, device, dtype)


class LSTMCell(_GatedCell):
    """One LSTM step: `c = sigmoid(f) * c + sigmoid(i) * tanh(g)`, `h = sigmoid(o) * tanh(c)`.

    The gates `i, f, g, o` are the four chunks of `W_ih x + b_ih + W_hh h + b_hh`.

    Args:
        input_size, hidden_size: The features of the input, and of the states `h` and `c`.

    Shape: `(N, input_size)` and optionally `(h, c)` in, `(h, c)` out, each `(N, hidden_size)`.

    >>> h, c = mp.nn.LSTMCell(3, 4)(mp.zeros(5, 3))
    >>> h.shape
    mpsarray.Size([5, 4])
    """

    mode = "LSTM"


class GRUCell(_GatedCell):
    """One step of `GRU`. Its weights stack the reset, update and new gates."""

    mode = "GRU"
