"""Ordinary values and whole models: here, to PyTorch and from it, and what stays refused."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import gc
import gzip
import io
import logging
import pathlib
import re
import sys
import types
import typing
import uuid

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray import nn
from mpsarray.core import dtypes
from mpsarray.serialization import CheckpointError, safe_globals
from tests.checkpoint_support import described, loaded, plain_values, python, saved


def in_pytorch(data, **options):
    return torch.load(io.BytesIO(data), **options)


def layout(x):
    name = str(x.dtype).split(".")[1]
    return type(x).__name__, name, x.stride(), x.storage_offset(), x.requires_grad, x.tolist()


def views(lib, dtype):
    x = (lib.arange(24) % 7).to(getattr(lib, dtype.name)).view(2, 3, 4)
    return [x.permute(2, 0, 1), x, x[1, ::2, 1:], x[1, 1, 1], x[0, 0].expand(2, 4)]


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_opens_every_dtype_and_layout(backend, tmp_path, mmap):
    mp.save([views(mp, dtype) for dtype in dtypes.ALL], tmp_path / "x.pt")
    back = torch.load(tmp_path / "x.pt", weights_only=True, mmap=mmap)
    for dtype, tensors in zip(dtypes.ALL, back, strict=True):
        assert list(map(layout, tensors)) == list(map(layout, views(torch, dtype)))
        assert len({x.untyped_storage().data_ptr() for x in tensors}) == 1
        assert tensors[1].data_ptr() % 64 == 0


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_state_opens_in_pytorch_and_keeps_its_devices_here(backend, zipped):
    model = nn.BatchNorm1d(2, device="mps")
    optimizer = mp.optim.AdamW(model.parameters())
    model(mp.arange(4.0, device="mps").view(2, 2)).square().sum().backward()
    optimizer.step()
    state = [model.state_dict(), optimizer.state_dict(), model.bias, mp.ones(0, 2, device="cpu")]
    data = saved(state, _use_new_zipfile_serialization=zipped)
    assert data.startswith(b"PK") == zipped
    assert described(loaded(data)) == described(state)
    weights, moments, bias, empty = in_pytorch(data, weights_only=True)
    twin = torch.nn.BatchNorm1d(2)
    twin.load_state_dict(weights)
    torch.optim.AdamW(twin.parameters()).load_state_dict(moments)
    assert twin.weight.tolist() == model.weight.tolist()
    assert (type(bias), empty.shape) == (torch.nn.Parameter, (0, 2))


def test_reversed_and_reinterpreted_views_keep_their_values(backend):
    x = mp.arange(6.0).view(2, 3)
    tensors = [x[:, ::-1], x.view(mp.int32)[1], x[2:], x]
    for back in loaded(saved(tensors)), in_pytorch(saved(tensors)):
        assert [y.tolist() for y in back] == [y.tolist() for y in tensors]


@pytest.mark.parametrize("protocol", [2, 5])
def test_pytorch_opens_plain_values(protocol):
    back = in_pytorch(saved(plain_values(mp), pickle_protocol=protocol), weights_only=False)
    assert described(back) == described(plain_values(torch))


def test_attributes_of_tensors_and_state_dicts_are_kept(backend):
    objects = [mp.ones(1), nn.Parameter(mp.ones(1)), nn.Buffer(mp.ones(1)), nn.ReLU().state_dict()]
    (objects[1] * 2).sum().backward()
    for obj in objects:
        obj._note = {"a": 1}
    for back in loaded(saved(objects)), in_pytorch(saved(objects)):
        assert [obj._note for obj in back] == [{"a": 1}] * 4
        assert back[1].grad is None
    assert list(map(type, loaded(saved(objects)))) == list(map(type, objects))


def test_a_compressed_stream_is_written_without_seeking():
    with gzip.open(file := io.BytesIO(), "wb") as packed:
        mp.save(mp.ones(2), packed)
    assert in_pytorch(gzip.decompress(file.getvalue())).tolist() == [1, 1]


class Stage(enum.Enum):
    FIT = (1, "fit")


class Mode(enum.IntFlag):
    A, B = 1, 2


class Kind(enum.StrEnum):
    CAT = "cat"


class Point(typing.NamedTuple):
    x: int
    y: list


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    size: tuple


@dataclasses.dataclass
class Config:
    @dataclasses.dataclass(slots=True)
    class Inner:
        rate: float

    inner: Inner
    stage: Stage


class Attributes(dict):
    __getattr__ = dict.get


class History(list):
    pass


class Ordered(collections.OrderedDict):
    pass


class Name(str):
    pass


STANDARD = [
    argparse.Namespace(rate=0.1, data=pathlib.Path("a/b"), pure=pathlib.PureWindowsPath("c:/d")),
    types.SimpleNamespace(kind=np.float32, factory=list),
    [collections.deque([1, 2], 5), collections.deque("ab"), slice(1, None), ...],
    [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.date.max, datetime.timedelta(1)],
    [decimal.Decimal("0.1"), fractions.Fraction(1, 3), uuid.UUID(int=5)],
    {name: number for number, name in enumerate(np.unique(["cat", "dog", ""]))},
    [np.array(["é", "bc"]), np.array([b"a"]), np.array([None, [1]], object), np.bytes_(b"x")],
    [np.array(["2020-01-02"], "M8[D]"), np.timedelta64(3, "ms"), np.ones(2, mp.bfloat16.host)],
    np.array([(1, [2, 3], "a")], [("n", "i2"), ("box", "f4", 2), ("label", "U3")]),
    np.random.RandomState(0).get_state(),
]
OWN = [
    *(Config(Config.Inner(0.1), Stage.FIT), {Frozen((1, 2)): 1}, Mode.A | Mode.B, {Kind.CAT: 1}),
    *(Point(1, [2]), History([1]), Ordered(a=1), Name("a")),
]


@pytest.mark.parametrize("library", [mp, torch])
@pytest.mark.parametrize("value", STANDARD, ids=range(len(STANDARD)))
def test_standard_values_load_by_default(value, library):
    assert repr(loaded(saved(value, library))) == repr(value)
    assert repr(in_pytorch(saved(value), weights_only=False)) == repr(value)


@pytest.mark.parametrize("library", [mp, torch])
@pytest.mark.parametrize("value", OWN, ids=repr)
def test_the_programs_data_classes_load_when_asked_for(value, library):
    data = saved(value, library)
    with pytest.raises(CheckpointError, match="Pass weights_only=False"):
        loaded(data)
    with safe_globals([Config, Config.Inner, Stage, Frozen, Mode, Kind, type(value)]):
        listed = loaded(data)
    for back in listed, loaded(data, weights_only=False):
        assert (type(back), back, repr(back)) == (type(value), value, repr(value))


def test_a_listed_dict_subclass_keeps_its_items_and_attributes():
    value = Attributes(rate=1)
    value.note = 2
    with safe_globals([Attributes]):
        back = loaded(saved(value))
    assert (type(back), back, vars(back)) == (Attributes, {"rate": 1}, {"note": 2})


class Tagged(mp.Tensor):
    pass


def test_a_subclass_of_tensor_loads_when_asked_for():
    tensor = mp.ones(2)
    tensor.__class__, tensor.tag = Tagged, "a"
    back = loaded(saved(tensor), weights_only=False)
    assert (type(back), back.tag, back.tolist()) == (Tagged, "a", [1, 1])
    with pytest.raises(CheckpointError, match="weights_only=False"):
        loaded(saved(tensor))


def test_results_with_indices_travel_both_ways():
    ours, theirs = (lib.tensor([[1.0, 3.0]]).max(1) for lib in (mp, torch))
    for back in loaded(saved(ours)), loaded(saved(theirs, torch)):
        assert (type(back), back.values.item(), back.indices.item()) == (type(ours), 3, 1)
    assert in_pytorch(saved(ours), weights_only=False).indices.item() == 1


def test_a_long_history_loads():
    history = [(step, 0.5) for step in range(700_000)]
    assert loaded(saved(history)) == history


def encoder(n):
    layer = n.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
    return n.TransformerEncoder(layer, 2)


def stack(n):
    return n.Sequential(n.Linear(4, 4), n.BatchNorm1d(4), n.PReLU(), n.Dropout(), n.Flatten())


MODELS = {
    "stack": stack,
    "conv": lambda n: n.Conv1d(4, 2, 2, padding="same", padding_mode="reflect"),
    "circular": lambda n: n.Conv2d(2, 2, 3, padding=(1, 2), padding_mode="circular"),
    "transposed": lambda n: n.ConvTranspose1d(4, 2, 3, 2),
    "pools": lambda n: n.Sequential(n.ZeroPad2d(1), n.AvgPool1d(2), n.MaxPool2d(2)),
    "norms": lambda n: n.Sequential(n.GroupNorm(2, 4), n.LayerNorm(4), n.InstanceNorm1d(4)),
    "upsample": lambda n: n.Upsample(scale_factor=2),
    "lstm": lambda n: n.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
    "gru": lambda n: n.GRU(4, 3, bias=False),
    "rnn": lambda n: n.RNN(4, 3, nonlinearity="relu"),
    "cell": lambda n: n.Sequential(
        n.Flatten(), n.RNNCell(16, 3), n.GRUCell(3, 2), n.LSTMCell(2, 2)
    ),
    "encoder": encoder,
    "weight norm": lambda n: n.utils.weight_norm(n.Linear(4, 2)),
    "spectral norm": lambda n: n.utils.spectral_norm(n.Linear(4, 2)),
}


def output(lib, model):
    with lib.no_grad():
        y = model.eval()(lib.arange(32.0).view(2, 4, 4).sin())
    return np.array((y[0] if isinstance(y, tuple) else y).tolist())


@pytest.mark.filterwarnings("ignore:.*(weight_norm|nested_tensor|oneDNN|padding='same')")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("writer", "reader"), [(mp, mp), (mp, torch), (torch, mp)])
def test_a_whole_model_runs_wherever_it_is_loaded(name, writer, reader):
    writer.manual_seed(0)
    model = MODELS[name](writer.nn)
    back = reader.load(io.BytesIO(saved(model, writer)), weights_only=reader is mp)
    assert all(isinstance(layer, reader.nn.Module) for layer in back.modules())
    assert list(back.state_dict()) == list(model.state_dict())
    np.testing.assert_allclose(output(reader, back), output(writer, model), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*nested_tensor")
def test_every_layer_has_all_of_pytorchs_attributes():
    checked = 0
    for name, cls in vars(nn).items():
        skipped = name.endswith("Base") or name in ("Transformer", "TransformerDecoder")
        # It moves its module to a GPU, which PyTorch does not have here.
        skipped |= name == "DataParallel" and mp.accelerator.device_count() > 0
        if isinstance(cls, type) and issubclass(cls, nn.Module) and not skipped:
            for arguments in (), (2,), (2, 2), (2, 2, 2):
                try:
                    theirs = getattr(torch.nn, name)(*arguments)
                except (TypeError, ValueError, AttributeError):
                    continue
                ours = cls(*arguments)
                there = in_pytorch(saved(ours), weights_only=False)
                here = loaded(saved(theirs, torch))
                assert (type(there), type(here)) == (type(theirs), cls)
                assert (repr(there), repr(here)) == (repr(theirs), repr(ours))
                assert [key for key in vars(theirs) if not hasattr(there, key)] == [], name
                assert [key for key in vars(ours) if not hasattr(here, key)] == [], name
                checked += 1
                break
    assert checked > 100


def test_pytorch_finds_the_class_of_every_distribution():
    for name, cls in vars(mp.distributions).items():
        if isinstance(cls, type) and issubclass(cls, mp.distributions.Distribution):
            assert in_pytorch(saved(cls), weights_only=False) is getattr(torch.distributions, name)
            assert loaded(saved(cls)) is cls


@pytest.mark.parametrize(("writer", "reader"), [(mp, mp), (mp, torch), (torch, mp)])
def test_a_lazy_module_takes_its_shapes_after_loading(writer, reader):
    n = writer.nn
    data = saved(n.Sequential(n.LazyConv1d(3, 2), n.LazyBatchNorm1d(), n.LazyLinear(5)), writer)
    first, second = (reader.load(io.BytesIO(data), weights_only=reader is mp) for _ in range(2))
    x = reader.randn(2, 4, 7)
    y = first(x)
    assert y.shape == (2, 3, 5)
    assert [type(layer).__name__ for layer in first] == ["Conv1d", "BatchNorm1d", "Linear"]
    assert not any(m._forward_pre_hooks or m._load_state_dict_pre_hooks for m in first)
    second.load_state_dict(first.state_dict())
    assert second(x).tolist() == y.tolist()


@pytest.mark.parametrize(("writer", "reader"), [(mp, mp), (mp, torch), (torch, mp)])
def test_containers_of_parameters_and_ops_as_attributes(writer, reader):
    n, weight = writer.nn, writer.nn.Parameter(writer.ones(1))
    model = n.ModuleList([n.ParameterList([weight, 3]), n.ParameterDict({"w": weight})])
    model.ops = [writer.tanh, n.functional.softplus, writer.Tensor.neg, writer.linalg.norm]
    model.norm = functools.partial(n.LayerNorm, eps=0.5)
    back = reader.load(io.BytesIO(saved(model, writer)), weights_only=reader is mp)
    assert (len(back[0]), back[0][1], list(back[1])) == (2, 3, ["w"])
    assert back[0][0] is back[1]["w"]
    wanted = [op(weight).item() for op in model.ops]
    assert [op(back[0][0]).item() for op in back.ops] == pytest.approx(wanted)
    assert (type(back.norm(2)), back.norm(2).eps) == (reader.nn.LayerNorm, 0.5)


def double(module, args, kwargs, result):
    return 2 * result


@pytest.mark.parametrize(("writer", "reader"), [(mp, mp), (mp, torch), (torch, mp)])
def test_a_hook_loads_only_if_it_is_listed(writer, reader):
    model = writer.nn.Identity()
    model.register_forward_hook(double, with_kwargs=True)
    with safe_globals([double]):
        data = saved(model, writer)
        back = reader.load(io.BytesIO(data), weights_only=False)
    back.register_forward_hook(lambda module, args, result: result + 1)
    assert back(3) == 7
    with pytest.raises(CheckpointError, match="double, which is not one of mpsarray's tensor ops"):
        loaded(data, weights_only=False)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.first.owner = [self]

    def forward(self, x):
        return self.second(self.first(x))


def test_a_model_of_the_programs_and_its_optimizer_train_on(backend, monkeypatch):
    def step(model, optimizer):
        optimizer.zero_grad()
        (loss := model(mp.ones(2)).square().sum()).backward()
        optimizer.step()
        return loss.item()

    model = Net()
    parts = mp.compile(model), mp.optim.Adam(model.parameters(), 0.1)
    model.first.compile()
    step(*parts)
    data = saved(parts)
    monkeypatch.setattr(Net, "__init__", pytest.fail)
    with pytest.raises(CheckpointError, match=r"Net.*weights_only=False"):
        loaded(data)
    back = loaded(data, weights_only=False)
    assert back[0].first.owner[0].second.weight is back[0].first.weight
    assert [step(*back) for _ in range(3)] == pytest.approx([step(*parts) for _ in range(3)])


def test_a_dataset_travels_both_ways():
    ours, theirs = (lib.utils.data.TensorDataset(lib.arange(3)) for lib in (mp, torch))
    assert loaded(saved(theirs, torch))[2][0].item() == 2
    assert type(in_pytorch(saved(ours), weights_only=False)) is type(theirs)


RAN = []


class Restored:
    def __init__(self):
        self.x = 1

    def __setstate__(self, state):
        RAN.append(state)


class Finalised:
    def __del__(self):
        RAN.append("del")


class Reduced:
    def __reduce__(self):
        return Reduced, ()


class Runs:
    def __call__(self):
        RAN.append("call")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Restored, "__setstate__ of its own"),
        (Finalised, "__del__ of its own"),
        (Reduced, "only a call could rebuild"),
        (Runs, "neither a module nor plain data"),
        (logging.Filter, "neither a module nor plain data"),
        (lambda: History, "neither a module nor plain data"),
        (lambda: functools.partial(print), "print, which is not one of"),
        (lambda: collections.defaultdict(sys.exit), "exit, which is not one of"),
        (lambda: Runs().__call__, "Runs"),
        (lambda: mp.save, "save, which"),
        (lambda: mp.manual_seed, "manual_seed, which"),
    ],
)
def test_code_is_saved_with_a_warning_and_never_loaded(make, message):
    with pytest.warns(UserWarning, match=f"PyTorch can open the file.*{message}"):
        data = saved(make())
    gc.collect(1)
    RAN.clear()
    with pytest.raises(CheckpointError, match=message):
        loaded(data, weights_only=False)
    assert not RAN


def test_a_listed_class_restores_its_own_state():
    RAN.clear()
    with safe_globals([Restored]):
        assert type(loaded(saved(Restored()))) is Restored
    assert {"x": 1} in RAN


def test_a_file_imports_nothing(monkeypatch):
    data = saved(Name("a"))
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(CheckpointError, match="not imported"):
        loaded(data, weights_only=False)


ALIASED = """
import sys, mpsarray
mpsarray.alias_torch()
import torch
from torch import nn
model = nn.Sequential(nn.Linear(2, 4), nn.TransformerEncoderLayer(4, 2, 8, 0.0))
optimizer = torch.optim.SGD(model.parameters())
y = model(torch.ones(1, 2))
torch.save([model, optimizer, y.max(1), y.shape, y.dtype], sys.argv[1])
torch.save([torch.__version__, model.state_dict()], sys.argv[2])
assert torch.equal(torch.load(sys.argv[1])[0](torch.ones(1, 2)), y)
"""


def test_files_saved_under_the_alias_open_with_and_without_it(tmp_path):
    whole, plain = tmp_path / "whole.pt", tmp_path / "plain.pt"
    said = python("-W", "error", "-c", ALIASED, whole, plain).stderr
    assert re.sub("mpsarray: this program left the GPU idle.*\n", "", said) == ""
    for lib in mp, torch:
        model, optimizer, best, shape, dtype = lib.load(whole, weights_only=False)
        assert (type(optimizer), type(shape), dtype) == (lib.optim.SGD, lib.Size, lib.float32)
        assert model(lib.ones(1, 2, device="cpu")).max().item() == pytest.approx(best.values.item())
        assert lib.load(plain, weights_only=True)[0] == "2.13.0"


@pytest.mark.parametrize(("writer", "reader"), [(mp, mp), (mp, torch), (torch, mp)])
def test_the_state_of_a_lazy_module_before_its_first_call(writer, reader):
    state = writer.nn.LazyBatchNorm1d().state_dict()
    back = reader.load(io.BytesIO(saved(state, writer)), weights_only=reader is mp)
    assert type(back["weight"]) is reader.nn.UninitializedParameter
    assert type(back["running_mean"]) is reader.nn.UninitializedBuffer
    assert back["weight"].requires_grad and not back["running_mean"].requires_grad
