"""PyTorch's two containers: a zip archive, and the run of pickles that came before it."""

from __future__ import annotations

import io
import json
import pickle
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.core.storage import host
from mpsarray.serialization._files import Sink, Source, read_exactly, view_bytes
from mpsarray.serialization._limits import Budget, CheckpointError, LimitError, require
from mpsarray.serialization._pickler import PickledObject, stored_count
from mpsarray.serialization._pickles import Machine
from mpsarray.serialization._placement import Options
from mpsarray.serialization._values import Builder, Record, parse_record

_LEGACY_NUMBER = 0x1950A86A20F9469CFC6C
ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = b"\x8a\x0a" + _LEGACY_NUMBER.to_bytes(10, "little")
MAX_EXPANSION = 100

_DEVICES = "mpsarray_devices"
_ALIGNMENT, _CHUNK = 64, 1 << 20
_ALWAYS_UNPACKED = 1 << 24
_NEWEST_ZIP, _LEGACY_PROTOCOL = 10, 1001
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class _Archive:
    def __init__(self, source: Source) -> None:
        self._source = source
        try:
            self._zip = zipfile.ZipFile(source.file)
        except zipfile.BadZipFile as error:
            raise CheckpointError(
                f"is truncated or damaged: a zip with no index ({error})"
            ) from None
        entries = self._zip.infolist()
        packed = sum(entry.compress_size for entry in entries)
        require(packed <= source.size, "its entries claim more bytes than it has")
        unpacked = sum(entry.file_size for entry in entries)
        if unpacked > max(MAX_EXPANSION * source.size, _ALWAYS_UNPACKED):
            raise LimitError(
                f"it unpacks to {unpacked:,} bytes, over {MAX_EXPANSION} times its size"
            )
        # Everything is in one folder, whose name is the one that the file was saved under.
        self.entries = {entry.filename.partition("/")[2]: entry for entry in entries}

    def read(self, name: str) -> HostArray:
        entry, source = self.entries[name], self._source
        at = entry.header_offset - source.start
        require(at >= 0, f"{name} lies outside of the archive")
        magic, *lengths = _LOCAL_HEADER.unpack(source.read(at, _LOCAL_HEADER.size).data)
        require(magic == ZIP_MAGIC and not entry.flag_bits & 1, f"{name} is misplaced or encrypted")
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            with self._zip.open(entry) as file:
                return read_exactly(file, entry.file_size)
        stored = (
            entry.compress_type == zipfile.ZIP_STORED and entry.file_size == entry.compress_size
        )
        require(stored, f"{name} is neither stored nor deflated")
        data = source.read(at + _LOCAL_HEADER.size + sum(lengths), entry.file_size)
        # PyTorch can be told to write no checksums, and checking mapped data would read it all.
        if entry.CRC and (source.mapping is None or not name.startswith("data/")):
            require(zlib.crc32(data.data) == entry.CRC, f"{name} fails its checksum")
        return data

    def text(self, name: str, default: bytes = b"") -> bytes:
        return self.read(name).tobytes() if name in self.entries else default

    def storage(self, stored: Record) -> HostArray:
        name = f"data/{stored.key}"
        require(name in self.entries, f"{name} is missing")
        size = self.entries[name].file_size
        require(size == stored.nbytes, f"{name} has {size:,} bytes, not {stored.nbytes:,}")
        return self.read(name)


def _build(
    data: bytes,
    read: Callable[[Record], HostArray],
    devices: str,
    options: Options,
    swapped: bool = False,
) -> Any:
    """The object of a pickle. `devices` is the JSON of the storages that `save` took off a GPU."""
    origins = json.loads(devices)

    def load(stored: Record, dtype: mp.dtype) -> tuple[HostArray, str]:
        array = view_bytes(read(stored), dtype.host)
        return array.byteswap() if swapped else array, origins.get(stored.key, stored.location)

    builder = Builder(load, options, Budget(len(data)))
    return builder.value(builder.run(io.BytesIO(data), len(data)))


def read_zip(source: Source, options: Options) -> Any:
    archive = _Archive(source)
    if "data.pkl" not in archive.entries:
        raise CheckpointError("is not a checkpoint: it is a zip archive, but not PyTorch's")
    if "constants.pkl" in archive.entries:
        raise CheckpointError("is a TorchScript program. Save the model's state_dict() instead.")
    version = int(archive.text("version") or archive.text(".data/version", b"1"))
    if version > _NEWEST_ZIP:
        raise CheckpointError(f"has PyTorch's format {version}, which is newer than mpsarray reads")
    order = archive.text("byteorder", b"little")
    require(order in (b"little", b"big"), "its byte order is unknown")
    devices = archive.text(_DEVICES, b"{}").decode()
    return _build(archive.text("data.pkl"), archive.storage, devices, options, order == b"big")


def read_legacy(source: Source, options: Options) -> Any:
    """A magic number, a version, the machine, the object and its storages' keys; then the data."""
    file, scan, roots, ends = source.file, Machine(options.encoding), [], []
    file.seek(source.start)
    for _ in range(5):
        roots.append(scan.run(file, source.size))
        ends.append(file.tell() - source.start)
    _, version, _, _, keys = roots
    require(version == _LEGACY_PROTOCOL, "its version is unknown")
    records = {stored.key: stored for stored in map(parse_record, scan.ids) if stored}
    starts, position = {}, ends[4]
    for key in keys:
        require(type(key) is str, "a storage has no key")
        stored = records[key]
        count = int.from_bytes(source.read(position, 8).data, "little")
        require(count * stored.dtype.itemsize == stored.nbytes, "a storage has two sizes")
        starts[key, stored.nbytes] = position + 8
        position += 8 + stored.nbytes
    source.reaches(position)

    def read(stored: Record) -> HostArray:
        return source.read(starts[stored.key, stored.nbytes], stored.nbytes)

    machine, obj = (source.read(a, b - a).tobytes() for a, b in pairwise(ends[1:4]))
    devices = _build(machine, read, "{}", options).get(_DEVICES, "{}")
    return _build(obj, read, devices, options)


def _devices(pickled: PickledObject) -> str:
    storages = enumerate(pickled.storages)
    return json.dumps({key: str(storage.device) for key, storage in storages if not storage.is_cpu})


def _chunks(storage: Tensor) -> Iterator[bytes]:
    """Copies, so that another thread's writes cannot come between a checksum and the file."""
    data = host(storage).reshape(-1).view(np.uint8)
    return (data[start : start + _CHUNK].tobytes() for start in range(0, len(data), _CHUNK))


def write_zip(pickled: PickledObject, file: IO[bytes]) -> None:
    sink: Any = Sink(file)

    def add(name: str, chunks: Iterable[bytes], nbytes: int) -> None:
        entry, large = zipfile.ZipInfo(f"archive/{name}"), nbytes > zipfile.ZIP64_LIMIT
        # An extra field of padding aligns the data, for `mmap`. Zip64's own takes 20 bytes.
        header = _LOCAL_HEADER.size + len(entry.filename) + 4 + 20 * large
        padding = -(sink.tell() + header) % _ALIGNMENT
        entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
        with archive.open(entry, "w", force_zip64=large) as content:
            content.writelines(chunks)

    texts = {"byteorder": sys.byteorder, "version": "3\n", _DEVICES: _devices(pickled)}
    archive = zipfile.ZipFile(sink, "w")
    try:
        add("data.pkl", [pickled.data], len(pickled.data))
        for name, text in texts.items():
            add(name, [text.encode()], len(text))
        for key, storage in enumerate(pickled.storages):
            add(f"data/{key}", _chunks(storage), storage.nbytes)
    except BaseException:
        sink.file = io.BytesIO()  # An index would make the rest look like a whole file.
        raise
    finally:
        archive.close()


def write_legacy(pickled: PickledObject, file: IO[bytes]) -> None:
    sink = Sink(file)
    machine = {"protocol_version": _LEGACY_PROTOCOL, "little_endian": True}
    for part in _LEGACY_NUMBER, _LEGACY_PROTOCOL, {**machine, _DEVICES: _devices(pickled)}:
        sink.write(pickle.dumps(part, 2))
    sink.write(pickled.data)
    sink.write(pickle.dumps([str(key) for key in range(len(pickled.storages))], 2))
    for storage in pickled.storages:
        for chunk in chain([stored_count(storage).to_bytes(8, "little")], _chunks(storage)):
            sink.write(chunk)
    sink.flush()
