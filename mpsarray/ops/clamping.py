"""Bounds on values, element by element."""

__all__: list[str] = []


class Methods:
    pass
