"""`alias_torch` and `python -m mpsarray run`. Aliasing lasts, so it needs other processes."""

import operator

import pytest
import torch

import mpsarray as mp
from mpsarray.__main__ import main
from mpsarray._alias import FOLLOWS, Version
from tests.checkpoint_support import ROOT, python


def test_it_refuses_once_pytorch_is_imported():
    with pytest.raises(RuntimeError, match="PyTorch is already imported"):
        mp.alias_torch()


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
    """Where PyTorch defines each layer and optimizer that we have. Programs import from there."""
    classes = [torch.nn.modules.linear.NonDynamicallyQuantizableLinear]
    for ours, theirs in (mp.nn, torch.nn), (mp.optim, torch.optim):
        classes += [getattr(theirs, name, None) for name in dir(ours)]
    return [f"{cls.__module__}.{cls.__name__}" for cls in classes if isinstance(cls, type)]


@pytest.mark.parametrize("name", ["imports", "libraries"])
def test_a_process_with_the_alias(name):
    done = python("-W", "error::ImportWarning", ROOT / f"tests/aliased/{name}.py", *class_paths())
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


SCRIPT = """
import atexit, pickle, sys
import __main__, sibling
class Local: pass
atexit.register(lambda: print(pickle.dumps(Local())))
print(sys.argv, sys.path[0], __name__, __file__, __spec__, __package__, vars(__main__) is globals())
print(input())
"""


@pytest.mark.parametrize("ending", ["", "sys.exit(7)", "raise ValueError('mine')"])
def test_run_behaves_like_python(tmp_path, ending):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/sibling.py").touch()
    (tmp_path / "project/train.py").write_text(SCRIPT + ending)
    line = ["project/train.py", "--", "--backend", "two words", "-h", "--", ""]
    ours, theirs = (
        python(*start, *line, cwd=tmp_path, input="typed")
        for start in (["-m", "mpsarray", "run"], [])
    )
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr == theirs.stderr


SPAWNING = """
import multiprocessing, torch
def tell(): print(torch.Tensor.__module__, flush=True)
if __name__ == "__main__":
    print(torch.backend_name(), flush=True)
    child = multiprocessing.get_context("spawn").Process(target=tell)
    child.start()
    child.join()
"""


def test_run_aliases_the_script_and_the_processes_that_it_spawns(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNING)
    done = python("-m", "mpsarray", "run", "--backend", "mlx", tmp_path / "train.py")
    assert done.stdout.split() == ["mlx", "mpsarray"], done.stderr


def test_run_needs_a_script(capsys):
    assert main(["run", "no such script.py"]) == 2
    assert "can't open file" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["run"])
