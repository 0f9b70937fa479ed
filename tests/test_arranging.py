"""What the op table cannot say of joining, cutting, repeating and masking."""

import numpy as np
import pytest

import mpsarray as mp


def test_nonzero_as_a_tuple_indexes_what_it_found(backend):
    x = mp.tensor([[0, np.nan, -0.0], [2, 0, 3]])
    rows, columns = x.nonzero(as_tuple=True)
    assert (rows.tolist(), columns.tolist()) == ([0, 1, 1], [1, 0, 2])
    assert x[rows, columns][1:].tolist() == [2, 3]
    assert [part.tolist() for part in mp.tensor(1j).nonzero(as_tuple=True)] == [[0]]
    with pytest.raises(TypeError, match="nonzero"):
        x.nonzero(as_tuple=True, out=rows)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("dtype", [mp.float32, mp.bfloat16])
def test_scattered_extremes_keep_nan_wherever_it_stands(backend, reduce, dtype):
    x = mp.tensor([np.nan, 1, 1, 1], dtype=dtype)
    src = mp.tensor([2, np.nan, 2, 2, np.nan, 1], dtype=dtype)
    got = x.scatter_reduce(0, mp.tensor([0, 1, 1, 2, 2, 3]), src, reduce)
    np.testing.assert_array_equal(got.tolist(), [np.nan, np.nan, np.nan, 1])


def test_scattered_means_do_not_overflow(backend):
    index = mp.zeros(1000, dtype=mp.int64)
    for dtype in (mp.float16, mp.int8):
        src = mp.zeros(1000, dtype=dtype).fill_(100)
        assert src[:1].scatter_reduce(0, index, src, "mean").tolist() == [100]


def test_an_element_left_out_takes_no_share_of_a_tied_gradient(backend):
    src = mp.zeros(2, requires_grad=True)
    mp.zeros(1).scatter_reduce(0, mp.tensor([0, 0]), src, "amax", include_self=False).backward()
    assert src.grad.tolist() == [0.5, 0.5]


def test_a_join_may_be_stored_over_its_own_parts(backend):
    x = mp.tensor([1, 2, 3, 4])
    mp.cat([x[2:], x[:2]], out=x)
    assert x.tolist() == [3, 4, 1, 2]


def test_pieces_write_through_and_send_gradients_back(backend):
    leaf = mp.zeros(2, 4, requires_grad=True)
    x = leaf + 1
    first, second = x.unbind()
    second.chunk(2)[1].mul_(3)
    (first.sum() + x.split([1, 3], dim=1)[1].sum()).backward()
    assert (x.tolist(), leaf.grad.tolist()) == (
        [[1] * 4, [1, 1, 3, 3]],
        [[1, 2, 2, 2], [0, 1, 3, 3]],
    )


def test_huge_arguments_are_harmless(backend):
    x = mp.tensor([[1, 2], [3, 4]])
    assert x.roll(2**62 + 1, 0).tolist() == [[3, 4], [1, 2]]
    assert x.tril(2**62).tolist() == x.triu(-(2**62)).tolist() == x.tolist()
    assert len(x.chunk(2**62)) == 2


TOO_LARGE = {
    "cat": lambda wide: mp.cat([wide, wide]),
    "stack": lambda wide: mp.stack([wide]),
    "tril": mp.tril,
    "roll": lambda wide: wide.roll(1, 0),
    "nonzero": mp.nonzero,
    "index": lambda wide: wide[wide[0].long()],
    "repeat": lambda wide: wide[0].repeat(1 << 22, 1),
    "repeat_interleave": lambda wide: wide[0, :2].repeat_interleave(mp.tensor([2**45, 2**45])),
    "diag_embed": lambda wide: wide[0].diag_embed(),
    "tensor_split": lambda wide: wide.tensor_split(2**45),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_result_beyond_memory_is_refused_first(backend, name):
    with pytest.raises(MemoryError, match=name):
        TOO_LARGE[name](mp.zeros(1).expand(1 << 21, 1 << 21))
