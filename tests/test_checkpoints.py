"""Saving and loading our own files, and plain safetensors files."""

import errno
import io
import os
import pickle
import random
import signal
import stat
import tempfile
import threading
from argparse import Namespace
from collections import defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import mpsarray as mp
from mpsarray import nn
from mpsarray.core import dtypes
from mpsarray.serialization import CheckpointError, _classes, add_safe_globals, safe_globals
from tests.checkpoint_support import (
    ROOT,
    described,
    format_1,
    loaded,
    native,
    plain_values,
    python,
    saved,
)


@pytest.fixture(params=["pt", "safetensors"])
def file(tmp_path, request):
    return tmp_path / f"model.{request.param}"


each_format = pytest.mark.parametrize("saved", [saved, native])
only_format_1 = pytest.mark.parametrize("file", ["safetensors"], indirect=True)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_and_layout_keeps_its_bits(backend, dtype, file):
    bits = np.random.default_rng(0).integers(0, 256, 24 * dtype.itemsize, np.uint8)
    x = mp.tensor((bits % 2 if dtype is mp.bool else bits).view(dtype.host)).view(2, 3, 4)
    views = [x, x.permute(2, 0, 1), x[1, ::2, 1:], x[0, 0, 1], x[:0], x[0, 0].expand(2, 4), x.cpu()]
    mp.save(views, file)
    for back in (mp.load(file), mp.load(file, mmap=True), loaded(file.read_bytes())):
        assert described(back) == described(views)
        back[0].zero_()
        shared = file.suffix == ".pt"
        assert described(back[1]) == described(mp.zeros_like(views[1]) if shared else views[1])


@each_format
def test_plain_values_keep_their_types_and_order(saved):
    values = [plain_values(mp), 7**9000, "\ud800", {"\ud800": b"x"}, random.getstate()]
    assert described(loaded(saved(values))) == described(values)
    assert loaded(saved(np.arange(3, dtype=">i4"))).tolist() == [0, 1, 2]
    assert loaded(saved(None)) is None


@pytest.mark.parametrize("name", ["old.safetensors", "old.pt", "old.pth", "old"])
def test_the_fixture_of_format_1_opens_under_any_name(backend, tmp_path, name):
    (tmp_path / name).write_bytes((ROOT / "tests/fixtures/format_1.safetensors").read_bytes())
    back = mp.load(tmp_path / name, weights_only=True)
    assert described(back) == described(format_1())
    assert back["tied"][0] is back["tied"][1]


def test_in_format_1_a_view_saves_only_its_own_elements(backend):
    assert len(native(mp.zeros(100_000)[5:9])) < 300


@each_format
def test_tied_weights_are_stored_once_and_come_back_as_one(backend, saved):
    model = nn.Sequential(nn.Embedding(100, 50), nn.Linear(50, 100, bias=False))
    model[1].weight = model[0].weight
    data = saved([model.state_dict(), model[0].weight])
    assert len(data) < 1.1 * model[0].weight.nbytes
    state, weight = loaded(data)
    assert (state["0.weight"] is state["1.weight"]) == (saved is native)
    assert state["0.weight"].data_ptr() == state["1.weight"].data_ptr() == weight.data_ptr()
    assert (type(weight), weight.requires_grad) == (nn.Parameter, True)
    assert not state["0.weight"].requires_grad


@each_format
def test_a_result_comes_back_as_a_leaf(backend, saved):
    with mp.no_grad():
        frozen = loaded(saved(nn.Parameter(mp.ones(1), requires_grad=False)))
    assert (type(frozen), frozen.requires_grad) == (nn.Parameter, False)
    back = loaded(saved(mp.ones(2, requires_grad=True) * 3))
    (back * back).sum().backward()
    assert back.grad.tolist() == [6, 6]


def test_tensors_whose_paths_read_alike_stay_apart():
    obj = {"a.b": mp.ones(1), "a": {"b": mp.ones(2)}, "__metadata__": mp.ones(3), "": mp.ones(4)}
    obj |= {1: mp.ones(5), "1": mp.ones(6)}
    assert described(loaded(native(obj))) == described(obj)


@only_format_1
def test_safetensors_reads_a_flat_dict_under_its_own_keys(backend, file):
    state = nn.BatchNorm1d(3).state_dict() | {"a/b c": mp.arange(6).view(2, 3).T.bfloat16()}
    mp.save(state, file)
    theirs = safetensors.torch.load_file(file)
    assert {k: v.tolist() for k, v in theirs.items()} == {k: v.tolist() for k, v in state.items()}
    assert native(state) == file.read_bytes()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_plain_safetensors_file_loads_on_the_default_device(backend, file, mmap):
    names = [dtype.name for dtype in dtypes.ALL if dtype is not mp.complex128]
    theirs = {name: torch.arange(3).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(theirs, file, {"format": "pt"})
    ours = {name: mp.arange(3).to(getattr(mp, name)) for name in sorted(names)}
    assert described(dict(sorted(mp.load(file, mmap=mmap).items()))) == described(ours)
    assert loaded(safetensors.numpy.save({})) == {}
    for dtype in dtypes.FLOAT8:
        narrow = torch.tensor([0.25, 1, 8]).to(getattr(torch, dtype.name))
        back = loaded(safetensors.torch.save({"w": narrow}))["w"]
        assert (back.dtype, back.float().tolist()) == (dtype, [0.25, 1, 8])
    pairs = torch.zeros(1, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    with pytest.raises(CheckpointError, match="'w' as F4, a dtype that mpsarray lacks"):
        loaded(safetensors.torch.save({"w": pairs}))


def test_mmap_reads_late_and_never_writes(file):
    mp.save(mp.full((4,), 200, dtype=mp.uint8, device="cpu"), file)
    mapped = mp.load(file, mmap=True)
    with open(file, "r+b") as raw:
        raw.seek(raw.read().index(bytes([200] * 4)) + 3)
        raw.write(b"\7")
    assert mapped.add_(1).tolist() == [201, 201, 201, 8]
    assert mp.load(file, mmap=True).tolist() == [200, 200, 200, 7]
    mp.save(mapped * 2, file)
    assert mapped.tolist() == [201, 201, 201, 8]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, "cpu mps"),
        ("cpu", "cpu cpu"),
        (mp.device("cuda"), "mps mps"),
        ({"cuda:0": "cpu"}, "cpu cpu"),
        ({"mps": "cpu", "cpu": "cuda:0"}, "mps cpu"),
        ({"cuda:1": "cpu"}, "cpu mps"),
        (lambda storage, location: storage, "cpu cpu"),
        (lambda storage, location: storage.cuda() if location == "cpu" else None, "mps mps"),
    ],
)
@each_format
def test_map_location(backend, saved, where, expected):
    back = loaded(saved([mp.ones(2, 1, device="cpu"), mp.ones(1, device="mps")]), where)
    assert [x.device for x in back] == [mp.device(name) for name in expected.split()]
    assert [x.tolist() for x in back] == [[[1], [1]], [1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda data: loaded(data, 3.5), TypeError, "map_location must be"),
        (lambda data: loaded(data, "tpu"), RuntimeError, "got 'tpu'"),
        (lambda data: loaded(data, lambda *_: "cpu"), TypeError, "must return"),
        (lambda data: loaded(data, lambda *_: {}["mine"]), KeyError, "mine"),
        (lambda data: loaded(data, mmap=True), ValueError, "needs a path"),
        (lambda data: loaded(data, pickle_module=io), ValueError, "pickle_module"),
        (lambda data: mp.load(io.StringIO()), TypeError, "binary file, got StringIO"),
        (lambda data: mp.load("no such file"), FileNotFoundError, "no such file"),
        (lambda data: mp.save("name", {}), TypeError, "binary file, got dict"),
        (lambda data: mp.save(1, "no/such/file"), RuntimeError, "no/such does not exist"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(saved(mp.ones(1)))


def test_files_that_cannot_seek_or_take_little_at_a_time():
    class Trickle:
        data = b""

        def write(self, data):
            self.data += bytes(data[:7])
            return len(data[:7])

        def read(self):
            return self.data

    mp.save({"x": mp.ones(3)}, trickle := Trickle())
    assert mp.load(trickle)["x"].tolist() == [1, 1, 1]
    offset = io.BytesIO(b"skip" + trickle.data)
    offset.seek(4)
    assert mp.load(offset)["x"].tolist() == [1, 1, 1]


def nested(depth, copies=1):
    value = ()
    for _ in range(depth - 1):
        value = (value,) * copies
    return value


def cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: print, TypeError, r"obj\['a'\]\[1\] is of type builtin_function_or_method"),
        (lambda: {3: nn.ReLU()}, TypeError, r"\[1\]\[3\] is a whole model \(ReLU\).*state_dict"),
        (lambda: mp.optim.SGD([mp.ones(1)]), TypeError, "SGD.*state_dict"),
        (Namespace, TypeError, "argparse.Namespace.*safe_globals"),
        (lambda: namedtuple("list", "x")(1), TypeError, "cannot hold"),
        (lambda: np.array([None]), TypeError, "dtype object"),
        (lambda: defaultdict(lambda: 1), TypeError, "factory"),
        (lambda: mp.ones(1).expand(2**50), mp.OutOfMemoryError, "save"),
        (cycle, ValueError, r"obj\['a'\]\[1\]\[0\]: it contains itself"),
        (lambda: nested(5000), ValueError, "nested over 100 deep"),
        (lambda: [deep := nested(97), [deep]], ValueError, "nested over 100 deep"),
        (lambda: nested(80, 2), ValueError, "over 50,000,000 values"),
        (lambda: ["x" * 10**6] * 1000, ValueError, "over 50,000,000 values"),
    ],
)
@only_format_1
def test_what_format_1_cannot_hold_raises_before_any_file_is_touched(file, make, error, message):
    with pytest.raises(error, match=message) as caught:
        mp.save({"a": [mp.ones(1), make()]}, file)
    assert error is mp.OutOfMemoryError or "ends in .pt" in str(caught.value)
    assert not os.listdir(file.parent)


@pytest.mark.parametrize("file", ["pt"], indirect=True)
@pytest.mark.parametrize(
    "value", [lambda: 1, threading.Lock(), nested(50_000)], ids=["lambda", "lock", "deep"]
)
def test_what_pickle_refuses_raises_before_any_file_is_touched(file, value):
    for target in (file, stream := io.BytesIO()):
        with pytest.raises((pickle.PicklingError, TypeError, RecursionError)):
            mp.save({"a": [mp.ones(1), value]}, target)
    assert not os.listdir(file.parent)
    assert not stream.getvalue()


def test_the_deepest_object_that_saves_also_loads():
    assert loaded(native(nested(100))) == nested(100)


@dataclass
class Options:
    rate: float
    sizes: list


@pytest.mark.parametrize("saved", [saved, native, lambda obj: saved(obj, torch)])
def test_listed_classes_come_back_without_being_called(saved, monkeypatch):
    monkeypatch.setattr(_classes, "_listed", [])
    options = Options(rate=0.1, sizes=[1, 2])
    with safe_globals([Options]):
        data = saved(options)
        monkeypatch.setattr(Options, "__init__", pytest.fail)
        assert loaded(data) == options
    with pytest.raises(CheckpointError, match=r"needs .*\.Options.*safe_globals"):
        loaded(data)
    assert loaded(data, weights_only=False) == options
    add_safe_globals([(Options, f"{__name__}.Options")])
    assert loaded(data) == options


@each_format
@pytest.mark.parametrize("name", ["Settings", "old.home.Settings"])
def test_a_class_may_be_local_and_listed_under_any_name(saved, name):
    @dataclass
    class Local:
        options: Options

    with safe_globals([(Local, name), (Options, "Options")]):
        assert loaded(saved(Local(Options(1, [])))) == Local(Options(1, []))


def test_a_save_keeps_permissions_and_follows_a_link(file):
    before = os.umask(0o027)
    try:
        mp.save(1, file)
    finally:
        os.umask(before)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    file.chmod(0o604)
    link = file.with_name("latest")
    link.symlink_to(file.name)
    mp.save(2, link)
    assert link.is_symlink()
    assert (mp.load(file), stat.S_IMODE(file.stat().st_mode)) == (2, 0o604)
    assert sorted(os.listdir(file.parent)) == ["latest", file.name]


def test_an_empty_file_that_is_held_open_is_filled(file):
    with tempfile.NamedTemporaryFile(suffix=file.suffix) as held:
        mp.save({"w": mp.ones(2)}, held.name)
        assert mp.load(held)["w"].tolist() == [1, 1]


def test_a_failed_save_leaves_an_empty_file_empty(file, monkeypatch):
    file.touch()
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        mp.save(mp.ones(2), file)
    assert file.read_bytes() == b""


@only_format_1
def test_format_1_follows_what_the_safetensors_library_changed(file):
    def edit(obj, **arrays):
        mp.save(obj, file)
        safetensors.numpy.save_file(arrays, file, safetensors.safe_open(file, "np").metadata())
        return mp.load(file)

    one = np.ones(1, np.float16)
    back = edit({"cast": mp.zeros(1), "removed": mp.zeros(1), "step": 3}, cast=one, added=one)
    half = mp.ones(1, dtype=mp.float16)
    assert described(back) == described({"cast": half, "step": 3, "added": half})
    with pytest.raises(CheckpointError, match=r"'added', which was added .* list"):
        edit([], added=one)


def test_a_pipe_is_written_to_and_not_replaced(file):
    os.mkfifo(file)
    writer = threading.Thread(target=mp.save, args=([1], file), daemon=True)
    writer.start()
    assert mp.load(file) == [1]
    writer.join()
    assert file.is_fifo()


def test_the_data_is_on_disk_before_the_rename(file, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda fd: seen.append((os.fstat(fd).st_ino, file.exists())))
    mp.save(1, file)
    assert seen == [(file.stat().st_ino, False), (file.parent.stat().st_ino, True)]


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(file, monkeypatch, step, error):
    def fail(*args):
        raise error

    mp.save("old", file)
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(error):
        mp.save("new", file)
    assert (mp.load(file), os.listdir(file.parent)) == ("old", [file.name])


# Past its limit on file size a write fails, as on a full disk, or else a signal kills the process.
CUT_SHORT = """
import os, resource, signal, sys
import mpsarray as mp
save, path, how = mp.save, *sys.argv[1:]
if how == "killed before the rename":
    os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
else:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if how == "refused" else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    save(mp.ones(100_000, device="cpu"), path)
except OSError as error:
    sys.exit(error.errno)
"""


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("refused", errno.EFBIG),
        ("killed while writing", -signal.SIGXFSZ),
        ("killed before the rename", -signal.SIGKILL),
    ],
)
def test_a_process_cut_short_leaves_the_old_file_whole(file, how, status):
    mp.save("old", file)
    assert python("-c", CUT_SHORT, file, how).returncode == status
    assert mp.load(file) == "old"
    if how == "refused":
        assert os.listdir(file.parent) == [file.name]
    mp.save("new", file)
    assert mp.load(file) == "new"


def test_a_safetensors_header_may_be_padded_in_front():
    header = b'   {"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    file = io.BytesIO(len(header).to_bytes(8, "little") + header + b"\7")
    assert mp.load(file)["a"].tolist() == [7]
