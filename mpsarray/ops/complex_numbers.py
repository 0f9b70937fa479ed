"""The parts of complex tensors."""

__all__: list[str] = []


class Methods:
    pass
