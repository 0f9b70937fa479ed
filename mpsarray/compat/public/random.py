"""The default generator's state. One generator serves every device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from mpsarray import default_generator as default_generator
from mpsarray import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[object] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """A block after which the default generator is back where it was, for every device."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
