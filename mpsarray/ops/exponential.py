"""Exponentials, logarithms and powers, element by element."""

__all__: list[str] = []


class Methods:
    pass
