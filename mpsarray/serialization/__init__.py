"""Checkpoints: safetensors files of nested objects, and PyTorch's files of weights."""

from __future__ import annotations

import io
import os
import zipfile
import zlib
from contextlib import nullcontext
from typing import IO, Any

from mpsarray.serialization import _container, _native, _pytorch
from mpsarray.serialization._classes import add_safe_globals, safe_globals
from mpsarray.serialization._files import Source
from mpsarray.serialization._limits import CheckpointError, LimitError
from mpsarray.serialization._placement import MapLocation, Placement

__all__ = ["CheckpointError", "add_safe_globals", "load", "safe_globals", "save"]

File = str | os.PathLike[str] | IO[bytes]

_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),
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
    """Write tensors and plain values, nested in any way, as one safetensors file.

    A path is replaced atomically. Nothing is pickled, so the other arguments have no effect.

    >>> import io
    >>> file = io.BytesIO()
    >>> mp.save({"step": 3, "weights": [mp.ones(2)]}, file)
    >>> loaded = mp.load(io.BytesIO(file.getvalue()))
    >>> loaded["step"], loaded["weights"][0].tolist()
    (3, [1.0, 1.0])
    """
    target = _file("save", f, "write")
    _container.write(*_native.encode(obj), target)


def _read(source: Source, placement: Placement) -> Any:
    head = source.head(32)
    if head.startswith(_pytorch.ZIP_MAGIC) and head[4:9] != b"\0\0\0\0{":
        return _pytorch.read_zip(source, placement)
    if head.startswith(b"\x80") and _pytorch.LEGACY_MAGIC in head:
        return _pytorch.read_legacy(source, placement)
    if head[7:8] == b"\0" and head[8:].lstrip().startswith(b"{"):
        return _native.decode(_container.Container(source), placement)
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
    pickle_module: None = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Read what `save` or `torch.save` wrote, or any safetensors file.

    No code from the file is ever run, so `weights_only` has no effect, and nor has `encoding`.
    With `mmap`, `cpu` tensors are read as they are used, and writes to them stay in memory.
    """
    origin, placement = _file("load", f, "read"), Placement(map_location)
    if pickle_module is not None:
        raise ValueError("load: pickle_module is not supported, as nothing is ever unpickled")
    if mmap and not isinstance(origin, str):
        raise ValueError("load: mmap=True needs a path, not an open file")
    with open(origin, "rb") if isinstance(origin, str) else nullcontext(origin) as file:
        source = Source(file, bool(mmap))
        try:
            return _read(source, placement)
        except (CheckpointError, EOFError, RecursionError, *_DAMAGE) as error:
            if error is placement.failure:
                raise
            name = origin if isinstance(origin, str) else "the file"
            raise CheckpointError(f"load: {name} {_verdict(error)}") from error


def _verdict(error: Exception) -> str:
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
