"""Ctrl-C at any point of a compiled call leaves each tensor old or new, and no flag or lock set."""

import inspect
import itertools
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mpsarray as mp
from mpsarray.backends.mlx.adapter import MLX

pytestmark = pytest.mark.usefixtures("on_mlx")


def interrupt(function, point):
    """Send SIGINT as the `point`-th call starts or returns. The error keeps its frames alive."""
    events = itertools.count()

    def listen(frame, event, arg):
        if event in ("call", "c_return") and next(events) == point:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(listen)
        function()
        sys.setprofile(None)
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


def points(calls_before):
    """All those of a replay. An observed call has thousands, of which these are a sample."""
    point, rng = 0, random.Random(calls_before)
    while True:
        yield point
        point += 1 if calls_before > 2 else rng.randint(1, 4 + point // 2)


def is_free(lock):
    return lock.acquire(timeout=5) and lock.release() is None


@pytest.mark.parametrize("calls_before", [0, 1, 2, 6])
@pytest.mark.parametrize("caught", [False, True])
def test_an_interrupt_at_any_point_loses_nothing(calls_before, caught):
    other = mp.compile(lambda x: (x + 1).sum().item())
    with ThreadPoolExecutor(1) as pool:
        for point in points(calls_before):
            x, y = mp.zeros(3), mp.zeros(3)

            def work(x=x, y=y):
                try:
                    x.add_(1)
                except KeyboardInterrupt:
                    if caught:
                        y.copy_(x * 2 + 1)
                    raise
                y.copy_(x * 2 + 1)

            step = mp.compile(work)
            for _ in range(calls_before):
                step()
            assert calls_before < 6 or step.explain() == "replayed"
            error = interrupt(step, point)
            assert MLX.recorder is None and not MLX.tracing, point
            assert pool.submit(is_free, MLX.lock).result(), point
            assert sys.gettrace() is None and inspect.isbuiltin(getattr), point
            n = calls_before
            assert x.tolist() in ([n] * 3, [n + 1] * 3), point
            assert y.tolist() in ([(2 * n + 1) * (n > 0)] * 3, [2 * n + 1] * 3, [2 * n + 3] * 3)
            assert other(x) == 3 * x[0].item() + 3
            wanted = 2 * x[0].item() + 3
            step()
            assert y.tolist() == [wanted] * 3, point
            if error is None:
                break
    assert point > 20
