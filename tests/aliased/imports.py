"""A program for `test_alias.py`: every way to import, and every way to miss a name."""

import importlib
import importlib.util
import io
import pickle
import sys
from unittest import mock

import mpsarray as mp


def lacking(statement, error, name):
    try:
        exec(statement, {})
    except error as raised:
        assert str(raised) == f"mpsarray lacks {name}", (statement, raised)
    else:
        raise AssertionError(statement)


def main():
    mp.alias_torch()
    import torch

    finders = list(sys.meta_path)
    mp.alias_torch()
    assert (sys.modules["torch"], sys.meta_path) == (torch, finders)
    assert (str(torch.__version__), type(mp.__version__)) == ("2.13.0", str)
    assert torch.__version__ > "2.9" and torch.__version__ != mp.__version__
    lacking(
        "import torch; torch.optim.optimizer.Nope", AttributeError, "torch.optim.optimizer.Nope"
    )

    import torch.nn.functional as F
    from torch import Tensor, nn, save
    from torch.nn.modules.module import Module
    from torch.utils.data import DataLoader

    assert (F, nn, Module, Tensor) == (mp.nn.functional, mp.nn, mp.nn.Module, mp.Tensor)
    assert DataLoader is torch.utils.data.DataLoader is mp.utils.data.DataLoader
    for name in ("linalg", "optim.optimizer", "backends.cudnn", "autograd.functional", "nn.init"):
        module = importlib.import_module(f"torch.{name}")
        assert module is sys.modules[f"mpsarray.{name}"]
        assert module.__name__ == module.__spec__.name == f"mpsarray.{name}"
    for path in sys.argv[1:]:
        home, _, name = path.rpartition(".")
        found = getattr(importlib.import_module(home), name)
        assert f"{found.__module__}.{found.__name__}" == path and eval(path) is found, path
        assert pickle.loads(pickle.dumps(found)) is found
    exec("from torch import *; from torch.nn import *; zeros, Linear", {})
    assert {"zeros", "nn"} <= set(dir(torch))

    for name in ("torch", "torch.fft", "torch.nn.functional"):
        assert importlib.util.find_spec(name) is not None
    for name in ("torch.nope", "torch.nn.nope", "torch.linalg.nope", "torch.__main__"):
        assert importlib.util.find_spec(name) is None
    for home in ("torch", "torch.nn", "torch.nn.functional", "torch.linalg", "torch.cuda"):
        lacking(f"import torch; {home}.nope", AttributeError, f"{home}.nope")
        lacking(f"from {home} import nope", ImportError, f"{home}.nope")
        lacking(f"import {home}.nope.deeper", ModuleNotFoundError, f"{home}.nope")
        lacking(f"from {home}.nope import x", ModuleNotFoundError, f"{home}.nope")
        assert not hasattr(importlib.import_module(home), "nope")

    with mock.patch("torch.zeros", "patched"):
        assert torch.zeros == mp.zeros == "patched"
    assert torch.zeros is mp.zeros and callable(mp.zeros)
    assert type(pickle.loads(pickle.dumps(nn.Linear(1, 1)))) is mp.nn.Linear
    save({"version": torch.__version__}, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == {"version": "2.13.0"}

    aliases = [module for name, module in sys.modules.items() if name.startswith("torch.")]
    assert all(module is sys.modules[module.__name__] for module in aliases)
    assert all(module.__name__.startswith("mpsarray.") for module in aliases)
    print("done")


if __name__ == "__main__":
    main()
