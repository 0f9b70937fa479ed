"""The bounds on what is saved and loaded, and the counting that keeps to them."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from types import FunctionType
from typing import Any

MAX_DEPTH = 100
MAX_VALUES = 50_000_000
MAX_HEADER = 100_000_000
"""Bytes of everything but tensor data in format 1. It is the limit of safetensors itself."""
_BYTES_PER_VALUE = 4
_MAX_EQUAL_HASHES = 256
_PLAIN = (type(None), bool, float)


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file cannot be loaded. PyTorch raises either base class, depending on the cause."""

    __module__ = "mpsarray.serialization"


class LimitError(ValueError):
    """An object or a file is past a limit."""


def require(condition: object, otherwise: str) -> None:
    """Check something that a sound file guarantees. `load` reports a failure as damage."""
    if not condition:
        raise ValueError(otherwise)


def as_counts(values: Any) -> tuple[int, ...]:
    """Sizes, strides or offsets from a file."""
    is_valid = isinstance(values, list | tuple) and all(
        type(value) is int and 0 <= value < 2**63 for value in values
    )
    require(is_valid, "a size, stride or offset is not a count")
    return tuple(values)


def check_hashes(keys: Sequence[Any]) -> Sequence[Any]:
    """`keys`, unless so many share a hash that a dict of them would take quadratic time."""
    if len(keys) > _MAX_EQUAL_HASHES and max(Counter(map(hash, keys)).values()) > _MAX_EQUAL_HASHES:
        raise LimitError(f"over {_MAX_EQUAL_HASHES} keys have the same hash")
    return keys


class Budget:
    """Keeps the work of loading a pickle in proportion to its size, however it reuses its parts."""

    def __init__(self, nbytes: int) -> None:
        self._left = 32 * nbytes + 1_000_000
        self._hashes: Counter[tuple[int, int]] = Counter()

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise LimitError("it reuses its parts so often that it would take too long to build")

    def copy(self, values: Sequence[Any]) -> None:
        """Pay for one pass over each of `values`."""
        sized = str, bytes, bytearray, tuple, list, dict
        self.spend(sum(len(value) for value in values if isinstance(value, sized)))

    def keys(self, container: object, keys: Sequence[Any]) -> Sequence[Any]:
        """`keys`, once it is safe to hash them and add them to `container`."""
        for key in keys:
            kind = type(key)
            if (kind is str and len(key) < 1000) or (kind is int and abs(key) < 2**60):
                continue
            self._charge_key(key, 0)
            self._hashes[slot := (id(container), hash(key))] += 1
            if self._hashes[slot] > _MAX_EQUAL_HASHES:
                raise LimitError(f"over {_MAX_EQUAL_HASHES} keys have the same hash")
        return keys

    def _charge_key(self, key: Any, depth: int) -> None:
        """Pay for all that hashing or comparing `key` may visit."""
        if depth > MAX_DEPTH:
            raise LimitError(f"a key is nested over {MAX_DEPTH} deep")
        parts: Any = ()
        if isinstance(key, tuple | frozenset | list):
            parts = key
        elif isinstance(key, dict):
            parts = key.values()
        elif isinstance(key, str | bytes | int):
            self.spend(key.__sizeof__() // 1000)
        elif type(type(key).__hash__) is FunctionType and not isinstance(key, Enum):
            parts = [object.__getstate__(key)]
        self.spend(len(parts))
        for part in parts:
            self._charge_key(part, depth + 1)


class Walk:
    """Converts a nested value. A shared part is converted once, but counts wherever it occurs.

    Counting it each time bounds whatever later hashes, prints or copies the result.
    """

    def __init__(self) -> None:
        self._values = self._depth = self._deepest = 0
        self._seen: dict[int, tuple[Any, Any, int, int] | None] = {}

    def convert(self, value: Any) -> Any:
        """The result for one value, which calls `visit` for each of its parts."""
        raise NotImplementedError

    def spend(self, values: int = 0, nbytes: int = 0) -> None:
        self._values += values + nbytes // _BYTES_PER_VALUE
        if self._values > MAX_VALUES:
            raise LimitError(f"it holds over {MAX_VALUES:,} values outside of tensors")

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise LimitError(f"it is nested over {MAX_DEPTH} deep")
        self._deepest = max(self._deepest, depth)

    def visit(self, value: Any) -> Any:
        kind = type(value)
        if kind is str or kind is int or kind in _PLAIN:
            self.spend(1, len(value) if kind is str else kind is int and value.bit_length() // 4)
            return self.convert(value)
        if id(value) in self._seen:
            seen = self._seen[id(value)]
            if seen is None:
                raise LimitError("it contains itself")
            _, result, values, height = seen
            self.spend(values)
            self._reach(self._depth + height)
            return result
        self._seen[id(value)] = None
        before, deepest = self._values, self._deepest
        self.spend(1, len(value) if kind in (bytes, bytearray) else 0)
        self._depth = self._deepest = self._depth + 1
        self._reach(self._depth)
        result = self.convert(value)
        self._depth -= 1
        # Holding `value` keeps its id from being used again.
        self._seen[id(value)] = value, result, self._values - before, self._deepest - self._depth
        self._reach(deepest)
        return result
