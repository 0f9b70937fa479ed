"""Activations, dense layers, embeddings and dropout, against PyTorch."""

import inspect

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray import nn
from mpsarray.nn import functional as F
from tests.torch_twin import assert_same, check_error, check_function, check_layer, randn

pytestmark = pytest.mark.usefixtures("backend")

KINKS = np.float32([[-30, -6, -3, -1, -0.5, 0], [0.5, 1, 3, 6, 19, 30]])
X = np.concatenate([KINKS, 2 * randn(2, 6)])
IN_PLACE = [
    *["CELU", "ELU", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU"],
    *["Mish", "ReLU", "ReLU6", "SELU", "SiLU"],
]
ELEMENTWISE = [
    *[(name,) for name in IN_PLACE],
    *[(name,) for name in ("GELU", "Hardshrink", "LogSigmoid", "Sigmoid", "Softplus")],
    *[(name,) for name in ("Softshrink", "Softsign", "Tanh", "Tanhshrink", "PReLU")],
    *[("CELU", 0.5), ("ELU", 2), ("GELU", "tanh"), ("Hardtanh", -3, 0.5), ("LeakyReLU", -2.0)],
    *[("Softplus", 2, 1), ("Threshold", 1, -7.0)],
]
OTHERS = [
    *[("GLU",), ("GLU", 0), ("LogSoftmax", 1), ("Softmax", 0), ("Softmin", -1), ("PReLU", 6)],
    *[("Flatten", 0), ("Unflatten", 1, (2, -1)), ("Identity", "unused"), ("Dropout", 0.0)],
]
TOKENS = np.array([[1, 4, 1], [0, 2, 1]])


def builder(name, *args, **kwargs):
    return lambda nn: getattr(nn, name)(*args, **kwargs)


@pytest.mark.parametrize("case", ELEMENTWISE + OTHERS, ids=str)
def test_an_activation_matches_with_its_kinks_and_first_gradient(case):
    ours, theirs = check_layer(builder(*case), X, modes=[True])
    public = {name: value for name, value in vars(theirs).items() if name[0] != "_"}
    assert {name: getattr(ours, name) for name in public} == public


@pytest.mark.parametrize("case", [c for c in ELEMENTWISE if c != ("Hardsigmoid",)], ids=str)
def test_second_derivatives_of_activations(case):
    check_layer(builder(*case), 2 * randn(3, 4), second=True, modes=[True])


@pytest.mark.parametrize("case", ELEMENTWISE, ids=str)
def test_activations_in_each_precision_and_size(case):
    """Sizes from 0-d to those that NumPy takes in blocks."""
    values = np.linspace(-12, 12, 70001)
    for dtype, tol in (
        ("float64", 1e-12),
        ("float32", 2e-6),
        ("float16", 2e-3),
        ("bfloat16", 2e-2),
    ):
        ours = builder(*case)(nn).to(getattr(mp, dtype))
        theirs = builder(*case)(torch.nn).double()
        if case == ("Hardsigmoid",):  # PyTorch's slope is float32's 1/6 in every dtype.
            tol = max(tol, 1e-8)
        for part in (values if dtype == "float32" else values[::25], values[30000], values[:0]):
            x = mp.tensor(part).to(getattr(mp, dtype)).requires_grad_()
            exact = torch.tensor(x.detach().double().numpy(), requires_grad=True)
            y, want = ours(x), theirs(exact)
            y.sum().backward(), want.sum().backward()
            assert y.dtype is x.grad.dtype is x.dtype
            for got, right in ((y, want), (x.grad, exact.grad)):
                np.testing.assert_allclose(got.detach().double(), right.detach(), tol, tol)


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_activation_in_place_writes_through_a_view(name):
    def call(F, x):
        lib = nn if isinstance(x, mp.Tensor) else torch.nn
        base = x * 1
        view = base[1:, ::2]
        layer = getattr(lib, name)(inplace=True)
        assert layer(view) is view
        return base, repr(layer)

    check_function(call, X)


@pytest.mark.parametrize("case", ELEMENTWISE, ids=str)
@pytest.mark.parametrize("dtype", [mp.float32, mp.float16, mp.bfloat16], ids=str)
def test_activations_pass_nan_on(case, dtype):
    assert builder(*case)(nn).to(dtype)(mp.full((2,), np.nan, dtype=dtype)).isnan().all()


def test_relu_keeps_infinity_and_nan_in_place_too():
    x = mp.tensor([-3.0, np.nan, 2.0, -np.inf, np.inf])
    np.testing.assert_array_equal(F.relu(x), [0, np.nan, 2, 0, np.inf])
    F.relu_(x)
    np.testing.assert_array_equal(x, [0, np.nan, 2, 0, np.inf])


def test_a_setting_is_read_at_each_call():
    layer = nn.LeakyReLU()
    layer.negative_slope = 0.5
    assert layer(input=mp.tensor([-2.0])).item() == -1


def test_softmax_without_a_dimension_warns_and_guesses_as_pytorch_does():
    for shape in [(3,), (2, 3), (2, 3, 2), (2, 3, 2, 2)]:
        with pytest.warns(UserWarning, match="mplicit dimension"):
            check_function(lambda F, x: F.log_softmax(x), randn(*shape))


def test_gumbel_softmax_draws_classes_by_their_probabilities():
    mp.manual_seed(0)
    logits = mp.tensor([0.1, 0.3, 0.6]).log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(4000, 3), tau=0.5, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    np.testing.assert_allclose(draws.detach().mean(0), [0.1, 0.3, 0.6], atol=0.03)
    draws[:, 0].sum().backward()
    assert logits.grad[0] > 0 > logits.grad[2]


@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 1, 4, 3), (0, 3), (1,) * 9 + (3,)], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_linear(shape, bias):
    check_layer(builder("Linear", 3, 2, bias), randn(*shape), second=True, modes=[True])


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 0), (2, 0), (2,)],
        [(2, 3), (0, 3), (0,)],
        [(2, 3), (3,)],
        [(2, 3), (4, 3), ()],
        [(2, 3), (4, 3), (2, 4)],
    ],
    ids=str,
)
def test_linear_of_unusual_shapes(shapes):
    check_function(lambda F, *args: F.linear(*args), *[randn(*shape) for shape in shapes])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex64, np.int64])
def test_linear_of_other_dtypes(dtype):
    args = [(3 * randn(*shape)).astype(dtype) for shape in [(5, 3), (2, 3), (2,)]]
    check_function(lambda F, *args: F.linear(*args), *args, tol=2e-3)


def test_linear_saves_only_what_its_gradients_need():
    layer = nn.Linear(2, 2)
    y = layer(mp.ones(1, 2))
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    y.mul_(2).sum().backward()
    assert layer.weight.grad.tolist() == [[2, 2], [2, 2]]


def test_a_gradient_of_a_bias_is_no_alias_of_the_seed():
    layer, seed = nn.Linear(2, 2), mp.ones(2)
    layer(mp.ones(2)).backward(seed)
    layer.bias.grad.zero_()
    assert seed.tolist() == [1, 1]


@pytest.mark.parametrize("batch", [(), (5,), (2, 3)], ids=str)
def test_bilinear(batch):
    check_layer(builder("Bilinear", 3, 4, 2), randn(*batch, 3), randn(*batch, 4), second=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"padding_idx": -4}, {"max_norm": 1.0, "norm_type": 1.0}, {"scale_grad_by_freq": True}],
    ids=str,
)
@pytest.mark.parametrize("tokens", [TOKENS, np.array(1, np.int32), TOKENS[:0]], ids=np.shape)
def test_embedding(settings, tokens):
    check_layer(builder("Embedding", 5, 3, **settings), tokens, second=True, modes=[True])


def test_embedding_sums_many_gradients_of_a_half_table_in_float32():
    table = nn.Embedding(2, 16, padding_idx=0, dtype=mp.bfloat16)
    assert not table.weight[0].any()
    table(mp.arange(4096) % 2).sum().backward()
    assert table.weight.grad[:, 0].tolist() == [0, 2048]


def test_a_pretrained_embedding_is_frozen_and_shares_its_matrix():
    matrix = mp.ones(3, 2)
    table = nn.Embedding.from_pretrained(matrix, padding_idx=1)
    matrix[1] = 5
    assert table(mp.tensor([1])).tolist() == [[5, 5]]
    assert not table.weight.requires_grad
    assert nn.Embedding.from_pretrained(matrix, False).weight.requires_grad


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x, y: F.normalize(x),
        lambda F, x, y: F.normalize(x, 1, (0, 1)),
        lambda F, x, y: F.cosine_similarity(x, y),
        lambda F, x, y: F.cosine_similarity(x[:, None], y[None], -1),
        lambda F, x, y: F.cosine_similarity(x, y[:, :1]),
        lambda F, x, y: F.pairwise_distance(x, y[0], 3.0, keepdim=True),
    ],
)
def test_distances(call):
    check_function(call, randn(3, 4), randn(3, 4, seed=1), second=True, tol=1e-4)


@pytest.mark.parametrize("name", ["CosineSimilarity", "PairwiseDistance"])
def test_distance_layers(name):
    check_layer(builder(name), randn(3, 4), randn(3, 4, seed=1))


def test_a_zero_vector_has_no_direction():
    zeros = mp.zeros(1, 3, dtype=mp.float16)
    assert F.cosine_similarity(zeros, zeros + 1).tolist() == [0]
    assert F.normalize(zeros.float()).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("args", [(TOKENS,), (TOKENS, 7), (np.array(2),), (TOKENS[:0], 2)], ids=len)
def test_one_hot(args):
    check_function(lambda F, *args: F.one_hot(*args), *args)


@pytest.mark.parametrize("dtype", [mp.float32, mp.float16, mp.float64], ids=str)
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_zeroes_its_share_and_its_gradient_follows(dtype, inplace):
    mp.manual_seed(0)
    x = mp.ones(101, 99, dtype=dtype, requires_grad=True)
    given = (x * 1).T
    y = nn.Dropout(0.75, inplace)(given)
    assert (y is given) == inplace and y.dtype is dtype
    assert set(y.flatten().tolist()) == {0, 4}
    assert abs((y == 0).float().mean().item() - 0.75) < 0.02
    (gradient,) = mp.autograd.grad(y, x, y, create_graph=True)
    assert mp.equal(gradient.T, 4 * y)
    assert mp.equal(mp.autograd.grad(gradient, x, mp.ones_like(x))[0], gradient)


def test_dropout_follows_the_seed_and_rests_in_eval():
    x, layer = mp.ones(200), nn.Dropout()
    mp.manual_seed(1)
    first, second = layer(x), layer(x)
    mp.manual_seed(1)
    assert mp.equal(layer(x), first) and not mp.equal(first, second)
    assert layer.eval()(x) is x
    assert not F.dropout(x, 1.0).any()
    assert F.dropout(mp.tensor(1.0)).item() in (0, 2)
    assert F.dropout(mp.ones((1,) * 10)).item() in (0, 2)


@pytest.mark.parametrize(
    ("rank", "shape", "apart"),
    [(1, (8, 8, 5), 2), (1, (64, 5), 1), (2, (8, 8, 3, 2), 2), (3, (64, 2, 2, 2), 1)],
)
def test_dropout_of_channels(rank, shape, apart):
    mp.manual_seed(0)
    layer = getattr(nn, f"Dropout{rank}d")()
    assert repr(layer) == repr(getattr(torch.nn, f"Dropout{rank}d")())
    channels = layer(mp.ones(shape)).flatten(apart).mean(-1)
    assert set(channels.flatten().tolist()) == {0, 2}
    assert (channels != channels[..., :1]).any() and (channels != channels[:1]).any()


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda F, x, i: F.linear(x, x.T), r"\(4, 6\).*\(6, 4\)"),
        (lambda F, x, i: F.linear(x, x.double()), "float64"),
        (lambda F, x, i: F.linear(x, x, x[0]), "6"),
        (lambda F, x, i: F.linear([1.0], x), "list"),
        (lambda F, x, i: F.bilinear(x, x, x[None]), r"\(1, 4, 6\)"),
        (lambda F, x, i: F.embedding(i, x), "token 4 .* 4 embeddings"),
        (lambda F, x, i: F.embedding(-i, x), "token -4"),
        (lambda F, x, i: F.embedding(x, x), "float32"),
        (lambda F, x, i: F.embedding(i, x[0]), r"\(6,\)"),
        (lambda F, x, i: F.embedding(i, x.T, 6), "padding_idx 6"),
        (lambda F, x, i: F.one_hot(i, 4), "label 4"),
        (lambda F, x, i: F.one_hot(-i), "label -4"),
        (lambda F, x, i: F.one_hot(i[:0]), "num_classes"),
        (lambda F, x, i: F.one_hot(x), "float32"),
        (lambda F, x, i: F.dropout(x, 1.5), "1.5"),
        (lambda F, x, i: F.dropout(i), "int64"),
        (lambda F, x, i: F.dropout1d(x[0]), r"\(6,\)"),
        (lambda F, x, i: F.gelu(x, approximate="fast"), "fast"),
        (lambda F, x, i: F.gelu(i), "int64"),
        (lambda F, x, i: F.elu(i), "int64"),
        (lambda F, x, i: F.leaky_relu(x, "0.1"), "str"),
        (lambda F, x, i: F.silu(x.requires_grad_(), inplace=True), "leaf"),
        (lambda F, x, i: F.hardtanh(x, 1, 0), "min_val 1"),
        (lambda F, x, i: F.glu(x[:3], 0), r"\(3, 6\)"),
        (lambda F, x, i: F.prelu(x, x[0, :2]), "6 channels"),
    ],
)
def test_bad_input(call, match):
    check_error(call, X, TOKENS, match=match)


@pytest.mark.parametrize(
    "case",
    [("Dropout", -1), ("Linear", -1, 2), ("Embedding", 2, 2, 2), ("ReLU", 1, 2), ("Threshold",)],
    ids=str,
)
def test_bad_settings(case):
    check_error(builder(*case), namespace="nn")


def test_sparse_gradients_are_refused():
    with pytest.raises(NotImplementedError, match="sparse"):
        nn.Embedding(2, 2, sparse=True)


@pytest.mark.parametrize("wrap", [lambda step: step, mp.compile], ids=["eager", "compiled"])
def test_a_small_model_trains_as_in_pytorch(wrap):
    def build(nn):
        layers = nn.Embedding(5, 4), nn.Flatten(), nn.Linear(12, 8), nn.GELU(), nn.Linear(8, 8)
        return nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Linear(8, 3))

    def step(lib, model):
        model.zero_grad()
        loss = lib.nn.CrossEntropyLoss()(model(lib.tensor(TOKENS)), lib.tensor([2, 0]))
        loss.backward()
        norm = lib.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for parameter in model.parameters():
            parameter.data -= 0.3 * parameter.grad
        return loss, norm, model.state_dict()

    ours, theirs = check_layer(build, TOKENS, modes=[True])
    our_step = wrap(step)
    for _ in range(4):
        assert_same(our_step(mp, ours), step(torch, theirs))


@pytest.mark.parametrize(
    "name", ["AvgPool2d", "CrossEntropyLoss", "ELU", "Fold", "MaxPool2d", "UpsamplingNearest2d"]
)
def test_a_layers_signature_names_its_settings(name):
    ours, theirs = [inspect.signature(getattr(lib, name)).parameters for lib in (nn, torch.nn)]
    assert [(n, p.default) for n, p in ours.items()] == [(n, p.default) for n, p in theirs.items()]


def test_a_layers_settings_are_not_those_of_its_calls():
    assert "alpha" not in inspect.signature(nn.ELU()).parameters


def test_dropout_takes_a_probability_of_a_half_type():
    assert F.dropout(mp.ones(99), np.float16(0.5)).unique().tolist() == [0, 2]


def test_every_constructor_takes_pytorchs_arguments():
    def arguments(method):
        parameters = inspect.signature(method).parameters.values()
        return [
            (p.name, p.default)
            for p in parameters
            if not callable(p.default) or p.default is p.empty
        ]

    hidden = {"RNN", "LSTM", "GRU", "Hardtanh"}  # PyTorch's have *args, or deprecated ones.
    hidden |= {"QuantizedEmbedding", "QuantizedLinear"}  # PyTorch has none.
    for name, layer in vars(nn).items():
        if isinstance(layer, type) and issubclass(layer, nn.Module) and name not in hidden:
            theirs = getattr(torch.nn, name).__init__
            if theirs is not torch.nn.Module.__init__:
                assert arguments(layer.__init__) == arguments(theirs), name
    assert (
        list(inspect.signature(nn.LSTM).parameters)
        == list(inspect.signature(nn.RNNBase).parameters)[1:]
    )


def test_a_layer_refuses_arguments_that_are_not_its_inputs():
    x = mp.ones(1, 2, 2)
    assert nn.MSELoss(reduction="sum")(target=x, input=x * 3).item() == 16
    for layer, args, kwargs in [
        (nn.MSELoss(), (x, x), {"reduction": "none"}),
        (nn.MSELoss(), (x, x), {"weight": x}),
        (nn.Softmax(0), (x,), {"dtype": mp.float64}),
        (nn.Upsample(2), (x,), {"antialias": False}),
        (nn.ReLU(), (x, True), {}),
        (nn.ReLU(), (), {}),
    ]:
        with pytest.raises(TypeError, match=type(layer).__name__):
            layer(*args, **kwargs)
