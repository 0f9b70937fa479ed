"""The benchmarks' harness reports every row, whatever happens to the others."""

import math
import time

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import functions, gradients, harness, kernels, libraries
from benchmarks.harness import Table, race
from benchmarks.libraries import Library
from benchmarks.models import renamed

OURS, PEER, OTHER = (renamed(Library(), name) for name in ("mpsarray", "PyTorch", "MLX"))


@pytest.fixture(autouse=True)
def _own_run(monkeypatch):
    monkeypatch.setattr(harness, "run", harness.Run())


def test_rows_are_written_as_they_end_and_a_fault_stops_no_other(tmp_path, monkeypatch):
    output, one = tmp_path / "rows.md", lambda: np.ones(1)

    def entrants(ours=one, other=one):
        return lambda: race({OURS: ours, PEER: one, OTHER: other}, seconds=0)

    def suite():
        rows = Table("Title", [OURS, PEER, OTHER])
        rows.time("wrong", entrants(ours=lambda: np.zeros(1)))
        rows.time("peer raises", entrants(other=lambda: 1 / 0))
        rows.time("no operands", lambda: [][0])
        rows.time("unwanted", lambda: pytest.fail("this row was not asked for"))
        rows.time("good", entrants())
        written.extend(output.read_text().splitlines()[-4:])
        harness.run.deadline = time.monotonic() - 1
        rows.time("late", lambda: pytest.fail("the time is up"))
        raise OSError("between rows")

    written = []
    monkeypatch.setattr(kernels, "cpu", suite)
    options = ["--suite", "kernels", "--device", "cpu", "--rows", "Title: (?!unwanted)"]
    assert command.main([*options, "--output", str(output)]) == 1
    wrong, raises, unbuilt, good = written
    assert "mpsarray disagrees with PyTorch" in wrong and wrong.count("x)") == 2
    assert "MLX failed: ZeroDivisionError" in raises and raises.count("x)") == 1
    assert "failed: IndexError" in unbuilt and "**" not in good and good.count("x)") == 2
    faults = output.read_text().partition("### Faults")[2].strip().splitlines()
    assert len(faults) == 5 and "out of time" in faults[3] and "between rows" in faults[4]
    assert len(harness.run.speedups["Title"]) == 1


@pytest.mark.parametrize(
    ("nbytes", "in_place", "group"),
    [
        (4, False, harness.GROUP),
        (1 << 24, False, 4),
        (1 << 27, False, 1),
        (1 << 27, True, harness.GROUP),
    ],
)
def test_small_calls_share_one_submission_and_large_ones_do_not(nbytes, in_place, group):
    lazy, sizes = renamed(Library(), "lazy"), []
    lazy.submit = lambda results: sizes.append(len(results))
    base = np.broadcast_to(np.uint8(0), nbytes)
    assert race({lazy: lambda: base if in_place else base[:]}, None, 0)["lazy"] < math.inf
    assert sizes[-harness.ROUNDS :] == [group] * harness.ROUNDS


@pytest.mark.parametrize("is_looped", [False, True])
def test_gradients_by_sample_are_compared_with_pytorchs(is_looped):
    case = *gradients.NETWORKS["small MLP"], is_looped
    works = {L: gradients._per_sample(L, *case) for L in libraries.on_cpu()[:2]}
    assert not race(works, 1e-3, seconds=0).faults


@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.parametrize("row", functions.WORK, ids=lambda row: row[0])
def test_each_function_is_compared_with_pytorchs(row):
    works = functions._works(libraries.on_cpu()[:2], row, True, "tiny")
    assert not race(works, 2e-3, seconds=0).faults
