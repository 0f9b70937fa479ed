"""The type of `torch.__version__`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

_VERSION = re.compile(
    r"v?(?P<release>\d+(\.\d+)*)(?P<early>[-_.]?(a|b|c|rc|alpha|beta|pre|dev)[-_.]?\d*)*"
    r"(?P<late>[-_.]?post\d*)?(?P<local>\+[\w.]+)?"
)


def _rank(version: object) -> tuple[list[int], int] | None:
    """Orders any version against a final release."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    match = _VERSION.fullmatch(text)
    if match is None:
        return None
    release = re.sub(r"(\.0+)+$", "", match["release"])
    stage = -1 if match["early"] else int(bool(match["late"] or match["local"]))
    return [int(part) for part in release.split(".")], stage


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        rank = _rank(other)
        return compare(str(self), other) if rank is None else compare(_rank(self), rank)

    return method


class Version(str):
    """A string that compares as a version, with strings and with tuples.

    >>> Version("2.13.0") > "2.9" and Version("2.13.0") == (2, 13)
    True
    """

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
