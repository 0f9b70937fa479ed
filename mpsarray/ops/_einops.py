"""Makes tensors known to einops, whichever of the two packages is imported first.

einops looks for subclasses of its backend class, so one has to be defined once einops is there.
"""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any


@cache  # This also keeps the class alive: its base refers to it only weakly.
def _backend() -> type:
    def start(self: Any) -> None:
        self.torch = importlib.import_module("mpsarray")

    base = importlib.import_module("einops._backends").TorchBackend
    return type("MpsarrayBackend", (base,), {"framework_name": "mpsarray", "__init__": start})


class _Watcher:
    """A module finder that finds nothing. It only sees einops import a part of itself."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "einops.einops":
            _backend()


def register() -> None:
    """Define the backend now if einops has been imported, or else when it is."""
    if "einops.einops" in sys.modules:
        _backend()
    else:
        sys.meta_path.insert(0, _Watcher())
