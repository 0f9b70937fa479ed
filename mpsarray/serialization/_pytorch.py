"""PyTorch's two containers: a zip archive, and the run of pickles that came before it."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from typing import Any

from mpsarray.backends.protocol import HostArray
from mpsarray.serialization._files import Source, filled_from
from mpsarray.serialization._limits import MAX_HEADER, CheckpointError, LimitError, require
from mpsarray.serialization._pickles import Pickle
from mpsarray.serialization._placement import Placement
from mpsarray.serialization._pytorch_values import Builder, Record, record, refuse_models

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
MAX_EXPANSION = 100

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
                return filled_from(file, entry.file_size)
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
        if name not in self.entries:
            return default
        if self.entries[name].file_size > MAX_HEADER:
            raise LimitError(f"its {name} has over {MAX_HEADER:,} bytes")
        return self.read(name).tobytes()

    def storage(self, stored: Record) -> HostArray:
        name = f"data/{stored.key}"
        require(name in self.entries, f"{name} is missing")
        size = self.entries[name].file_size
        require(size == stored.nbytes, f"{name} has {size:,} bytes, not {stored.nbytes:,}")
        return self.read(name)


def read_zip(source: Source, placement: Placement) -> Any:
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
    pickle = Pickle(io.BytesIO(archive.text("data.pkl")))
    refuse_models(pickle)
    return Builder(archive.storage, order == b"big", placement).visit(pickle.root)


def read_legacy(source: Source, placement: Placement) -> Any:
    """A magic number, a version, the machine, the object and its storages' keys; then the data."""
    stream = io.BytesIO(source.head(MAX_HEADER))
    try:
        _, version, _, pickle = [Pickle(stream) for _ in range(4)]
        refuse_models(pickle)
        keys = Pickle(stream).root.items
    except EOFError:
        if source.size > MAX_HEADER:
            raise LimitError(f"its pickle has over {MAX_HEADER:,} bytes") from None
        raise
    require(version.root == _LEGACY_PROTOCOL, "its version is unknown")
    records = {stored.key: stored for stored in map(record, pickle.storages)}
    starts, position = {}, stream.tell()
    stream.close()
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

    return Builder(read, False, placement).visit(pickle.root)
