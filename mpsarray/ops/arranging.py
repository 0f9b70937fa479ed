"""Flips, rolls, repeats, triangles and diagonals."""

__all__: list[str] = []


class Methods:
    pass
