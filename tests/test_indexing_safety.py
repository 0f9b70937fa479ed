"""Writes by index are atomic, and copies are independent of what they were made from."""

import gc
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import pytest
import torch

import mpsarray as mp
import mpsarray.nn.functional as F
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.numpy.adapter import NUMPY

ROWS = 48


def _mask(at):
    return (mp.arange(ROWS) == at)[:, None].expand(ROWS, 2)


def _scatter(reduce, include_self):
    return lambda x, at, row: x.scatter_reduce_(
        0, at.expand(1, 2), row, reduce, include_self=include_self
    )


WRITES = {
    "setitem": lambda x, at, row: x.__setitem__(at, row),
    "setitem of elements": lambda x, at, row: x.__setitem__((at, [0, 1]), row[0]),
    "setitem through a view": lambda x, at, row: x.T.__setitem__((slice(None), at), row.T),
    "setitem by a mask": lambda x, at, row: x.__setitem__(_mask(at), row[0, 0]),
    "setitem by a mask of rows": lambda x, at, row: x.__setitem__(_mask(at)[:, 0], row[0]),
    "index_put_": lambda x, at, row: x.index_put_((at,), row, accumulate=True),
    "index_put_ by a mask": lambda x, at, row: x.index_put_((_mask(at),), row[0, 0]),
    "index_add_": lambda x, at, row: x.index_add_(0, at, row),
    "index_copy_": lambda x, at, row: x.index_copy_(0, at, row),
    "index_fill_": lambda x, at, row: x.index_fill_(0, at, row[0, 0]),
    "scatter_": lambda x, at, row: x.scatter_(0, at.repeat(1, 2), row),
    "scatter_add_": lambda x, at, row: x.scatter_add_(0, at.repeat(1, 2), row),
    "scatter_reduce_ amax": _scatter("amax", False),
    "scatter_reduce_ mean": _scatter("mean", False),
    "masked_fill_": lambda x, at, row: x.masked_fill_(_mask(at), row[0, 0]),
    "masked_scatter_": lambda x, at, row: x.masked_scatter_(_mask(at), row),
}


@pytest.mark.parametrize("name", WRITES)
def test_threads_that_write_their_own_rows_lose_none(backend, name):
    x, interval = mp.zeros(ROWS, 2), sys.getswitchinterval()
    jobs = [(x, mp.tensor([at]), mp.full((1, 2), at + 1.0)) for at in range(ROWS)]
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda job: WRITES[name](*job), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert x.tolist() == [[at + 1] * 2 for at in range(ROWS)]


TWO_STEPS = {
    "put": (
        lambda x: x.scatter_reduce_(0, x[:1].long(), x[:1] + 4, "amax", include_self=False),
        [[1, 1], [5, 5], [1, 1], [1, 1]],
    ),
    "write": (lambda x: x.fill_diagonal_(0, wrap=True), [[0, 1], [1, 0], [1, 1], [0, 1]]),
}


@pytest.mark.parametrize("kernel", TWO_STEPS)
def test_ctrl_c_does_not_split_a_write_of_two_steps(backend, monkeypatch, kernel):
    kernels = (NUMPY if backend == "numpy" else MLX).primitives
    (write, wanted), run, calls = TWO_STEPS[kernel], kernels[kernel], []

    def interrupted(*args):
        calls.append(kernel)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return run(*args)

    x = mp.ones(4, 2)
    monkeypatch.setitem(kernels, kernel, interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(x)
    assert x.tolist() == wanted


COPIES = {
    "cat": lambda t: mp.cat([t]),
    "cat beside an empty part": lambda t: mp.cat([t[:0], t, t.new_zeros(0)]),
    "stack": lambda t: mp.stack([t]),
    "hstack": lambda t: mp.hstack([t]),
    "vstack": lambda t: mp.vstack([t[0]]),
    "repeat": lambda t: t.repeat(1, 1),
    "tile": lambda t: t.tile(1),
    "repeat_interleave": lambda t: t.repeat_interleave(1, 0),
    "flip": lambda t: t.flip(0),
    "flip of no dimension": lambda t: t.flip([]),
    "rot90": lambda t: t.rot90(0),
    "roll": lambda t: t.roll(0, 1),
    "flat roll": lambda t: t.roll(0),
    "roll of one row": lambda t: t.roll(1, 0),
    "pad": lambda t: F.pad(t, (0, 0)),
    "pad of no dimension": lambda t: F.pad(t, ()),
    "pad that cuts": lambda t: F.pad(t, (-1, 0)),
    "reflect": lambda t: F.pad(t, (0, 0), "reflect"),
    "replicate that cuts": lambda t: F.pad(t, (-1, 0), "replicate"),
    "clone": lambda t: t.clone(),
    "triu": lambda t: t.triu(-5),
    "diag": lambda t: t.diag(),
    "index": lambda t: t[[0]],
    "index by True": lambda t: t[True],
    "index_select": lambda t: t.index_select(0, mp.tensor(0)),
    "gather": lambda t: t.gather(0, mp.zeros(1, 4, dtype=mp.int64)),
    "take": lambda t: t.take(mp.tensor(3)),
    "embedding": lambda t: F.embedding(mp.tensor(0), t),
    "masked_fill": lambda t: t.masked_fill(mp.tensor(False), 0),
    "index_copy over all": lambda t: mp.zeros(t.shape).index_copy(0, mp.tensor([0]), t),
    "index_add of nothing": lambda t: t.index_add(0, mp.arange(0), t[:0]),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_no_alias(backend, name):
    whole = mp.ones(2, 8)
    for source in (whole[-1:], mp.ones(1, 8)):
        result = COPIES[name](source)
        assert result._base is None
        result.zero_()
        assert source.tolist() == [[1] * 8]


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_a_slice_frees_the_parent(on_mlx, name):
    mp.accelerator.synchronize()
    gc.collect(0)
    before = mx.get_active_memory()
    kept = COPIES[name](mp.arange(2.0**18).view(1024, 256)[-1:])
    mp.accelerator.synchronize()
    assert kept.numel() and mx.get_active_memory() - before < 1 << 18


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 4, 5, 2)])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_cat_keeps_channels_last_if_every_part_has_it(backend, shape, dim):
    def joins(xp):
        x = xp.arange(float(torch.Size(shape).numel())).view(shape)
        last = x.to(memory_format=xp.channels_last if len(shape) == 4 else xp.channels_last_3d)
        groups = [last, last], [last, last.half()], [last, x], [last[..., ::2]] * 2
        return [(y.stride(), y.tolist()) for y in [xp.cat(parts, dim) for parts in groups]]

    assert joins(mp) == joins(torch)


@pytest.mark.parametrize("position", [0, 2, -1, -3])
def test_a_write_at_one_position(backend, position):
    def work(xp):
        cache = xp.zeros(1, 2, 3, 2)
        cache[:, :, xp.tensor([position])] = xp.arange(4.0).view(1, 1, 2, 1, 2)
        cache[..., xp.tensor([position // 2])] += 1
        return cache.tolist()

    assert work(mp) == work(torch)
