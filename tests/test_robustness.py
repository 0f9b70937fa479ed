"""No argument crashes or hangs an op, gives an internal error, or lets a failed call write."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mpsarray as mp
import mpsarray.nn.functional as F
from mpsarray.testing.cases import realised
from tests.mutations import subjects, sweep
from tests.other_calls import others

SHARE = 0.1 * float(os.environ.get("MPSARRAY_EFFORT", 1))
"""An effort of 10 makes every call."""


def test_spoiled_arguments_are_refused_cleanly():
    faults, count = sweep(SHARE)
    assert not faults, "\n".join(faults)
    assert count > 50_000 * min(SHARE, 1)


@pytest.mark.filterwarnings("ignore:kl_div")
def test_the_sweep_has_a_valid_call_of_every_function_of_nn():
    names = {n for n, f in vars(F).items() if callable(f) and not n.startswith("_")}
    calls = [(name.split(".")[-1], call) for name, _, call in subjects() if ".functional." in name]
    assert names == {name for name, _ in calls}
    for name, call in calls:
        realised(call, mp.tensor).to(getattr(F, name))


@pytest.mark.filterwarnings("ignore")
def test_the_calls_of_the_other_functions_and_classes_are_valid():
    for _, function, call in others():
        realised(call, mp.tensor).to(function)


def _expanded(*shape):
    return mp.ones(()).expand(shape)


_REFUSED = [
    (lambda: mp.zeros(0, 3).as_strided((1,), (1,)), "as_strided: .*outside"),
    (lambda: _expanded(2**22, 2**22) @ _expanded(2**22), "matmul: .*memory"),
    (lambda: F.linear(_expanded(2**22, 2**22), _expanded(1, 2**22)), "linear: .*memory"),
    (lambda: mp.linalg.vecdot(*[_expanded(2**22, 2**22)] * 2), "vecdot: .*memory"),
    (lambda: mp.linalg.pinv(_expanded(2**22, 2**22, 2, 0)), "pinv: .*memory"),
    (lambda: _expanded(2**22, 2**22, 0).tolist(), "tolist: .*memory"),
    (lambda: mp.nn.utils.get_total_norm(_expanded(2**22, 2**22)), "get_total_norm: .*memory"),
    (lambda: F.adaptive_max_pool1d(_expanded(1, 1, 2**44), 3), "adaptive_max_pool1d: .*memory"),
    (lambda: F.adaptive_avg_pool1d(_expanded(1, 1, 2**44), 3), "adaptive_avg_pool1d: .*memory"),
    (lambda: F.avg_pool1d(mp.ones(1, 2), 2, divisor_override=2**63), "avg_pool1d: .*int64"),
    (
        lambda: F.scaled_dot_product_attention(
            mp.ones(1, 2**15, 1, 3), *[_expanded(1, 2**15, 2**30, 3)] * 2
        ),
        "attention: .*memory",
    ),
    (lambda: _expanded(2**44).unbind(), "unbind: .*memory"),
    (lambda: _expanded(2**44).split(1), "split: .*memory"),
    (lambda: mp.view_as_real(mp.ones((1,) * 64, dtype=mp.cfloat)), "view_as_real: 65 dim"),
]


@pytest.mark.parametrize(("call", "message"), _REFUSED)
def test_what_cannot_be_held_is_refused_at_the_call(backend, call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize(
    ("dtype", "value", "length"),
    [(mp.uint8, 255, 2**24 + 2**22 + 3), (mp.int16, -32768, 2**17 + 3), (mp.uint16, 65535, 2**17)],
)
def test_long_sums_of_narrow_integers_are_exact(backend, dtype, value, length):
    x = mp.full((length, 2), value, dtype=dtype)
    assert x.sum().item() == 2 * length * value
    assert x.sum(0, keepdim=True).tolist() == [[length * value] * 2]


def test_an_initialiser_that_refuses_changes_nothing():
    weight = mp.ones(2, 2, 3)
    with pytest.raises(RuntimeError, match="invalid"):
        mp.nn.init.dirac_(weight, groups=-1)
    assert weight.sum().item() == 12


def test_a_tensor_of_more_than_2_to_the_31_elements(backend):
    rows, columns = 2**16 + 2, 2**15
    x = mp.zeros(rows, columns, dtype=mp.uint8)
    x[-1, -2] = 7
    x[-2:, 3].add_(2)
    x.view(-1)[-7::3].fill_(3)
    assert x[-1, -7:].tolist() == [3, 0, 0, 3, 0, 7, 3]
    assert x.t()[3, ::-1].contiguous()[:3].tolist() == [2, 2, 0]
    assert x.view(-1)[rows * columns - 2].item() == 7
    assert x[mp.tensor([-1, 0]), mp.tensor([3, 3])].tolist() == [2, 0]
    assert x.gather(0, mp.full((1, 4), rows - 1)).tolist() == [[0, 0, 0, 2]]
    assert x.sum().item() == 20
    if backend == "mlx":
        with pytest.raises(RuntimeError, match="above MLX's limit"):
            x.argmax()
    else:
        assert x.argmax().item() == rows * columns - 2


_UNREAD = """
import os, subprocess, sys
import mpsarray as mp

total, rows = mp.zeros(3), mp.zeros(7, 3)
for count in (1_500, int(sys.argv[1]) // 4):
    for n in range(count):
        total = total + 1
        rows[n % 7] += total * 0
    subprocess.run(["ps", "-o", "rss=", "-p", str(os.getpid())])
print(total[0].item())
"""


def test_ops_that_are_never_read_run_in_flat_memory(backend):
    count = 1_000_000 if SHARE >= 1 else 30_000
    said = subprocess.check_output(
        [sys.executable, "-c", _UNREAD, str(count)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"MPSARRAY_BACKEND": backend},
    )
    early, late, total = map(float, said.split())
    assert total == 1_500 + count // 4
    assert late < 1.1 * early


def _training(seed):
    """A small model, and a function that trains it for one step and returns the loss."""
    mp.manual_seed(seed)
    model = mp.nn.Sequential(mp.nn.Linear(4, 8), mp.nn.GELU(), mp.nn.Linear(8, 3))
    optimizer = mp.optim.Adam(model.parameters(), 0.01)
    x, labels = mp.randn(6, 4), mp.arange(6) % 3

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return model, step


@pytest.mark.parametrize("disable", [True, False], ids=["eager", "compiled"])
def test_four_threads_train_as_they_would_alone(backend, disable):
    def losses(step):
        step = mp.compile(step, disable=disable)
        return [step() for _ in range(15)]

    alone = [losses(_training(seed)[1]) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(losses, [_training(seed)[1] for seed in range(4)]))
    np.testing.assert_allclose(together, alone, rtol=1e-5)


@pytest.mark.parametrize("disable", [True, False], ids=["eager", "compiled"])
def test_training_goes_on_after_an_interrupt_anywhere_in_a_step(backend, disable):
    model, step = _training(0)
    step = mp.compile(step, disable=disable)

    def weights():
        return mp.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()

    def interrupted(after):
        """Whether a step lasted until its `after`th call of a function, and was stopped there."""
        calls = iter(range(after))

        def trace(frame, event, arg):
            in_cleanup = frame.f_code.co_name == "__exit__" or frame.f_lasti > 8
            if next(calls, None) is None and not in_cleanup:
                raise KeyboardInterrupt

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            step()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
        return False

    first, after, before = step(), 0, weights()
    while interrupted(after):
        assert mp.is_grad_enabled()
        assert np.abs(weights() - before).max() < 0.05, "more than one step of Adam can do"
        last, before = step(), weights()
        after += 23
    assert last < first
