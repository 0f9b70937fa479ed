"""Reads and writes by masks."""

__all__: list[str] = []


class Methods:
    pass
