"""Small features that other libraries rely on, beside PyTorch's."""

import io
import sys

import mpsarray.multiprocessing
import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core.dtypes import FLOAT8

VALUES = [[0, -0.0, 1e-9, 0.3, -1.5, 3, 6], [465, 500, 1e6, np.inf, -np.inf, np.nan, 1e-38]]


def reload(xp, x):
    xp.save(x, file := io.BytesIO())
    return (torch if xp is mp else mp).load(io.BytesIO(file.getvalue()))


MOVES = {
    "cast": lambda xp, x, dtype: x.repeat(200, 30).to(dtype),
    "make": lambda xp, x, dtype: xp.tensor(VALUES, dtype=dtype),
    "write": lambda xp, x, dtype: xp.zeros_like(x, dtype=dtype).copy_(x),
    "move": lambda xp, x, dtype: xp.cat([x.to(dtype)[[1, 0]].T, x.T.to(dtype)]),
    "save": lambda xp, x, dtype: reload(xp, x.cpu().to(dtype)),
}


@pytest.mark.parametrize("name", [dtype.name for dtype in FLOAT8])
def test_float8_is_stored_as_in_pytorch(backend, name):
    for label, move in MOVES.items():
        ours, theirs = (move(xp, xp.tensor(VALUES), getattr(xp, name)) for xp in (mp, torch))
        assert str(ours.dtype).endswith(name)
        np.testing.assert_array_equal(ours.float().tolist(), theirs.float().tolist(), label)
    ours, theirs = (xp.finfo(getattr(xp, name)) for xp in (mp, torch))
    for key in "min", "max", "eps", "tiny", "bits":
        # PyTorch reports half the true gap after 1 for this one.
        is_halved = (name, key) == ("float8_e5m2fnuz", "eps")
        assert getattr(ours, key) == getattr(theirs, key) * (1 + is_halved)


def test_nothing_computes_in_float8(backend):
    x = mp.ones(2, 2).to(mp.float8_e4m3fn)
    for compute in x.sum, x.exp, lambda: x @ x, lambda: x.add_(x), lambda: x.float() * x:
        with pytest.raises(RuntimeError, match="float8"):
            compute()


def test_a_device_that_we_lack_can_be_asked_about_but_holds_nothing():
    assert mp.device("xpu").type == "xpu" and not mp.is_autocast_enabled("xpu")
    for make in lambda: mp.ones(1, device="xpu"), lambda: mp.ones(1).to("xpu"):
        with pytest.raises(RuntimeError, match="lacks the device 'xpu'"):
            make()
    assert (mp.get_device_module("cpu"), mp.get_device_module("mps:0")) == (mp.cpu, mp.mps)


def test_a_schema_takes_the_place_of_annotations(backend):
    schema = "(Tensor(a!) x, Tensor?[] ys, int[2] ns=[1, 2], *, float k=2.) -> (Tensor a, int)"

    @mp.library.custom_op("needs::add", mutates_args={"x"}, schema=schema)
    def add(x, ys, ns, *, k):
        return x.add_(ys[0]) * k, sum(ns)

    x = mp.ones(1)
    product, total = add(x, [mp.ones(1), None])
    assert (x.item(), product.item(), total) == (2, 4, 3)
    with pytest.raises(TypeError, match="argument 'ns' must be"):
        add(x, [x], 1.5)
    for wrong in "Tensor x", "(Stream x) -> ()":
        with pytest.raises(ValueError, match="schema"):
            mp.library.custom_op("needs::wrong", add, mutates_args=(), schema=wrong)


def test_a_fake_serves_the_meta_device_alone():
    @mp.library.custom_op("needs::sort", mutates_args=())
    def sort(x: mp.Tensor) -> mp.Tensor:
        return mp.tensor(sorted(x.tolist()))

    mp.library.register_fake("needs::sort")(mp.empty_like)
    assert sort(mp.ones(3, device="meta")).is_meta
    assert sort(mp.tensor([2, 1])).tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
def test_a_batch_norm_folds_into_a_convolution(backend, kind):
    conv, norm, x = getattr(mp.nn, kind)(2, 3, 2), mp.nn.BatchNorm1d(3), mp.randn(4, 2, 5)
    for parameter in norm.parameters():
        mp.nn.init.normal_(parameter)
    norm(conv(x))
    fused = mp.nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval(), kind != "Conv1d")
    mp.testing.assert_close(fused(x), norm(conv(x)))


def test_data_parallel_wraps_one_module(backend):
    linear, x = mp.nn.Linear(2, 2), mp.ones(3, 2)
    wrapper = mp.nn.DataParallel(linear)
    assert list(wrapper.state_dict()) == ["module.weight", "module.bias"]
    assert wrapper(input=x).tolist() == linear(x).tolist()


def test_skip_init_draws_nothing():
    state = mp.get_rng_state()
    assert mp.nn.utils.skip_init(mp.nn.Linear, 2, 3).weight.is_cpu
    assert mp.equal(state, mp.get_rng_state())


def test_a_generator_state_crosses_to_pytorch_and_back():
    ours, theirs = mp.Generator().manual_seed(3), torch.Generator()
    state, wanted = ours.get_state(), mp.rand(2, generator=ours).tolist()
    theirs.set_state(torch.tensor(state.numpy()))
    assert theirs.initial_seed() == 3
    assert torch.rand(999, generator=theirs).mean().item() == pytest.approx(0.5, abs=0.05)
    assert (
        mp.rand(2, generator=ours.set_state(state[24:104])).tolist() == wanted
    )  # As 0.1 saved it.
    draws = []
    for seed in 4, 4, 5:
        ours.set_state(mp.tensor(theirs.manual_seed(seed).get_state().numpy()))
        draws.append((ours.initial_seed(), mp.rand(2, generator=ours).tolist()))
    assert draws[0] == draws[1] and draws[2][0] == 5 and draws[2][1] != draws[0][1]


def test_spawn_passes_the_rank_and_reports_a_failure():
    mp.multiprocessing.spawn(sys.exit, nprocs=1)
    with pytest.raises(RuntimeError, match="process 1 ended with status 1"):
        mp.multiprocessing.spawn(sys.exit, nprocs=2)


def test_a_token_of_unknown_range_is_replayed_and_checked(on_mlx):
    table = mp.nn.Embedding(3, 2).requires_grad_(False)
    look_up = mp.compile(lambda token: table(token) * 2)
    for token in [0, 1, 2] * 2:
        assert mp.equal(look_up(mp.tensor([token + 0.5]).long()), table.weight[token, None] * 2)
    assert look_up.statistics.replays == 3
    for token in 3.0, -1.0:
        with pytest.raises(IndexError, match=str(int(token))):
            look_up(mp.tensor([token]).long())


def test_the_id_of_one_object_ties_a_replay_to_no_other(on_mlx):
    layer = mp.nn.ReLU()
    factors = {id(layer): 3}
    scale = mp.compile(lambda module, x: x * factors.get(id(module), 1))
    inputs = [mp.ones(1) for _ in range(6)]
    assert [scale(layer, x).item() for x in inputs] == [3] * 6 and scale.statistics.replays == 3
    assert scale(mp.nn.ReLU(), inputs[0]).item() == 1


def test_prompts_that_cannot_be_replayed_do_not_hold_back_a_new_shape(on_mlx):
    step = mp.compile(lambda x, is_prompt: x * (x.sum().item() if is_prompt else 2))
    for size in [1] * 8 + [2]:
        before = step.statistics.replays
        for is_prompt in [True] + [False] * 8:
            step(mp.ones(size), is_prompt)
        assert step.statistics.replays - before >= 4
