"""The switch for repeatable results, which scripts set beside their seeds."""

from mpsarray.backends import choice, determinism
from mpsarray.core.cache import plans
from mpsarray.core.devices import synchronize

__all__ = [
    "are_deterministic_algorithms_enabled",
    "is_deterministic_algorithms_warn_only_enabled",
    "use_deterministic_algorithms",
]


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Run on the CPU the ops whose results would depend on the order of a GPU's threads.

    The gradient of a view that overlaps itself raises instead, or warns if `warn_only`.
    """
    for flag in mode, warn_only:
        if not isinstance(flag, bool):
            raise TypeError(f"use_deterministic_algorithms: expected a bool, got {flag!r}")
    if getattr(choice.MLX, "recorder", None):  # What it holds needs the table as it is now.
        synchronize()
    determinism.enabled, determinism.warn_only = mode, warn_only
    if choice.MLX is not None:
        determinism.configure(choice.MLX)
    plans.clear()


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return determinism.enabled


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return determinism.warn_only
