"""What a tensor says of its shape, dtype and layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.testing.rows import Function, Reject, Row, ones


def _attribute(name: str, reference: Function, **options: Any) -> Row:
    return Row(
        f"Tensor.{name}", lambda s: s.tensor(), reference, special=None, widen=False, **options
    )


def _of_transpose(name: str, reference: Function) -> Row:
    """A row about `x[1:].mT`, whose layout is the same in NumPy."""
    return Row(
        f"Tensor.{name}",
        lambda s: s.tensor([size + 2 for size in s.shape(2)]),
        lambda x: reference(x[1:].mT, x),
        special=None,
        layouts=False,
        via=lambda op, x: op(x[1:].mT),
    )


ROWS = [
    _attribute("shape", np.shape),
    _attribute("dtype", lambda x: x.dtype),
    _attribute("dim", np.ndim, aliases=["ndim", "ndimension"]),
    _attribute("element_size", lambda x: x.itemsize, aliases=["itemsize"]),
    _attribute("nbytes", lambda x: x.nbytes),
    _attribute("nelement", np.size),
    Row(
        "Tensor.size",
        lambda s: (x := s.tensor(s.shape(1)), s.dim(x)),
        np.size,
        special=None,
        via=lambda _, x, dim: x.size(dim),
    ),
    Row(
        "Tensor.__len__",
        lambda s: s.tensor(s.shape(1)),
        len,
        rejects=[Reject(ones(), TypeError, "0-d")],
    ),
    _of_transpose("stride", lambda view, x: [step // x.itemsize for step in view.strides]),
    _of_transpose("storage_offset", lambda view, x: x[0].size),
    _of_transpose("is_contiguous", lambda view, x: view.flags.c_contiguous),
]
