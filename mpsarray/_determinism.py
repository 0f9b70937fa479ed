"""PyTorch's switch for repeatable results, which scripts set beside their seeds."""

import warnings

from mpsarray.backends import choice
from mpsarray.core.devices import backend_name

__all__ = ["are_deterministic_algorithms_enabled", "use_deterministic_algorithms"]

_enabled = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Record the wish. No kernel changes, so on a GPU it warns of those that cannot grant it."""
    global _enabled
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, got {mode!r}")
    if mode and choice.GPU is not None and backend_name() == "mlx":
        warnings.warn(
            "use_deterministic_algorithms: a GPU adds to a repeated index (scatter_add, the "
            "gradient of an embedding) in no fixed order, so such sums may differ in rounding",
            stacklevel=2,
        )
    _enabled = mode


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _enabled
