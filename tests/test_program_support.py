"""The small things that PyTorch programs use around their models."""

import collections
import copy
import gc
import importlib
import operator
import pickle
import warnings
from types import SimpleNamespace

import mlx.core as mx
import pytest
import torch

import mpsarray as mp
from mpsarray.backends import choice
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.cache import plans
from mpsarray.nn.attention import SDPBackend, sdpa_kernel
from mpsarray.utils import _pytree
from tests.torch_twin import assert_same, check_error, check_layer, randn


def test_scripted_code_is_the_python_itself():
    jit, layer = mp.jit, mp.nn.Linear(1, 1)
    assert jit.script(len) is len
    for mark in jit.export, jit.unused, jit.ignore, jit.ignore(drop=True):
        assert mark(len) is len and mark(layer) is layer
    assert jit.annotate(list[int], [1]) == [1]
    assert not (jit.is_scripting() or jit.is_tracing() or mp.onnx.is_in_onnx_export())
    with pytest.raises(NotImplementedError, match="cannot export"):
        mp.onnx.export(layer, (mp.ones(1),), "unwritten.onnx")


def test_a_scripted_module_shares_its_tensors_and_nothing_else():
    seen = []
    for lib in mp, torch:
        shared = lib.nn.Linear(2, 2)
        model = lib.nn.Sequential(shared, lib.nn.BatchNorm1d(2), lib.nn.Dropout(), shared)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            scripted = lib.jit.script(model)
            assert lib.jit.script(scripted) is scripted
        scripted(lib.ones(3, 2))
        scripted.eval()
        modes = [module.training for module in (*model.modules(), *scripted.modules())]
        same = list(map(operator.is_, scripted.parameters(), model.parameters()))
        model[1].bias = lib.nn.Parameter(lib.ones(2))
        state = scripted.state_dict()
        seen.append(
            [modes[:6], same, model[1].num_batches_tracked.item(), state["1.bias"].tolist()]
        )
    assert seen[0] == seen[1]


def test_a_scripted_modules_bound_methods_follow_its_own_mode():
    model = mp.nn.Dropout(1.0)
    model.step = model.forward
    assert mp.jit.script(model).eval().step(mp.ones(1)).item() == 1
    assert model.step(mp.ones(1)).item() == 0


def test_attention_takes_only_the_kernels_that_are_allowed(backend, monkeypatch):
    x, attend = mp.tensor(randn(1, 2, 3, 4)), mp.nn.functional.scaled_dot_product_attention
    wanted, flags = attend(x, x, x), importlib.import_module("mpsarray.backends.cuda")
    math, flash = SDPBackend.MATH, SDPBackend.FLASH_ATTENTION
    table, calls = (choice.MLX if backend == "mlx" else NUMPY).primitives, []
    kernel = table["attention"]
    monkeypatch.setitem(table, "attention", lambda *args: calls.append(1) or kernel(*args))
    plans.clear()
    for block, is_fused in [
        (sdpa_kernel(math), False),
        (sdpa_kernel([math, flash]), True),
        (sdpa_kernel([math, flash], set_priority=True), False),
        (flags.sdp_kernel(enable_math=False), True),
        (flags.sdp_kernel(False, True, False, False), False),
    ]:
        calls.clear()
        with block:
            assert mp.allclose(attend(x, x, x), wanted, atol=1e-6)
            assert (bool(calls), flags.flash_sdp_enabled()) == (is_fused, is_fused)
    with pytest.raises(RuntimeError, match="every kernel"), sdpa_kernel(math):
        flags.enable_math_sdp(False)
        attend(x, x, x)
    with pytest.raises(TypeError, match="'math'"), sdpa_kernel("math"):
        pass
    assert flags.math_sdp_enabled() and mp.equal(attend(x, x, x), wanted)


@pytest.fixture
def restores_determinism():
    yield
    mp.use_deterministic_algorithms(False)


def test_deterministic_algorithms_never_scatter_on_the_gpu(on_mlx, restores_determinism, tmp_path):
    F, index = mp.nn.functional, mp.tensor([0, 0, 1, 0])

    def gradient(op):
        x = mp.tensor(randn(1, 2, 4, 4), requires_grad=True)
        return mp.autograd.grad(op(x).sin().sum(), x)[0]

    def scatters(result):
        mx.export_to_dot(str(tmp_path / "graph.dot"), result._storage.array)
        return "Scatter" in (tmp_path / "graph.dot").read_text()

    for op in [
        lambda x: x[:, :, index],
        lambda x: x.gather(3, index.expand(1, 2, 4, 4)),
        lambda x: x.index_add(3, index, x),
        lambda x: F.embedding(index, x.view(8, 4)),
        lambda x: F.max_pool2d(x, 3, 1),
        lambda x: F.unfold(x, 2),
        lambda x: F.avg_pool2d(x, 3, 1),
        lambda x: F.conv2d(x, mp.ones(2, 1, 2, 2), groups=2),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
        lambda x: x[..., :1].expand(3, 2, 4, 4),
    ]:
        mp.use_deterministic_algorithms(True)
        ordered = gradient(op)
        assert not scatters(ordered)
        mp.use_deterministic_algorithms(False)
        assert mp.allclose(ordered, gradient(op), atol=1e-5)
    assert scatters(gradient(lambda x: x[:, :, index]))

    mp.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match="overlaps itself"):
        gradient(lambda x: x.unfold(3, 2, 1))
    mp.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="overlaps itself"):
        gradient(lambda x: x.unfold(3, 2, 1))
    with pytest.raises(TypeError, match="'yes'"):
        mp.use_deterministic_algorithms("yes")
    assert mp.are_deterministic_algorithms_enabled()
    assert mp.is_deterministic_algorithms_warn_only_enabled()


@pytest.mark.parametrize("first", [False, True])
def test_determinism_can_change_between_compiled_calls(on_mlx, restores_determinism, first):
    weight, index = mp.zeros(2, 1, requires_grad=True), mp.tensor([0, 0, 1])

    @mp.compile
    def step():
        (mp.nn.functional.embedding(index, weight) + weight[index]).sum().backward()

    for calls in 1, 2, 3:
        for mode in first, not first:
            mp.use_deterministic_algorithms(mode)
            for _ in range(calls):
                step()
    assert weight.grad.tolist() == [[48], [24]]


def test_a_forked_generator_is_restored(backend):
    mp.manual_seed(0)
    wanted = [mp.rand(2).tolist() for _ in range(3)]
    mp.random.manual_seed(0)
    with pytest.raises(KeyError), mp.random.fork_rng(devices=[]):
        mp.manual_seed(1)
        raise KeyError
    with mp.random.fork_rng(enabled=False):
        first = mp.rand(2).tolist()
    assert [first, mp.rand(2).tolist(), mp.rand(2).tolist()] == wanted


@pytest.mark.parametrize("space", ["mps", "cuda"])
def test_the_accelerators_generator_and_events(backend, space, monkeypatch):
    gpu = getattr(mp, space)
    state, wanted = gpu.get_rng_state(), mp.rand(3, device=space).tolist()
    gpu.set_rng_state(state, 0)
    assert mp.rand(3, device=space).tolist() == wanted
    with pytest.raises(ValueError, match="expected the accelerator"):
        gpu.get_rng_state("cpu")

    clock = iter([1.0, 1.5])
    monkeypatch.setattr(mp.accelerator, "time", SimpleNamespace(perf_counter=clock.__next__))
    start, end = gpu.Event(enable_timing=True), mp.Event(enable_timing=True)
    start.record()
    with pytest.raises(RuntimeError, match="recorded"):
        start.elapsed_time(end)
    end.record()
    assert start.elapsed_time(end) == 500
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(gpu.Event())


def test_memory_counters_see_tensors_that_are_still_pending(backend):
    gc.collect()
    mp.cuda.reset_peak_memory_stats()
    before, size = mp.cuda.memory_allocated(), 4 << 20 if backend == "mlx" else 0
    x = mp.arange(1 << 20, dtype=mp.int32, device="mps")
    assert size <= mp.mps.current_allocated_memory() - before <= 2 * size
    del x
    assert mp.cuda.max_memory_allocated() >= before + size
    assert mp.mps.driver_allocated_memory() >= before + size
    assert mp.cuda.get_device_properties(0).total_memory == mp.mps.recommended_max_memory() > size


def test_a_variable_is_a_new_leaf_on_the_same_memory(backend):
    seen = []
    for lib in mp, torch:
        x, variable = lib.ones(2, requires_grad=True) * 2, lib.autograd.Variable
        plain, leaf = variable(x), variable(x, requires_grad=True)
        plain += 1
        seen.append([x, plain.requires_grad, leaf.requires_grad, leaf.is_leaf])
        assert isinstance(x, variable) and not isinstance(1, variable)
    assert_same(*seen)


def test_a_module_compiles_in_place_and_its_copies_use_their_own_weights(backend):
    def build(nn):
        layer = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
        if nn is mp.nn:
            layer.compile(dynamic=False)
            layer.compile()
        return layer

    layer, _ = check_layer(build, randn(4, 3))
    assert (layer.forward.statistics != type(layer.forward.statistics)()) == (backend == "mlx")
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        for parameter in twin.parameters():
            parameter.data.zero_()
        assert not twin(mp.ones(3)).any() and layer(mp.ones(3)).all()


def test_sync_batch_norm_is_batch_norm_in_one_process(backend):
    def converted(nn):
        layers = nn.Sequential(nn.BatchNorm1d(3, momentum=None), nn.InstanceNorm1d(3))
        return nn.SyncBatchNorm.convert_sync_batchnorm(layers)

    check_layer(converted, randn(4, 3, 5), tol=1e-4)
    check_layer(lambda nn: nn.SyncBatchNorm(3, 1e-3, 0.5, False), randn(4, 3, 2, 2))
    check_error(lambda nn, x: nn.SyncBatchNorm(3)(x), randn(3), namespace="nn")


def test_sync_batch_norm_refuses_to_train_in_several_processes(monkeypatch):
    monkeypatch.setattr(mp.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(mp.distributed, "get_world_size", lambda group: 2)
    layer, x = mp.nn.SyncBatchNorm(3), mp.ones(2, 3)
    with pytest.raises(NotImplementedError, match="2 processes"):
        layer(x)
    assert layer.eval()(x).shape == x.shape


@pytest.mark.parametrize("is_leaf", [None, lambda value: type(value) is tuple])
def test_trees_flatten_as_pytorchs_do(is_leaf):
    pair = collections.namedtuple("Pair", "a b")(1, [None, "text"])
    tree = {"z": pair, "a": collections.OrderedDict(k=(2, 3), e=[]), "r": range(2)}
    tree["q"] = collections.deque([4, [5]])
    seen = []
    for tools in _pytree, torch.utils._pytree:
        leaves, spec = tools.tree_flatten(tree, is_leaf)
        assert tools.tree_leaves(tree, is_leaf) == leaves
        rebuilt = tools.tree_unflatten(range(spec.num_leaves), spec)
        seen.append(repr([leaves, rebuilt, tools.tree_map(str, tree, is_leaf=is_leaf)]))
        with pytest.raises(ValueError):
            tools.tree_unflatten([1], spec)
    assert seen[0] == seen[1]
