"""Autocast, against PyTorch's lists for a GPU, and the scaler, against PyTorch's."""

import threading

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import mpsarray as mp
from mpsarray.core.storage import host
from mpsarray.testing import table
from mpsarray.testing.cases import Case, ignore_warnings, realised, tensors_of
from mpsarray.testing.rows import find, leaves
from tests.torch_twin import assert_same, randn, twins


def dtypes_of(result):
    return [str(t.dtype).split(".")[-1] for t in leaves(result) if hasattr(t, "is_cuda")]


def on_gpu(op, enabled):
    """`op` under PyTorch's CUDA autocast, which also serves tensors that have no values."""

    def call(*args, **kwargs):
        torch.set_autocast_enabled("cuda", enabled)
        try:
            return op(*args, **kwargs)
        finally:
            torch.set_autocast_enabled("cuda", False)

    return call


def valueless(array):
    return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cuda")


def pytorchs_dtypes(case):
    """Without autocast and with it, or None where values are needed to tell."""
    with FakeTensorMode(), ignore_warnings():
        call = case.call.map(lambda v: getattr(torch, v.name) if isinstance(v, mp.dtype) else v)
        try:
            ops = [on_gpu(find(torch, case.row.name), enabled) for enabled in (False, True)]
            return [dtypes_of(case.apply(op, realised(call, valueless))) for op in ops]
        except Exception:
            return None


def differences(case):
    plain, cast = [
        case.apply(
            mp.autocast("mps", enabled=enabled)(case.op),
            realised(case.call, lambda array: mp.tensor(array, device="mps")),
        )
        for enabled in (False, True)
    ]
    before, after = dtypes_of(plain), dtypes_of(cast)
    # Fake tensors let these factorise in float16, for which PyTorch has no kernel.
    theirs = None if case.row.name.endswith("_lowrank") else pytorchs_dtypes(case)
    if theirs is not None and theirs[0] == before and theirs[1] != after:
        yield f"gives {after}, not {theirs[1]}"
    if case.dtype is mp.float32 and case.row.name not in LOWERED and case.row.reference:
        for pair in zip(tensors_of(plain), tensors_of(cast), strict=True):
            if not np.array_equal(*map(host, pair), equal_nan=True):
                yield "loses precision"


LOWERED = [
    "addbmm",
    "addmm",
    "addmv",
    "addr",
    "baddbmm",
    "bmm",
    "einsum",
    "inner",
    "linalg.multi_dot",
    "linalg.vecdot",
    "matmul",
    "matrix_power",
    "mm",
    "mv",
    "Tensor.__imatmul__",
    *[f"nn.functional.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)],
    "nn.functional.linear",
    "nn.functional.linear_cross_entropy",
    "nn.functional.multi_head_attention_forward",
    "nn.functional.prelu",
    "nn.functional.scaled_dot_product_attention",
]


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
@pytest.mark.parametrize("dtype", [mp.float16, mp.float32], ids=str)
def test_every_op_gets_the_precision_that_pytorch_gives_it(backend, dtype):
    cases = [Case(row, dtype, 1) for row in table.rows() if dtype in row.dtypes]
    assert pytorchs_dtypes(Case(next(r for r in table.rows() if r.name == "mm"), dtype, 1))
    assert [f"{case.row.name} {fault}" for case in cases for fault in differences(case)] == []


CALLS = {
    "reflected power": lambda F, half, full: 2**half,
    "mixed product": lambda F, half, full: half @ full,
    "mixed dot": lambda F, half, full: half.select(0, 0).dot(full.select(0, 0)),
    "mixed scatter": lambda F, half, full: half.scatter_add(0, full.new_zeros(3, 3).long(), full),
    "double": lambda F, half, full: full.double() @ full.double(),
    "in place": lambda F, half, full: half.exp_(),
    "given dtype": lambda F, half, full: full.sum(dtype=half.dtype),
    "linear": lambda F, half, full: F.linear(half, full, full.select(0, 0)),
    "convolution": lambda F, half, full: F.conv1d(full.unsqueeze(0), full.unsqueeze(2)),
    "layer_norm": lambda F, half, full: F.layer_norm(half, (3,), full.select(0, 0)),
    "softmax": lambda F, half, full: F.softmax(half, 1),
    "normalize": lambda F, half, full: F.normalize(half),
    "activations": lambda F, half, full: [f(half) for f in (F.gelu, F.silu, F.elu, F.logsigmoid)],
    "loss": lambda F, half, full: F.mse_loss(half, full),
    "cross_entropy": lambda F, half, full: F.cross_entropy(half, full),
}


@pytest.mark.parametrize("name", CALLS)
def test_mixed_operands_and_layers_get_pytorchs_precision(backend, name):
    arrays = randn(3, 3, dtype=np.float16), randn(3, 3)
    with FakeTensorMode():
        theirs = on_gpu(CALLS[name], True)(torch.nn.functional, *map(valueless, arrays))
    with mp.autocast("mps"):
        ours = CALLS[name](mp.nn.functional, *[mp.tensor(a, device="mps") for a in arrays])
    assert dtypes_of(ours) == dtypes_of(theirs)


def test_blocks_nest_decorate_and_keep_to_their_device_and_thread(backend):
    x, seen = mp.ones(2, 2, device="mps"), []

    def note():
        seen.append(((x @ x).dtype, (x.cpu() @ x.cpu()).dtype, mp.is_autocast_enabled()))

    with mp.autocast("mps", mp.bfloat16):
        mp.autocast("mps", enabled=False)(note)()
        mp.amp.autocast("mps")(note)()
        mp.autocast("cpu", mp.float16)(note)()
        with pytest.raises(RuntimeError), mp.autocast("mps", mp.float16):
            x @ mp.ones(3)
        assert (x.cpu() @ x).dtype is mp.get_autocast_dtype("cuda") is mp.bfloat16
        (thread := threading.Thread(target=note)).start()
        thread.join()
    note()
    off, on = (mp.float32, mp.float32, False), (mp.bfloat16, mp.float32, True)
    assert seen == [off, on, (mp.bfloat16, mp.float16, True), off, off]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_has_pytorchs_outputs_and_float32_gradients(backend, compiled):
    def run(lib, model, device):
        model.zero_grad()
        with lib.autocast(device, lib.bfloat16):
            y = model(lib.tensor(randn(5, 4), device=device))
        y.float().square().sum().backward()
        return y, [p.grad for p in model.parameters()]

    ours, theirs = twins(lambda nn: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)))
    step = mp.compile(run) if compiled else run
    for _ in range(3):
        assert_same(step(mp, ours.to("mps"), "mps"), run(torch, theirs, "cpu"), 2e-2)


def test_the_backward_pass_is_not_cast_but_a_checkpoint_is_computed_as_before(backend):
    x, seen = mp.tensor(randn(3, 3), device="mps", requires_grad=True), []

    def square(x):
        seen.append(mp.is_autocast_enabled())
        return x @ x

    x.register_hook(lambda g: seen.append((g @ g).dtype))
    with mp.autocast("mps"):
        mp.utils.checkpoint.checkpoint(square, x).sum().backward()
    assert seen == [True, True, mp.float32]


def test_cuda_names_the_accelerator_or_warns_that_there_is_none(backend):
    def make():
        return mp.cuda.amp.autocast(), mp.cuda.amp.GradScaler(init_scale=4.0)

    if backend == "numpy":
        with pytest.warns(UserWarning, match="no GPU"):
            block, scaler = make()
    else:
        block, scaler = make()
    with block:
        y = mp.ones(2, 2) @ mp.ones(2, 2)
    assert (y.dtype, scaler.get_scale()) == (
        (mp.float32, 1) if backend == "numpy" else (mp.half, 4)
    )


def test_bad_settings_raise_or_warn_as_in_pytorch():
    with pytest.raises(RuntimeError, match="tpu"):
        mp.autocast("tpu")
    with pytest.raises(ValueError, match="must be a str"):
        mp.autocast(mp.device("cpu"))
    with pytest.warns(UserWarning, match="float64"), mp.autocast("cpu", mp.float64):
        assert not mp.is_autocast_enabled("cpu")
    mp.set_float32_matmul_precision("high")
    with pytest.warns(UserWarning, match="'low'"):
        mp.set_float32_matmul_precision("low")
    assert mp.get_float32_matmul_precision() == "high"
    mp.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("options", [{}, {"enabled": False}, {"init_scale": 2.0**126}], ids=str)
def test_the_scaler_skips_grows_backs_off_and_resumes_as_pytorchs(backend, options):
    def train(lib):
        weights = [lib.ones(2, requires_grad=True) for _ in range(2)]
        optimizers = [lib.optim.SGD([weight], lr=0.1) for weight in weights]
        scaler, seen = lib.amp.GradScaler("cpu", growth_interval=2, **options), []
        for step, factor in enumerate([0.1] * 5 + [np.inf, 0.1, np.nan, 1e25, 0.1, 0.1]):
            for loss in scaler.scale([(weights[0] * factor).sum(), weights[1].sum() / 8]):
                loss.backward()
            scaler.unscale_(optimizers[1])
            seen.append(weights[1].grad.clone())
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update(8.0 if step == 9 else None)
            seen.append([scaler.get_scale(), scaler.state_dict(), *[w.clone() for w in weights]])
            state, scaler = scaler.state_dict(), lib.amp.GradScaler("cpu", **options)
            scaler.load_state_dict(state)
        return seen

    assert_same(train(mp), train(torch))


MISUSES = [
    lambda scaler, optimizer: [scaler.unscale_(optimizer) for _ in range(2)],
    lambda scaler, optimizer: [scaler.step(optimizer) for _ in range(2)],
    lambda scaler, optimizer: [scaler.step(optimizer), scaler.unscale_(optimizer)],
    lambda scaler, optimizer: [optimizer.zero_grad(), scaler.step(optimizer)],
    lambda scaler, optimizer: scaler.step(optimizer, closure=list),
    lambda scaler, optimizer: scaler.update(),
    lambda scaler, optimizer: scaler.scale(1.0),
    lambda scaler, optimizer: scaler.load_state_dict({}),
    lambda scaler, optimizer: type(scaler)("cpu", growth_factor=1.0),
]


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse_of_the_scaler_raises_as_in_pytorch(misuse):
    def run(lib):
        weight, scaler = lib.ones(2, requires_grad=True), lib.amp.GradScaler("cpu")
        scaler.scale(weight.sum()).backward()
        misuse(scaler, lib.optim.SGD([weight], lr=0.1))

    with pytest.raises(Exception) as theirs:
        run(torch)
    with pytest.raises(theirs.type):
        run(mp)


@pytest.mark.parametrize("scale", [2.0**126, 2.0**127, 3e38])
def test_unscaling_multiplies_by_no_subnormal(backend, monkeypatch, scale):
    """Apple's GPUs flush one to zero."""
    multiply = mp._foreach_mul_
    monkeypatch.setattr(mp, "_foreach_mul_", lambda ts, x: multiply(ts, x * (x >= 2.0**-126)))
    weight, scaler = mp.ones(2, requires_grad=True), mp.amp.GradScaler("cpu", scale)
    scaler.scale(weight.sum() / 8).backward()
    scaler.unscale_(mp.optim.SGD([weight]))
    assert weight.grad.tolist() == pytest.approx([0.125] * 2, rel=1e-6)
