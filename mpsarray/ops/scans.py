"""Running totals and differences."""

__all__: list[str] = []


class Methods:
    pass
