"""Windows, short-time transforms and numerical calculus."""

__all__: list[str] = []


class Methods:
    pass
