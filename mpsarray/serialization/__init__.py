"""Checkpoints: PyTorch's files, and safetensors files of nested objects."""

from __future__ import annotations

import codecs
import io
import os
import pickle
import warnings
import zipfile
import zlib
from contextlib import nullcontext
from typing import IO, Any

from mpsarray.serialization import _container, _native, _pytorch
from mpsarray.serialization._classes import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from mpsarray.serialization._files import Source, open_output
from mpsarray.serialization._limits import CheckpointError, LimitError
from mpsarray.serialization._pickler import PickledObject
from mpsarray.serialization._placement import MapLocation, Options, Placement

__all__ = [
    "CheckpointError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

File = str | os.PathLike[str] | IO[bytes]

_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(NotImplementedError, zipfile.BadZipFile, zlib.error),
)
"""What taking a file apart raises where it is not built as it should be."""


def _file(name: str, f: Any, method: str) -> str | IO[bytes]:
    if isinstance(f, str | bytes | os.PathLike):
        return os.fsdecode(f)
    if not hasattr(f, method) or isinstance(f, io.TextIOBase):
        raise TypeError(f"{name}: expected a path or a binary file, got {type(f).__name__}")
    file: IO[bytes] = f
    return file


def save(
    obj: object,
    f: File,
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Save tensors, or a structure of them such as a `state_dict`, to a file.

    Args:
        f: A binary file or a path, which is replaced atomically. The format is PyTorch's, or
            format 1 for a path that ends in `.safetensors`.
        pickle_module, pickle_protocol: Apply only to PyTorch's format.

    >>> import io
    >>> file = io.BytesIO()
    >>> mp.save({"step": 3, "weights": [mp.ones(2)]}, file)
    >>> loaded = mp.load(io.BytesIO(file.getvalue()))
    >>> loaded["step"], loaded["weights"][0].tolist()
    (3, [1.0, 1.0])
    """
    target = _file("save", f, "write")
    if isinstance(target, str) and target.endswith(".safetensors"):
        _container.write(*_native.encode(obj), target)
        return
    legacy = not _use_new_zipfile_serialization
    pickled = PickledObject(obj, pickle_module or pickle, pickle_protocol, legacy)
    with open_output(target) if isinstance(target, str) else nullcontext(target) as file:
        (_pytorch.write_legacy if legacy else _pytorch.write_zip)(pickled, file)
    if cause := next(iter(pickled.unreadable.values()), None):
        warnings.warn(f"save: PyTorch can open the file, but here it {cause}", stacklevel=2)


def _read(source: Source, options: Options) -> Any:
    head = source.head(32)
    if head.startswith(_pytorch.ZIP_MAGIC) and head[4:9] != b"\0\0\0\0{":
        return _pytorch.read_zip(source, options)
    if head.startswith(b"\x80") and _pytorch.LEGACY_MAGIC in head:
        return _pytorch.read_legacy(source, options)
    if head[7:8] == b"\0" and head[8:].lstrip().startswith(b"{"):
        return _native.decode(_container.Container(source), options)
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError("is not a checkpoint but a Git LFS pointer. Run `git lfs pull`.")
    if len(head) < 32:
        raise CheckpointError(f"is truncated, or not a checkpoint: it has {source.size} bytes")
    raise CheckpointError(
        f"is not a checkpoint: it starts with {head[:8]!r}, unlike a safetensors or PyTorch file"
    )


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Read what `save` or `torch.save` wrote, or any safetensors file.

    The file's content decides its format, and no function that it names is ever called.

    Args:
        f: A path or a binary file.
        map_location: The device for the tensors, or a dict from saved devices to new ones.
        weights_only: False also allows the modules and plain data classes that are imported.
        mmap: Read `cpu` tensors as they are used. Writes to them stay in memory.

    >>> import io
    >>> mp.save(mp.ones(2), file := io.BytesIO())
    >>> mp.load(io.BytesIO(file.getvalue()), map_location="cpu").tolist()
    [1.0, 1.0]
    """
    origin, placement = _file("load", f, "read"), Placement(map_location)
    options = Options(placement, weights_only is None or bool(weights_only), encoding)
    codecs.lookup(encoding)
    if pickle_module not in (None, pickle):
        raise ValueError("load: pickle_module is not supported, as it would run code from the file")
    if mmap and not isinstance(origin, str):
        raise ValueError("load: mmap=True needs a path, not an open file")
    with open(origin, "rb") if isinstance(origin, str) else nullcontext(origin) as file:
        source = Source(file, bool(mmap))
        try:
            return _read(source, options)
        except (CheckpointError, EOFError, RecursionError, *_DAMAGE) as error:
            if error is placement.failure:
                raise
            name = origin if isinstance(origin, str) else "the file"
            raise CheckpointError(f"load: {name} {_explain(error)}") from error


def _explain(error: Exception) -> str:
    if isinstance(error, CheckpointError):
        return str(error)
    if isinstance(error, EOFError):
        return "is truncated: it ends in the middle of a value"
    if isinstance(error, RecursionError):
        return "is past a limit: it is nested too deeply"
    if isinstance(error, LimitError):
        return f"is past a limit: {error}"
    cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return f"is damaged: {cause[:300]}"
