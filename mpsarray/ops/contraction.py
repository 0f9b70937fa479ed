"""Contractions over named or listed dimensions."""

__all__: list[str] = []


class Methods:
    pass
