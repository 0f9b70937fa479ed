"""Questions about tensors and dtypes."""

__all__: list[str] = []


class Methods:
    pass
