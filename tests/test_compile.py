"""A compiled function does what the eager one does, from a few cached graphs."""

import copy
import functools
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.autograd import cached
from mpsarray.backends.mlx import adapter, fusion, recording
from tests.soak.paths import soak

pytestmark = pytest.mark.usefixtures("on_mlx")


@pytest.mark.parametrize(("path", "seeds"), [("compile", range(80)), ("fused", [1])])
def test_random_programs_match_their_reference(path, seeds):
    tally, reports = soak(seeds, [path])
    assert not reports, "\n".join(reports)
    assert tally["runs of a cached graph"] >= len(seeds)


def test_random_steps_follow_random_changes():
    tally, reports = soak(range(25), ["replay"])
    assert not reports, "\n".join(reports)
    assert tally["replays"] > 200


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


@pytest.fixture
def first_gear(monkeypatch):
    monkeypatch.setattr("mpsarray.transforms.replay.is_watched", lambda: True)


@pytest.mark.usefixtures("first_gear")
def test_a_repeated_backward_pass_is_replayed_unless_its_graph_differs(monkeypatch):
    passes, run_backward = [], cached.run_backward
    monkeypatch.setattr(
        cached, "run_backward", lambda *a, **k: passes.append(1) or run_backward(*a, **k)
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


def network():
    mp.manual_seed(0)
    nn = mp.nn
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout(0.3), nn.Flatten()
    return nn.Sequential(*layers, nn.LayerNorm(16), nn.Linear(16, 3))


def train(compile_step):
    model = network()
    optimizer = mp.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = mp.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=24)
    inputs, labels = mp.randn(22, 2, 6), mp.randint(3, (22,))

    @compile_step
    def step(x, y):
        loss = mp.nn.functional.cross_entropy(model(x), y, label_smoothing=0.1)
        if model.training:
            optimizer.zero_grad()
            loss.backward()
            mp.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        return loss.detach()

    losses = []
    for _ in range(6):
        for training in (True, False):
            model.train(training)
            losses += [step(*batch) for batch in zip(inputs.split(6), labels.split(6), strict=True)]
    return step, [mp.stack(losses), *model.state_dict().values()]


def test_a_whole_training_step_matches_eager_in_a_few_graphs():
    (_, wanted), (step, got) = train(lambda step: step), train(mp.compile)
    mp.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
    # Training and evaluation, each with a full batch and a shorter last one.
    assert step.statistics.graphs <= 5
    assert step.statistics.breaks == 0
    assert step.statistics.hits >= 30


def test_a_compiled_module_is_a_module_and_trains():
    model, x = network().eval(), mp.randn(5, 2, 6)
    compiled = mp.compile(model)
    assert list(compiled.state_dict()) == [f"_orig_mod.{key}" for key in model.state_dict()]
    wanted = mp.autograd.grad(model(x).square().sum(), list(model.parameters()))
    for _ in range(3):
        compiled.zero_grad()
        compiled(x).square().sum().backward()
        mp.testing.assert_close([p.grad for p in compiled.parameters()], list(wanted))
    assert compiled.statistics.graphs == 1
    compiled.train().note = "kept"
    assert model.training and model.note == compiled.note == "kept"
    twin = copy.deepcopy(compiled).eval()
    model[-1].weight.data.zero_()
    assert twin(x).std(0).min() > 0


def test_a_custom_op_that_mutates_works_inside():
    @mp.library.custom_op("compiled::accumulate", mutates_args={"totals"})
    def accumulate(x: mp.Tensor, totals: list[mp.Tensor] | None) -> mp.Tensor:
        for total in totals or []:
            total += x
        return 2 * x

    state = mp.zeros(2, 2)
    compiled = mp.compile(lambda x: accumulate(x + 1, [state[0], state[1]]) + state[0])
    assert [compiled(mp.ones(2))[0].item() for _ in range(4)] == [6, 8, 10, 12]


def test_a_negative_zero_keeps_its_sign_under_the_real_compiler(monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    compiled = mp.compile(lambda x: 1 / (x * -0.0))
    assert [compiled(mp.ones(2)).tolist() for _ in range(3)] == [[-np.inf] * 2] * 3


def test_a_call_frees_its_arrays_without_the_garbage_collector():
    compiled = mp.compile(lambda x: (x * 2).sum())
    gc.disable()
    try:
        for _ in range(3):
            x = mp.ones(2)
            held = weakref.ref(x._storage.array)
            compiled(x)
            del x
            assert held() is None
    finally:
        gc.enable()


def test_a_long_call_does_not_hold_all_that_it_uploads(monkeypatch):
    monkeypatch.setattr(adapter, "MAX_PENDING_BYTES", 1000)

    @mp.compile
    def run():
        total, held = 0, []
        for _ in range(20):
            batch = mp.tensor(np.ones(100, np.float32))
            held.append(weakref.ref(batch._storage.array))
            total = total + batch.sum()
        return total, sum(ref() is not None for ref in held)

    total, alive = run()
    assert total.item() == 2000 and alive <= 4


def test_a_graph_that_fails_to_compile_loses_no_write_and_ends_the_recording(monkeypatch):
    def refuse(*inputs):
        raise ValueError("no compiler")

    x = mp.ones(2)
    compiled = mp.compile(lambda: x.add_(1))
    compiled()
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="no compiler"):
        patch.setattr(fusion, "COMPILES", True)
        patch.setattr(fusion, "compiled", lambda program: refuse)
        compiled()
    assert adapter.MLX.recorder is None
    assert x.tolist() == [3, 3] and compiled().tolist() == [4, 4]


@pytest.mark.usefixtures("first_gear")
def test_another_thread_cannot_make_a_replayed_pass_stale(monkeypatch):
    survey, workers = cached._survey, []

    def interrupted(*args):
        found = survey(*args)
        workers.append(threading.Thread(target=mp.ones, args=(1,)))
        workers[-1].start()
        workers[-1].join(0.1)
        return found

    monkeypatch.setattr(cached, "_survey", interrupted)
    w = mp.ones(1, requires_grad=True)
    compiled = mp.compile(lambda x: (w * x).sum().backward())
    for value in (1.0, 2.0, 3.0):
        w.grad = None
        compiled(mp.tensor([value]))
        workers.pop().join()
        assert w.grad.item() == value


@mp.compile
def decorated(x):
    return x + 1


def test_compiled_functions_can_be_pickled():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(mp.compile(mp.neg)))(mp.ones(1)).item() == -1


def test_a_compiled_module_keeps_no_attribute_apart_from_its_module():
    model = network()
    compiled = mp.compile(model)
    model.eval()
    assert not compiled.training
    compiled.training = True
    assert model.training
    model.statistics = "its own"
    assert compiled.statistics == "its own"
    del compiled.statistics
    assert compiled.statistics.graphs == 0


def test_the_forward_of_a_compiled_module_can_be_wrapped():
    compiled = mp.compile(mp.nn.Identity())
    inner = compiled.forward
    compiled.forward = lambda x: 2 * inner(x)
    assert compiled(mp.ones(1)).item() == 2
    del compiled.forward
    assert compiled(mp.ones(1)).item() == 1


def test_complex_numbers_are_never_fused(monkeypatch):
    """CUDA cannot compile a fused cast from complex to real, which `abs` holds."""
    fused = []
    monkeypatch.setattr(fusion, "compiled", lambda f, shapeless=False: fused.append(f) or f)
    fusion.kernel_for.cache_clear()
    z = mp.tensor([3 + 4j, 1j])
    assert mp.isclose(z, z * (1 + 1e-7)).all()
    compiled = mp.compile(lambda x: mp.fft.fft(x).abs() + 1)
    assert [compiled(mp.ones(2)).tolist() for _ in range(3)] == [[3, 1]] * 3
    assert not fused
    fusion.kernel_for.cache_clear()


def test_no_fused_kernel_has_more_buffers_than_metal(fusing, monkeypatch):
    def many(*x):
        return sum((a - b) * c * d for a, b, c, d in zip(*[x[k::4] for k in range(4)], strict=True))

    monkeypatch.setattr(adapter.MLX, "flush", lambda *arrays, wait=False: None)
    tensors, step = [mp.tensor([float(k), 1.0]) for k in range(96)], mp.compile(many)
    assert not fusion.fits_metal([fusion.compiled(many)(*[t._storage.array for t in tensors])])
    assert all(fusion.fits_metal([step(*tensors)._storage.array]) for _ in range(3))


def test_a_fused_kernel_broadcasts_one_to_nothing(monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    assert mp.add(mp.ones(0, 3), mp.ones(1, 3), alpha=2)._storage.array.shape == (0, 3)
