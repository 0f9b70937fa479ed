"""Blocks that watch calls: `TorchFunctionMode` and `FlopCounterMode`, against PyTorch's."""

import importlib

import pytest
import torch

import mpsarray as mp
from mpsarray.utils.flop_counter import FlopCounterMode


def logger(xp, log, label=""):
    class Log(xp.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            log.append(label + func.__name__)
            return (xp.cos if func is xp.sin else func)(*args, **kwargs or {})

    return Log()


def test_modes_see_and_replace_calls_from_the_innermost_out(backend):
    def run(xp):
        log, layer = [], xp.nn.Linear(2, 2)
        with logger(xp, log), logger(xp, log, "inner "):
            y = xp.sin(xp.zeros(2))
            layer(y + 1)
        with pytest.raises(RuntimeError), logger(xp, log):
            xp.mm(y, y)
        return log, xp.sin(y - 1).tolist()

    assert run(mp) == run(torch)


def test_a_compiled_function_hides_nothing_from_them(backend):
    log, x = [], mp.ones(2, 2)
    f = mp.compile(lambda x: mp.sin(x @ x))
    for _ in range(6):
        f(x)
    with logger(mp, log), FlopCounterMode(display=False) as counter:
        y = f(x)
    assert log == ["matmul", "sin"] and counter.get_total_flops() == 16
    assert mp.allclose(y, (x @ x).cos())

    @mp.compile
    def g(x):
        with logger(mp, log):
            return x.exp()

    for _ in range(8):
        g(x)
    assert log[2:] == ["exp"] * 8


def test_a_counter_inside_a_compiled_step_sees_every_backward_pass(backend):
    w, counter = mp.ones(2, 2, requires_grad=True), FlopCounterMode(display=False)

    @mp.compile
    def step(x):
        with counter:
            (x @ w @ w).sum().backward()

    for _ in range(20):
        step(mp.ones(2, 2))
        assert counter.get_total_flops() == 5 * 16


@pytest.mark.parametrize("device", [None, "meta"])
def test_flops_are_those_of_pytorch(backend, device):
    def count(xp):
        nn, found = xp.nn, []
        model = nn.Sequential(
            nn.Sequential(nn.Conv2d(2, 4, 3), nn.ConvTranspose2d(4, 3, 2, 2)), nn.Linear(8, 5)
        ).to(device)
        x = xp.ones(2, 2, 6, 6, device=device, requires_grad=True)
        counters = importlib.import_module(f"{xp.__name__}.utils.flop_counter")
        with counters.FlopCounterMode(display=False) as counter:
            y = model(x * 1)
            found.append({k: sum(v.values()) for k, v in counter.get_flop_counts().items()})
            (y @ y.mT).sum().backward()
        model(x)
        return found, counter.get_total_flops()

    assert count(mp) == count(torch)


def test_fused_layers_count_their_products(backend, capsys):
    q, lstm = mp.ones(1, 2, 3, 4, requires_grad=True), mp.nn.LSTM(4, 5)
    with FlopCounterMode():
        mp.nn.functional.scaled_dot_product_attention(q, q, q).sum().backward()
    assert capsys.readouterr().out.split() == [str(3 * 2 * 2 * 2 * 3 * 3 * 4), "FLOP", "Global"]
    with FlopCounterMode(display=False) as counter:
        lstm(q[0])
    assert counter.get_total_flops() == 2 * 6 * 20 * (4 + 5)
