"""Logical and bitwise ops, element by element."""

__all__: list[str] = []


class Methods:
    pass
