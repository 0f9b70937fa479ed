"""The type of `torch.__version__`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from packaging.version import InvalidVersion, parse


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        text = ".".join(map(str, other)) if isinstance(other, tuple | list) else str(other)
        try:
            return compare(parse(self), parse(text))
        except InvalidVersion:
            return compare(str(self), other)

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
