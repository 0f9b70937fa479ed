"""The ops that cut a history."""

from mpsarray.testing.rows import Row

ROWS = [
    Row("detach", lambda s: s.tensor(), lambda x: x, view=True, wrt=()),
]
