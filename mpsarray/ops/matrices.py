"""The linear algebra that PyTorch also offers at the top level."""

__all__: list[str] = []


class Methods:
    pass
