"""Quantised layers, against `mx.quantize` and against PyTorch on the dequantised weights."""

import copy

import mlx.core as mx
import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray import nn

BITS = (2, 3, 4, 5, 6, 8)
pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(autouse=True)
def _seed():
    mp.manual_seed(0)


def host(t):
    return np.array(t.tolist())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(11, 64), nn.Linear(64, 64), nn.Linear(64, 11)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.mix(self.embed(tokens)).tanh())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("bits", BITS)
def test_the_format_is_that_of_mlx(bits, dtype):
    w = np.random.default_rng(bits).normal(size=(40, 256)).astype(np.float32)
    w[0], w[1], w[2], w[3], w[4] = 0, 3, abs(w[2]) + 5, -abs(w[3]), w[4] * 1e-8
    w[5], w[6] = np.arange(256) % 31 - 15, w[6] * 1e3
    for group_size in (32, 64, 128):
        layer = nn.Embedding.from_pretrained(mp.tensor(w).to(getattr(mp, dtype)))
        nn.quantize(layer, bits, group_size)
        parts = mx.quantize(mx.array(w).astype(getattr(mx, dtype)), group_size, bits)
        assert layer.weight.dtype is mp.uint32 and layer.scales.dtype is getattr(mp, dtype)
        for ours, theirs in zip((layer.weight, layer.scales, layer.biases), parts, strict=True):
            assert ours.tolist() == theirs.tolist()
        wide = [part.astype(mx.float32) for part in parts[1:]]
        expected = np.array(mx.dequantize(parts[0], *wide, group_size, bits))
        error = abs(host(layer.dequantize()) - expected)
        assert (error <= 2 * mp.finfo(layer.scales.dtype).eps * abs(w).max(1)[:, None] + 1e-7).all()


@pytest.mark.parametrize("shape", [(128,), (3, 128), (2, 3, 128), (0, 128)])
@pytest.mark.parametrize("bits", BITS)
def test_a_product_and_its_gradients(bits, shape):
    layer = nn.QuantizedLinear(128, 7, bits=bits)
    x, g = mp.randn(shape, requires_grad=True), mp.randn(*shape[:-1], 7)
    y = layer(x)
    y.backward(g)
    tx, w, b, tg = [
        torch.tensor(host(t)).reshape(tuple(t.shape)).requires_grad_()
        for t in (x, layer.dequantize(), layer.bias, g)
    ]
    expected = torch.nn.functional.linear(tx, w, b)
    expected.backward(tg)
    for ours, theirs in (y, expected), (x.grad, tx.grad), (layer.bias.grad, b.grad):
        assert tuple(ours.shape) == theirs.shape
        np.testing.assert_allclose(host(ours), host(theirs), atol=1e-5)
    assert layer.weight.grad is layer.scales.grad is layer.biases.grad is None


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16])
@pytest.mark.parametrize("bits", BITS)
def test_long_half_products_are_summed_widely(bits, dtype):
    layer = nn.Linear(2048, 2048 if bits == 4 else 96, bias=False, dtype=dtype)
    nn.init.uniform_(layer.weight, 0, 0.1)
    x = mp.rand(1, 2048, dtype=dtype, requires_grad=True)
    y = nn.quantize(layer, bits)(x)
    y.backward(mp.ones_like(y))
    w, eps = layer.float().dequantize().numpy(force=True), mp.finfo(dtype).eps
    np.testing.assert_allclose(host(y), host(x) @ w.T, rtol=2 * eps)
    np.testing.assert_allclose(host(x.grad)[0], w.sum(0), rtol=2 * eps)


def test_scales_and_biases_can_be_trained_to_second_order():
    model = nn.quantize(Tied().double(), 3, 32)
    tokens, x = mp.tensor([1, 4, 1]), mp.randn(2, 64, dtype=mp.float64, requires_grad=True)
    inputs = x, model.head.scales.requires_grad_(), model.head.biases.requires_grad_()

    def run(x, *_):
        return model.head(x).sin().sum() + model.embed(tokens).sin().sum()

    assert mp.autograd.gradcheck(run, inputs)
    assert mp.autograd.gradgradcheck(run, inputs)


@pytest.mark.parametrize("tokens", [3, [], [[0, 10], [3, 3]]])
def test_a_lookup_gives_rows_of_the_matrix(tokens):
    layer, tokens = nn.QuantizedEmbedding(11, 64, padding_idx=3), mp.tensor(tokens, dtype=mp.int64)
    assert mp.equal(layer(tokens), layer.dequantize()[tokens])
    assert not layer(mp.tensor(3)).any()
    with pytest.raises(IndexError, match="token 11"):
        layer(mp.tensor([11]))


def test_tied_weights_stay_tied():
    model, tokens = Tied(), mp.arange(11)
    before = model(tokens)
    assert nn.quantize(model, 8) is model
    mp.testing.assert_close(model(tokens), before, atol=0.2, rtol=0)
    for other in model, copy.deepcopy(model).to("cpu", mp.bfloat16):
        for name in ("weight", "scales", "biases"):
            assert getattr(other.head, name) is getattr(other.embed, name)
    part = nn.quantize(Tied(), class_predicate=lambda path, layer: path != "head")
    assert [type(m) for m in part.children()] == [nn.Embedding, nn.QuantizedLinear, nn.Linear]


def test_only_plain_layers_that_divide_are_swapped():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared, calls = nn.Linear(64, 64).eval(), []
    hook = shared.register_forward_hook(lambda layer, *_: calls.append(layer))
    kept = [nn.Linear(65, 2), Doubled(64, 2), nn.Embedding(3, 64, max_norm=1)]
    kept += [nn.utils.parametrizations.weight_norm(nn.Linear(64, 2)), nn.QuantizedLinear(64, 2)]
    model = nn.quantize(nn.ModuleList([shared, shared, *kept]), 8)
    assert list(model[2:]) == kept and model[-1].bits == 4
    assert model[0] is model[1] and not model[0].training and model[0].bias is shared.bias
    assert repr(model[0]).endswith("out_features=64, bias=True, bits=8, group_size=64)")
    assert type(shared) is nn.Linear and shared.weight.shape == (64, 64)
    model[0](mp.ones(64))
    hook.remove()
    model[0](mp.ones(64))
    assert calls == [model[0]]


def test_a_transformer_layer_still_runs():
    layer, x = nn.TransformerEncoderLayer(64, 4, 128).eval(), mp.randn(3, 2, 64)
    before = layer(x)
    assert type(nn.quantize(layer, 8).linear2) is nn.QuantizedLinear
    mp.testing.assert_close(layer(x), before, atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_state_dict_round_trips(tmp_path, name):
    model, tokens = nn.quantize(Tied()), mp.arange(11)
    mp.save(model.state_dict(), tmp_path / name)
    state, fresh = mp.load(tmp_path / name), nn.quantize(Tied())
    with mp.device("meta"):
        empty = nn.quantize(Tied())
    fresh.load_state_dict(state)
    empty.load_state_dict(state, assign=True)
    assert mp.equal(fresh(tokens), model(tokens)) and mp.equal(empty(tokens), model(tokens))
    for other in Tied(), nn.quantize(Tied(), 8), nn.quantize(Tied(), 4, 32):
        with pytest.raises(RuntimeError, match="size mismatch"):
            other.load_state_dict(state)


def test_lora_trains_through_it_and_compiles(backend):
    def train(wrap):
        mp.manual_seed(0)
        model, tokens = nn.quantize(Tied()).requires_grad_(False), mp.arange(11)
        a, b = nn.Parameter(mp.randn(64, 4) / 8), nn.Parameter(mp.zeros(4, 64))
        optimizer = mp.optim.Adam([a, b], 0.02)

        @wrap
        def step():
            x = model.embed(tokens)
            loss = nn.functional.cross_entropy(model.head(model.mix(x + x @ a @ b)), tokens)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return [step().item() for _ in range(12)], step

    (eager, _), (compiled, step) = train(lambda f: f), train(mp.compile)
    assert eager[-1] < eager[0] / 4
    np.testing.assert_allclose(compiled, eager, rtol=1e-3, atol=1e-5)
    if backend == "mlx":
        assert step.statistics.replays and not step.statistics.breaks


def test_autocast_lowers_the_product():
    layer, x = nn.QuantizedLinear(64, 4), mp.randn(2, 64)
    with mp.autocast(x.device.type, mp.bfloat16):
        y = layer(x)
    mp.testing.assert_close(y, layer(x).bfloat16(), atol=0.05, rtol=0)


def test_bad_input_is_refused_and_changes_nothing():
    model = Tied()
    for options in {"bits": 7}, {"bits": 4.0}, {"group_size": 0}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be one of"):
            nn.quantize(model, **options)
    model.mix.weight.data[3, 3] = float("nan")
    with pytest.raises(ValueError, match="weight of mix has NaN"):
        nn.quantize(model)
    assert type(model.embed) is nn.Embedding
    with pytest.raises(ValueError, match="whole groups of 64"):
        nn.QuantizedLinear(96, 2)
    layer = nn.QuantizedLinear(64, 2)
    for x, cause in [
        (mp.ones(32), "cannot be multiplied"),
        (mp.ones(64).half(), "dtype"),
        (mp.ones(64).to(layer.weight.dtype), "class_predicate"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            layer(x)
    layer.bits = 8
    with pytest.raises(RuntimeError, match="not a matrix of 8 bits"):
        layer(mp.ones(64))
