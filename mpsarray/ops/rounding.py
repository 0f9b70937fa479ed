"""Signs, rounding and remainders, element by element."""

__all__: list[str] = []


class Methods:
    pass
