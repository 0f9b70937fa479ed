"""The ops that cut a history."""

from mpsarray.testing.rows import Row

ROWS = [
    Row("detach", lambda s: s.tensor(), lambda x: x, view=True, wrt=()),
    # PyTorch too refuses a view, so it gets a copy.
    Row(
        "Tensor.detach_", lambda s: s.tensor(), lambda x: x, wrt=(), via=lambda op, x: op(x.clone())
    ),
]
