"""Modules that hold other modules or parameters."""

__all__: list[str] = []
