"""What the tests of checkpoints and of the alias share."""

import io
import os
import subprocess
import sys
import tempfile
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np

import mpsarray as mp
from mpsarray.core import dtypes

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
}


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, **options)


def saved(obj, library=mp, **options):
    file = io.BytesIO()
    library.save(obj, file, **options)
    return file.getvalue()


def native(obj):
    """The bytes of `obj` in format 1."""
    with tempfile.TemporaryDirectory() as folder:
        mp.save(obj, path := Path(folder, "x.safetensors"))
        return path.read_bytes()


def loaded(data, *args, **options):
    return mp.load(io.BytesIO(data), *args, **options)


def described(value):
    """Equal for two values only if their types, order and bits are."""
    if isinstance(value, mp.Tensor):
        bits = described(value.numpy(force=True))
        return type(value), value.device, value.requires_grad, bits
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), described([*value.items()])
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), repr(value) if isinstance(value, float | complex) else value


def plain_values(lib):
    """Everything but tensors that both our files and PyTorch's can hold."""
    return {
        "atoms": [None, True, 0, -7, 2**53 + 1, -(3**200), 0.1, -0.0, 1e300, "", "é\n\0\U0001f600"],
        "not finite": (float("nan"), float("inf"), -float("inf"), complex(float("inf"), -0.0)),
        "keys": {1: "int", "1": "str", (1, ("a", None)): 2, None: 3, 2.5: 4, b"k": 5, False: 6},
        "empty": [[], (), {}, set(), b"", bytearray(), OrderedDict()],
        "bytes": [b"\0\xff\x80", bytearray(b"\xfe")],
        "like a tag": ["int", "0x1"],
        "ordered": OrderedDict(b=1, a=2),
        "counter": Counter([30, 80, 80]),
        "defaults": [defaultdict(dict, a={}), defaultdict(int), defaultdict(None, b=1)],
        "sets": [{1, "a"}, frozenset({(1, 2)}), range(1, 9, 2)],
        "types": [lib.bfloat16, lib.uint16, lib.Size([2, 3]), lib.device("cpu")],
        "scalars": [np.float64(0.1), np.float16(2), np.bool_(True), np.uint64(2**64 - 1)],
        "arrays": [np.arange(6).reshape(2, 3).T, np.zeros((0, 2), np.float32), np.array(1j)],
    }


def format_1():
    """The object in `fixtures/format_1.safetensors`. Neither may ever change."""
    tied = mp.nn.Parameter(mp.tensor([[1.5, -2.0]], device="cpu"))
    return {
        "plain": plain_values(mp),
        "tensors": {d.name: mp.tensor([0, 1, 100], device="cpu").to(d) for d in dtypes.ALL},
        "tied": [tied, tied],
        "leaf": mp.tensor(0.25, device="cpu", requires_grad=True),
        "accelerator": mp.tensor([3, 4], device="mps"),
    }
