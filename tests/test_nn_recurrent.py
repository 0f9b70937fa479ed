"""Recurrent layers and packed sequences, against PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.nn.modules._unroll import MAX_STEPS
from mpsarray.nn.utils import rnn
from tests.torch_twin import assert_same, check_error, check_function, check_layer, randn, twins

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:LSTM with projections"),
]
X = randn(5, 3, 2)
KINDS = {
    "LSTM": ("LSTM", {}),
    "projected": ("LSTM", {"proj_size": 3}),
    "GRU": ("GRU", {}),
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
}


def builder(kind, suffix="", **settings):
    name, own = KINDS[kind]
    return lambda nn: getattr(nn, name + suffix)(2, 4, **own, **settings)


def state(kind, *outer):
    output = randn(*outer, 3 if kind == "projected" else 4, seed=1)
    return (output, randn(*outer, 4, seed=2)) if KINDS[kind][0] == "LSTM" else output


def utils(F):
    return rnn if F is mp.nn.functional else torch.nn.utils.rnn


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("settings", "input", "outer"),
    [
        ({"num_layers": 2, "bidirectional": True}, X, (4, 3)),
        ({"bias": False, "batch_first": True}, X, (1, 5)),
        ({"bidirectional": True, "batch_first": True}, X[:, 0], (2,)),
        ({"bidirectional": True}, X[:1], None),
        ({}, X[:, :0], None),
    ],
)
def test_layers(kind, settings, input, outer):
    check_layer(builder(kind, **settings), input, outer and state(kind, *outer), modes=(True,))


@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives(kind):
    build = builder(kind, bidirectional=True)
    check_layer(build, X[:2], state(kind, 2, 3), second=True, modes=(True,))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_sequence_longer_than_one_run(kind):
    check_layer(builder(kind, bidirectional=True), randn(MAX_STEPS + 3, 2, 2), modes=(True,))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "tanh", "relu"])
def test_cells(kind):
    check_layer(builder(kind, "Cell"), X[0], state(kind, 3), second=True, modes=(True,))
    check_layer(builder(kind, "Cell", bias=False), X[0, 0], state(kind), modes=(True,))
    check_layer(builder(kind, "Cell"), 200 * X[0], modes=(True,), tol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lengths", [[5, 2, 1], [2, 4, 3]])
def test_packed_input(kind, lengths):
    def build(nn):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = builder(kind, bidirectional=True, batch_first=True)(nn)

            def forward(self, x, hx):
                packed = nn.utils.rnn.pack_padded_sequence(x, lengths, False, lengths[0] == 5)
                output, final = self.layers(packed, hx)
                return nn.utils.rnn.pad_packed_sequence(output), final

        return Model()

    check_layer(build, X, state(kind, 2, 3), modes=(True,))


@pytest.mark.parametrize(
    ("dtype", "tol"), [("float64", 1e-12), ("float16", 4e-3), ("bfloat16", 3e-2)]
)
def test_other_precisions(dtype, tol):
    ours, theirs = twins(builder("LSTM"))
    x = mp.tensor(X).to(getattr(mp, dtype))
    output, (_, cell) = ours.to(x.dtype)(x)
    expected, _ = theirs.double()(torch.tensor(X).double())
    output.sum().backward()
    expected.sum().backward()
    assert output.dtype is cell.dtype is ours.weight_hh_l0.grad.dtype is x.dtype
    gradients = ours.weight_hh_l0.grad.double(), theirs.weight_hh_l0.grad
    assert_same([output.double(), gradients[0]], [expected, gradients[1]], tol)


def test_dropout_acts_between_layers_in_training():
    ours, theirs = check_layer(builder("GRU", num_layers=2, dropout=1.0), X)
    assert_same(ours.all_weights, theirs.all_weights)
    with pytest.warns(UserWarning, match="num_layers"):
        mp.nn.LSTM(2, 4, dropout=0.5).flatten_parameters()


def test_writing_to_an_output_leaves_the_state_and_gradients_right():
    def observe(layer, lib):
        output, hidden = layer(lib.tensor(X))
        output.relu_()
        (output.sum() + hidden.sum()).backward()
        return output, hidden.detach_(), layer.weight_hh_l0.grad

    assert_same(*map(observe, twins(builder("GRU")), (mp, torch)))


def test_the_parts_of_a_cell_state_are_tensors_of_their_own():
    def observe(cell, lib):
        output, carry = cell(lib.tensor(X[0]))
        loss = carry.square().sum()
        output.detach_().zero_()
        loss.backward()
        return carry, cell.weight_ih.grad

    assert_same(*map(observe, twins(builder("LSTM", "Cell")), (mp, torch)))


def test_compiled_steps_match_eager():
    layer, _ = twins(builder("LSTM", bidirectional=True))

    def step(x):
        output, _ = layer(x)
        return output, mp.autograd.grad(output.sin().sum(), list(layer.parameters()))

    compiled = mp.compile(step)
    for seed in range(4):
        x = mp.tensor(randn(5, 3, 2, seed=seed))
        mp.testing.assert_close(compiled(x), step(x))


def test_initial_weights_fill_their_range():
    mp.manual_seed(0)
    for layer in (mp.nn.LSTM(8, 100, proj_size=9), mp.nn.GRUCell(8, 100)):
        assert all(0.09 < p.abs().max() <= 0.1 for p in layer.parameters())


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda nn, x: nn.LSTM(2, 0), "hidden_size"),
        (lambda nn, x: nn.LSTM(2.0, 4), "2.0"),
        (lambda nn, x: nn.LSTM(2, 4, 0), "num_layers"),
        (lambda nn, x: nn.LSTM(2, 4, 2, 0.5), "bias"),
        (lambda nn, x: nn.LSTM(2, 4, 2, dropout=1.5), "1.5"),
        (lambda nn, x: nn.LSTM(2, 4, proj_size=4), "proj_size"),
        (lambda nn, x: nn.GRU(2, 4, proj_size=1), "proj_size"),
        (lambda nn, x: nn.RNN(2, 4, nonlinearity="elu"), "elu"),
        (lambda nn, x: nn.RNNBase("other", 2, 4), "other"),
        (lambda nn, x: nn.GRU(3, 4)(x), "3 features"),
        (lambda nn, x: nn.GRU(2, 4)(x[None]), r"\(1, 5, 3, 2\)"),
        (lambda nn, x: nn.GRU(2, 4)(x[:0]), "one step"),
        (lambda nn, x: nn.GRU(2, 4)(x.double()), "float64"),
        (lambda nn, x: nn.GRU(2, 2)(x, x[:1].double()), "float64"),
        (lambda nn, x: nn.GRU(2, 2)(x, x[:1, :1]), r"\(1, 1, 2\)"),
        (lambda nn, x: nn.GRU(2, 2)(x[:, 0], x[:1, :1]), r"\(1, 1, 2\)"),
        (lambda nn, x: nn.LSTM(2, 2)(x, (x[:1], x[:2])), r"\(2, 3, 2\)"),
        (lambda nn, x: nn.RNNCell(2, 4, nonlinearity="elu")(x[0]), "elu"),
        (lambda nn, x: nn.GRUCell(2, 4)(x), r"\(5, 3, 2\)"),
        (lambda nn, x: nn.GRUCell(2, 4)(x[0].double()), "float64"),
        (lambda nn, x: nn.GRUCell(2, 2)(x[0], x[0, :1]), r"\(1, 2\)"),
        (lambda nn, x: nn.LSTMCell(2, 2)(x[0], (x[0],)), "state"),
        (lambda nn, x: nn.utils.rnn.pad_sequence([]), "at least one"),
        (lambda nn, x: nn.utils.rnn.pad_sequence([x, x[:, :2]]), r"\(5, 2, 2\)"),
        (lambda nn, x: nn.utils.rnn.pad_sequence([x], padding_side="up"), "up"),
        (lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [1, 2, 3]), "enforce_sorted"),
        (lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [2, 1, 0]), "from 1 to 5"),
        (lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [2, 1]), "3 lengths"),
        (lambda nn, x: nn.utils.rnn.pack_padded_sequence(x[:0], [1, 1, 1]), "cannot pack"),
        (
            lambda nn, x: nn.utils.rnn.pad_packed_sequence(
                nn.utils.rnn.pack_sequence([x]), total_length=4
            ),
            "5 steps",
        ),
    ],
)
def test_refusals(call, match):
    check_error(call, X, match=match, namespace="nn")


def test_lengths_and_batch_sizes_must_describe_the_data():
    with pytest.raises(RuntimeError, match="from 1 to 5"):
        rnn.pack_padded_sequence(mp.tensor(X), [6, 1, 1])
    for sizes in ([2, 2], [1, 2], [3, 0]):
        packed = rnn.PackedSequence(mp.tensor(X[0]), mp.tensor(sizes))
        for call in (rnn.pad_packed_sequence, mp.nn.GRU(2, 4)):
            with pytest.raises(RuntimeError, match="3 rows"):
                call(packed)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pad_sequence(batch_first, side):
    def call(F, parts):
        return utils(F).pad_sequence(parts, batch_first, -1.0, side)

    check_function(call, [randn(2, 3), randn(0, 3), randn(4, 3)], second=True)
    check_function(call, [np.arange(3), np.arange(5)])
    check_function(call, [np.ones(2, bool), np.zeros(1, bool)])
    check_function(call, [randn(0), randn(0)])


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_back(batch_first):
    def call(F, x, lengths, parts):
        packed = utils(F).pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)
        listed = utils(F).pack_sequence(parts, enforce_sorted=False)
        padded = utils(F).pad_packed_sequence(packed, batch_first, 7.0, total_length=6)
        return packed, padded, listed, utils(F).unpack_sequence(listed)

    parts = [randn(1, 2), randn(3, 2), randn(2, 2)]
    check_function(call, randn(4, 4, 2), np.array([2, 3, 1, 3]), parts)


def test_a_packed_sequence_converts_and_copies():
    packed = rnn.pack_sequence([mp.ones(1), mp.zeros(3), mp.ones(2)], enforce_sorted=False)
    assert packed.float() is packed
    assert packed.double().data.dtype is mp.float64
    assert packed.cpu().sorted_indices.device == packed.batch_sizes.device == mp.device("cpu")
    rebuilt = rnn.PackedSequence(*packed[:3])
    for other in (rebuilt, copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))):
        assert type(other) is rnn.PackedSequence
        mp.testing.assert_close(other, packed)
