"""Threads and Ctrl-C see every write whole, and leave no lock or flag behind."""

import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mpsarray as mp
from mpsarray.backends.atomic import WRITES
from mpsarray.backends.mlx.adapter import MLX
from tests.switches import using

ROWS, THREADS = 240, 4

ROW_WRITES = {
    "assignment": lambda x, i: x.__setitem__(i, mp.ones(8)),
    "number": lambda x, i: x.__setitem__(i, 1.0),
    "augmented": lambda x, i: x[i].add_(1),
    "lerp_": lambda x, i: x[i].lerp_(mp.full((8,), 2.0), 0.5),
    "out": lambda x, i: mp.cos(mp.zeros(8), out=x[i]),
    "cast": lambda x, i: x[i].copy_(mp.ones(8, dtype=mp.int32)),
    "other dtype": lambda x, i: x.view(mp.int32)[i].fill_(0x3F800000),
    "index": lambda x, i: x.__setitem__(mp.tensor([i]), 1.0),
    "mask": lambda x, i: x.__setitem__(mp.arange(ROWS) == i, 1.0),
    "masked_fill_": lambda x, i: x.masked_fill_((mp.arange(ROWS) == i)[:, None], 1.0),
    "foreach": lambda x, i: mp._foreach_add_([x[i]], 1.0),
    "random": lambda x, i: x[i].bernoulli_(1.0),
}


@pytest.fixture(params=["numpy", "mlx"])
def backend(request):
    """Without Metal's refusals, whose patches of MLX an interrupt would leave in place."""
    with using(request.param, as_on_metal=False):
        yield


@pytest.fixture
def eager_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("how", ROW_WRITES)
def test_threads_that_write_their_own_rows_lose_none(backend, eager_switches, how):
    x = mp.zeros(ROWS, 8)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda i: ROW_WRITES[how](x, i), range(ROWS)))
    assert x.tolist() == [[1.0] * 8] * ROWS


def test_threads_that_add_to_one_tensor_lose_nothing(backend, eager_switches):
    total, weight = mp.zeros(3), mp.ones(3, requires_grad=True)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda _: (total.add_(1), weight.sum().backward()), range(200)))
    assert total.tolist() == weight.grad.tolist() == [200] * 3


def interrupted(function, point):
    """The error if Ctrl-C came, at the given one of the places where Python handles signals."""
    countdown = itertools.count(point, -1)

    def press(frame, event, arg):
        if event in ("call", "c_return") and next(countdown) == 0:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        try:
            sys.setprofile(press)
            function()
        finally:
            sys.setprofile(None)
    except KeyboardInterrupt as error:
        sys.setprofile(None)
        return error
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    return None


def is_free(lock):
    found = []
    other = threading.Thread(
        target=lambda: found.append(lock.acquire(False) and not lock.release())
    )
    other.start(), other.join()
    return found == [True]


def assert_nothing_is_held():
    assert mp.is_grad_enabled()
    assert not mp.is_autocast_enabled("cpu")
    assert is_free(WRITES) and is_free(MLX.lock)


WHOLE_WRITES = {
    "add_": lambda x: x.add_(1),
    "lerp_": lambda x: x.lerp_(mp.full((1,), 2.0), 0.5),
    "clamp_": lambda x: x.clamp_(1, 2),
    "fill_": lambda x: x.fill_(1),
    "transposed": lambda x: x.t().copy_(mp.ones(x.t().shape, dtype=mp.int8)),
    "index_add_": lambda x: x.index_add_(1, mp.arange(16), mp.ones(x.shape)),
    "no_grad": mp.no_grad()(lambda x: x.cos_()),
}


@pytest.mark.parametrize("rows", [2, 1 << 16])
@pytest.mark.parametrize("how", WHOLE_WRITES)
def test_an_interrupted_write_is_whole_and_counted_or_not_done(backend, how, rows):
    stride = 1 if rows == 2 else 29
    for point in range(0, 400 if rows > 2 else 10_000, stride):
        x = mp.zeros(rows, 16)
        came = interrupted(lambda x=x: WHOLE_WRITES[how](x), point)
        assert_nothing_is_held()
        least, most = x.min().item(), x.max().item()
        assert least == most in (0, 1)
        assert x._version or not most
        if not came:
            assert most == 1
            break
    assert point > 0


@pytest.mark.parametrize("write", [lambda y, w: y.mul_(w), lambda y, w: y[:].copy_(w * 2)])
def test_an_interrupted_write_changes_values_and_history_together(backend, write):
    for point in itertools.count():
        w = mp.full((2,), 3.0, requires_grad=True)
        y = mp.full((2,), 2.0)
        came = interrupted(lambda y=y, w=w: write(y, w), point)
        assert (y.tolist(), y.requires_grad) in (([2, 2], False), ([6, 6], True))
        if not came:
            break


def test_an_interrupted_backward_pass_leaves_the_modes_as_they_were(backend):
    w = mp.ones(2, 2, requires_grad=True)
    for point in itertools.count():
        loss = mp.nn.functional.layer_norm(w @ w, (2,)).sum()
        if not interrupted(loss.backward, point):
            break
        assert_nothing_is_held()
    assert point > 20


def test_attributes_of_a_tensor_are_the_users_alone(backend):
    leaf = mp.ones(2, requires_grad=True)
    view = (leaf * 2)[:1]
    view.retain_grad()
    view.backward()
    assert vars(leaf) == vars(view) == vars(leaf.data) == {}


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_an_interrupted_read_leaves_mlx_to_other_threads(backend):
    for point in itertools.count():
        error = interrupted((mp.ones(2) + 1).tolist, point)  # A notebook keeps it, too.
        assert is_free(MLX.lock)
        if not error:
            break
    assert point > 5
