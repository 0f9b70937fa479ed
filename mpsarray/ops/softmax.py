"""Normalised exponentials."""

__all__: list[str] = []


class Methods:
    pass
