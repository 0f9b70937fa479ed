"""The emulation of Metal passes what is right and catches what is broken."""

import mlx.core as mx
import numpy as np
import pytest

import mpsarray as mp
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.kernels import gpu
from mpsarray.kernels.launch import Target
from tests.metal.emulator import POISON, Emulator, ShaderFault
from tests.metal.refusals import MetalRefusal
from tests.metal.toolchain import CompileError

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
SHARE = "threadgroup int t[16]; t[lane] = x[i];"


def run(body, header="", count=32, lanes=16):
    """Run a shader with a thread for each element of `x`, which counts from 0, and of `y`."""
    start = "const int i = thread_position_in_grid.x, lane = thread_position_in_threadgroup.x;\n"
    kernel = Emulator()(
        name="probe", input_names=["x"], output_names=["y"], header=header, source=start + body
    )
    [y] = kernel(
        inputs=[mx.array(np.arange(count, dtype=np.int32))],
        grid=(count, 1, 1),
        threadgroup=(lanes, 1, 1),
        output_shapes=[(count,)],
        output_dtypes=[mx.int32],
    )
    return y.tolist()


def test_the_grid_is_exact_and_its_last_group_partial():
    body = "y[i] = 100 * threadgroup_position_in_grid.x + lane + 1000 * x[i];"
    assert run(body, count=21) == [100 * (i // 16) + i % 16 + 1000 * i for i in range(21)]


def test_threads_meet_at_barriers_in_a_loop():
    scan = f"""{SHARE}
    for (int gap = 1; gap < 16; gap *= 2) {{
      {BARRIER}
      const int before = lane >= gap ? t[lane - gap] : 0;
      {BARRIER}
      t[lane] += before;
    }}
    y[i] = t[lane];"""
    assert run(scan) == np.arange(32).reshape(2, 16).cumsum(1).ravel().tolist()


def test_an_unwritten_output_is_poison():
    poison = np.full(4, POISON, np.uint8).view(np.int32).item()
    assert run("if (i) y[i] = x[i];") == [poison, *range(1, 32)]


def test_a_helper_for_device_memory_breaks_under_eight_elements():
    header = "int at(const device int* p, int i) { return p[i]; }"
    assert run("y[i] = at(x, i);", header, count=8) == list(range(8))
    with pytest.raises(CompileError, match="address space"):
        run("y[i] = at(x, i);", header, count=7)


def test_threadgroup_memory_ends_at_32_kb():
    body = "threadgroup int t[8000]; threadgroup half u[{}]; u[lane] = 1; t[lane] = 2;"
    body += "y[i] = t[lane] + int(u[lane]);"
    assert run(body.format(384)) == [3] * 32
    with pytest.raises(CompileError, match="32 KB"):
        run(body.format(385))


FAULTS = [
    ("y[i] = x[i + 1];", "read out of bounds in thread 15 of group 1: byte 128 of x"),
    ("y[i] = x[i - 1];", "read out of bounds in thread 0 of group 0: byte -4 of x"),
    ("y[i] = x[i + 2000000000];", "read out of bounds"),
    ("y[i] = x[1L << 50];", "outside every buffer"),
    ("y[i + 1] = x[i];", "write out of bounds .* of y"),
    ("((device int*)x)[i] = 0;", "write to an input"),
    ("y[i] = (*(const device uint4*)x).x;", "misaligned"),
    ("int own[4] = {}; y[i] = own[x[i]];", "array index out of bounds"),
    ("y[i] = x[i] * 2000000000;", "signed overflow"),
    ("y[i] = 1 / x[i];", "division by zero"),
    ("y[i] = 1u << (x[i] + 1);", "shift by too many"),
    (
        f"{SHARE} threadgroup int u[16]; u[lane] = 0; threadgroup int* p = t; p[16] = 0;",
        "write out of bounds .* of a threadgroup variable",
    ),
    (f"{SHARE} y[i] = t[15 - lane];", "before a barrier"),
    (f"{SHARE} y[i] = t[lane / 2];", "want of a barrier"),
    (f"{SHARE} threadgroup_barrier(mem_flags::mem_none); y[i] = t[0];", "want of a barrier"),
    (f"{SHARE} {BARRIER} y[i] = t[0]; if (lane == 0) t[0] = 0;", "want of a barrier"),
    (f"{SHARE} {BARRIER} y[i] = t[15]; if (lane == 15) t[15] = 0;", "want of a barrier"),
    (f"threadgroup int t[16]; if (i < 16) t[i] = 1; {BARRIER} y[i] = t[0];", "unset .* group 1"),
    (f"if (lane == 3) return; {BARRIER} y[i] = 0;", "divergent barrier in thread 3"),
    (f"if (lane < 8) {{ {BARRIER} }}\nelse {{ {BARRIER} }}", "divergent barrier in thread 8"),
]


@pytest.mark.parametrize(("body", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_undefined_behaviour_is_an_exception(body, message):
    with pytest.raises(ShaderFault, match=message):
        run(body)
    assert run("y[i] = x[i];") == list(range(32))


REFUSED = [
    ("double d = x[i]; y[i] = int(d);", "", "poisoned"),
    ("int kernel = 1; y[i] = kernel;", "", "poisoned"),
    ("long long n = x[i]; y[i] = int(n);", "", "long long"),
    ("y[i] = [&](int k) { return k; }(i);", "", "lambdas"),
    ("int n = 1; int* p = &n; y[i] = *p;", "", "explicit address space"),
    ("y[i] = *(constant int*)x;", "", "between address spaces"),
    ("static int n; y[i] = n++;", "", "static or program-scope"),
    ("y[i] = n;", "int n = 1;", "static or program-scope"),
    ("y[i] = f();", "int f() { threadgroup int t[2]; return t[0]; }", "outside a kernel"),
    ("y[i] = B().n;", "struct A { int n; }; struct B : A {};", "derived classes"),
    ("y[i] = noexcept(i);", "", "poisoned"),
    ("int own[i + 1]; own[0] = 0; y[i] = own[0];", "", "variable length"),
    ("y[i] = as_type<int>(short(i));", "", "size"),
    ("bfloat b = float(i); y[i] = int(b);", "", "implicit conversion"),
    ("y[i] = 0; // \N{MULTIPLICATION SIGN}", "", "ASCII"),
]


@pytest.mark.parametrize(("body", "header", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_what_metal_forbids_does_not_compile(body, header, message):
    with pytest.raises(CompileError, match=message):
        run(body, header)


BREAKAGES = {
    "wrong index": ("(HEIGHT + 1) + at.line", "(HEIGHT + 1) + at.line / 2", "gave other values"),
    "read past the edge": ("either(inside, spot, plan.origin)", "spot", "read out of bounds"),
    "write past the edge": ("if (mp::is_inside(plan, spot)) mp::st", "mp::st", "write out of"),
    "address space": ("input_bits(const constant T* p)", "other(const constant T* p)", "input_b"),
    "double": ("MP_FN bool is_small(float w)", "MP_FN bool is_small(double w)", "poisoned"),
    "no barrier": ("\nMP_BARRIER();", "", "barrier"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_copy_of_the_real_shader_fails(monkeypatch, breakage):
    old, new, message = BREAKAGES[breakage]

    def build(*, header, source, **rest):
        assert old in header + source
        return Emulator()(header=header.replace(old, new), source=source.replace(old, new), **rest)

    monkeypatch.setattr(mp.core.devices, "_backend", MLX)
    monkeypatch.setattr(gpu, "target", Target("metal", build))
    x = mp.zeros(72, 72)
    with pytest.raises(gpu.KernelWarning, match=message):
        mp.lerp(x, x.t(), 0.25)


def assigned(x):
    copy = x.reshape(x.shape)
    copy[mx.array([0])] = x[1]
    return copy


ON_CPU = {"stream": mx.cpu}
NOT_ON_METAL = {
    "float64 result": (mx.float32, lambda x: x.astype(mx.float64, **ON_CPU), "float64"),
    "float64 inside": (
        mx.float32,
        lambda x: x.astype(mx.float64, **ON_CPU).astype(mx.float32, **ON_CPU),
        "float64",
    ),
    "int64 assignment": (mx.int64, assigned, "8-byte"),
    "complex assignment": (mx.complex64, assigned, "8-byte"),
    "uint64 at": (mx.uint64, lambda x: x.at[mx.array([0])].add(1), "8-byte"),
    "int64 along an axis": (
        mx.int64,
        lambda x: mx.put_along_axis(x, mx.array([[0, 1]]), x[:1], 0),
        "8-byte",
    ),
    "inverse": (mx.float32, lambda x: mx.linalg.inv(x, **ON_CPU), "factorisations"),
    "solve": (mx.float32, lambda x: mx.linalg.solve(x, x, **ON_CPU), "factorisations"),
    "complex arange": (mx.float32, lambda x: mx.arange(2, dtype=mx.complex64), "complex"),
    "complex arcsinh": (mx.complex64, mx.arcsinh, "complex"),
    "half sum": (mx.float16, mx.sum, "running total"),
    "half cumsum": (mx.bfloat16, mx.cumsum, "running total"),
    "half product": (mx.float16, mx.prod, "running total"),
    "twelve indices": (
        mx.int32,
        lambda x: x[0, 0].reshape([1] * 12)[(x[0] * 0,) * 12],
        "too few buffers",
    ),
    "log1p": (mx.float32, mx.log1p, "fast approximation"),
    "logaddexp": (mx.float32, lambda x: mx.logaddexp(x, x), "fast approximation"),
    "remainder": (mx.float32, lambda x: x % 2, "fast approximation"),
    "power": (mx.float32, lambda x: x**3, "fast approximation"),
    "rounded integers": (mx.int32, mx.round, "round an integer"),
    "float to byte": (mx.float32, lambda x: x.astype(mx.uint8), "saturates"),
    "real transform": (mx.float32, mx.fft.rfft, "real transform"),
    "deep transform": (mx.float32, lambda x: mx.fft.fftn(x[None, None, None]), "deep one"),
    "addmm without a product": (mx.float32, lambda x: mx.addmm(x, x, x, 0.0), "the term"),
    "addmm of a column": (mx.float32, lambda x: mx.addmm(x[:, :1], x, x[:, :1]), "column"),
    "transposed sort": (mx.float32, lambda x: mx.sort(x[None].swapaxes(0, 1)), "rows"),
    "half Winograd": (
        mx.float16,
        lambda x: mx.conv2d(*[mx.full((n, 3, 3, 128), x[0, 0], x.dtype) for n in (512, 128)]),
        "Winograd",
    ),
    "half scores": (
        mx.float16,
        lambda x: mx.fast.scaled_dot_product_attention(*[x[None, None]] * 3, scale=1.0),
        "scores",
    ),
}
FINE_ON_CUDA = ("half Winograd", "half scores")


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
@pytest.mark.parametrize(
    "case", [c for c in NOT_ON_METAL if gpu.GPU != "cuda" or c not in FINE_ON_CUDA]
)
def test_mlx_refuses_what_metal_refuses(backend, monkeypatch, case):
    dtype, function, reason = NOT_ON_METAL[case]
    monkeypatch.setitem(MLX.primitives, "probe", function)
    # A real GPU refuses some of these itself.
    with pytest.raises((MetalRefusal, ValueError) if gpu.GPU else MetalRefusal) as caught:
        MLX.run("probe", mx.array([[2, 1], [1, 3]]).astype(dtype))
    assert reason in str(caught.value) or "GPU" in str(caught.value)


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_mlx_allows_the_scatters_that_metal_has(backend, monkeypatch):
    monkeypatch.setitem(MLX.primitives, "assign", assigned)
    monkeypatch.setitem(MLX.primitives, "add_at", lambda x: x.at[mx.array([0])].add(1))
    assert MLX.download(MLX.run("assign", mx.array([1, 2]))).tolist() == [2, 2]
    assert MLX.download(MLX.run("add_at", mx.array([1j, 2]))).tolist() == [1 + 1j, 2]
