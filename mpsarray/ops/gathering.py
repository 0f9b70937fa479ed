"""Reads by tensors of indices."""

__all__: list[str] = []


class Methods:
    pass
