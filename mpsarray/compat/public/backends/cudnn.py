"""PyTorch's cuDNN flags. They choose among its convolutions, and each backend here has one."""

from collections.abc import Iterator
from contextlib import contextmanager

allow_tf32 = False
benchmark = False
deterministic = False
enabled = True


@contextmanager
def flags(**values: object) -> Iterator[None]:
    """A block in which these flags have other values."""
    before = {name: globals().get(name) for name in values}
    globals().update(values)
    try:
        yield
    finally:
        globals().update(before)
