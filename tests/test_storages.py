"""`UntypedStorage` and `frombuffer`, beside PyTorch."""

import struct

import pytest
import safetensors.torch
import torch

import mpsarray as mp
from tests.checkpoint_support import python


def test_a_storage_is_all_the_memory_under_a_view(backend):
    def program(xp):
        x = xp.arange(6, dtype=xp.int16).view(2, 3)
        storage = x[1, 1:].untyped_storage()
        yield storage.nbytes(), len(storage), storage.tolist(), storage[2], storage[2:5].tolist()
        pointers = x.data_ptr(), x.view(xp.uint8).untyped_storage().data_ptr()
        yield [storage.data_ptr() == pointer for pointer in pointers]
        yield storage[4:].data_ptr() - storage.data_ptr()
        twin = storage.clone()
        xp.asarray(storage[4:9], dtype=xp.int16).fill_(-1)
        storage[0] = 9
        yield x.tolist(), twin.tolist(), xp.asarray(storage[1:5], dtype=xp.int32).tolist()
        storage.copy_(twin)
        yield x.tolist(), xp.empty(0).untyped_storage().nbytes()
        yield xp.tensor(True).untyped_storage().tolist(), xp.UntypedStorage([1, 2]).tolist()
        yield xp.UntypedStorage(2).fill_(3).tolist()

    assert list(program(mp)) == list(program(torch))


@pytest.mark.parametrize("shared", [False, True])
def test_writes_reach_a_mapped_file_only_if_it_is_shared(tmp_path, shared):
    (file := tmp_path / "bytes").write_bytes(b"\7" + struct.pack("<2f", 1.5, 2))
    storage = mp.UntypedStorage.from_file(file, shared, 9)
    assert mp.asarray(storage[1:], dtype=mp.float32).tolist() == [1.5, 2]
    mp.asarray(storage[:1], dtype=mp.uint8).add_(1)
    assert (storage[0], file.read_bytes()[0]) == (8, 7 + shared)
    with pytest.raises(RuntimeError, match="has 9 bytes, not 10"):
        mp.UntypedStorage.from_file(file, nbytes=10)


def test_frombuffer_shares_memory():
    buffer = bytearray(range(8))
    mp.frombuffer(buffer, dtype=mp.int16, count=2, offset=2).zero_()
    assert list(buffer) == [0, 1, 0, 0, 0, 0, 6, 7]
    for options in {"offset": 8}, {"offset": 1}, {"count": 5}, {"offset": -1}:
        with pytest.raises(ValueError, match="buffer"):
            mp.frombuffer(buffer, dtype=mp.int16, **options)


READ = """
import sys, mpsarray
mpsarray.alias_torch()
from safetensors.torch import load, load_file
for tensors in load_file(sys.argv[1]), load(open(sys.argv[1], "rb").read()):
    print({name: (tensors[name].dtype, tensors[name].tolist()) for name in sorted(tensors)})
"""


def test_the_safetensors_library_reads_under_the_alias(tmp_path):
    tensors = {"h": torch.ones(3).bfloat16(), "n": torch.arange(3), "w": torch.eye(2, 3)}
    safetensors.torch.save_file(tensors, tmp_path / "file")
    expected = {name: (x.dtype, x.tolist()) for name, x in tensors.items()}
    assert python("-c", READ, tmp_path / "file").stdout == f"{expected}\n" * 2
