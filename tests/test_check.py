"""`python -m mpsarray`."""

import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.__main__ import main
from mpsarray.backends import choice
from mpsarray.kernels import gpu
from mpsarray.kernels.launch import Target
from mpsarray.testing import checks, report
from mpsarray.testing.accuracy import compare
from mpsarray.testing.forms import forms_of


@pytest.fixture(autouse=True)
def forget_forms():
    """A row's forms are cached, and must not outlive an op that a test has replaced."""
    yield
    forms_of.cache_clear()


def without(packages, *arguments):
    """Runs the command line in a Python that lacks these packages."""
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({packages!r}));"
        "runpy.run_module('mpsarray', run_name='__main__')"
    )
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_check_needs_no_pytorch_pytest_or_mlx():
    done = without(["torch", "pytest", "hypothesis", "mlx"], "check", "lerp", "permute")
    assert done.returncode == 0, done.stderr
    assert re.search(r"^views +2 +\d{3} +0$", done.stdout, re.MULTILINE)
    assert re.search("kernels +not used: the backend is NumPy", done.stdout)
    assert "0/2" in done.stderr


def test_a_missing_extra_is_named():
    done = without(["tqdm"], "check")
    assert done.returncode == 2
    assert 'needs tqdm. Run: pip install "mpsarray[testing]"' in done.stderr


def test_info_names_the_backend(backend, capsys):
    assert main(["info"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert (lines["mpsarray"], lines["backend"]) == (mp.__version__, backend)
    assert lines["kernels"].startswith("ran" if backend == "mlx" and gpu.target else "not used")


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_info_names_the_gpu_and_the_settings_even_if_computing_fails(backend, monkeypatch, capsys):
    def upload(_):
        raise OSError("the GPU is gone")

    monkeypatch.setattr(choice, "GPU", "mps")
    monkeypatch.setattr(report, "upload", upload)
    with pytest.raises(OSError):
        main(["info"])
    printed = capsys.readouterr().out
    assert re.search(r"gpu +Metal: .*device_name=\w", printed)
    assert re.search("settings .*MLX_ENABLE_TF32=", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "veiws"], "no family or op is called 'veiws'"),
        (["check", "--effort", "0"], "at least 1"),
        (["info", "--backend", "jax"], "invalid choice"),
        ([], "required"),
    ],
)
def test_bad_usage_is_explained(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_a_failure_gives_a_status_and_a_reproducer(backend, monkeypatch, capsys):
    sound = mp.lerp
    with monkeypatch.context() as patch:
        patch.setattr(mp, "lerp", lambda start, end, weight: sound(end, start, weight))
        assert main(["check", "lerp", "permute"]) == 1
        printed = capsys.readouterr().out
        assert re.search(r"^views +2 +\d+ +1$", printed, re.MULTILINE)
        [reproducer] = re.findall(r'python -c "(.*)"', printed)
        with pytest.raises(AssertionError, match="are wrong") as caught:
            exec(reproducer)
        assert str(caught.value) in printed
    exec(reproducer)


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_shaders_that_do_not_compile_fail_the_check(backend, monkeypatch, capsys):
    def build(**_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(gpu, "target", Target("metal", build))
    assert report.kernel_status() == ("not reached by these ops", True)
    with pytest.warns(gpu.KernelWarning):
        assert main(["check", "lerp", "clone"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"^all +2 +\d+ +0$", printed, re.MULTILINE)
    assert re.search(r"FAILED on metal.*of lerp", printed) and "of gather" in printed


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_a_mac_without_its_gpu_fails_unless_numpy_is_asked_for(backend, monkeypatch, capsys):
    monkeypatch.setattr(choice, "GPU", None)
    monkeypatch.setattr(choice, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(choice.platform, "machine", lambda: "arm64")
    monkeypatch.delenv("MPSARRAY_BACKEND", raising=False)
    assert main(["check", "permute"]) == 1
    assert "FAILED: the GPU was not checked. Metal did not start" in capsys.readouterr().out
    assert main(["check", "permute", "--backend", "numpy"]) == 0
    monkeypatch.setenv("MPSARRAY_BACKEND", "numpy")
    assert main(["check", "permute"]) == 0


@pytest.mark.parametrize(("arguments", "status"), [([], 0), (["--full"], 1), (["neg"], 1)])
def test_the_default_keeps_to_few_dtypes(monkeypatch, capsys, arguments, status):
    sound, rows = mp.neg, report.select(["neg"])
    monkeypatch.setattr(report, "select", lambda names: rows)
    monkeypatch.setattr(mp, "neg", lambda x: x.clone() if x.dtype is mp.int8 else sound(x))
    monkeypatch.setattr(checks, "check_reject", lambda row, index: None)
    assert main(["check", *arguments]) == status
    assert "so allow " in capsys.readouterr().out


def test_metals_bounds_hold_only_on_metal(backend, monkeypatch):
    [(_, row)], wanted = report.select(["tan"]), np.ones(1)
    five, seven = np.float32([[1 + ulps * 2**-23] for ulps in (5, 7)])
    for kind in (None, "cuda", "mps"):
        monkeypatch.setattr(choice, "GPU", kind)
        with nullcontext() if (kind, backend) == ("mps", "mlx") else pytest.raises(AssertionError):
            compare(row, five, wanted)
        with pytest.raises(AssertionError):
            compare(row, seven, wanted)


def test_info_sees_the_shaders_run(shaders, capsys):
    assert main(["info"]) == 0
    assert re.search(r"ran on \w+; variants: \d+ of gather, \d+ of lerp", capsys.readouterr().out)
