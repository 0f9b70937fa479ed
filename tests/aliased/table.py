"""A program for `test_alias.py`: the rows of `compat/table.py`, and the names around them."""

import importlib
import importlib.metadata
import importlib.util
import operator
import sys

import pytest

import mpsarray as mp


def check_rows(torch):
    from mpsarray.compat import table

    for path in table.list_paths(table.ABSENT):  # A row must not outlive the lack that it names.
        assert operator.attrgetter(path)(torch).__new__.__name__ == "refuse", path
    for path in table.MODULES:
        assert importlib.import_module(f"torch.{path}") is operator.attrgetter(path)(torch)
        assert not hasattr(sys.modules[f"torch.{path}"], "made_on_demand")
    rows = {path: operator.attrgetter(path)(torch) for path in table.PATHS}
    for path in table.list_paths(table.MARKERS):
        assert rows[path](main) is rows[path]()(main) is main, path
    for path in table.list_paths(table.ABSENT):
        absent = rows[path]
        assert absent is operator.attrgetter(path)(torch) and not isinstance(main, absent | None)
        for cls in absent, type("Child", (absent, torch.nn.Module), {}):
            with pytest.raises(NotImplementedError, match=f"^mpsarray lacks torch.{path}$"):
                cls(1, option=2)
    assert not any(hasattr(home, name) for home, name in [(torch.fx, "Proxy"), (torch, "npu")])


def check_ops(torch):
    @torch.library.custom_op("mine::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    assert torch.ops.mine.twice.default(torch.ones(1)).item() == 2
    assert importlib.import_module("torch.ops") is torch.ops is not mp.ops
    assert mp.ops.__name__ == "mpsarray.ops" and not hasattr(torch.ops.views, "view")
    with pytest.raises(AttributeError, match=r"mpsarray lacks torch\.ops\.aten\.add"):
        torch.ops.aten.add(1, 2)
    with pytest.raises(OSError, match="compiled for PyTorch"):
        torch.ops.load_library("_C.so")


def check_answers(torch):
    assert importlib.metadata.version("torch") == torch.__version__
    assert torch.version.cuda is None and not torch.xpu.is_available()
    mp.set_backend("mlx")
    seen = []
    compiled = torch.compile(lambda x: seen.append(torch.compiler.is_compiling()) or x + 1)
    compiled(torch.ones(1, device="mps"))
    assert seen == [True] and not torch.compiler.is_compiling()
    assert isinstance(torch.compile(torch.nn.ReLU()), torch._dynamo.OptimizedModule)
    torch._assert(torch.ones(1), "holds")
    for check, error, arguments in [
        (torch._assert, AssertionError, (False, "mine")),
        (torch._check, RuntimeError, (False, lambda: "mine")),
        (torch._check_tensor_all, RuntimeError, (torch.arange(2) > 0, lambda: "mine")),
    ]:
        with pytest.raises(error, match="mine"):
            check(*arguments)


def check_loops(torch):
    xs, ys = [torch.ones(2), torch.full((1,), 4.0)], [torch.full((2,), 2.0), torch.ones(1)]
    assert torch._foreach_addcmul_(xs, ys, ys, [1, -2]) is xs
    for result, wanted in [
        (xs, [[5, 5], [2]]),
        (torch._foreach_addcdiv(xs, xs, ys, value=2), [[10, 10], [6]]),
        (torch._foreach_sub(xs, ys, alpha=2), [[1, 1], [0]]),
        (torch._foreach_maximum(xs, 3), [[5, 5], [3]]),
        (torch._foreach_norm(xs, ord=1), [10, 2]),
    ]:
        assert [each.tolist() for each in result] == wanted
    x, g = torch.randn(3, requires_grad=True), torch.randn(3)
    (y := x.softmax(0)).backward(g)
    assert torch.allclose(torch._softmax_backward_data(g, y, 0, x.dtype), x.grad, atol=1e-6)
    with torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.enabled and torch.jit.annotations.List[int]


def main():
    assert not hasattr(mp, "fx") and "mpsarray.compat.table" not in sys.modules
    mp.alias_torch()
    import torch

    for check in check_rows, check_ops, check_loops, check_answers:
        check(torch)
    print("done")


if __name__ == "__main__":
    main()
