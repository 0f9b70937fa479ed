"""Loading the files that PyTorch writes."""

import argparse
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.serialization import CheckpointError, safe_globals
from tests.checkpoint_support import described, loaded, plain_values, python, saved


@pytest.fixture(params=["zip", "legacy"])
def theirs(request):
    zipped = request.param == "zip"
    return lambda obj, **options: saved(
        obj, torch, _use_new_zipfile_serialization=zipped, **options
    )


def facts(x):
    return type(x).__name__, str(x.dtype).split(".")[1], tuple(x.shape), x.requires_grad, x.tolist()


def rezipped(data, changes=(), compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        entries = {name.partition("/")[2]: old.read(name) for name in old.namelist()}
        for name, content in (entries | dict(changes)).items():
            new.writestr(f"archive/{name}", content)
    return file.getvalue()


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_and_layout(backend, theirs, tmp_path, mmap):
    tensors = []
    for dtype in dtypes.ALL:
        x = (torch.arange(24) % 7).to(getattr(torch, dtype.name)).view(2, 3, 4)
        tensors += [x.permute(2, 0, 1), x, x[1, ::2, 1:], x[1, 1, 1], x[:0], x[0, 0].expand(2, 4)]
    z = torch.tensor([1 + 2j, 3 - 4j])
    tensors += [z, z.conj(), z.clone().conj().imag, torch.empty(0, 3)]
    (tmp_path / "file").write_bytes(theirs(tensors))
    back = mp.load(tmp_path / "file", "mps" if backend == "mlx" else None, mmap=mmap)
    assert list(map(facts, back)) == list(map(facts, tensors))


def test_views_share_their_storage_again(backend, theirs):
    x = torch.zeros(3, 4)
    column, whole, again = loaded(theirs([x[:, 1], x, x]), "mps")
    assert (column.stride(), column.storage_offset()) == ((4,), 1)
    column.fill_(5)
    assert whole is again
    assert whole.tolist() == [[0, 5, 0, 0]] * 3


def test_parameters_and_attributes(theirs):
    tensors = [torch.nn.Parameter(torch.ones(2), flag) for flag in (True, False, True)]
    tensors += [torch.ones(1, requires_grad=True)]
    tensors[2].note = tensors[3].note = "kept"
    *back, buffer = loaded(theirs([*tensors, torch.nn.Buffer(torch.ones(1), persistent=False)]))
    assert list(map(facts, back)) == list(map(facts, tensors))
    assert back[2].note == back[3].note == "kept"
    assert (type(buffer), buffer.persistent, buffer.tolist()) == (mp.nn.Buffer, False, [1])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values(theirs, protocol):
    back = loaded(theirs([plain_values(torch), torch.__version__], pickle_protocol=protocol))
    assert described(back) == described([plain_values(mp), str(torch.__version__)])


def test_training_goes_on_from_pytorchs_checkpoint(backend, theirs):
    def build(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.LayerNorm(4), lib.nn.Linear(4, 1))
        return lib, model, lib.optim.AdamW(model.parameters(), 0.01)

    def step(lib, model, optimizer):
        optimizer.zero_grad()
        loss = model(lib.arange(6.0).view(2, 3)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    torch.manual_seed(0)
    first, second = build(torch), build(mp)
    step(*first)
    states = loaded(theirs([part.state_dict() for part in first[1:]]))
    for part, state in zip(second[1:], states, strict=True):
        part.load_state_dict(state)
    for _ in range(3):
        assert step(*second) == pytest.approx(step(*first), rel=1e-4)


def test_pytorch_is_not_needed(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "file")
    code = (
        "import sys, mpsarray as mp; assert 'safetensors' not in sys.modules;"
        "print(mp.load(sys.argv[1])['w'].tolist(), 'torch' in sys.modules)"
    )
    assert python("-c", code, tmp_path / "file").stdout == "[1.0, 1.0] False\n"


def test_other_machines(monkeypatch, theirs):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    data = theirs(torch.ones(1))
    assert loaded(data).device == mp.device("cuda")
    assert loaded(data, {"cuda:3": "cpu"}).is_cpu
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "xla:0")
    data = theirs(torch.ones(1))
    assert loaded(data, "cpu").is_cpu
    with pytest.raises(CheckpointError, match=r"saved on 'xla:0'.*map_location"):
        loaded(data)


def test_deflated_big_endian_and_offset_archives():
    data = saved(torch.tensor([1 + 2j]), torch)
    big = {"byteorder": b"big", "data/0": np.array([1 + 2j], ">c8").tobytes()}
    for variant in (rezipped(data, big), rezipped(data, compression=zipfile.ZIP_DEFLATED), data):
        file = io.BytesIO(b"skip" + variant)
        file.seek(4)
        assert mp.load(file).tolist() == [1 + 2j]


def test_a_layer_that_mpsarray_lacks_says_to_save_its_state_dict(theirs):
    data = theirs({"model": torch.ao.quantization.QuantStub()})
    with pytest.raises(pickle.UnpicklingError, match="state_dict"):
        loaded(data, weights_only=False)


def test_pickled_code_never_runs(theirs, tmp_path):
    class Trap:
        def __reduce__(self):
            return exec, (f"open({str(tmp_path / 'ran')!r}, 'w').close()",)

    with safe_globals([exec]), pytest.raises(CheckpointError, match=r"needs builtins\.exec"):
        loaded(theirs([Trap()]), weights_only=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.empty(1, dtype=torch.bits8), "torch.bits8, which mpsarray lacks"),
        (lambda: torch.eye(2).to_sparse(), "mpsarray lacks"),
        (lambda: torch.zeros(1, device="meta"), "lacks .*meta"),
        (lambda: torch.ones(1).untyped_storage(), "storage"),
    ],
)
def test_what_mpsarray_lacks_is_named(theirs, make, message):
    with pytest.raises(CheckpointError, match=message):
        loaded(theirs(make()))


@pytest.mark.parametrize(
    ("offset", "size", "stride", "message"),
    [
        (0, (5,), (1,), "outside a storage of 4"),
        (1, (2, 2), (2, 1), "outside a storage of 4"),
        (4, (), (), "outside a storage of 4"),
        (0, (2,), (2**62,), "outside a storage of 4"),
        (-1, (1,), (1,), "not a count"),
        (3, (2,), (-1,), "not a count"),
        (0, (2.0,), (1,), "not a count"),
        (0, (2, 2), (1,), "1 strides"),
        (0, (2**40, 2**40), (0, 0), "too many"),
        (0, (1,) * 65, (1,) * 65, "too many"),
    ],
)
def test_a_layout_is_checked_against_its_data(theirs, offset, size, stride, message):
    class Forged:
        def __reduce__(self):
            rebuild, (storage, *rest) = torch.ones(4).__reduce_ex__(2)
            return rebuild, (storage, offset, size, stride, *rest[3:])

    with pytest.raises(CheckpointError, match=f"damaged.*{message}"):
        loaded(theirs(Forged()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data/0": bytes(12)}, "data/0 has 12 bytes, not 16"),
        ({"version": b"99\n"}, "format 99, which is newer"),
        ({"constants.pkl": b""}, "TorchScript"),
        ({"byteorder": b"middle"}, "byte order"),
        ({"data/0": bytes(20_000_000)}, "past a limit: it unpacks to"),
    ],
)
def test_an_archive_is_checked(changes, message):
    with pytest.raises(CheckpointError, match=message):
        loaded(rezipped(saved(torch.ones(4), torch), changes, zipfile.ZIP_DEFLATED))


def test_a_changed_weight_fails_its_checksum():
    x = torch.arange(4.0)
    with pytest.raises(CheckpointError, match="data/0 fails its checksum"):
        loaded(saved(x, torch).replace(x.numpy().tobytes(), (x + 1).numpy().tobytes()))


def test_the_paths_among_a_scripts_arguments_are_kept(tmp_path):
    arguments = argparse.Namespace(data=Path("/data/images"), out=Path("runs"))
    torch.save(arguments, tmp_path / "theirs.pt")
    with mp.serialization.safe_globals([argparse.Namespace]):
        mp.save(mp.load(tmp_path / "theirs.pt"), tmp_path / "ours.pt")
        assert mp.load(tmp_path / "ours.pt") == arguments
