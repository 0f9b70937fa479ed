"""A fault in any kernel, forward or backward, fails the quick `python -m mpsarray check`."""

import importlib
import warnings
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock, patch

import mlx.core as mx
import numpy as np
import pytest

from mpsarray.backends.mlx import fusion, recording, updates
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.cache import plans
from mpsarray.core.nested import leaves
from mpsarray.kernels import cpu, gpu
from mpsarray.testing import table
from mpsarray.testing.checks import trials
from mpsarray.testing.rows import mapped
from tests.switches import using

NEVER_RUN = {"numpy": {"identity"}, "mlx": set()}
"""NumPy copies without a kernel."""


def forget_kernels():
    """Empties each cache that may hold a kernel, or a plan that calls one."""
    plans.clear()
    if gpu.target is not None:  # A shader's first use compares it with the plain kernel.
        gpu.target.verdicts.clear()
    for module in (cpu, fusion, gpu, updates):
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()


@contextmanager
def planted(backend, names, change):
    """While this lasts, each named kernel returns `change(name, result, args)`."""

    def replace(name, kernel):
        return lambda *args, **kwargs: change(name, kernel(*args, **kwargs), args)

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setitem(backend.primitives, name, replace(name, backend.primitives[name]))
            if backend is NUMPY and name in vars(type(backend)):  # Reached by a shorter way.
                patch.setitem(vars(backend), name, backend.primitives[name])
        forget_kernels()
        try:
            yield
        finally:
            forget_kernels()


def spoil(factor, name, result, args):
    """Floats are scaled and bools flipped. Integers become 0, which as an index is in bounds."""

    def spoil_array(array):
        if not isinstance(array, np.ndarray | np.generic | mx.array):
            return array * factor if isinstance(array, float) else array
        kind = str(array.dtype)
        wrong = ~array if "bool" in kind else array * (0 if "int" in kind else factor)
        wrong = wrong + 1 if name == "zeros" else wrong  # No factor changes those.
        wrong = wrong.astype(array.dtype)
        if not isinstance(array, np.ndarray):
            return wrong
        if array.flags.writeable and any(array is arg for arg in leaves(args)):
            array[...] = wrong  # The kernel has written in place.
            return array
        return np.asarray(wrong)

    return mapped(spoil_array, result)


def fails(trial):
    try:
        trial.run()
    except AssertionError:
        return True
    except (IndexError, RuntimeError, ValueError):  # A later op may refuse the wrong values.
        pass
    return False


@pytest.mark.parametrize("backend", [NUMPY, MLX], ids=["numpy", "mlx"])
def test_a_fault_in_any_kernel_is_caught(backend):
    for module in ("nn", "optim", "distributed"):  # These register kernels of their own.
        importlib.import_module(f"mpsarray.{module}")
    quick = [trial for row in table.rows() for trial in trials(row, effort=0)]
    reaching = defaultdict(dict)

    def note(name, result, args):
        if result is not NotImplemented:
            reaching[name][trial] = None
        return result

    # A segment is rewritten as it is on a GPU, even where nothing is compiled.
    rewriting = patch.object(recording, "fusion", Mock(wraps=fusion, COMPILES=True))
    with using(backend.name, as_on_metal=False), warnings.catch_warnings(), rewriting:
        warnings.filterwarnings("ignore", ".*runs on the CPU")
        # A compiled kernel's Python runs only in the first trial that reaches it.
        with (
            planted(backend, list(backend.primitives), note),
            patch.object(fusion, "COMPILES", False),
        ):
            for trial in quick:
                trial.run()
        missed = []
        warnings.simplefilter("ignore")
        for name in sorted(backend.primitives.keys() - NEVER_RUN[backend.name]):
            # A few random draws cannot show an error of 2%.
            is_random = all(t.row.random or t.row.reference is None for t in reaching[name])
            factor = -1e3 if is_random else 1.02
            with planted(backend, [name], partial(spoil, factor)):
                if not any(map(fails, reaching[name])):
                    missed.append(name if reaching[name] else f"{name} (never run)")
    assert not missed, f"delete these, or add a row whose every sample needs them: {missed}"
