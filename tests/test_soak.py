"""A short run of the soak, and the proof that it can fail."""

from collections import Counter

import pytest

import mpsarray as mp
from mpsarray.backends.mlx.recording import Recorder
from tests.soak.__main__ import supervise
from tests.soak.paths import soak
from tests.soak_support import dying_at_three


@pytest.mark.parametrize(("paths", "count"), [(["numpy", "mlx"], 200), (["metal"], 6)])
def test_random_programs_match_their_reference(paths, count):
    tally, reports = soak(range(count), paths)
    assert not reports, "\n".join(reports)
    compared = sum(n for what, n in tally.items() if what.startswith("tensors"))
    assert compared > 50 * sum(n for what, n in tally.items() if what.startswith("not compared"))
    assert tally["launches of an emulated shader"] or "metal" not in paths


def _forgiving(real):
    def add(x, other):
        try:
            return real(x, other)
        except RuntimeError:
            return x

    return add


def _with_gradient_times(factor, y):
    return y.detach() + (y - y.detach()) * factor if y.requires_grad else y


def _lossy(real):
    return lambda x, key, value: real(x if x.is_contiguous() else x.clone(), key, value)


# The method that is spoiled, how, and the kind of difference that has to be found.
PLANTED = {
    "40 ulps": ("tanh", lambda real: lambda x: real(x) * (1 + 5e-6), "values"),
    "gradient": (
        "sum",
        lambda real: lambda *a, **k: _with_gradient_times(1.0001, real(*a, **k)),
        "values",
    ),
    "strided write": ("__setitem__", _lossy, "values"),
    "copy for a view": ("permute", lambda real: lambda *a: real(*a).clone(), "alias_of"),
    "promotion": ("__mul__", lambda real: lambda x, y: real(x, y).to(x.dtype), "dtype"),
    "shape": ("unsqueeze", lambda real: lambda x, dim: real(x, 0), "shape"),
    "lost history": ("transpose", lambda real: lambda *a: real(*a).detach(), "requires_grad"),
    "missing error": ("__iadd__", _forgiving, "no error"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found_shrunk_and_printed_as_a_program(name):
    method, spoil, kind = PLANTED[name]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mp.Tensor, method, spoil(getattr(mp.Tensor, method)))
        reports = (text for seed in range(3000) for text in soak([seed], ["numpy"])[1])
        script = next(text for text in reports if f", {kind}: " in text)
        with pytest.raises(AssertionError, match=f"^{kind}: "):
            exec(script, {})
    assert script.count("  # ") <= 6
    exec(script, {})


def test_a_backward_pass_that_is_replayed_with_old_numbers_is_found(monkeypatch):
    real = Recorder.shortcut
    monkeypatch.setattr(Recorder, "shortcut", lambda self, _, *args: real(self, (), *args))
    script = next(text for seed in range(3000) for text in soak([seed], ["compile"])[1])
    assert ".grad is" in script
    monkeypatch.undo()
    exec(script, {})


def test_a_worker_that_dies_is_reported_by_its_seed_and_replaced():
    results = list(supervise([range(5), range(5, 9)], None, dying_at_three))
    assert [text for _, texts in results for text in texts] == ["# Seed 3: died with status 9\n"]
    assert sum((tally for tally, _ in results), Counter()) == Counter([0, 1, 2, 4, 5, 6, 7, 8])
