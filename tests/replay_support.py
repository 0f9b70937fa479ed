"""Runs a program eagerly and compiled, for the tests of replays."""

import numpy as np

import mpsarray as mp

CALM = 5
"""Enough calls for a function to be replayed, even if its first one sets something up."""


def describe(value):
    """All that a program can tell of a result."""
    if isinstance(value, mp.Tensor):
        grad = describe(value.grad) if value.is_leaf else None
        facts = (
            type(value).__name__,
            value.dtype,
            value.stride(),
            value.requires_grad,
            value.is_leaf,
        )
        return [*facts, value.detach().cpu().float().numpy().copy(), grad]
    if isinstance(value, dict):
        return [type(value), *map(describe, value.items())]
    return [type(value), *map(describe, value)] if isinstance(value, (list, tuple)) else value


def assert_same(got, wanted, where="the log"):
    assert type(got) is type(wanted), f"{where}: {got!r} is not {wanted!r}"
    if isinstance(wanted, np.ndarray):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=where, strict=True)
    elif type(wanted) is list:
        assert len(got) == len(wanted), where
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    else:
        assert got == wanted, f"{where}: {got!r} is not {wanted!r}"


def compare(program):
    """Run the generator `program(compile)` both ways. It gives the functions that were compiled."""
    functions, logs = [], []

    def compiled(function):
        functions.append(mp.compile(function))
        return functions[-1]

    for wrap in (lambda function: function), compiled:
        mp.manual_seed(0)
        logs.append([describe(value) for value in program(wrap)])
        logs[-1].append(describe(mp.rand(2)))
    assert_same(logs[1], logs[0])
    return functions
