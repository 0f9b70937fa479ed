"""Ops on lists of tensors, and the averaged models that are built on them."""

import copy
import pickle

import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import GPU
from mpsarray.backends.mlx import fusion
from tests.optim_support import SHAPES, as_in_torch, assert_same, backend_calls, draw

CALLS = {
    "lerp": lambda xp, op, a, b: op("lerp")(a, b, 0.3),
    "lerp from the end": lambda xp, op, a, b: op("lerp")(a, b, 0.9),
    "lerp by numbers": lambda xp, op, a, b: op("lerp")(a, b, [0.1 * n for n in range(len(a))]),
    "lerp by tensors": lambda xp, op, a, b: op("lerp")(a, b, [t * 0.5 for t in b]),
    "add": lambda xp, op, a, b: op("add")(a, b, alpha=-2),
    "add a number": lambda xp, op, a, b: op("add")(a, 1.5),
    "mul": lambda xp, op, a, b: op("mul")(a, b),
    "mul by a number": lambda xp, op, a, b: op("mul")(a, 3),
}


def lists(xp, dtype="float32", shapes=SHAPES):
    return [[draw(xp, s, [side, n], dtype) for n, s in enumerate(shapes)] for side in (0, 1)]


def test_lists_are_copied_and_signed_in_place(backend):
    def program(xp):
        first, second = lists(xp)
        first.append(draw(xp, (4, 6), 4)[:, ::2])
        second.append(draw(xp, (3,), 5, "float64"))
        xp._foreach_copy_(first, second)
        xp._foreach_sign_(second)
        return first, second

    as_in_torch(program)
    targets = [mp.zeros(2), mp.zeros(2)]
    with pytest.raises(RuntimeError, match="_foreach_copy_"):
        mp._foreach_copy_(targets, [mp.ones(2), mp.ones(3)])
    assert not mp.stack(targets).any()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("suffix", ["", "_"])
def test_lists_of_mixed_dtypes_and_layouts_match(backend, call, suffix):
    def program(xp):
        first, second = lists(xp)
        for dtype in "float64", "complex64":
            first.append(draw(xp, (3,), 2, dtype))
            second.append(draw(xp, (3,), 3, dtype))
        base = draw(xp, (4, 6), 4)
        first += [base[:, ::2].t(), draw(xp, (2, 3), 5)]
        second += [draw(xp, (3, 4), 6), draw(xp, (3,), 7)]
        result = CALLS[call](xp, lambda n: getattr(xp, f"_foreach_{n}{suffix}"), first, second)
        return result, first, second, base

    as_in_torch(program)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("weight", [0, 1e-3, 0.7, 1])
def test_each_lerp_is_the_single_one(backend, dtype, weight):
    first, second = lists(mp, dtype)
    wanted = [a.lerp(b, weight) for a, b in zip(first, second, strict=True)]
    mp._foreach_lerp_(first, second, weight)
    # Two kernels on a GPU need not fuse the same multiply with the same add.
    assert_same(first, wanted, 2**-23 if GPU and backend == "mlx" else 0)
    assert [tensor._version for tensor in first] == [1] * len(first)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_factor_may_be_a_tensor(backend, dtype):
    def program(xp):
        first, second = lists(xp, dtype, shapes=[(3,), (2, 2)])
        xp._foreach_mul_(first, xp.tensor(0.5))
        xp._foreach_mul_(second, xp.tensor([3.0, 4.0], dtype=xp.float64)[1])
        return *first, *second

    as_in_torch(program)


def test_aliases_are_written_in_order(backend):
    def program(xp):
        (a, b), (c, _) = lists(xp, shapes=[(3,), (3,)])
        xp._foreach_lerp_([a, a], [c, c], 0.25)
        xp._foreach_lerp_([a, b], [c, a], 0.25)
        return a, b

    as_in_torch(program)


def test_gradients_flow(backend):
    def program(xp):
        first, second = lists(xp, shapes=[(3,), (2, 2)])
        xp._foreach_lerp_(first, [t.requires_grad_() for t in second], 0.25)
        sum((t * t).sum() for t in xp._foreach_lerp(first, second, 0.5)).backward()
        return [t.grad for t in second]

    as_in_torch(program)


@pytest.mark.parametrize(
    "last",
    [
        lambda: ([mp.ones(2)], []),
        lambda: ([mp.ones(2)], [mp.ones(3)]),
        lambda: ([mp.ones(2)], [mp.ones(3, 2)]),
        lambda: ([mp.ones(2).long()], [mp.ones(2).long()]),
        lambda: ([mp.ones(2)], [mp.ones(2).cfloat()]),
        lambda: ([mp.ones(2, requires_grad=True)], [mp.ones(2)]),
        lambda: ([mp.ones(1).expand(2)], [mp.ones(2)]),
    ],
)
def test_a_bad_pair_changes_no_tensor(backend, last):
    (first, second), (target, end) = lists(mp), last()
    with pytest.raises(RuntimeError, match="lerp"):
        mp._foreach_lerp_(first + target, second + end, 0.5)
    assert_same(first, lists(mp)[0], 0)


def test_lists_match_under_the_real_compiler(on_mlx, monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    as_in_torch(lambda xp: xp._foreach_lerp_(*lists(xp, shapes=[(3, 4), (0, 2), (5,)]), 0.3))


def model_of(xp, shapes=SHAPES):
    model = xp.nn.Module()
    for number, tensor in enumerate(lists(xp, shapes=shapes)[0]):
        model.register_parameter(f"weight{number}", xp.nn.Parameter(tensor))
    model.register_buffer("mean", xp.zeros(3))
    model.register_buffer("batches", xp.tensor(0))
    return model


AVERAGES = {
    "default": lambda utils: {},
    "ema": lambda utils: {"avg_fn": utils.get_ema_avg_fn(0.75)},
    "multi ema": lambda utils: {"multi_avg_fn": utils.get_ema_multi_avg_fn(0.75)},
    "swa": lambda utils: {"avg_fn": utils.get_swa_avg_fn()},
    "own": lambda utils: {"avg_fn": lambda old, new, count: old + new * count},
}


@pytest.mark.parametrize("kind", AVERAGES)
@pytest.mark.parametrize("use_buffers", [False, True])
def test_averaged_models_match_and_resume(backend, kind, use_buffers):
    def program(xp):
        model, utils = model_of(xp), xp.optim.swa_utils
        averaged = utils.AveragedModel(model, use_buffers=use_buffers, **AVERAGES[kind](utils))
        fresh = copy.deepcopy(averaged)
        for step in range(6):
            for tensor in model.state_dict().values():
                tensor.add_(7 * step + 1)
            averaged.update_parameters(model)
            if step == 2:
                fresh.load_state_dict(averaged.state_dict())
                averaged = fresh
        return dict(averaged.state_dict())

    as_in_torch(program)


def test_an_average_of_200_tensors_is_a_few_calls_that_wait_for_nothing(on_mlx):
    model, utils = model_of(mp, [(2, 3)] * 200), mp.optim.swa_utils
    averaged = utils.AveragedModel(model, multi_avg_fn=utils.get_ema_multi_avg_fn())
    averaged.update_parameters(model)
    assert len(backend_calls(lambda: averaged.update_parameters(model))) < 8
    compiled = mp.compile(averaged.update_parameters)
    for _ in range(5):
        compiled(model)
    assert (compiled.statistics.graphs, compiled.statistics.breaks) == (1, 0)
    assert pickle.loads(pickle.dumps(averaged)).n_averaged.item() == 7


def test_another_model_is_refused_before_any_change(backend):
    averaged = mp.optim.swa_utils.AveragedModel(model_of(mp, [(2,), (3,)]))
    before = copy.deepcopy(averaged.state_dict())
    for shapes in [(2,), (1,)], [(2,)]:
        with pytest.raises(RuntimeError, match=r"tensor 1 has shape \(3,\)"):
            averaged.update_parameters(model_of(mp, shapes))
    assert_same(averaged.state_dict(), before, 0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        mp.optim.swa_utils.get_ema_multi_avg_fn(1.5)


@pytest.mark.parametrize("strategy", ["cos", "linear"])
@pytest.mark.parametrize("epochs", [0, 1, 4])
def test_swalr_anneals_as_in_torch(strategy, epochs):
    def rates(xp):
        optimizer = xp.optim.SGD([{"params": [xp.ones(1)], "lr": lr} for lr in (1.0, 0.01)])
        scheduler, seen = xp.optim.swa_utils.SWALR(optimizer, [0.1, 0.2], epochs, strategy), []
        for _ in range(7):
            seen += scheduler.get_last_lr()
            optimizer.step()
            scheduler.step()
        return seen, sorted(scheduler.state_dict())

    (ours, our_keys), (theirs, their_keys) = rates(mp), rates(torch)
    assert ours == pytest.approx(theirs) and set(our_keys) <= set(their_keys)


def test_update_bn_takes_plain_means(backend):
    norm = mp.nn.BatchNorm1d(1).eval()
    norm.running_mean.fill_(9)
    mp.optim.swa_utils.update_bn([(mp.tensor([[0.0], [n]]), None) for n in (2, 4)], norm)
    assert (norm.running_mean.item(), norm.running_var.item()) == (1.5, 5)
    assert norm.momentum == 0.1 and not norm.training
