"""Distinct values, histograms and searches."""

__all__: list[str] = []


class Methods:
    pass
