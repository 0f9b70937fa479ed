"""Curves for TensorBoard, written without it. Only scalars are logged."""

from __future__ import annotations

import os
import struct
import time
import uuid
from pathlib import Path
from typing import Any, Self

__all__ = ["SummaryWriter"]


def _varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """A field of a protocol buffer that holds a string or a message."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _checked(content: bytes) -> bytes:
    """`content` and its CRC-32C, masked as in a TFRecord file."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32))


class SummaryWriter:
    """Appends to an event file in `log_dir`, at once, so that its queue's options do not apply."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        *,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or os.path.join("runs", time.strftime("%b%d_%H-%M-%S") + comment)
        name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex}{filename_suffix}"
        self._path = Path(self.log_dir, name).absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._write(_field(3, b"brain.Event:2"))

    def _write(self, fields: bytes, walltime: float | None = None) -> None:
        event = b"\x09" + struct.pack("<d", time.time() if walltime is None else walltime) + fields
        with self._path.open("ab") as file:
            file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a point to the curve `tag`, from a number or a tensor of one element."""
        value = _field(1, tag.encode()) + b"\x15" + struct.pack("f", float(scalar_value))
        step = b"\x10" + _varint(int(global_step)) if global_step else b""
        self._write(step + _field(5, _field(1, value)), walltime)

    def flush(self) -> None:
        """Nothing is waiting, and no file is kept open."""

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
