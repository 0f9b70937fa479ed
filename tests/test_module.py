"""Module, its containers, `init` and `utils`. Most tests run one program in both libraries."""

import copy
import functools
import gc
import inspect
import math
import pickle
import typing
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray import nn
from tests.torch_twin import assert_same, check_layer, randn

pytestmark = pytest.mark.usefixtures("backend")


def in_both(program):
    """A test that `program(lib, ...)` yields the same in mpsarray as in PyTorch."""

    @functools.wraps(program)
    def test(**cases):
        def run(lib):
            for seen in program(lib, **cases):
                yield seen.detach().clone() if isinstance(seen, lib.Tensor) else seen

        assert_same(list(run(mp)), list(run(torch)))

    test.__signature__ = inspect.Signature(list(inspect.signature(program).parameters.values())[1:])
    return test


def error_of(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.type


def model_of(lib):
    """It has a tied weight, a child used twice, a gap, and buffers of each kind."""
    nn = lib.nn
    model = nn.Sequential(
        OrderedDict(a=nn.Linear(2, 2), b=nn.Sequential(nn.Tanh(), nn.Linear(2, 2)))
    )
    model.b[1].weight = model.a.weight
    model.again = model.a
    model.b.register_parameter("gap", None)
    model.register_buffer("count", lib.tensor(3))
    model.a.register_buffer("cache", lib.ones(2), persistent=False)
    model.b.mean = nn.Buffer(lib.zeros(2))
    model.b.scratch = nn.Buffer(lib.zeros(1), persistent=False)
    for seed, parameter in enumerate(model.parameters()):
        parameter.data = lib.tensor(randn(*parameter.shape, seed=seed))
    return model


@in_both
def test_members_and_their_order(lib):
    model = model_of(lib)
    for kind in ("parameters", "buffers", "modules"):
        for options in ({}, {"remove_duplicate": False, "prefix": "top"}):
            yield [name for name, _ in getattr(model, f"named_{kind}")(**options)]
    yield [name for name, _ in model.named_children()], list(model.buffers(recurse=False))
    yield model.state_dict(prefix="x."), repr(model)
    yield [tensor.requires_grad for tensor in model.state_dict(keep_vars=True).values()]
    yield model.get_submodule("b.1") is model.b[1], model.get_parameter("a.bias") is model.a.bias
    yield model.get_buffer("b.mean") is model.b.mean, {"a", "count"} <= set(dir(model))
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    yield visited, [module.training for module in model.eval().modules()]
    model.set_submodule("b.0", lib.nn.ReLU())
    yield repr(model)


@in_both
def test_assignment_moves_a_name_between_registries(lib):
    module = lib.nn.Module()
    values = lib.nn.Buffer(lib.ones(1)), lib.zeros(2), lib.nn.ReLU(), None
    for value in (*values, lib.nn.Parameter(lib.ones(1)), None):
        module.x = value
        yield module.x is value, "x" in vars(module)
        yield list(module._parameters), list(module._buffers), list(module._modules)
    del module.x
    yield hasattr(module, "x")
    module._parameters["poked"] = lib.ones(2)
    module._modules = OrderedDict(child=lib.nn.Tanh())
    yield module.poked, repr(module.child), module.state_dict()


@pytest.mark.parametrize(
    "action",
    [
        lambda lib, m: m.absent,
        lambda lib, m: delattr(m, "absent"),
        lambda lib, m: setattr(m.a, "weight", lib.ones(2, 2)),
        lambda lib, m: setattr(m, "a", 3),
        lambda lib, m: setattr(m, "count", 3),
        lambda lib, m: setattr(m, "train", lib.nn.Parameter(lib.ones(1))),
        lambda lib, m: setattr(object.__new__(lib.nn.Module), "child", m),
        lambda lib, m: m.register_buffer("a", lib.ones(1)),
        lambda lib, m: m.register_buffer("x.y", lib.ones(1)),
        lambda lib, m: m.register_parameter("x", lib.ones(1)),
        lambda lib, m: m.add_module("", m.a),
        lambda lib, m: m.add_module(1, m.a),
        lambda lib, m: m.get_submodule("a.weight"),
        lambda lib, m: m.get_parameter("count"),
        lambda lib, m: m.set_submodule("c", m.a, strict=True),
        lambda lib, m: m.train("yes"),
        lambda lib, m: m.to(lib.int64),
        lambda lib, m: m.load_state_dict([]),
        lambda lib, m: m[3],
        lambda lib, m: lib.nn.Module()(1),
        lambda lib, m: lib.nn.Module(1),
        lambda lib, m: lib.nn.Parameter(lib.tensor([1])),
        lambda lib, m: lib.nn.Sequential([m]),
        lambda lib, m: lib.nn.ModuleList(m.a),
        lambda lib, m: lib.nn.ModuleDict()["x"],
        lambda lib, m: lib.nn.ParameterList(lib.ones(2)),
        lambda lib, m: lib.nn.init.xavier_uniform_(lib.ones(2)),
        lambda lib, m: lib.nn.init.kaiming_normal_(lib.ones(2, 2), mode="fan"),
        lambda lib, m: lib.nn.init.calculate_gain("gelu"),
        lambda lib, m: lib.nn.init.eye_(lib.ones(2)),
    ],
)
@in_both
def test_misuse_raises_and_changes_nothing(lib, action):
    model = model_of(lib)
    yield error_of(lambda: action(lib, model)), model.state_dict()


@in_both
def test_a_parameter_is_a_leaf_on_the_memory_of_its_data(lib):
    data = lib.zeros(2, requires_grad=True) * 1
    parameter = lib.nn.Parameter(data)
    data.detach().fill_(2)
    yield parameter, parameter.is_leaf, type(parameter * 2) is lib.Tensor
    yield repr(parameter), lib.nn.Parameter().shape


@pytest.mark.parametrize(
    "convert",
    [
        lambda lib, m: m.double(),
        lambda lib, m: m.half().float(),
        lambda lib, m: m.bfloat16().cpu(),
        lambda lib, m: m.to("cpu", lib.float64, non_blocking=True),
        lambda lib, m: m.to(lib.ones(1).half()),
        lambda lib, m: m.to(device="cpu"),
        lambda lib, m: m.type(lib.float64),
    ],
)
@in_both
def test_conversion_keeps_parameters_and_takes_gradients_along(lib, convert):
    model = model_of(lib)
    model(lib.ones(2)).sum().backward()
    before = list(model.parameters())
    yield convert(lib, model) is model, model.b[1].weight is model.a.weight
    yield [old is new for old, new in zip(before, model.parameters(), strict=True)]
    yield model.state_dict(), model.a.cache, model.a.bias.grad
    model.zero_grad(set_to_none=False)
    yield model.a.bias.grad
    model.zero_grad()
    yield model.a.bias.grad
    model.a.requires_grad_(False)
    model(lib.ones(2).to(model.a.bias)).sum().backward()
    yield [p.grad is None or str(p.grad.dtype) == str(p.dtype) for p in before], model.a.bias.grad


def test_a_module_moves_between_devices():
    model = model_of(mp).cpu()
    model(mp.ones(2, device="cpu")).sum().backward()
    for move, device in ((model.cuda, "mps"), (lambda: model.to("cpu"), "cpu")):
        move().to(mp.float16)
        tensors = [*model.parameters(), *model.buffers(), model.a.weight.grad]
        assert {tensor.device for tensor in tensors} == {mp.device(device)}


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@in_both
def test_a_copy_is_independent_and_keeps_its_ties(lib, twin):
    model = model_of(lib)
    model.append(lib.nn.Softmax(0))
    other = twin(model)
    lib.nn.init.zeros_(model.a.weight)
    yield other.a.weight is other.b[1].weight, other.a is other.again, other.state_dict()
    yield type(other.a.weight) is lib.nn.Parameter, other(lib.ones(2))


def test_a_module_is_freed_without_the_collector():
    gc.disable()
    try:
        model = model_of(mp)
        model.load_state_dict(model.state_dict())
        model(mp.ones(2)).sum().backward()
        weight = weakref.ref(model.a.weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("assign", [False, True])
@in_both
def test_loading(lib, assign):
    model = model_of(lib)
    bias = model.a.bias.requires_grad_(False)
    state = {key: (value + 1).double() for key, value in model.state_dict().items()}
    yield repr(model.load_state_dict(state, assign=assign)), model.a.bias is bias
    yield model.state_dict(), [parameter.requires_grad for parameter in model.parameters()]
    del state["b.mean"]
    state |= {"stray": bias, "b.1.stray": bias, "c.weight": bias, "a.cache": bias}
    yield [sorted(keys) for keys in model.load_state_dict(state, strict=False)]


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (lambda state: state.pop("b.mean"), 'Missing key.*"b.mean"'),
        (lambda state: state.update({"b.x": mp.ones(1)}), 'Unexpected key.*"b.x"'),
        (lambda state: state.update({"b.1.bias": mp.ones(3)}), r"for b.1.bias.*\(3,\).*\(2,\)"),
        (lambda state: state.update({"b.1.bias": [1.0, 2.0]}), "b.1.bias.*list"),
    ],
)
@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_load_names_the_fault_and_changes_no_weight(change, match, assign):
    model = model_of(mp)
    state = {key: value + 1 for key, value in model.state_dict().items()}
    change(state)
    with pytest.raises(RuntimeError, match=match):
        model.load_state_dict(state, assign=assign)
    assert_same(model.state_dict(), model_of(torch).state_dict(), 0)


@in_both
def test_saving_and_loading_can_be_customised(lib):
    class Renamed(lib.nn.Linear):
        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state

        def _load_from_state_dict(self, state, prefix, *args):
            state[prefix + "weight"] = state.pop(prefix + "gamma")
            super()._load_from_state_dict(state, prefix, *args)

    model = lib.nn.Sequential(Renamed(1, 1))
    model.register_load_state_dict_pre_hook(lambda m, state, *_: state.pop("junk") and None)
    model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear())
    model.register_state_dict_post_hook(lambda m, state, *_: state.__delitem__("0.bias"))
    state = {"0.gamma": lib.ones(1, 1), "0._extra_state": "kept", "junk": 1}
    model.load_state_dict(state)
    yield model.state_dict(), list(state)


@in_both
def test_forward_hooks(lib):
    layer, x, log = lib.nn.Identity(), lib.ones(1), []
    handle = layer.register_forward_pre_hook(lambda m, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda m, args: (args[0] * 3,), prepend=True)
    layer.register_forward_hook(lambda m, args, y: log.append((m is layer, args, y)))
    with layer.register_forward_hook(lambda m, args, kwargs, y: -y, with_kwargs=True):
        yield layer(x)
    handle.remove()
    layer.register_forward_pre_hook(lambda m, a, k: ((), {"input": a[0] * 5}), with_kwargs=True)
    yield layer(x), copy.deepcopy(layer)(x), log
    broken = lib.nn.Module()
    broken.register_forward_hook(lambda *args: log.append("skipped"))
    broken.register_forward_hook(lambda m, args, y: log.append(y), always_call=True)
    yield error_of(broken)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("tracked", [True, False])
@in_both
def test_backward_hooks(lib, tracked):
    class Pair(lib.nn.Module):
        def forward(self, x, number, y):
            return x * weight, number, x + y * weight

    weight, layer, log = lib.full((2,), 3.0, requires_grad=True), Pair(), []
    layer.register_full_backward_pre_hook(lambda m, g: (g[0] * 2, *g[1:]))
    layer.register_full_backward_hook(lambda m, *gradients: log.append(gradients))
    if tracked:
        layer.register_full_backward_hook(lambda m, g, _: (g[0] * 10, *g[1:]))
    x = lib.ones(2, requires_grad=tracked)
    first, _, second = layer(x, 7, lib.ones(2))
    (first + 5 * second).sum().backward()
    yield log, x.grad, weight.grad


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
@in_both
def test_lists_of_modules(lib, kind):
    def make(*slopes):
        layers = map(lib.nn.LeakyReLU, slopes)
        return lib.nn.Sequential(*layers) if kind == "Sequential" else lib.nn.ModuleList(layers)

    layers = make(1, 1, 2, 3)
    yield repr(layers), repr(layers[1::2]), repr(layers[-1]), len(layers), repr(make())
    layers.append(lib.nn.Tanh()).extend(make(4)).insert(1, lib.nn.ReLU())
    layers[-2] = lib.nn.Sequential(lib.nn.Sigmoid())
    layers += make(5)
    del layers[2:4]
    yield repr(layers.pop(0)), repr(layers + make(6)), list(layers._modules)


@in_both
def test_dicts_and_lists_of_parameters(lib):
    modules = lib.nn.ModuleDict({"z": lib.nn.ReLU(), "a": lib.nn.Tanh()})
    modules.update([("m", lib.nn.ELU())])
    del modules["a"]
    yield repr(modules), list(modules), "z" in modules, repr(modules.pop("z")), len(modules)
    listed = lib.nn.ParameterList([lib.ones(2), 3]).append(lib.nn.Parameter(lib.zeros(1)))
    listed[0] = lib.ones(3)
    yield listed.state_dict(), list(listed), list(listed[1:]), listed[-1].requires_grad
    named = lib.nn.ParameterDict({"z": lib.ones(1), "a": lib.zeros(2), "n": 4})
    named.setdefault("b", lib.ones(2)), named.pop("n")
    yield dict(named.items()), named.copy().state_dict(), named.get("n"), named.a is named["a"]
    named.clear()
    yield len(named), named.state_dict()


@in_both
def test_a_sequential_is_repeated_in_place(lib):
    layers = held = lib.nn.Sequential(lib.nn.ReLU(), lib.nn.Tanh())
    layers *= 3
    yield layers is held, repr(held)


def test_a_compiled_container_is_still_a_container():
    layers = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())
    compiled = mp.compile(layers)
    assert (len(compiled), list(compiled), compiled[-1]) == (3, list(layers), layers[2])
    assert layers[0] in compiled and list(compiled[1:]) == list(layers)[1:]
    compiled[0] = nn.Hardtanh(2, 3)
    del compiled[1:]
    assert (len(layers), compiled(mp.zeros(1)).item()) == (1, 2)
    assert "a" in mp.compile(nn.ModuleDict({"a": nn.ReLU()}))
    assert mp.compile(nn.ReLU()) and not mp.compile(nn.Sequential())
    for use in len, iter:
        with pytest.raises(TypeError, match="ReLU"):
            use(mp.compile(nn.ReLU()))


def test_a_sequential_runs_its_layers_in_order():
    check_layer(lambda nn: nn.Sequential(nn.Linear(2, 2), nn.Tanh()) * 2, randn(3, 2))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {"mean": 0.5, "a": -1, "b": 1}),
        ("trunc_normal_", {"std": 0.02}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": math.sqrt(5)}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("sparse_", {"sparsity": 0.3}),
        ("orthogonal_", {"gain": 2}),
    ],
)
def test_random_fills_have_pytorchs_quantiles(name, settings):
    def quantiles(lib):
        shape = (400, 60) if name == "sparse_" else (10, 40, 60)
        weight = lib.nn.Parameter(lib.empty(shape))
        generator = lib.Generator().manual_seed(0)
        assert getattr(lib.nn.init, name)(weight, **settings, generator=generator) is weight
        return np.quantile(weight.detach().numpy(), [0.02, 0.2, 0.4, 0.6, 0.8, 0.98])

    want = quantiles(torch)
    np.testing.assert_allclose(quantiles(mp), want, atol=0.025 * np.ptp(want))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)], ids=str)
def test_orthogonal(shape):
    matrix = nn.init.orthogonal_(mp.empty(shape)).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, atol=1e-5)


@in_both
def test_fixed_fills_and_gains(lib):
    init = lib.nn.init
    for fill in (init.eye_, init.ones_, init.zeros_, lambda w: init.constant_(w, 2.5)):
        yield fill(lib.nn.Parameter(lib.full((2, 3), 7.0)))
    yield init.dirac_(lib.ones(6, 2, 3, 2), groups=2)
    yield [init.calculate_gain(name) for name in ("conv2d", "relu", "selu", "leaky_relu")]


@pytest.mark.parametrize("order", [2, 1, 3.0, "inf"])
@pytest.mark.parametrize("limit", [0.5, 1000])
@in_both
def test_clipping(lib, order, limit):
    weights = [lib.zeros(shape, requires_grad=True) for shape in [(2, 3), (), (3, 2), (1,)]]
    for weight in weights[:2]:
        weight.grad = lib.tensor(randn(*weight.shape))
    weights[2].grad = (base := lib.tensor(randn(4, 3)))[::2].T
    yield lib.nn.utils.clip_grad_norm_(iter(weights), limit, order)
    yield copy.deepcopy([weight.grad for weight in weights]), base.clone()
    lib.nn.utils.clip_grad_value_(weights[0], 0.1)
    yield weights[0].grad, lib.nn.utils.clip_grad_norm_(weights[3], limit, order)
    weights[0].grad[0, 0] = math.inf
    yield error_of(lambda: lib.nn.utils.clip_grad_norm_(weights, 1, order, True)), weights[1].grad


def test_the_norm_of_many_half_gradients_does_not_overflow():
    tensors = [mp.full((size,), 2.0, dtype=mp.float16) for size in (300_000, 60_000)]
    assert nn.utils.get_total_norm(tensors).item() == 1200


@in_both
def test_parameters_as_a_vector(lib):
    model = model_of(lib)
    vector = lib.nn.utils.parameters_to_vector(model.parameters())
    yield vector, vector.requires_grad
    lib.nn.utils.vector_to_parameters(vector * 2, model.parameters())
    yield model.state_dict(), model(lib.ones(2))


@pytest.mark.parametrize(("a", "b"), [(-9, -8), (12, 13), (40, 50)])
def test_a_truncated_normal_is_right_far_from_its_mean(a, b):
    from scipy.stats import truncnorm

    mp.manual_seed(0)
    draws = nn.init.trunc_normal_(mp.empty(20_000), a=a, b=b)
    assert draws.mean().item() == pytest.approx(truncnorm.mean(a, b), abs=4e-3)
    assert draws.std().item() == pytest.approx(truncnorm.std(a, b), rel=0.05)


@in_both
def test_overrides_and_hooks_see_the_weights_that_are_loaded_so_far(lib):
    log = []

    class Versioned(lib.nn.Linear):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            log.append((prefix, dict(metadata), self.weight.item()))

    model = lib.nn.Sequential(Versioned(1, 1), lib.nn.BatchNorm1d(1), Versioned(1, 1))
    for module in (model, model[0]):
        module.register_load_state_dict_post_hook(lambda *_: log.append(model[2].bias.item()))
    lib.nn.init.zeros_(model[2].bias)
    state = model.state_dict()
    state.update({key: lib.full_like(value, 5) for key, value in state.items()})
    model.load_state_dict(state)
    yield log[:], dict(state._metadata)
    del state["1.num_batches_tracked"]
    yield tuple(model.load_state_dict(state, False)), tuple(model.load_state_dict(dict(state)))
    yield log


@pytest.mark.parametrize("assign", [False, True])
@in_both
def test_a_lenient_load_takes_what_fits_before_it_raises(lib, assign):
    model = model_of(lib)
    state = {key: value + 1 for key, value in model.state_dict().items()}
    state |= {"a.bias": lib.ones(3), "again.bias": lib.ones(3), "count": lib.tensor([9])}
    yield error_of(lambda: model.load_state_dict(state, False, assign)), model.state_dict()


@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_strict_load_undoes_what_overrides_did(assign):
    class Eager(nn.Linear):
        def get_extra_state(self):
            return self.notes

        def set_extra_state(self, state):
            self.notes.update(state)

        def _load_from_state_dict(self, *args):
            self.bias.data.add_(1)
            super()._load_from_state_dict(*args)
            self.scale = 2

    layer = Eager(2, 2)
    layer.notes, layer.scale = {"a": 1}, 1
    weight, before = layer.weight, copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match="Missing key"):
        layer.load_state_dict({"weight": mp.ones(2, 2), "_extra_state": {"a": 2}}, assign=assign)
    assert layer.weight is weight and layer.scale == 1
    mp.testing.assert_close(layer.state_dict(), before)
    layer(mp.ones(2)).sum().backward()
    assert weight.grad.tolist() == [[1, 1], [1, 1]]


def spy_on(kind, log):
    """A subclass that notes each call of a public method that adds or removes entries."""

    def spy(name):
        return lambda self, *args: log.append(name) or getattr(kind, name)(self, *args)

    names = "append extend insert update pop clear keys items values add_module"
    names += " register_parameter register_buffer"
    return type("Spy", (kind,), {n: spy(n) for n in names.split() if hasattr(kind, n)})


@pytest.mark.parametrize(
    ("kind", "program"),
    [
        ("Module", "c = C(); c.w = p; c.w = None; c.m = m; c.register_module('n', m)"),
        ("Module", "c = C(); c.b = nn.Buffer(p.data); c.b = p.data"),
        ("Sequential", "c = C(m, m); c += c[:1]; c *= 2; c[0] = m; del c[0]; c.insert(0, m)"),
        ("Sequential", "c = C(); c.extend([m]); c.pop(0)"),
        ("ModuleList", "C(); c = C([m, m]); c += [m]; c[0] = m; del c[0]; c.insert(0, m); c[1:]"),
        ("ModuleDict", "C(); c = C({'a': m, 'b': m}); del c['a']; c['c'] = m; c.clear()"),
        ("ParameterList", "C(); c = C([p, 1]); c[1] = p; list(c)"),
        ("ParameterDict", "C(); c = C({'a': p, 'b': 1}); del c['a']; c.copy(); c.clear()"),
    ],
)
@in_both
def test_only_the_overridable_methods_that_pytorch_calls_are_called(lib, kind, program):
    log = []
    names = {"nn": lib.nn, "m": lib.nn.Tanh(), "p": lib.nn.Parameter(lib.ones(1))}
    exec(program, names := names | {"C": spy_on(getattr(lib.nn, kind), log)})
    yield log, list(names["c"].state_dict()), list(names["c"]._modules)


def test_every_layer_has_readable_type_hints():
    for layer in vars(nn).values():
        if isinstance(layer, type) and issubclass(layer, nn.Module):
            assert "training" in typing.get_type_hints(layer)
            assert typing.get_type_hints(layer.__init__)["return"] is type(None)
            typing.get_type_hints(layer.forward)
