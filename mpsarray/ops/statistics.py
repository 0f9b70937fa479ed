"""Spread, norms and other statistics."""

__all__: list[str] = []


class Methods:
    pass
