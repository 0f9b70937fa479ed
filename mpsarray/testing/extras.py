"""Explains a missing optional dependency."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(feature: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{feature} needs {error.name}. Run: pip install "mpsarray[testing]"'
        raise ModuleNotFoundError(message, name=error.name) from None
