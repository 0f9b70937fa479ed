"""Counts the kernels, bytes and waits of MLX's work from its graphs, with no need of a GPU."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import mlx.core as mx


def is_lazy(*arrays: object) -> bool:
    """Whether any of `arrays` has ops that have not been started."""
    drawing = io.StringIO()
    mx.export_to_dot(drawing, *arrays)
    return "->" in drawing.getvalue()


@contextmanager
def waits() -> Iterator[list[str]]:
    """Lists the calls that wait for the device. Reading values straight after one is no other."""
    found: list[str] = []
    is_idle = False

    def watched(name: str):
        function = getattr(mx, name)

        def call(*args):
            nonlocal is_idle
            if name == "synchronize" or (name == "eval" and (not is_idle or is_lazy(*args))):
                found.append(name)
            is_idle = name == "synchronize" or (name == "eval" and is_idle)
            function(*args)

        return call

    with patch.multiple(mx, **{n: watched(n) for n in ("eval", "async_eval", "synchronize")}):
        yield found
