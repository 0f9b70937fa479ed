"""Whether Apple's GPU can be used."""

from __future__ import annotations

import sys

from mpsarray.backends import choice


def is_built() -> bool:
    """Whether MLX is installed in its build for Macs."""
    return is_available() or (choice.MLX is not None and sys.platform == "darwin")


def is_available() -> bool:
    """Whether MLX computes on Apple's GPU here."""
    return choice.GPU == "mps"
