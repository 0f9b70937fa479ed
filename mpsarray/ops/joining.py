"""Joining and splitting."""

__all__: list[str] = []


class Methods:
    pass
