"""Switches between the backends and the shaders' targets."""

from contextlib import contextmanager
from functools import partial

import mlx.core as mx
import pytest

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.core.cache import plans
from mpsarray.kernels import gpu
from mpsarray.kernels.launch import Target
from mpsarray.transforms.observer import SUMMARIES
from tests.metal.emulator import Emulator
from tests.metal.refusals import refuse_as_on_metal

PRETENDED = hasattr(mx, "set_pretended_fusion")
"""Whether this is the pretended Mac of `tests/mac`."""
EMULATOR = Emulator()
EMULATED = Target("metal", EMULATOR)


def intercept(patch, backend, see):
    """Calls `see(name, args, result)` after each primitive that is bound from now on."""
    plans.clear()
    patch.setitem(vars(backend), "bind", partial(_bind, backend.bind, see))
    patch.setitem(vars(backend), "view", partial(backend.run, "view"))
    if backend is MLX:
        patch.setitem(vars(MLX), "_bind_bare", partial(_bind_bare, MLX._bind_bare))


def _bind(bind, see, name, *how):
    launch = bind(name, *how)
    if how and how[0] is not MLX.primitives.get(name):
        return partial(_launch, launch, see, "call", how[:1])
    return partial(_launch, launch, see, name, ())


def _bind_bare(bind_bare, function, seen, *how):
    launch, *rest = seen.args
    return partial(_launch, bind_bare(function, launch, *how), *rest)


def _launch(launch, see, name, leading, *args):
    result = launch(*args)
    see(name, leading + args, result)
    return result


# They are no part of what `compile` observes.
SUMMARIES.update({function.__code__: () for function in (_bind, _bind_bare, _launch)})


def primitives_run(backend, work):
    """The name, the arguments and the result of each primitive that `work` runs."""
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, backend, lambda *call: calls.append(call))
        work()
    plans.clear()
    return calls


@contextmanager
def using(name, as_on_metal=True):
    """Serves the accelerator by a backend. MLX refuses whatever it would refuse on Metal."""
    before = mp.backend_name()
    mp.set_backend(name)
    try:
        with pytest.MonkeyPatch.context() as patch:
            if as_on_metal:
                intercept(patch, MLX, refuse_as_on_metal)
            yield
    finally:
        mp.set_backend(before)


@contextmanager
def shaders_on(target):
    """Sends work of every size to the shaders of `target`, none of which may fall back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "target", target)
        for name in vars(gpu):
            if name.endswith("_FROM"):
                patch.setattr(gpu, name, 0)
        yield
    assert all(target.verdicts.values())
