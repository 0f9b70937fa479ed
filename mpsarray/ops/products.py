"""Matrix and vector products."""

__all__: list[str] = []


class Methods:
    pass
