"""Spreads a layer's setting over its dimensions. Other packages import these private names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpsarray.nn.functional._sliding import repeated


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: repeated(x, n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
