"""Three stand-ins for a Mac: its address spaces, its GPU's arithmetic, and its processor.

Each passes the real code and catches a planted fault. `make check-arm64` plants the third's.
"""

import os
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import pytest

from mpsarray.backends.strided import Layout, dense
from mpsarray.kernels import plans
from mpsarray.kernels.launch import Target
from tests.metal import address_spaces
from tests.metal.emulator import metal_source, real_kernel

ROOT = Path(__file__).parents[1]
SHAPE = (72, 72)
LAYOUTS = {
    "rows": [dense(SHAPE), Layout(SHAPE, (146, 2), 1), Layout(SHAPE, (0, 0), 0)],
    "ragged rows": [Layout((5, 71), (72, 1), 0)] * 2 + [Layout((5, 71), (0, 0), 0)],
    "tiles": [dense(SHAPE), Layout(SHAPE, (1, 72), 0), Layout(SHAPE, (0, 0), 0)],
    "64-bit tiles": [dense(SHAPE), Layout(SHAPE, (1, 72), 1 << 31), Layout(SHAPE, (1, 72), 0)],
}
FLOATS = [mx.float32, mx.float16, mx.bfloat16, mx.complex64]
KERNELS = [("lerp", dtype) for dtype in FLOATS] + [("gather", mx.uint8), ("gather", mx.int64)]


def source_of(op, dtype, walk):
    def build(**definition):
        kernel = real_kernel(**definition)
        return lambda inputs, **launch: [metal_source(kernel, inputs, **launch)]

    layouts = tuple(LAYOUTS[walk])
    plan = plans.plan(layouts, (dtype.size,) * 3)
    assert plan.variant.walk in walk and plan.variant.wide_index == ("64" in walk)
    # Metal has an input of under 8 elements in the constant address space.
    inputs = [mx.zeros(8 if any(layout.strides) else 1, dtype) for layout in layouts]
    return Target("metal", build).prepare(op, plan, layouts[0].shape, [dtype] * 3)(*inputs)


@pytest.mark.parametrize("walk", LAYOUTS)
@pytest.mark.parametrize(("op", "dtype"), KERNELS)
def test_the_shaders_keep_to_their_address_spaces(op, dtype, walk):
    assert address_spaces.errors(source_of(op, dtype, walk)) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight : from_end", "weight : weight - 1.0f", "incompatible operand types"),
        ("void stage(S tile", "void stage(thread B* tile", "no matching function"),
        ("namespace mp {", "template <int N> struct Limits; namespace mp {", "template"),
    ],
    ids=["a temporary struct", "shared memory as the thread's", "a name that MLX has"],
)
def test_the_parse_catches_a_planted_fault(old, new, message):
    source = source_of("lerp", mx.complex64, "tiles")
    assert old in source
    assert message in str(address_spaces.errors(source.replace(old, new, 1)))


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="a Mac need not be pretended")


def on_pretended_mac(*args, **settings):
    env = {name: value for name, value in os.environ.items() if name != "MPSARRAY_BACKEND"}
    env |= {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/mac")]), **settings}
    command = [sys.executable, *args]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)


@needs_linux
@pytest.mark.parametrize("fuses", ["0", "1"])
def test_the_pretended_mac_compiles_and_flushes_on_its_gpu_alone(fuses):
    code = """if True:
        import mlx.core as mx, mpsarray as mp
        from mpsarray.backends.mlx import fusion
        x = mp.tensor([2.0**-100] * 2)
        step = mp.compile(lambda x: (x * 2.0**-40).abs())
        results = [x * 2.0**-40, x[::2].lerp(x[1:] * 2, 2.0**-40) - x[0], *map(step, [x] * 3)]
        shader = mp.zeros(4)[::2].lerp(x, 2.0**-40)
        print(mp.backend_name(), x.device.type, step.statistics.hits)
        print({y.cpu()[0].item() for y in [*results, shader]}, (x.cpu() * 2.0**-40)[0].item() > 0)
        mx.export_to_dot("/dev/stdout", fusion.compiled(lambda a: (a + a).exp())(mx.ones(2)))
    """
    done = on_pretended_mac("-W", "error", "-c", code, MAC_FUSES=fuses)
    assert "mlx mps 1\n{0.0} True\n" in done.stdout, done.stderr
    assert ("Compiled" in done.stdout) == (fuses == "1")


@needs_linux
def test_check_on_the_pretended_mac_catches_a_planted_subnormal():
    """The fault is a step through numbers below 2^-126, which is exact enough on a CPU."""
    code = """if True:
        import sys
        from mpsarray.__main__ import main
        from mpsarray.backends.choice import load_mlx
        primitives = load_mlx().primitives
        real = primitives["tanh"]
        primitives["tanh"] = lambda x: real(x) * 2.0**-126 * 2.0**126
        sys.exit(main(["check", "tanh", "--backend", "mlx"]))
    """
    done = on_pretended_mac("-c", code)
    assert done.returncode == 1 and "tanh" in done.stdout, done.stderr
