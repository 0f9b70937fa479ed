"""How tensors print."""

__all__: list[str] = []


class Methods:
    pass
