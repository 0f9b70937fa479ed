"""Generators of random numbers, their seeds and their states."""

from __future__ import annotations

import hashlib
import os
import struct
import weakref
from typing import Any, Self

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.tape import current
from mpsarray.core import dtypes
from mpsarray.core.devices import CPU, Device
from mpsarray.core.storage import Tensor, from_host, host

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed",
    "set_rng_state",
]  # fmt: skip

_DEFAULT_SEED = 67280421310721
_FIELDS = 5
_FIELD_BYTES = 16


_TWISTER = struct.Struct("<QiiQ4992s40x")
"""PyTorch's state: the seed, the words left, a flag, a position, the Mersenne Twister's words."""


def _stretch(fields: bytes) -> bytes:
    """Our state and then its hash, which marks it as ours and fills the Twister's words."""
    return fields + hashlib.shake_128(fields).digest(4992 - len(fields))


class Generator:
    """A stream of random numbers, which serves tensors on any device.

    >>> first, second = (mp.Generator().manual_seed(7) for _ in range(2))
    >>> mp.rand(3, generator=first).tolist() == mp.rand(3, generator=second).tolist()
    True
    """

    __module__ = "mpsarray"

    def __init__(self, device: Device | str | int = "cpu") -> None:
        self.device = Device(device)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream. A seed gives the same draws again on the same backend."""
        if not isinstance(seed, int | np.integer):
            raise RuntimeError(f"manual_seed: expected an int, got {type(seed).__name__}")
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        self._seed = int(seed) % 2**64
        self._stream = np.random.Generator(np.random.PCG64(self._seed))
        return self

    def seed(self) -> int:
        """Restart from a seed that the operating system picks, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which the stream last started."""
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a `cpu` tensor of bytes that PyTorch accepts too."""
        with self._stream.bit_generator.lock:  # Another thread may be halfway through a draw.
            now = self._stream.bit_generator.state
        fields = (
            self._seed,
            now["state"]["state"],
            now["state"]["inc"],
            now["has_uint32"],
            now["uinteger"],
        )
        packed = b"".join(field.to_bytes(_FIELD_BYTES) for field in fields)
        state = _TWISTER.pack(self._seed, 1, 1, 0, _stretch(packed))
        return from_host(np.frombuffer(state, np.uint8), CPU)

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a position that `get_state` gave. One from PyTorch seeds a stream of ours."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected a tensor of uint8, as get_state returns")
        size, packed = _FIELDS * _FIELD_BYTES, host(new_state).tobytes()
        if new_state.shape == (_TWISTER.size,):
            seed, left, is_seeded, _, words = _TWISTER.unpack(packed)
            packed = words[:size]
            if words != _stretch(packed):
                if is_seeded != 1 or not 0 < left <= 624:
                    raise RuntimeError("set_state: these bytes are no state of a generator")
                self._seed, self._stream = seed, np.random.default_rng([left, *words])
                return self
        elif new_state.shape != (size,):  # Version 0.1 saved the fields alone.
            raise RuntimeError(
                f"set_state: expected {_TWISTER.size} bytes, got shape {tuple(new_state.shape)}"
            )
        fields = np.frombuffer(packed, np.uint8).reshape(_FIELDS, _FIELD_BYTES)
        seed, state, increment, has_spare, spare = (int.from_bytes(f.tobytes()) for f in fields)
        if seed >= 2**64 or increment % 2 == 0 or has_spare > 1 or spare >= 2**32:
            raise RuntimeError("set_state: these bytes are no state that get_state returned")
        self._seed = seed
        with self._stream.bit_generator.lock:
            self._stream.bit_generator.state = {
                "bit_generator": "PCG64",
                "state": {"state": state, "inc": increment},
                "has_uint32": has_spare,
                "uinteger": spare,
            }
        return self

    def clone_state(self) -> Generator:
        """A generator that goes on from the same position, independently."""
        return Generator(self.device).set_state(self.get_state())

    def _source(self, backend: Any) -> Any:
        """What a drawing primitive takes first: the stream itself, or a fresh key from it."""
        tape = current()
        if backend is NUMPY:
            if tape is not None:
                tape.refuse("draws random numbers on the CPU")
            return self._stream
        key = backend.key(self._stream.bit_generator.random_raw())
        if tape is not None:
            proxy = weakref.proxy(self)  # A replay keeps no argument alive.
            tape.vary(key, lambda: proxy._source(backend))
            tape.generators[id(self)] = self
        return key


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which serves every device, and return it.

    Args:
        seed: The same seed gives the same draws again on the same backend.

    >>> first, second = [mp.rand(3, generator=mp.manual_seed(0)) for _ in range(2)]
    >>> mp.equal(first, second)
    True
    """
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore a state of the default generator."""
    default_generator.set_state(new_state)
