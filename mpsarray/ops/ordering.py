"""Sorting and order statistics."""

__all__: list[str] = []


class Methods:
    pass
