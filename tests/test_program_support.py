"""The small things that PyTorch programs use around their models."""

import collections
import copy
import importlib
import pickle

import pytest
import torch

import mpsarray as mp
from mpsarray.backends import choice
from mpsarray.utils import _pytree
from mpsarray.utils.tensorboard import SummaryWriter, _checked
from tests.torch_twin import assert_same, check_error, check_layer, randn


def test_scripted_code_is_the_python_itself():
    jit, layer = mp.jit, mp.nn.Linear(1, 1)
    for mark in jit.script, jit.export, jit.unused, jit.ignore, jit.ignore(drop=True):
        assert mark(len) is len and mark(layer) is layer
    assert jit.annotate(list[int], [1]) == [1]
    assert not (jit.is_scripting() or jit.is_tracing() or mp.onnx.is_in_onnx_export())
    with pytest.raises(NotImplementedError, match="cannot export"):
        mp.onnx.export(layer, (mp.ones(1),), "unwritten.onnx")


def test_choosing_an_attention_kernel_changes_nothing(backend):
    x, attend = mp.tensor(randn(1, 2, 3, 4)), mp.nn.functional.scaled_dot_product_attention
    with (
        mp.nn.attention.sdpa_kernel([mp.nn.attention.SDPBackend.FLASH_ATTENTION]),
        importlib.import_module("mpsarray.backends.cuda").sdp_kernel(enable_math=False),
    ):
        inside = attend(x, x, x)
    assert mp.equal(inside, attend(x, x, x))


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_asking_for_determinism_warns_on_a_gpu(backend, monkeypatch):
    monkeypatch.setattr(choice, "GPU", "mps")
    with pytest.warns(UserWarning, match="no fixed order"):
        mp.use_deterministic_algorithms(True)
    assert mp.are_deterministic_algorithms_enabled()
    mp.use_deterministic_algorithms(False)
    with pytest.raises(TypeError, match="'yes'"):
        mp.use_deterministic_algorithms("yes")
    assert not mp.are_deterministic_algorithms_enabled()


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


def test_scalars_are_logged_as_records_of_events(backend, tmp_path):
    crc = 0xE3069283  # The published check value of CRC-32C.
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert _checked(b"123456789") == b"123456789" + masked.to_bytes(4, "little")
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_scalar("loss", mp.tensor([1.5]), 300, walltime=2.0)
    (file,) = (tmp_path / "run").glob("events.out.tfevents.*")
    event = bytes.fromhex("09 0000000000000040  10 ac02  2a0d 0a0b  0a04 6c6f7373  15 0000c03f")
    record = _checked(len(event).to_bytes(8, "little")) + _checked(event)
    assert file.read_bytes().endswith(record) and b"brain.Event:2" in file.read_bytes()
