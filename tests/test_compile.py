"""A compiled function does what the eager one does, from a few cached graphs."""

import functools
import threading

import numpy as np
import pytest
from hypothesis import given, settings

import mpsarray as mp
from mpsarray.backends.mlx import fusion, recording
from mpsarray.core import replay
from tests.programs import programs

pytestmark = pytest.mark.usefixtures("on_mlx")


def check_program(program):
    eager, state = program.start(mp), program.start(mp)
    compiled = mp.compile(functools.partial(program, mp))
    for call in range(5):
        for got, wanted in zip(compiled(*state, call), program(mp, *eager, call), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=2e-4, atol=2e-4)


@settings(max_examples=150)
@given(programs())
def test_random_programs_match_eager(program):
    check_program(program)


def test_random_programs_match_eager_under_the_real_compiler(monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    settings(max_examples=4)(given(programs())(check_program))()


def test_changing_numbers_and_offsets_are_inputs_of_one_graph():
    cache = mp.zeros(2, 40, 3)

    @mp.compile
    def append(position):
        cache[:, position] = cache[:, position - 1] + 0.5 * position

    for position in range(1, 40):
        append(position)
    assert cache[1, :, 2].tolist() == [n * (n + 1) / 4 for n in range(40)]
    assert (append.statistics.graphs, append.statistics.breaks) == (1, 0)
    assert append.statistics.hits >= 35


@pytest.mark.parametrize("numbers", [(0.0, -0.0), (1, 1.0, True), (float("nan"), 2.0)])
def test_numbers_are_told_apart_by_type_and_bits(numbers):
    x = mp.tensor([1, 2])
    compiled = mp.compile(lambda number: 1 / (x * number) if not number else x * number)
    for number in (numbers[0],) * 3 + numbers * 2:
        wanted = 1 / (x * number) if not number else x * number
        np.testing.assert_array_equal(compiled(number).numpy(), wanted.numpy(), strict=True)


def test_random_draws_are_eagers():
    def draw():
        return mp.rand(5) + mp.randn(5) * mp.randint(9, (5,))

    compiled, results = mp.compile(draw), []
    for function in (draw, compiled):
        mp.manual_seed(3)
        results.append([function().tolist() for _ in range(5)])
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6)
    assert compiled.statistics.graphs == 1


def test_reading_a_value_is_counted_as_a_break():
    compiled = mp.compile(lambda x: x + 1 if (x * 2).sum().item() > 0 else x - 1)
    assert [compiled(mp.tensor(v)).item() for v in (1.0, -1.0) * 3] == [2, -2] * 3
    assert compiled.statistics.breaks == 6


def test_an_exception_leaves_tensors_as_eager_would():
    x = mp.zeros(3)

    @mp.compile
    def fails(error):
        x[1:].add_(1)
        if error is MemoryError:
            x[:1].expand(2**24, 1) @ x[:1].expand(1, 2**24)
        raise error

    for count, error in enumerate([KeyError, KeyboardInterrupt, MemoryError] * 2, 1):
        with pytest.raises(error):
            fails(error)
        assert x.tolist() == [0, count, count]


def test_a_repeated_backward_pass_is_replayed_unless_its_graph_differs(monkeypatch):
    passes, run_backward = [], replay.run_backward
    monkeypatch.setattr(
        replay, "run_backward", lambda *a, **k: passes.append(1) or run_backward(*a, **k)
    )
    w = mp.tensor([1.0, 2.0], requires_grad=True)

    @mp.compile
    def gradient(factor, stop=False, reverse=False):
        w.grad = None
        (factor * w * (w.detach() if stop else w))[:: -1 if reverse else 1].sum().backward()
        return w.grad

    assert [gradient(3.0).tolist() for _ in range(5)] == [[6, 12]] * 5
    assert len(passes) == 1
    assert gradient(3.0, stop=True).tolist() == [3, 6]
    assert [gradient(f).tolist() for f in (1.0, 2.0, 1.0)] == [[2, 4], [4, 8], [2, 4]]
    w.register_hook(lambda g: -g)
    assert gradient(1.0).tolist() == [-2, -4]


def test_a_replayed_pass_keeps_the_guards():
    w = mp.ones(2, requires_grad=True)

    @mp.compile
    def run(spoil, twice):
        hidden = w * 2
        loss = (hidden * hidden).sum()
        if spoil:
            hidden.detach().add_(1)
        for _ in range(1 + twice):
            loss.backward()

    for _ in range(3):
        run(False, False)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            run(True, False)
        with pytest.raises(RuntimeError, match="second time"):
            run(False, True)


def test_a_sequence_that_keeps_changing_runs_eagerly_with_one_warning(monkeypatch):
    monkeypatch.setattr(recording, "MAX_SEQUENCES", 5)
    compiled = mp.compile(lambda n: mp.ones(n).sum())
    with pytest.warns(UserWarning, match="runs eagerly") as said:
        assert [compiled(n).item() for n in range(1, 20)] == list(range(1, 20))
    assert len(said) == 1 and compiled.statistics.eager


def test_a_very_long_function_is_cut_into_segments(monkeypatch):
    monkeypatch.setattr(recording, "MAX_SEGMENT", 100)
    compiled = mp.compile(lambda x: functools.reduce(lambda y, _: y + x, range(1000), x))
    assert [compiled(mp.ones(2)).tolist() for _ in range(2)] == [[1001, 1001]] * 2
    assert compiled.statistics.graphs <= 3


def test_other_threads_and_nested_functions_see_real_values():
    seen, inner = [], mp.compile(lambda y: y * 2)

    @mp.compile
    def outer(x):
        y = inner(x + 1)
        worker = threading.Thread(target=lambda: seen.append(inner(y).tolist()))
        worker.start()
        worker.join()
        seen.append((y + 1).to_mlx().tolist())
        return y - 1

    assert [outer(mp.ones(1)).item() for _ in range(3)] == [3] * 3
    assert seen == [[8], [5]] * 3


def test_on_numpy_the_function_is_simply_called():
    mp.set_backend("numpy")
    compiled = mp.compile(mode="max-autotune")(lambda x: x + 1)
    assert [compiled(mp.ones(1)).item() for _ in range(3)] == [2] * 3
    assert compiled.statistics.graphs == 0
