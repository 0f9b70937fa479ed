"""The op table: one module for each family of ops, each with a list called `ROWS`.

    from mpsarray.testing.rows import Call, Differs, Reject, Row, ones

    def _summed(s):
        x = s.tensor(s.shape(1))
        return Call(x, s.dims(x), **s.some(keepdim=True))

    ROWS = [
        Row("log", lambda s: s.tensor(None, 0.1, 9), np.log, eps=2, special="extreme"),
        Row("mul", lambda s: s.broadcastable(2), np.multiply, eps=2, operator="mul",
            aliases=["multiply"], rejects=[Reject((ones(2), ones(3)), RuntimeError, "mul: ")]),
        Row("sum", _summed, lambda x, dim, keepdim=False: x.sum(dim, keepdims=keepdim),
            eps=4, scale="magnitudes", large=True),
        Row("linalg.qr", lambda s: s.matrix((3, 3)), lambda a: a, "fc", 16, scale="largest",
            via=lambda op, a: op(a)[0] @ op(a)[1]),
        Row("rand", lambda s: Call(s.shape(), dtype=s.dtype), kinds="f", random=True,
            holds=lambda result, shape, dtype: (0 <= result) & (result < 1)),
    ]

`rows.py` describes each field, and `sampler.py` what `s` can draw. A row also covers the op's
method, in-place and `out=` forms, which are found by name, unless one has a row of its own. An op
may have several rows, one for each signature. Results may be tensors, plain values or tuples.

    pytest tests/test_table*.py -k "views/"             # one family
    pytest tests/test_table*.py -k "views/permute-"     # one op
    MPSARRAY_EFFORT=10 pytest tests/test_table*.py      # ten times the samples
"""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from mpsarray.testing.rows import Row


@cache
def families() -> dict[str, list[Row]]:
    """The rows of each family."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").ROWS for name in names}


def rows() -> list[Row]:
    """Every row."""
    return [row for family in families().values() for row in family]
