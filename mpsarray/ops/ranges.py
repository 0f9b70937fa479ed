"""Tensors of evenly spaced values, and grids."""

__all__: list[str] = []


class Methods:
    pass
