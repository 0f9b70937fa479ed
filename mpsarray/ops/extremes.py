"""The largest and smallest elements."""

__all__: list[str] = []


class Methods:
    pass
