"""Batches of sequences of different lengths."""

__all__: list[str] = []
