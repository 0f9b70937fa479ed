"""Replacing a file atomically, and reading ranges of one."""

from __future__ import annotations

import io
import mmap
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.serialization._limits import CheckpointError

_CHUNK = 1 << 24


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replace_atomically(path: str) -> Iterator[str]:
    """A place to write a file, which takes the place of `path` once it is whole and on disk."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if path.endswith(os.sep) or not os.path.isdir(folder):
        raise RuntimeError(f"save: the directory {os.path.dirname(path) or folder} does not exist")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(f"save: {path} is read-only")
    # A directory, because safetensors makes a temporary file of its own beside its output.
    with tempfile.TemporaryDirectory(".tmp", ".mpsarray-", folder) as scratch:
        draft = os.path.join(scratch, "draft")
        # An empty file shows the permissions of a new one, with no need to change the umask.
        open(draft, "xb").close()
        old = os.stat(target if os.path.exists(target) else draft)
        yield draft
        _sync(draft)
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError, AttributeError):  # Windows has no `chown`.
                os.chown(draft, *owner)
        if os.stat(draft).st_mode != old.st_mode:
            os.chmod(draft, stat.S_IMODE(old.st_mode))
        os.replace(draft, target)
    # The save has happened, and some file systems cannot sync a directory.
    with suppress(OSError):
        _sync(folder)


def is_written_in_place(path: str) -> bool:
    """A pipe, a device, or an empty file: it has nothing to lose, and may be held open."""
    return os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path))


@contextmanager
def open_output(path: str) -> Iterator[IO[bytes]]:
    """A file for the new contents of `path`. If the block fails, the old ones stay."""
    if not is_written_in_place(path):
        with replace_atomically(path) as draft, open(draft, "wb") as file:
            yield file
        return
    regular = os.path.isfile(path)
    with open(path, "wb", buffering=0) as raw:
        try:
            yield raw
            if regular:
                os.fsync(raw.fileno())
        except BaseException:
            if regular:
                raw.truncate(0)
            raise


class Sink:
    """Writes a file from its present position on, and never seeks, which not every file can."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._position = file, 0

    def write(self, data: bytes) -> int:
        # An unbuffered file may take only a part of what it is given.
        rest = memoryview(data)
        while rest:
            written = self.file.write(rest)
            rest = rest[len(rest) if written is None else written :]
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


def read_exactly(file: IO[bytes], nbytes: int) -> HostArray:
    """The next bytes of `file`, read in pieces so that they are in memory only once."""
    NUMPY.check_fits("load", (nbytes,), nbytes)
    data, done = np.empty(nbytes, np.uint8), 0
    readinto: Any = getattr(file, "readinto", None)
    while done < nbytes:
        got = readinto(data[done : done + _CHUNK].data)
        if not got:
            raise CheckpointError(f"is truncated: {nbytes - done:,} bytes of data are missing")
        done += got
    return data


def view_bytes(data: HostArray, dtype: HostType) -> HostArray:
    """Bytes as a flat array that is safe to compute with: aligned, and with bools of 0 or 1."""
    if dtype.kind == "b" and data.max(initial=0) > 1:
        return data.astype(dtype)
    array = data.view(dtype)
    return array.copy() if array.ctypes.data % dtype.itemsize else array


class Source:
    """A file from its present position to its end."""

    def __init__(self, file: IO[bytes], mapped: bool) -> None:
        if not (hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable()):
            file, mapped = io.BytesIO(file.read()), False
        self.file, self.start = file, file.tell()
        file.seek(0, os.SEEK_END)
        self.size = max(file.tell() - self.start, 0)
        self.mapping: HostArray | None = None
        if mapped and self.size:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            self.mapping = np.frombuffer(pages, np.uint8)

    def reaches(self, end: int) -> None:
        if end > self.size:
            raise CheckpointError(f"is truncated: it has {self.size:,} bytes of at least {end:,}")

    def read(self, offset: int, nbytes: int) -> HostArray:
        """Bytes that the caller may write to, which leaves the file as it is."""
        self.reaches(offset + nbytes)
        if self.mapping is not None:
            return self.mapping[offset : offset + nbytes]
        self.file.seek(self.start + offset)
        return read_exactly(self.file, nbytes)

    def head(self, nbytes: int) -> bytes:
        return self.read(0, min(nbytes, self.size)).tobytes()
