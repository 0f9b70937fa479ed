"""Import on systems without POSIX or a working MLX. This file itself needs neither."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

needs_mlx = pytest.mark.skipif(not importlib.util.find_spec("mlx"), reason="needs MLX")

WITHOUT_MLX = "import sys; sys.modules['mlx'] = None\n"
WITHOUT_POSIX = """
import os, sys
for name in (
    "sysconf fork register_at_fork chown fchown fchmod getuid geteuid sched_getaffinity "
    "pread pwrite posix_fallocate O_DIRECTORY O_NOFOLLOW O_CLOEXEC"
).split():
    vars(os).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
"""
TRAIN_AND_SAVE = """
import mpsarray as mp
model = mp.nn.Linear(2, 1)
for (x,) in mp.utils.data.DataLoader(mp.utils.data.TensorDataset(mp.ones(4, 2)), 2):
    model(x).sum().backward()
    mp.optim.AdamW(model.parameters()).step()
for name in ("model.pt", "model.safetensors") * 2:
    mp.save(model.state_dict(), name)
    assert mp.equal(mp.load(name)["weight"], model.weight)
print(mp.backend_name(), (mp.ones(1 << 21, device="mps") + 1).sum().item())
"""


@pytest.fixture
def run(tmp_path):
    def run(code, **settings):
        env = {k: v for k, v in os.environ.items() if k != "MPSARRAY_BACKEND"}
        env |= {"PYTHONPATH": str(Path(__file__).parents[1]), **settings}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_program_runs_without_posix(run):
    done = run(WITHOUT_MLX + WITHOUT_POSIX + TRAIN_AND_SAVE)
    assert done.stdout == "numpy 4194304.0\n", done.stderr


def test_choosing_numpy_never_imports_mlx(run):
    code = TRAIN_AND_SAVE + "import sys; mp.mps.empty_cache(); print('mlx' in sys.modules)"
    done = run(code, MPSARRAY_BACKEND="numpy")
    assert (done.stdout, done.stderr) == ("numpy 4194304.0\nFalse\n", "")


@needs_mlx
@pytest.mark.parametrize(
    "use",
    [
        "mp.set_backend('mlx'); x = mp.compile(lambda x: x.lerp(x, 0.5))(mp.ones(2))",
        "import mlx.core as mx; x = mp.from_dlpack(mx.ones(2))",
        "x = mp.ones(2).to_mlx()",
    ],
)
def test_mlx_is_loaded_late_if_it_is_wanted(run, use):
    done = run(f"import mpsarray as mp; {use}; print(x.tolist())", MPSARRAY_BACKEND="numpy")
    assert done.stdout == "[1.0, 1.0]\n", done.stderr


def test_a_broken_mlx_is_named_and_stops_only_what_needs_it(run, tmp_path):
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx/__init__.py").touch()
    (tmp_path / "mlx/core.py").write_text("raise OSError('no libmlx')")
    done = run("import mpsarray as mp; print(mp.ones(1).item()); mp.set_backend('mlx')")
    assert done.stdout == "1.0\n"
    warning, error = done.stderr.split("Traceback")
    assert warning.count("OSError: no libmlx") == error.count("OSError: no libmlx") == 1


@pytest.mark.parametrize(
    ("machine", "kernel", "mlx", "cause"),
    [
        ("x86_64", "RELEASE_ARM64_T8103", None, "Rosetta"),
        ("x86_64", "RELEASE_X86_64", None, "Intel processor"),
        ("arm64", "RELEASE_ARM64_T8103", None, "MLX is not installed"),
        ("arm64", "RELEASE_ARM64_VMAPPLE", object(), "Metal did not start"),
    ],
)
def test_a_mac_says_why_its_gpu_is_not_used(monkeypatch, machine, kernel, mlx, cause):
    from mpsarray.backends import choice

    monkeypatch.delenv("MPSARRAY_BACKEND", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("platform.version", lambda: kernel)
    for name, value in {"MLX": mlx, "GPU": None, "load_mlx": lambda: mlx}.items():
        monkeypatch.setattr(choice, name, value)
    with pytest.warns(UserWarning, match=cause):
        assert choice.default_backend() == "numpy"
    assert cause in choice.describe_gpu()
    monkeypatch.setattr(choice, "GPU", "mps")
    assert choice.default_backend() == "mlx" and choice.why_no_gpu() is None
