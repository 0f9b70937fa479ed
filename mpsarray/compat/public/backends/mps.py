"""Whether Apple's GPU can be used."""

from __future__ import annotations

import platform
import sys

from mpsarray.backends import choice


def is_built() -> bool:
    """Whether MLX is installed in its build for Macs."""
    return is_available() or (choice.MLX is not None and sys.platform == "darwin")


def is_macos_or_newer(major: int, minor: int) -> bool:
    """Whether this is macOS, in that version or a later one."""
    return [int(part) for part in platform.mac_ver()[0].split(".") if part] >= [major, minor]


def is_macos13_or_newer(minor: int = 0) -> bool:
    """`is_macos_or_newer(13, minor)`."""
    return is_macos_or_newer(13, minor)


def is_available() -> bool:
    """Whether MLX computes on Apple's GPU here."""
    return choice.GPU == "mps"
