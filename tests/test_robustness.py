"""No argument crashes or hangs an op, gives an internal error, or lets a failed call write."""

import os
import sys

import numpy as np
import pytest

import mpsarray as mp
import mpsarray.nn.functional as F
from tests.functional_calls import CALLS
from tests.mutations import sweep

SHARE = 0.1 * float(os.environ.get("MPSARRAY_EFFORT", 1))
"""An effort of 10 makes every call."""


def test_spoiled_arguments_are_refused_cleanly():
    faults, count = sweep(SHARE)
    assert not faults, "\n".join(faults)
    assert count > 50_000 * min(SHARE, 1)


@pytest.mark.filterwarnings("ignore:kl_div")
def test_the_sweep_has_a_valid_call_of_every_function_of_nn():
    names = {n for n, f in vars(F).items() if callable(f) and not n.startswith("_")}
    assert names == set(CALLS)
    for name, call in CALLS.items():
        call.map(lambda x: mp.tensor(x) if isinstance(x, np.ndarray) else x).to(getattr(F, name))


def _expanded(*shape):
    return mp.ones(()).expand(shape)


_REFUSED = [
    (lambda: mp.zeros(0, 3).as_strided((1,), (1,)), "as_strided: .*outside"),
    (lambda: _expanded(2**22, 2**22) @ _expanded(2**22), "matmul: .*memory"),
    (lambda: F.linear(_expanded(2**22, 2**22), _expanded(1, 2**22)), "linear: .*memory"),
    (lambda: mp.linalg.vecdot(*[_expanded(2**22, 2**22)] * 2), "vecdot: .*memory"),
    (lambda: mp.linalg.pinv(_expanded(2**22, 2**22, 2, 0)), "pinv: .*memory"),
    (lambda: _expanded(2**22, 2**22, 0).tolist(), "tolist: .*memory"),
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


def test_training_goes_on_after_an_interrupt_anywhere_in_a_step(backend):
    mp.manual_seed(0)
    model = mp.nn.Sequential(mp.nn.Linear(4, 8), mp.nn.GELU(), mp.nn.Linear(8, 3))
    optimizer = mp.optim.Adam(model.parameters(), 0.01)
    x, labels = mp.randn(6, 4), mp.arange(6) % 3

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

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

    first, after = step(), 0
    while interrupted(after):
        assert mp.is_grad_enabled()
        last = step()
        after += 23
    assert last < first
