"""The graph's nodes, anomaly mode, autocast for custom functions, and the profiler."""

import json

import pytest

import mpsarray as mp
from mpsarray.core import op
from mpsarray.core.cache import plans
from mpsarray.profiler import profile, record_function, schedule


def test_next_functions_lead_to_the_leaves(backend):
    x, w = mp.eye(2, requires_grad=True), mp.ones(2, requires_grad=True)
    (exp, _), (leaf, _) = (x.exp() * w).grad_fn.next_functions
    assert leaf.variable is w
    assert leaf.next_functions == ()
    assert not hasattr(exp, "variable")
    assert exp.next_functions[0][0].variable is x
    [(factor, position)] = mp.linalg.qr(x)[1].exp().grad_fn.next_functions
    assert position == 1
    assert factor.next_functions[0][0].variable is x


class Poison(mp.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, g: g * float("nan"))


@pytest.mark.parametrize("wrap", [lambda f: f, mp.compile, mp.vmap])
@pytest.mark.parametrize(("culprit", "name"), [(mp.sqrt, "Sqrt"), (Poison.apply, "Poison")])
def test_anomaly_mode_names_the_forward_line(culprit, name, wrap, backend):
    @wrap
    def f(x):
        return culprit(x.sin()) * 0

    x = mp.zeros(2, requires_grad=True)
    with mp.autograd.detect_anomaly():
        assert mp.is_anomaly_enabled()
        (x * 2).sum().backward()
        with pytest.raises(RuntimeError, match=rf"(?s){name}Backward.*culprit\(x.sin\(\)\) \* 0"):
            f(x).sum().backward()
        with mp.autograd.set_detect_anomaly(True, check_nan=False):
            f(x).sum().backward()
    assert not mp.is_anomaly_enabled()
    assert mp.autograd.grad(f(x).sum(), x)[0].isnan().all()


@pytest.mark.parametrize("cast_inputs", [None, mp.float32])
def test_custom_fwd_and_bwd_share_their_autocast(cast_inputs, backend):
    seen = []

    class Square(mp.autograd.Function):
        @staticmethod
        @mp.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.append(x.dtype)
            return x @ x

        @staticmethod
        @mp.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            seen.append((g.float() @ g.float()).dtype)
            return g

    x = mp.ones(2, 2, device="cpu", dtype=mp.bfloat16, requires_grad=True)
    with mp.autocast("cpu"):
        y = Square.apply(x)
    y.sum().backward()
    assert [*seen, y.dtype] == [cast_inputs or mp.bfloat16] * 3


@pytest.mark.filterwarnings("ignore:GPUs have no")
def test_the_profile_counts_ops_waits_and_fallbacks(backend, tmp_path):
    x = mp.ones(3, device="mps")
    wide = x.double()
    with profile(record_shapes=True) as profiler, record_function("block"):
        x.exp().exp().tolist()
        wide.sin()
    rows, is_gpu = {e.key: e for e in profiler.key_averages()}, mp.backend_name() == "mlx"
    assert (rows["exp"].count, rows["exp"].fallbacks, rows["exp"].waits) == (2, 0, 0)
    assert (rows["sin"].fallbacks, rows["block"].waits) == (is_gpu, is_gpu)
    own = sum(event.self_cpu_time_total for event in rows.values())
    assert own == pytest.approx(rows["block"].cpu_time_total)
    assert profiler.key_averages(True).table("count", 1).splitlines()[1].startswith("exp [[3]]")
    profiler.export_chrome_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert {event["name"] for event in trace["traceEvents"]} == rows.keys()
    assert op.plans is plans


def test_the_profile_follows_its_schedule(backend):
    x, counts = mp.ones(1), []
    plan = schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=plan, on_trace_ready=lambda p: counts.append(len(p.events()))) as p:
        for step in range(10):
            for _ in range(step):
                x.exp()
            p.step()
    assert counts == [2 + 3, 6 + 7]
