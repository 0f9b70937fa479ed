"""`alias_torch` and `python -m mpsarray run`. Aliasing lasts, so it needs other processes."""

import operator
import pickle
import pkgutil
import re
from importlib import import_module

import pytest
import torch

import mpsarray as mp
from docs import generate_libraries
from mpsarray.__main__ import main
from mpsarray.compat import table
from mpsarray.compat.alias import FOLLOWS
from mpsarray.compat.version import Version
from tests.checkpoint_support import ROOT, python


def test_it_refuses_once_pytorch_is_imported():
    with pytest.raises(RuntimeError, match="PyTorch is already imported"):
        mp.alias_torch(device="mps")
    assert mp.compat.alias_options() is None


def test_the_version_compares_as_pytorchs_does():
    assert torch.__version__.partition("+")[0] == FOLLOWS
    ours, theirs = Version(FOLLOWS), type(torch.__version__)(FOLLOWS)
    others = "2 2.9 2.13 2.13.0 2.13.1 2.130 10.0 1.13.1+cu117 2.13.0+cpu 2.13.0a0+git1 2.13.0rc1"
    others += " 2.13.0.dev20260101 2.14.0.dev1 2.13.post1 v2.13 nightly"
    for other in [*others.split(), (2, 9), (2, 13), (2, 13, 1), (3,)]:
        for name in ("eq", "lt", "le", "gt", "ge"):
            compare = getattr(operator, name)
            assert compare(ours, other) == compare(theirs, other), (name, other)
            assert compare(other, ours) == compare(other, theirs), (name, other)
        assert (ours != other) is not (ours == other)
    assert {FOLLOWS: 1}[ours] == 1


def class_paths():
    """Where PyTorch defines the classes that we have. Programs import from there."""
    classes = [torch.nn.modules.linear.NonDynamicallyQuantizableLinear, torch.cuda.amp.autocast]
    classes += [torch.Tensor, torch.Size, torch.dtype, torch.device, torch.no_grad, torch.autocast]
    for path in "nn", "optim", "optim.lr_scheduler", "distributions", "amp":
        ours, theirs = (import_module(f"{top}.{path}") for top in ("mpsarray", "torch"))
        classes += [getattr(theirs, name, None) for name in dir(ours) if name[0] != "_"]
    paths = [f"{cls.__module__}.{cls.__name__}" for cls in classes if isinstance(cls, type)]
    return [path for path in paths if path.startswith("torch.")]


@pytest.mark.parametrize("name", ["imports", "libraries", "defaults", "table"])
def test_a_process_with_the_alias(name):
    done = python("-W", "error::ImportWarning", ROOT / f"tests/aliased/{name}.py", *class_paths())
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


SCRIPT = """
import atexit, pickle, sys
import __main__, sibling
class Local: pass
atexit.register(lambda: print(pickle.dumps(Local())))
print(sys.argv, sys.path[0], __name__, __file__, __package__, vars(__main__) is globals())
print(__spec__ and __spec__.name)
print(input())
"""


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        ("project/train.py", ""),
        ("project/train.py", "sys.exit(7)"),
        ("project/train.py", "raise ValueError('mine')"),
        ("-m project.train", ""),
        ("-m project", "sys.exit(7)"),
    ],
)
def test_run_behaves_like_python(tmp_path, target, ending):
    (tmp_path / "project").mkdir()
    (tmp_path / ("sibling.py" if "-m" in target else "project/sibling.py")).touch()
    for name in "train", "__main__":
        (tmp_path / f"project/{name}.py").write_text(SCRIPT + ending)
    line = [*target.split(), "--", "--backend", "two words", "-h", "--", ""]
    ours, theirs = (
        python(*start, *line, cwd=tmp_path, input="typed")
        for start in (["-m", "mpsarray", "run"], [])
    )
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    # Where there is a GPU, one line says that the script did not use it.
    assert re.sub("mpsarray: this program left the GPU idle.*\n", "", ours.stderr) == theirs.stderr


@pytest.mark.parametrize(
    ("target", "wrap"), [("train.py", "from error"), ("-m train", "from None")]
)
def test_run_ends_with_what_we_lack_though_a_library_wraps_it(tmp_path, target, wrap):
    code = "try: from torch.nn import Nope\nexcept ImportError as error: raise OSError('no') "
    (tmp_path / "train.py").write_text(code + wrap)
    done = python("-m", "mpsarray", "run", *target.split(), cwd=tmp_path)
    assert done.stderr.splitlines()[-2:] == ["OSError: no", "mpsarray lacks torch.nn.Nope"]
    assert done.returncode == 1


def test_each_row_of_the_table_is_a_name_in_pytorch():
    for path in sorted(table.PATHS):
        pkgutil.resolve_name(f"torch.{path}")


def test_the_page_of_libraries_is_current():
    assert generate_libraries.PAGE.read_text() == generate_libraries.render(), "run: make docs"


SPAWNING = """
import multiprocessing, torch
def tell(x): print(torch.ones(1).is_cpu, x.dtype, torch.compat.alias_options()["cuda"], flush=True)
if __name__ == "__main__":
    print(torch.backend_name(), flush=True)
    child = multiprocessing.get_context("spawn").Process(target=tell, args=[torch.ones(1)])
    child.start()
    child.join()
"""


def test_run_aliases_the_script_and_the_processes_that_it_spawns(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNING)
    flags = "--backend", "mlx", "--device", "mps", "--cuda"
    done = python("-m", "mpsarray", "run", *flags, tmp_path / "train.py")
    assert done.stdout.split() == ["mlx", "False", "torch.float32", "True"], done.stderr


GPU_OR_NOT = """
import sys, mpsarray.backends.choice, torch
mpsarray.backends.choice.GPU = "mps"
torch.nn.Linear(1, 1).to("cpu").to(torch.float64)
torch.mps.synchronize()
x = torch.ones(2, device="cuda" if torch.cuda.is_available() else None)
print(x.is_cpu, eval(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("flags", "code", "said", "hints"),
    [
        ([], "x.sum().item()", "True 2.0\n", 1),
        ([], "1 / 0", "", 0),
        (["--cuda"], "x.sum().item()", "False 2.0\n", 0),
        (["--device", "mps"], "torch.cuda.is_available()", "False False\n", 0),
    ],
)
def test_a_script_that_leaves_the_gpu_idle_is_told_the_flags(tmp_path, flags, code, said, hints):
    (tmp_path / "train.py").write_text(GPU_OR_NOT)
    done = python("-m", "mpsarray", "run", "--backend", "mlx", *flags, tmp_path / "train.py", code)
    assert done.stdout == said, done.stderr
    assert done.stderr.count("--cuda") == done.stderr.count("--device mps") == hints


def test_a_notebook_loads_the_alias_as_an_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = "%load_ext mpsarray\nimport torch, mpsarray\nprint(torch.ones is mpsarray.ones)"
    done = python("-m", "IPython", "-c", cell)
    assert done.stdout.endswith("True\n"), done.stderr


def test_a_pickle_from_under_the_alias_says_that_it_needs_it():
    code = "import mpsarray as mp, pickle; mp.alias_torch(); print(pickle.dumps(mp.ones(1)).hex())"
    with pytest.raises(TypeError, match="Call alias_torch"):
        pickle.loads(bytes.fromhex(python("-c", code).stdout))


def test_run_needs_a_script(capsys):
    assert main(["run", "no such script.py"]) == 2
    assert "can't open file" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["run"])
    done = python("-m", "mpsarray", "run", "-m", "no.such.module")
    assert done.returncode == 1 and "No module named 'no'" in done.stderr
    assert "Traceback" not in done.stderr
