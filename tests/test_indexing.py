"""Advanced indexing against PyTorch, and what it may cost."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import mpsarray as mp

DTYPES = ["float32", "int64", "float16", "bfloat16", "complex64", "int8", "bool", "float64"]
LAYOUTS = ["whole", "reshaped", "stepped", "permuted"]


def counting(xp, shape, dtype="float32", start=0):
    values = (np.arange(np.prod(shape, dtype=int)).reshape(shape) + start) % 11 - 3
    return xp.tensor(np.asarray(values)).to(getattr(xp, dtype))


def laid_out(xp, shape, layout, dtype):
    """A base, and a function that makes a view of `shape` of it."""
    if layout == "reshaped":
        return counting(xp, (int(np.prod(shape)),), dtype), lambda base: base.view(shape)
    if layout == "stepped":
        steps = (slice(1, None, 2),) * len(shape)
        return counting(xp, [2 * n + 1 for n in shape], dtype), lambda base: base[steps]
    if layout == "permuted":
        order = list(range(len(shape)))[::-1]
        return counting(xp, shape[::-1], dtype), lambda base: base.permute(order)
    return counting(xp, shape, dtype), lambda base: base


@st.composite
def shapes_and_keys(draw, tensors_only=False):
    """A shape, and a key for it as pairs of an item and the form to give it in."""
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=4))
    block = draw(arrays.array_shapes(min_dims=1, max_dims=2, min_side=1, max_side=3))
    if draw(st.integers(0, 15)) == 7:
        block = (0,)
    kinds = ["indices", "indices", "mask"]
    if not tensors_only:
        kinds += ["slice", "slice", "int", "none", "bool", "ellipsis"]
    key, dim = [], 0
    while dim < len(shape) and (not key or "ellipsis" not in kinds or draw(st.integers(0, 5))):
        kind, size = draw(st.sampled_from(kinds)), shape[dim]
        form = "tensor" if tensors_only else draw(st.sampled_from(["tensor", "array", "list"]))
        inside = st.integers(-size, size - 1)
        if kind == "indices":
            sizes = draw(st.sampled_from([block, block[-1:], (1,), (*block[:-1], 1)]))
            item = draw(arrays.arrays(draw(st.sampled_from(["i8", "i4"])), sizes, elements=inside))
            dim += 1
        elif kind == "mask":
            sizes = shape[dim : dim + draw(st.integers(1, 3))]
            item = draw(arrays.arrays(bool, sizes, fill=st.nothing()))
            dim += len(sizes)
        elif kind == "slice":
            item, dim = (
                slice(draw(st.integers(0, size - 1)), None, draw(st.integers(1, 2))),
                dim + 1,
            )
        elif kind == "int":
            item, dim = np.array(draw(inside)), dim + 1
        elif kind == "bool":
            item, form = np.array(draw(st.integers(0, 3)) < 3), form.replace("array", "list")
        elif kind == "ellipsis":
            item, dim = ..., draw(st.integers(dim, len(shape)))
            kinds.remove(kind)
        else:
            item = None
        key.append((item, form))
    return shape, key


def spelled(xp, key):
    forms = {"tensor": xp.tensor, "array": np.array, "list": np.ndarray.tolist}
    if xp is torch:  # It miscounts the dimensions of masks that are not tensors.
        forms = dict.fromkeys(forms, torch.tensor)
    return tuple(forms[form](item) if type(item) is np.ndarray else item for item, form in key)


def same(got, want):
    assert (tuple(got.shape), got.dtype.name) == (tuple(want.shape), str(want.dtype)[6:])
    assert got.tolist() == want.tolist()


def picked_by_pytorch(shape, key):
    """The number of each picked element, or None once both have refused the key."""
    try:
        return torch.arange(int(np.prod(shape))).view(shape)[spelled(torch, key)]
    except IndexError:
        with pytest.raises(IndexError, match="index"):
            mp.zeros(shape)[spelled(mp, key)]
        return None


@settings(max_examples=300)
@given(shapes_and_keys(), st.sampled_from(LAYOUTS), st.sampled_from(DTYPES), st.integers(0, 3))
def test_reads_and_writes_match_pytorch(backend, case, layout, dtype, dropped):
    shape, key = case
    picked = picked_by_pytorch(shape, key)
    if picked is None:
        return
    if len(picked.unique()) < picked.numel():
        values = picked.numpy() % 7  # PyTorch promises nothing about writes that disagree.
    else:
        values = counting(torch, picked.shape[dropped:], start=5).numpy()
    seen = []
    for xp in (mp, torch):
        base, view = laid_out(xp, shape, layout, dtype)
        read = view(base)[spelled(xp, key)]
        view(base)[spelled(xp, key)] = xp.tensor(values).to(base.dtype)
        seen.append((read, base))
    for got, want in zip(*seen, strict=True):
        same(got, want)


@settings(max_examples=150)
@given(shapes_and_keys(tensors_only=True), st.sampled_from(LAYOUTS), st.sampled_from(DTYPES))
def test_accumulation_matches_pytorch(backend, case, layout, dtype):
    shape, key = case
    picked = picked_by_pytorch(shape, key)
    if picked is not None:
        bases = []
        for xp in (mp, torch):
            base, view = laid_out(xp, shape, layout, dtype)
            view(base).index_put_(spelled(xp, key), counting(xp, picked.shape, dtype), True)
            bases.append(base)
        same(*bases)


@settings(max_examples=120)
@given(shapes_and_keys(), st.sampled_from(LAYOUTS), st.integers(0, 3))
def test_gradients_through_reads_and_writes_match_pytorch(backend, case, layout, dropped):
    shape, key = case
    picked = picked_by_pytorch(shape, key)
    if picked is None:
        return
    gradients = []
    for xp in (mp, torch):
        leaf, view = laid_out(xp, shape, layout, "float32")
        values = counting(xp, picked.shape[dropped:]).requires_grad_()
        base = leaf.requires_grad_() * 2
        read = view(leaf)[spelled(xp, key)]
        view(base)[spelled(xp, key)] = values
        terms = [(t * counting(xp, t.shape, start=2)).sum() for t in (read, base)]
        (terms[0] + terms[1] + values.sum()).backward()
        gradients.append((leaf.grad, values.grad))
    for got, want in zip(*gradients, strict=True):
        same(got, want)


class Two:
    def __index__(self):
        return 2


def test_whatever_is_an_integer_gives_a_view(backend):
    for two in (np.int8(2), np.uint64(2), np.array(2), Two(), mp.tensor(2), mp.tensor([5, 2])[1]):
        x = mp.zeros(3, 4)
        x[two][1:].fill_(1)
        x[..., two][0] = 5
        x[two, two] = 7
        assert x.tolist() == [[0, 0, 5, 0], [0, 0, 0, 0], [0, 1, 7, 1]]


def test_bools_are_masks_and_never_positions(backend):
    for no, yes in ((False, True), (np.False_, np.True_), (mp.tensor(False), mp.tensor(True))):
        x = mp.tensor([1, 2, 3])
        x[no] = 0
        assert (x[no].shape, x[yes].tolist()) == ((0, 3), [[1, 2, 3]])
        x[[True, False, True]] = 8
        assert x.tolist() == [8, 2, 8]
        x[yes] = 4
        assert x.tolist() == [4, 4, 4]
        assert mp.tensor(5)[yes].tolist() == [5]


@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "u4", "u8", ">i4"])
def test_indices_of_any_integer_type(backend, dtype):
    x, index = mp.tensor(np.arange(300)), np.array([1, 0, 127], dtype)[::-1]
    assert x[index].tolist() == x[mp.tensor(index)].tolist() == [127, 0, 1]
    assert x[mp.tensor([-1], dtype=mp.int8)].tolist() == [299]


def test_deprecated_spellings_mean_what_they_do_in_pytorch(backend):
    x = counting(mp, (2, 2))
    with pytest.warns(UserWarning, match="mask"):
        assert x[mp.tensor([0, 3], dtype=mp.uint8)].tolist() == [x[1].tolist()]
    with pytest.warns(UserWarning, match="tuple"):
        assert x[[[0, 1], [1, 1]]].tolist() == x[:, 1].tolist()


BAD_KEYS = [
    [2],
    [-3],
    [2**30],
    [2**70],
    np.array([2**64 - 1], np.uint64),
    ([0], [3]),
    (slice(None), [0, -4]),
    (slice(0), slice(None), [0]),
    ([0], slice(0), None, [0]),
    ([0, 1], [0, 1, 2]),
    [True],
    (slice(None), [True, False]),
    np.ones((3, 2), bool),
    (..., [0], ...),
    ([[0], [0, 1]],),
    np.int64(2),
    1.0,
    [0.5],
    "a",
    {0},
]


@pytest.mark.parametrize("key", BAD_KEYS, ids=repr)
def test_a_bad_key_raises_at_the_call_and_changes_nothing(backend, key):
    x = counting(mp, (2, 3))
    with pytest.raises(IndexError, match="index"):
        x[key]
    with pytest.raises(IndexError, match="index"):
        x[key] = 9
    same(x, counting(torch, (2, 3)))


def test_computed_and_changed_indices_are_checked(backend):
    x, index = mp.zeros(5, requires_grad=True), mp.tensor([0, 4, 9])
    picked = x[index[:2]]
    with pytest.raises(IndexError, match=r"index 9 .* \(5,\)"):
        x[index]
    with pytest.raises(IndexError, match="index 5"):
        x[index[:2] + 1]
    index.data[0] = 2**30  # Autograd does not see this write.
    with pytest.raises(IndexError, match=str(2**30)):
        picked.sum().backward()


def test_bad_values_and_targets_are_refused(backend):
    x = mp.zeros(2, 3)
    for key in ([0, 1], mp.tensor([True, True])):
        for values in (mp.zeros(2), mp.zeros(3, 3), mp.tensor([1, 2, 3]), 1j):
            with pytest.raises(RuntimeError, match="index"):
                x[key] = values
        with pytest.raises(RuntimeError, match="single memory location"):
            x[0].expand(2, 3)[key] = 1
        with pytest.raises(RuntimeError, match="leaf"):
            mp.zeros(2, requires_grad=True)[key] = 1
    assert x.tolist() == [[0] * 3] * 2


def test_a_source_or_index_that_overlaps_the_target_is_read_first(backend):
    x = mp.tensor([3, 2, 0, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[[1, 2, 3]] = x[:3]
    x[[0, 0]] += 5
    assert x.tolist() == [5, 0, 1, 2]
    x.scatter_reduce_(0, x[1:], x[:3], "sum", include_self=False)
    assert x.tolist() == [5, 0, 1, 2]


def test_a_write_by_index_invalidates_what_was_saved(backend):
    weight, x = mp.zeros(3, requires_grad=True), mp.zeros(3)
    loss = (weight * x).sum()
    x[1:][[0]] = 1
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_many_dimensions(backend):
    plain = np.arange(2**11).reshape((2,) * 11)
    index = np.array([[1, 0]]).reshape(1, 1, 1, 2)
    for x, want in ((mp.tensor(plain), plain.copy()), (mp.tensor(plain.ravel()), plain.copy())):
        x = x.view(plain.shape)
        for part, twin in ((x, want), (x[0, 0, 0, 1], want[0, 0, 0, 1])):
            assert part[:, index].tolist() == twin[:, index].tolist()
            part[:, index], twin[:, index] = twin[:, 1 - index], twin[:, 1 - index]
        assert x.tolist() == want.tolist()


def test_devices_mix(backend):
    for here, there in (("cpu", "mps"), ("mps", "cpu")):
        x = mp.tensor([1.0, 2.0, 3.0], device=here)
        index, mask = mp.tensor([2], device=there), mp.tensor([True, False, False], device=there)
        x[index], x[mask] = mp.tensor([7.0], device=there), 0
        assert (x.tolist(), x.device) == ([0, 2, 7], mp.device(here))
        for result in (x[index], x[mask], x.index_fill(0, index, 1), mp.cat([x, index])):
            assert result.device == mp.device("mps")


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16])
@pytest.mark.parametrize("shape", [(2,), (2, 16)])
def test_half_accumulation_does_not_stall(backend, dtype, shape):
    index = mp.tensor(np.arange(8192) % 2)
    table = mp.zeros(shape, dtype=dtype, requires_grad=True)
    table[index].sum().backward()
    assert table.grad.tolist() == np.full(shape, 4096).tolist()


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_many_rows_accumulate_into_a_view(backend, dim):
    random = np.random.default_rng(dim)
    want, index = np.ones((9, 18, 9), np.float32), random.integers(-7, 9, (30, 20))
    x, key = mp.tensor(want), (slice(None),) * dim + (index,)
    values = random.integers(-9, 9, want[:, ::2][key].shape).astype(np.float32)
    x[:, ::2].movedim(dim, 0).index_put_(
        (mp.tensor(index),), mp.tensor(values).movedim((dim, dim + 1), (0, 1)), True
    )
    np.add.at(want[:, ::2], key, values)
    assert x.tolist() == want.tolist()


def test_wide_integers_accumulate_exactly(backend):
    x = mp.tensor([2**62, -1, 5])
    x.index_add_(0, mp.tensor([1, 0, 1, 0]), mp.tensor([2**32, 2**61 + 1, 2**40, -(2**33)]))
    assert x.tolist() == [2**62 + 2**61 + 1 - 2**33, 2**32 + 2**40 - 1, 5]


only_mlx = pytest.mark.parametrize("backend", ["mlx"], indirect=True)


@only_mlx
@pytest.mark.parametrize("dtype", [mp.int64, mp.complex64])
def test_repeated_writes_of_wide_elements_agree_so_that_none_can_tear(backend, monkeypatch, dtype):
    from mpsarray.backends.mlx import indexing

    def watched(array, index, values, scatter=indexing.scatter):
        writes.update(zip((np.array(index[0]) % 4).tolist(), values.tolist(), strict=True))
        return scatter(array, index, values)

    writes, x = set(), mp.zeros(4, dtype=dtype)
    monkeypatch.setattr(indexing, "scatter", watched)
    x[[3, 0, -1, 3, -4]] = mp.tensor([1, 2, 3, 4, 5], dtype=dtype)
    assert (writes, x.tolist()) == ({(0, 5), (3, 4)}, [5, 0, 0, 4])


@only_mlx
def test_known_indices_and_masked_fills_never_wait(backend, monkeypatch):
    from mpsarray.backends.mlx.adapter import MLX

    table, tokens = mp.zeros(50, 8, requires_grad=True), mp.tensor([[3, 49], [0, 7]])
    large = mp.zeros(1 << 19, 8, requires_grad=True)
    MLX.synchronize()
    with monkeypatch.context() as patch:
        patch.setattr(MLX, "evaluating", lambda: pytest.fail("waited for the GPU"))
        joined = mp.cat([tokens, tokens.flip(0)[:, [1, 0]]]).int()
        chosen = mp.stack([joined, joined]).masked_fill(joined > 9, 1).flatten()
        rows = table[chosen] + table.index_select(0, chosen.roll(1)) + table[mp.tensor(2)]
        rows[rows > 0] = 1
        rows[rows[:, 0] == 0] = rows[0] + 1
        rows[:, [0, 5]] = large[np.arange(16)][:, :2]
        rows.gather(1, mp.tensor([[7]] * 16)).sum().backward()
    assert table.grad.sum().item() == 48


SMALL_WRITES = {
    "rows": lambda x: x.__setitem__([1, 5], 1),
    "columns of a view": lambda x: x[1:].t().__setitem__((slice(None), [2, 4]), 2),
    "increment": lambda x: x.__setitem__([3], x[[3]] + 1),
    "own row": lambda x: x.__setitem__([6, 7], x[1]),
    "index_add_": lambda x: x.index_add_(0, mp.tensor([2, 2]), x[:2]),
    "scatter_reduce_": lambda x: x.scatter_reduce_(1, mp.tensor([[4]]), x[:1], "sum"),
}


@pytest.mark.parametrize("dtype", [mp.float32, mp.float16, mp.int64])
@pytest.mark.parametrize("write", SMALL_WRITES)
def test_a_small_write_does_not_copy_its_base(backend, write, dtype):
    import mlx.core as mx

    from mpsarray.core.devices import synchronize

    x = mp.zeros(1 << 15, 128, dtype=dtype)
    x[0, 0] = 1
    synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    tracemalloc.start()
    try:
        for _ in range(3):
            SMALL_WRITES[write](x)
        synchronize()
        on_host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert on_host + mx.get_peak_memory() - before < x.nbytes // 8


def test_a_large_scatter_into_a_view(backend):
    random = np.random.default_rng(0)
    want, src = np.zeros((400, 200), np.float32), random.random((200, 200), np.float32)
    x, index = mp.tensor(want), random.random((200, 200)).argsort(1)
    x[::2].t().scatter_(1, mp.tensor(index), mp.tensor(src))
    np.put_along_axis(want[::2].T, index, src, 1)
    assert x.tolist() == want.tolist()


def test_a_write_through_a_view_in_another_dtype(backend):
    x = mp.tensor([1.0, 1.0, 1.0])
    bits = x.view(mp.int32)
    bits[[0, 2]] = 0
    bits[bits > 0] = 1 << 30
    assert x.tolist() == [0, 2, 0]
