"""The source of every random draw."""

from __future__ import annotations

import os
from typing import Any, Self

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Backend
from mpsarray.core import dtypes
from mpsarray.core.devices import CPU, Device
from mpsarray.core.storage import Tensor, from_host, host

_DEFAULT_SEED = 67280421310721
_FIELDS = 5
_FIELD_BYTES = 16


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
        """The position in the stream, as a `cpu` tensor of bytes."""
        now = self._stream.bit_generator.state
        fields = (
            self._seed,
            now["state"]["state"],
            now["state"]["inc"],
            now["has_uint32"],
            now["uinteger"],
        )
        packed = b"".join(field.to_bytes(_FIELD_BYTES) for field in fields)
        return from_host(np.frombuffer(packed, np.uint8), CPU)

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a position that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected a tensor of uint8, as get_state returns")
        if new_state.shape != (_FIELDS * _FIELD_BYTES,):
            raise RuntimeError(
                f"set_state: expected {_FIELDS * _FIELD_BYTES} bytes, "
                f"got shape {tuple(new_state.shape)}"
            )
        fields = host(new_state).reshape(_FIELDS, _FIELD_BYTES)
        seed, state, increment, has_spare, spare = (int.from_bytes(f.tobytes()) for f in fields)
        if seed >= 2**64 or increment % 2 == 0 or has_spare > 1 or spare >= 2**32:
            raise RuntimeError("set_state: these bytes are no state that get_state returned")
        self._seed = seed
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

    def _source(self, backend: Backend) -> Any:
        """What a drawing primitive takes first: the stream itself, or a fresh key from it."""
        if backend is NUMPY:
            return self._stream
        return backend.run("upload", self._stream.bit_generator.random_raw(1).view(np.uint32))


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which serves every device, and return it."""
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
