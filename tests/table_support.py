"""What the tests of the op table share: its rows as parameters, and calls in PyTorch's terms."""

import contextlib

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.testing import table
from mpsarray.testing.cases import realised
from mpsarray.testing.rows import find, mapped

torch.set_num_threads(1)

every_row = pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=f"{family}/{row.name}-{index}")
        for family, rows in table.families().items()
        for index, row in enumerate(rows)
    ],
)
_OUR_DTYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
_LIFTED = {dtype.host for dtype in (*dtypes.HALVES, mp.uint16, mp.uint32, mp.uint64)}


def to_torch(array):
    if array.dtype == mp.bfloat16.host:
        return torch.from_numpy(array.astype(np.float32, order="C")).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def torch_argument(leaf):
    return getattr(torch, leaf.name) if isinstance(leaf, mp.dtype) else leaf


def for_torch(call, make=to_torch):
    """`call` with PyTorch's tensors and dtypes."""
    return realised(call, make).map(torch_argument)


def from_torch(result):
    """`result` with NumPy's arrays and dtypes for PyTorch's."""

    def convert(leaf):
        if isinstance(leaf, torch.dtype):
            return _OUR_DTYPES[leaf].host
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.dtype not in _OUR_DTYPES:  # There is no complex32 here.
            leaf = leaf.cfloat()
        exact = leaf.float() if leaf.dtype is torch.bfloat16 else leaf
        return exact.numpy(force=True).astype(_OUR_DTYPES[leaf.dtype].host)

    return mapped(convert, result)


def torch_op(row):
    """PyTorch's op, or None if the row says that there is none."""
    if any(d.aspect == "absent" and d.when is None for d in row.differs):
        return None
    op = find(torch, row.name)
    assert op is not None, f"PyTorch has no {row.name}, and the row does not say so"
    return op


def has_lifted_dtype(call):
    """Whether a call has a half or wide unsigned dtype, which PyTorch often lacks."""
    named = [leaf.host for leaf in call.leaves() if isinstance(leaf, mp.dtype)]
    return not _LIFTED.isdisjoint([*named, *[array.dtype for array in call.arrays()]])


@contextlib.contextmanager
def noting(what):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {what}")
        raise
