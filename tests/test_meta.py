"""The meta device, and blocks that choose a device."""

import copy
import io
import pickle
import threading
import tracemalloc

import pytest
import torch

import mpsarray as mp
from mpsarray import nn
from mpsarray.core.nested import tensors_of
from mpsarray.testing import layouts, table
from mpsarray.testing.cases import Case, ignore_warnings, realised

NEED_VALUES = """
    allclose bincount cov equal histogram linalg.lstsq masked_select nonzero repeat_interleave
    unique unique_consecutive Tensor.__bool__ Tensor.__complex__ Tensor.__contains__
    Tensor.__float__ Tensor.__getitem__ Tensor.__index__ Tensor.__int__ Tensor.cpu Tensor.cuda
    Tensor.item Tensor.numpy Tensor.to_device Tensor.tolist Tensor.to_mlx from_mlx"""
"""The ops that read, or whose result's shape depends on values, for some arguments."""


def meta(*shape, **options):
    return mp.empty(shape, device="meta", **options)


def outcome(case, wants_gradients):
    """The results of a sample on the default device, and then its inputs' gradients."""
    inputs = []

    def make(array):
        is_varied = wants_gradients and len(inputs) in case.wrt
        inputs.append(layouts.upload(array).requires_grad_(is_varied))
        return inputs[-1].clone() if case.row.writes else inputs[-1]

    with ignore_warnings():
        results = tensors_of(case.apply(case.op, realised(case.call, make)))
        if outputs := [result for result in results if result.requires_grad]:
            mp.autograd.backward(outputs, [mp.ones_like(output) for output in outputs])
    return results + [tensor.grad for tensor in inputs if tensor.grad is not None]


def forms(tensors):
    return [(t.shape, t.dtype, t.stride(), t.requires_grad) for t in tensors]


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_every_op_gives_the_form_of_its_real_result(backend):
    refused = set()
    for row in table.rows():
        for seed, dtype in enumerate([*[mp.float32] * 4, *row.dtypes[::3]]):
            case = Case(row, dtype if dtype in row.dtypes else row.dtypes[-1], seed)
            wants_gradients = seed in (0, 1)
            wanted = outcome(case, wants_gradients)
            try:
                with mp.device("meta"):
                    found = outcome(case, wants_gradients)
            except (NotImplementedError, TypeError) as error:
                assert "meta tensor" in str(error), case
                refused.add(row.name)
            else:
                assert forms(found) == forms(wanted), case
                assert all(t.is_meta for t in found) or row.name == "from_numpy", case
    assert refused == set(NEED_VALUES.split())


def make_model():
    return nn.Sequential(
        nn.Embedding(50_000, 8192),
        nn.TransformerEncoderLayer(8192, 64, 2**17, batch_first=True),
        nn.LSTM(8192, 4096, batch_first=True),
    )


def test_a_huge_model_is_built_and_differentiated_in_no_memory(backend):
    tracemalloc.start()
    try:
        with mp.device("meta"):
            model, tokens = make_model(), mp.randint(50_000, (2**20, 4))
            output, _ = model(tokens)
            nn.functional.cross_entropy(output.flatten(0, 1), tokens.flatten()).backward()
            mp.optim.AdamW(model.parameters()).step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert output.shape == (2**20, 4, 4096)
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in model.parameters())
    assert peak < 20e6


@pytest.mark.parametrize("name", sorted(set(nn.init.__all__) - {"calculate_gain"}))
def test_initializers_draw_nothing(name):
    weight = meta(2**20, 2**20, *[3] * (name == "dirac_"))
    state = mp.get_rng_state()
    assert getattr(nn.init, name)(weight, *[0.5] * (name in ("constant_", "sparse_"))) is weight
    assert mp.equal(state, mp.get_rng_state())


def test_a_block_chooses_the_device_for_its_own_thread(backend):
    default, found = mp.get_default_device(), []

    def note():
        found.append({mp.ones(1).device, mp.add(1, 2).device, mp.tensor([1]).device})

    with mp.device("meta"):
        note()
        with pytest.raises(KeyError), mp.device("mps"):
            note()
            raise KeyError
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
        note()
        assert mp.ones(1, device="cpu").is_cpu
    note()
    assert found == [{mp.device(name)} for name in ("meta", "mps", default, "meta", default)]


def test_meta_can_be_the_default_device():
    mp.set_default_device("meta")
    try:
        assert nn.Linear(2, 2).weight.is_meta
    finally:
        mp.set_default_device(None)
    assert not mp.ones(1).is_meta


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: x.t() * xp.tensor(2.0, device="cpu"),
        lambda xp, x: x.long()[0],
        lambda xp, x: x.copy_(xp.ones(3, device="cpu")),
        lambda xp, x: x[xp.tensor([0, 1, 1], device="cpu")],
        lambda xp, x: x[[1], 1:],
        lambda xp, x: x.view(xp.int16)[:0],
        lambda xp, x: xp.nn.Parameter(x.half()),
        lambda xp, x: f"{x.sum()}",
        lambda xp, x: (x.data_ptr(), x.is_meta, x.is_cpu, x.untyped_storage().nbytes()),
        lambda xp, x: xp.ones(2, 3).t().to("meta").stride(),
        lambda xp, x: x[0, 0].item(),
        lambda xp, x: bool(x[0, 0]),
        lambda xp, x: x.t().tolist(),
        lambda xp, x: x.numpy(),
        lambda xp, x: x.to("cpu"),
        lambda xp, x: x.nonzero(),
        lambda xp, x: x + xp.ones(3, device="cpu"),
        lambda xp, x: xp.cat([x, xp.ones(1, 3, device="cpu")]),
        lambda xp, x: xp.ones(2, 3, device="cpu").copy_(x),
    ],
)
def test_calls_print_or_fail_as_in_pytorch(backend, call):
    def run(xp):
        try:
            return repr(call(xp, xp.empty(2, 3, device="meta"))).replace("torch", "mpsarray")
        except (RuntimeError, TypeError) as error:
            assert "meta" in str(error).lower() or xp is torch
            return isinstance(error, RuntimeError)

    assert run(mp) == run(torch)


def test_a_tensor_with_data_is_never_written_from_one_without(backend):
    real, mask = mp.ones(3), meta(3, dtype=mp.bool)
    for write in [
        lambda: real.add_(meta()),
        lambda: real.masked_fill_(mask, 0),
        lambda: real.__setitem__(meta(2, dtype=mp.int64), 0),
        lambda: real.__setitem__(0, meta()),
        lambda: mp.exp(meta(3), out=real),
        lambda: mp.save(meta(3), io.BytesIO()),
    ]:
        with pytest.raises(RuntimeError, match="meta"):
            write()
    assert real.tolist() == [1, 1, 1]


def test_copies_keep_the_form():
    weight = meta(2**30, 2**10)[1:].t().requires_grad_()
    for twin in (copy.copy(weight), copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert twin.is_meta
        assert forms([twin]) == forms([weight])


def test_a_module_gets_memory_by_to_empty_or_by_assignment(backend):
    def make():
        return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).eval()

    source, x = make(), mp.ones(4, 2)
    state = source.state_dict()
    with mp.device("meta"):
        filled, assigned = make(), make()
    with pytest.warns(UserWarning, match="assign=True"):
        assigned.load_state_dict(state)
    with pytest.raises(RuntimeError, match="meta"):
        source.load_state_dict(assigned.state_dict())
    with pytest.raises(NotImplementedError, match="to_empty"):
        assigned.to("cpu")
    filled.to_empty(device=x.device).load_state_dict(state)
    assigned.load_state_dict(state, assign=True)
    assert filled(x).tolist() == assigned(x).tolist() == source(x).tolist()
    assert assigned[0].weight.data_ptr() == source[0].weight.data_ptr()
    assert assigned[0].weight.requires_grad
