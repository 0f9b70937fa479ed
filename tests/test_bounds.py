"""Integer arithmetic carries a range of its values, so that computed indices need no wait."""

import itertools
import operator

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.core.storage import known_bounds

pytestmark = pytest.mark.parametrize("backend", ["mlx"], indirect=True)


def advanced(x):
    x += 2
    return x


@pytest.mark.parametrize(
    "computed",
    [
        lambda x: x + 3,
        lambda x: 2 * x + 1,
        lambda x: x[:, None] - x[None] + 4,
        lambda x: (x[:, None] - x).abs(),
        lambda x: -x,
        lambda x: x * 100 // 50,
        lambda x: x * 100 % (x + 1),
        lambda x: (x * 7).clamp(max=9),
        lambda x: mp.minimum(x * 7, x.flip(0)),
        lambda x: mp.where(x > 1, x, 9),
        lambda x: ((x > 1).cumsum(0) - 1).masked_fill(x < 2, 1) * (x > 0),
        advanced,
    ],
)
def test_computed_indices_are_not_waited_for(backend, monkeypatch, computed):
    table = mp.arange(10) * 3
    with monkeypatch.context() as patch:
        patch.setitem(vars(table._storage.place.backend), "download", None)
        picked = table[computed(mp.arange(5))]
    assert picked.tolist() == (computed(mp.arange(5, device="cpu")) % 10 * 3).tolist()


def test_a_computed_index_out_of_range_is_refused(backend):
    with pytest.raises(IndexError, match="index 10 is out of range"):
        mp.zeros(10)[mp.arange(5) * 2 + 2]


@pytest.mark.parametrize("dtype", [mp.int8, mp.uint8, mp.int32])
def test_a_range_holds_through_casts_and_overflow(backend, dtype):
    ops = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    ops += [mp.maximum, mp.minimum, lambda a, b: mp.where(a > 2, a, b), lambda a, b: -abs(a)]
    ends = [(-128, -3), (-5, 7), (1, 9), (100, 127)]
    vectors = [mp.tensor(np.array(pair).astype(dtype.host)) for pair in ends]
    others = [*vectors, *map(mp.tensor, (3, -2, 130, 259, -200))]
    known = 0
    for op, a, b in itertools.product(ops, vectors, others):
        result = op(a, b)
        if bounds := known_bounds(result):
            known += 1
            assert bounds[0] <= min(result.tolist()) <= max(result.tolist()) <= bounds[1]
    assert known > 150
