"""On MLX a write costs what its view costs: it neither copies its base nor waits without need."""

import gc
from contextlib import contextmanager

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpsarray as mp
from benchmarks.counting import waits
from mpsarray.backends.mlx import memory
from mpsarray.testing import assert_close, strategies
from tests.switches import using


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(memory, "WAIT_BYTES", 8 << 20)
    with using("mlx", as_on_metal=False):
        yield


@contextmanager
def no_copy_of(base):
    mp.accelerator.synchronize()
    gc.collect()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    yield
    mp.accelerator.synchronize()
    assert mx.get_peak_memory() - before < base.nbytes / 2


ROW_WRITES = {
    "number": lambda x, y, i: x.__setitem__(i, i),
    "fill_": lambda x, y, i: x[i].fill_(i),
    "column": lambda x, y, i: x.view(-1, 1024)[:4, i].fill_(i),
    "another's row": lambda x, y, i: x[i].copy_(y[i]),
    "computed": lambda x, y, i: x.__setitem__(i, y[i] * 2 - i),
    "out": lambda x, y, i: mp.add(y[i], 0, out=x[i]),
    "index_copy_": lambda x, y, i: x.index_copy_(0, mp.tensor([i]), y[i : i + 1]),
}


@pytest.mark.parametrize("rows", [1024, 1 << 16])
@pytest.mark.parametrize("write", ROW_WRITES)
def test_writes_that_nothing_reads_never_wait(write, rows):
    x, y = mp.zeros(rows, 64), mp.arange(1000.0)[:, None].repeat(1, 64)
    with waits() as found:
        for i in range(1000):
            ROW_WRITES[write](x, y, i)
    assert found == []
    written = x.view(-1)[:1000] if write == "column" else x[:1000, 3]
    assert written.tolist() == list(range(1000))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("side", [1024, 2048])
def test_a_recurrence_neither_waits_nor_copies(side, dim):
    x = mp.zeros(side, side)
    lines = x.movedim(dim, 0)
    with no_copy_of(x), waits() as found:
        lines[0] = mp.zeros(side)
        for i in range(1, 100):
            lines[i] = lines[i - 1] + 1
    assert found == []
    assert lines[:100, -1].tolist() == list(range(100))


def test_a_base_that_is_read_is_copied_while_that_is_cheaper_than_a_wait():
    def count(rows):
        x = mp.ones(rows, 256)
        x[0] = 0
        mp.accelerator.synchronize()
        with waits() as found:
            for i in range(1, 33):
                x[i] += x[i - 1]
        assert x[32, 0].item() == 32
        return len(found)

    assert [count(rows) for rows in (64, 1024, 8192)] == [0, 4, 32]


def test_a_view_that_is_read_again_after_a_wait_does_not_cost_a_copy():
    x = mp.ones(4096, 1024)
    x[0] = 1
    with no_copy_of(x):
        for i in range(3):
            if x[i].sum() > 0:
                x[i] -= 1
    assert x[:4, 0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("dtype", "reduce"), [(mp.int64, "sum"), (mp.float32, "amax")])
def test_a_scatter_that_reads_its_own_base_does_not_copy_it(dtype, reduce):
    x, ones = mp.zeros(4096, 1024, dtype=dtype), mp.ones(1, 2, dtype=dtype)
    x[0] = 0
    with no_copy_of(x):
        for i in range(3):
            x.scatter_reduce_(1, mp.tensor([[i, i + 1]]), ones, reduce)
    assert x[0, :5].tolist() == ([1, 2, 2, 1, 0] if reduce == "sum" else [1, 1, 1, 1, 0])


def test_a_compiled_function_counts_as_a_reader_of_what_it_reads_and_no_more():
    x, log = mp.ones(2048, 1024), mp.ones(2048, 1024)
    total = mp.compile(lambda: x[:2].sum(0))
    for target, wanted in [(log, 0), (x, 1)]:
        for i in range(6):
            with waits() as found:
                target[i + 2] = total()
        assert len(found) == wanted and target[7, 0].item() == 2
    assert total.statistics.replays


def by_slice(cache, position, new):
    cache[:, position : position + 1] = new
    return cache[:, : position + 1]


def by_index(cache, position, new):
    return cache.index_copy_(1, mp.tensor([position]), new)


@pytest.mark.parametrize("reads_tokens", [False, True])
@pytest.mark.parametrize("length", [1 << 12, 1 << 15])
@pytest.mark.parametrize("append", [by_slice, by_index])
def test_decoding_waits_at_most_once_a_token(append, length, reads_tokens):
    caches, state = [mp.zeros(2, length, 32) for _ in range(6)], mp.ones(2, 1, 32)

    def decode(position):
        nonlocal state
        for cache in caches:
            state = append(cache, position, state + 1).amax(1, keepdim=True)
        if reads_tokens:
            assert state.max().item() == 7 + 6 * position

    decode(0)
    for position in range(1, 5):
        with waits() as found:
            decode(position)
        assert len(found) <= 1
    if reads_tokens or length == 1 << 15:
        with no_copy_of(caches[0]):
            decode(5)
            decode(6)
    assert caches[0][0, :5, 0].tolist() == [2, 8, 14, 20, 26]


def test_reading_bfloat16_adds_no_op():
    x = mp.arange(6).view(2, 3).bfloat16()
    with waits() as found:
        mp.accelerator.synchronize()
        assert x.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert len(found) == 1
    turned = mp.from_dlpack(mx.arange(6).astype(mx.bfloat16).reshape(2, 3).T)
    assert turned.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (x[:0].tolist(), x.sum().item()) == ([], 15)


@contextmanager
def watching_all(wait_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "WATCH_FROM", 0)
        patch.setattr(memory, "WAIT_BYTES", wait_bytes)
        yield


def _refill(x, i, j, source):
    source[...] = j  # What was written from it before must not change.


def _assign(x, i, j, source):
    x[i] = source


def _recur(x, i, j, source):
    x[i] = x[j] + 1


def _accumulate(x, i, j, source):
    x[i] += x[j]


def _span(x, i, j, source):
    x[min(i, j) : max(i, j) + 1] = j


def _pick(x, i, j, source):
    x[[i]] = source


def _negate(x, i, j, source):
    x *= -1


STEPS = st.tuples(
    st.sampled_from([_recur, _assign, _refill, _accumulate, _span, _pick, _negate]),
    st.sampled_from([0, 1, 19]),
    st.sampled_from([0, 1, 19]),
)
SMALL = {"min_value": -8, "max_value": 8}


@settings(max_examples=60)
@given(
    strategies.views(
        st.sampled_from([mp.float32, mp.int64, mp.float16]),
        strategies.shapes(0, 2, 1, 3).map(lambda rest: (20, *rest)),
        writable=True,
        **SMALL,
    ),
    st.lists(STEPS, min_size=2, max_size=8),
    st.sampled_from([0, 2000, 1 << 30]),
)
def test_each_read_sees_the_writes_before_it_and_no_others(twin, steps, wait_bytes):
    x, array = twin
    source, host_source = x[0].clone(), np.array(array[0])
    seen = []
    with watching_all(wait_bytes):
        for step, i, j in steps:
            step(x, i, j, source)
            step(array, i, j, host_source)
            seen += [(x[k] * 1, np.array(array[k])) for k in (i, j)]
    for got, wanted in [*seen, twin]:
        assert_close(got, wanted)


def test_a_write_in_another_dtype_or_compiled_ends_the_kept_values():
    x, row = mp.zeros(256, 256), mp.ones(256)
    clear = mp.compile(lambda: x[3].zero_())
    for overwrite in (lambda: x.view(mp.int32)[3].zero_(), clear, clear, clear):
        x[3] = row
        overwrite()
        assert (x[3] + 1).tolist() == [1] * 256


@settings(max_examples=30)
@given(st.data(), st.sampled_from([mp.float32, mp.bfloat16]))
def test_lerp_through_a_view_of_a_channels_last_result(data, dtype):
    image = data.draw(strategies.views(dtype, strategies.shapes(4, 4, 2, 4), **SMALL)).tensor
    channels = image.shape[1]
    result = mp.nn.functional.conv2d(image, mp.eye(channels, dtype=dtype)[..., None, None])
    wanted = result.float().numpy().copy()
    with watching_all(0):
        for _ in range(2):
            key = tuple(data.draw(st.slices(size)) for size in result.shape)
            end = data.draw(strategies.views(dtype, wanted[key].shape, **SMALL))
            result[key].lerp_(end.tensor, 0.25)
            wanted[key] += (end.array.astype(np.float32) - wanted[key]) / 4
    assert_close(result.float(), wanted, rtol=0, atol=1e-5 if dtype is mp.float32 else 1 / 16)
