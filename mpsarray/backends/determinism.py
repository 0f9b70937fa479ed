"""Keeps work off the primitives in which a GPU's threads race for one element."""

from __future__ import annotations

import warnings

from mpsarray.backends.protocol import Array, Backend, Primitive
from mpsarray.backends.strided import Layout, overlaps_itself

_RACING = ("put", "max_unpool", "fold")
_OVERLAP = (
    "use_deterministic_algorithms: the gradient of a view that overlaps itself, as from unfold or "
    "as_strided, is summed in no fixed order on a GPU. Compute it on the CPU, or pass warn_only."
)

enabled = warn_only = False
_set_aside: dict[str, Primitive] = {}


def _write(array: Array, layout: Layout, values: Array, accumulate: bool) -> Array:
    if accumulate and overlaps_itself(layout):
        if not warn_only:
            raise RuntimeError(_OVERLAP)
        warnings.warn(_OVERLAP, stacklevel=1)
    return _set_aside["write"](array, layout, values, accumulate)


def configure(backend: Backend) -> None:
    """Make the GPU's table of primitives follow `enabled`. What it lacks runs on NumPy."""
    backend.primitives.update(_set_aside)
    _set_aside.clear()
    if enabled:
        _set_aside.update({name: backend.primitives.pop(name) for name in (*_RACING, "write")})
        backend.primitives["write"] = _write
