"""Files that are truncated, foreign, newer, past a limit, or damaged at random."""

import io
import json
import os
import pickle
import random
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch

import mpsarray as mp
from mpsarray.serialization import CheckpointError
from tests.checkpoint_support import described, format_1, loaded, native, plain_values, saved

ROUNDS = int(os.environ.get("MPSARRAY_FUZZ_ROUNDS", "500"))


def sample(lib):
    x = lib.arange(12.0).view(3, 4)
    return [lib.nn.Parameter(x), x.T[1:], x > 3, x.to(lib.uint16), {"step": 1}]


def zipped(entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def with_pickle(program):
    return zipped({"archive/data.pkl": b"\x80\x02" + program + b"."})


def with_header(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def with_tree(tree, version=1):
    return with_header({"__metadata__": {"mpsarray": f'{{"format":{version},"object":{tree}}}'}})


def entry(shape, begin, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


WRITERS = {
    "ours": lambda: native(sample(mp)),
    "zip": lambda: saved(sample(torch), torch),
    "legacy": lambda: saved(sample(torch), torch, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_anywhere_says_that_it_is_truncated(kind):
    data = WRITERS[kind]()
    for length in range(len(data)):
        with pytest.raises(CheckpointError, match="is truncated"):
            loaded(data[:length])


COLLIDING = [k * (2**61 - 1) for k in range(1000)]
DOUBLED = b")" + b"q\x00h\x00\x86" * 60
COPIES = b"cbuiltins\nlist\nq\0](" + b"N" * 10_000 + b"e\x85q\1" + b"h\0h\1R" * 10_000
ONE_BY_ONE = b"".join(pickle.dumps(key, 2)[2:-1] + b"Ns" for key in COLLIDING)
SHORT = pickle.dumps(np.array([None] * 77), 2)[2:-1].replace(b"KM\x85", b"K\xff\x85")
REFUSED = {
    "text": (b"epoch,loss\n" * 9, "not a checkpoint"),
    "a bare pickle": (pickle.dumps(list(range(30))), "not a checkpoint"),
    "another zip": (zipped({"x.npy": b""}), "not PyTorch's"),
    "a pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "newer": (with_tree('["unheard of"]', 2), "format 2, which is newer.*Upgrade"),
    "no version": (with_tree("1", '"1"'), "damaged"),
    "an unknown tag": (with_tree('["eval","1"]'), "damaged.*eval"),
    "a lost array": (with_tree('["bytes","x"]'), "damaged"),
    "a huge header": (struct.pack("<Q", 2**40) + b"{}", "past a limit: its header"),
    "huge data": (with_header({"x": entry([2**50], 0, 2**50)}), "truncated"),
    "a huge shape": (with_header({"x": entry([2**50], 0, 1)}, b"x"), "damaged.*shape"),
    "a huge empty shape": (with_header({"x": entry([0, 2**62], 0, 0)}), "too many"),
    "overlap": (with_header({k: entry([1], 0, 1) for k in "ab"}, b"x"), "overlap"),
    "a tail": (with_header({}, b"x"), "bytes follow"),
    "deep lists": (with_tree('["list",' * 101 + "1" + "]" * 101), "nested over 100"),
    "deep JSON": (with_tree("[" * 100_000 + "]" * 100_000), "past a limit.*nested"),
    "equal hashes": (with_tree(json.dumps(["set", *COLLIDING])), "same hash"),
    "pickled equal hashes": (with_pickle(pickle.dumps(set(COLLIDING), 2)), "same hash"),
    "a deep key": (with_pickle(b"})" + b"\x85" * 100_000 + b"Ns"), "nested over 100"),
    "a doubled tuple of classes": (with_pickle(b"cbuiltins\nint\n" + DOUBLED[1:]), "reuses"),
    "a list copied again and again": (with_pickle(COPIES), "reuses its parts"),
    "a doubled key": (with_pickle(b"}" + DOUBLED + b"Ns"), "reuses its parts"),
    "equal hashes one by one": (with_pickle(b"}" + ONE_BY_ONE), "same hash"),
    "a state for a class": (with_pickle(b"ctorch.nn\nLinear\n}b"), "cannot have a state"),
    "a short array of objects": (with_pickle(SHORT), "does not fit its shape"),
    "a huge string": (with_pickle(b"\x8e" + struct.pack("<Q", 2**60)), "truncated"),
    "a huge bytearray": (with_pickle(b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R"), "bytearray"),
    "a set of a range": (
        with_pickle(b"cbuiltins\nset\n" + pickle.dumps(range(2**60), 2)[2:-1] + b"\x85R"),
        "damaged",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_named_with_its_fault(name, tmp_path):
    data, message = REFUSED[name]
    (tmp_path / "bad.pt").write_bytes(data)
    for mmap in (False, True):
        with pytest.raises(CheckpointError, match=rf"load: .*bad\.pt .*{message}"):
            mp.load(tmp_path / "bad.pt", mmap=mmap)


def test_a_memo_and_shared_parts_cost_only_what_they_hold():
    assert loaded(with_pickle(b"K\x07r\xff\xff\xff\xff")) == 7
    first, second = loaded(with_pickle(DOUBLED))
    assert id(first) == id(second)
    cycle = loaded(with_pickle(b"]q\x00h\x00a"))
    assert cycle[0] is cycle


def test_an_archive_cannot_claim_more_than_it_has():
    data = bytearray(with_pickle(b"N"))
    struct.pack_into("<II", data, data.index(b"PK\1\2") + 20, 2**31, 2**31)
    with pytest.raises(CheckpointError, match="claim more bytes"):
        loaded(data)


def test_odd_bools_and_unaligned_data_are_made_sound(backend, tmp_path):
    header = {"flags": entry([3], 0, 3, "BOOL"), "x": entry([1], 3, 7, "F32")}
    text = json.dumps(header).ljust(256)
    (tmp_path / "file").write_bytes(with_header(text, b"\0\2\xff" + struct.pack("<f", 1.5)))
    back = mp.load(tmp_path / "file", mmap=True)
    assert back["flags"].view(mp.uint8).tolist() == [0, 1, 1]
    assert back["x"].item() == 1.5
    assert back["x"].numpy().flags.aligned


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source, length = rng.randrange(len(data)), rng.randrange(len(data)), rng.randint(1, 12)
        match rng.randrange(6):
            case 0:
                del data[at : at + length]
            case 1:
                data[at:at] = data[source : source + length]
            case 2:
                data[at : at + 4] = rng.choice([b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", bytes(4)])
            case 3:
                data[at] ^= 1 << rng.randrange(8)
            case _:
                data[at] = data[source]
    return bytes(data)


def regrafted(tree, rng):
    """Valid JSON again, with one node replaced by another or by an awkward value."""
    tree, slots = json.loads(json.dumps(tree)), []
    pending = [tree]
    for node in pending:
        for key in node if isinstance(node, dict) else range(len(node)):
            slots.append((node, key))
            pending += [node[key]] if isinstance(node[key], list | dict) else []
    (node, key), (donor, other) = rng.choice(slots), rng.choice(slots)
    awkward = rng.choice([None, True, -1, 2**64, 0.5, "", [], {}])
    node[key] = json.loads(json.dumps(rng.choice([donor[other], awkward])))
    return tree


def variants(kind, rng):
    if kind in WRITERS:
        data = WRITERS[kind]()
        return lambda: damaged(data, rng)
    if kind == "tree":
        data = native(format_1())
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end])
        tree = json.loads(header["__metadata__"]["mpsarray"])
        return lambda: with_header(
            header | {"__metadata__": {"mpsarray": json.dumps(regrafted(tree, rng))}}, data[end:]
        )
    # The archive is rebuilt around the damage, which its checksum would otherwise catch.
    layers = torch.nn.LSTM(1, 1), torch.nn.ParameterList([torch.ones(1)]), torch.nn.Conv1d(1, 1, 1)
    objects = {"tensors": sample(torch), "values": plain_values(torch), "layers": layers}
    obj = objects[kind.removeprefix("pickled ")]
    with zipfile.ZipFile(io.BytesIO(saved(obj, torch))) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    name = "archive/data.pkl"
    return lambda: zipped(entries | {name: damaged(entries[name], rng)})


@pytest.mark.parametrize(
    "kind", [*WRITERS, "tree", "pickled tensors", "pickled values", "pickled layers"]
)
def test_a_damaged_file_is_refused_or_gives_sound_values(kind):
    variant, refused = variants(kind, random.Random(0)), 0
    for _ in range(ROUNDS):
        try:
            described(loaded(variant()))
        except CheckpointError:
            refused += 1
    assert ROUNDS // 4 < refused < ROUNDS


def test_the_reader_agrees_with_safetensors_on_damaged_headers():
    rng, agreed = random.Random(0), 0
    header = {"a": entry([2, 1], 0, 8, "F32"), "b": entry([0], 8, 8), "c": entry([2], 8, 10, "I8")}
    for _ in range(ROUNDS):
        data = with_header(regrafted(header, rng), bytes(range(10)))
        try:
            theirs = safetensors.numpy.load(data)
        except safetensors.SafetensorError:
            with pytest.raises(CheckpointError):
                loaded(data)
        else:
            ours = {name: described(np.asarray(x)) for name, x in loaded(data).items()}
            assert ours == {name: described(x) for name, x in theirs.items()}
            agreed += 1
    assert agreed
