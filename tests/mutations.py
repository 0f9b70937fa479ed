"""Calls every public op with one argument spoiled, in a worker whose memory and time are capped."""

import contextlib
import dis
import inspect
import json
import math
import os
import re
import resource
import signal
import subprocess
import sys
import traceback
import warnings
import zlib
from pathlib import Path

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.storage import host
from mpsarray.testing import table
from mpsarray.testing.cases import Case, realised, tensors_of
from mpsarray.testing.forms import forms_of
from mpsarray.testing.rows import Call, find, ones
from tests.other_calls import REPEATS, others

MEMORY = 1 << 25
"""The memory that the worker's devices claim to have."""
ADDRESS_SPACE = 4 << 30
CPU_SECONDS = 10
"""A call that takes this long, where a good one takes a millisecond, is taken to hang."""

_PYTHONS_OWN = re.compile("positional argument|attrgetter expected|float NaN to integer")
_ABOVE_THE_OPS = re.compile(r"raw: (?!backends|kernels)\S+ (?!Name|Unbound)")
"""Outside the ops, as in PyTorch, Python's own error for a bad argument will do."""
_DEVICE_LIMIT = re.compile("more than the device's memory|above MLX's limit")
"""One backend may meet these alone, where it has to copy what the other only views."""

VALUES = {
    **{repr(v): v for v in (None, "x", True, 0, -1, -7, 1.5, math.nan, math.inf, 1j, [], [None])},
    **{f"2**{bits}": 2**bits for bits in (31, 40, 63, 70)},
    "-2**70": -(2**70),
    "object": object(),
    "65 ones": (1,) * 65,
}
TENSORS = {
    "empty": lambda x: x.new_zeros(0),
    "no rows": lambda x: x.new_zeros(0, *x.shape[1:]),
    "no columns": lambda x: x.new_zeros(*x.shape[:-1], 0),
    "0-d": lambda x: x.new_ones(()),
    "longer": lambda x: x.new_ones(*x.shape[:-1], 11),
    "taller": lambda x: x.new_ones(11, *x.shape[1:]),
    **{f"rank {n}": lambda x, n=n: x[(None,) * (n - x.ndim)] for n in (9, 33, 64)},
    "huge rows": lambda x: x.new_ones(()).expand(2**42, *x.shape[1:]),
    "huge square": lambda x: x.new_ones(()).expand(*x.shape[:-2], 2**21, 2**21),
    "huge batch": lambda x: x.expand(2**21, 2**21, *x.shape),
    "huge but empty": lambda x: x.new_zeros(()).expand(2**31 - 1, *x.shape[1:-1], 0),
    "negative": lambda x: mp.full(x.shape, -99).to(x.dtype),
    "large": lambda x: mp.full(x.shape, 2**40).to(x.dtype),
    "all nan": lambda x: mp.full(x.shape, math.nan),
    **{d.name: lambda x, d=d: x.to(d) for d in (mp.bool, mp.int64, mp.bfloat16, mp.complex64)},
}


GROWN = {f"huge {n:,}": n for n in (2**30, 2**40)}
"""One size, wherever it occurs, grows to each of these, so that the operands still agree."""


_OTHERS = {subject[0]: subject for subject in others()}
_DIRECT = dict.fromkeys(
    ["nn.functional.batch_norm", "nn.functional.instance_norm"],
    Call(ones(2, 4, 4, 4), *[ones(4)] * 4, True),
)
"""The samples of these rows suit only their `via`."""


def _is_module(name):
    return name.startswith("nn.") and not name.startswith("nn.functional.")


def subjects():
    """The name, function and valid arguments of each op, and of its in-place form."""
    for row in table.rows():
        if row.name.startswith(("optim.", "_foreach", "compile")) or _is_module(row.name):
            continue  # These come below.
        dtype = mp.float32 if mp.float32 in row.dtypes else row.dtypes[-1]
        calls = (Case(row, dtype, seed, "smooth").call for seed in range(4))
        call = max(calls, key=lambda c: (len(c.arrays()), sum(min(a.ndim, 2) for a in c.arrays())))
        yield row.name, find(mp, row.name), _DIRECT.get(row.name, call)
        for form in forms_of(row):
            if form.kind == "in place" and not form.name.endswith("__"):
                yield form.name, form.function, call
                break
    yield from _OTHERS.values()


def slots(name, function, call):
    """The path to each argument, given or not, and to the first item of each list among them."""
    given = {**dict(enumerate(call.args)), **call.kwargs}
    for key, value in given.items():
        yield (key,)
        if isinstance(value, list | tuple) and value:
            yield key, 0
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        bound = call.to(signature.bind).arguments
        for key, parameter in signature.parameters.items():
            if key not in bound and parameter.default is not parameter.empty:
                yield (key,)


def _grown(leaf, size, huge):
    if not isinstance(leaf, mp.Tensor) or not size or size not in leaf.shape:
        return leaf
    shape = [huge if n == size else n for n in leaf.shape]
    corner = leaf[tuple(slice(1 if n == size else None) for n in leaf.shape)]
    return corner.expand(shape) if math.prod(shape) < 2**59 else leaf


def spoiled(name, call, slot, change):
    """`call` on tensors, with one argument replaced. In half of the calls they need gradients."""
    tracked = zlib.crc32(f"{change} {slot} {name}".encode()) & 256 and not name.endswith("_")

    def ready(leaf):
        wanted = tracked and isinstance(leaf, mp.Tensor) and leaf.dtype.category > 1
        return leaf.detach().requires_grad_() if wanted and slot != ("out",) else leaf

    return _replaced(call, slot, change).map(ready)


def _replaced(call, slot, change):
    call = realised(call, mp.tensor)
    if change in GROWN:
        return call.map(lambda leaf: _grown(leaf, slot[1], GROWN[change]))
    holder, key = {**dict(enumerate(call.args)), **call.kwargs}, slot[0]
    old = holder[key][0] if slot[1:] else holder.get(key)
    if change in VALUES:
        new = VALUES[change]
    else:
        new = TENSORS[change](old if isinstance(old, mp.Tensor) else mp.ones(2, 3))
    holder[key] = type(holder[key])([new, *holder[key][1:]]) if slot[1:] else new
    return Call(*[holder.pop(index) for index in range(len(call.args))], **holder)


def _takes_long(label, change, call, slot):
    """Whether a call asks for billions of layers, or has Python walk a huge tensor as a list."""
    if change.startswith("2**"):
        return REPEATS.search(label)
    old = dict(enumerate(call.args)).get(slot[0])
    return change in TENSORS and change.startswith("huge") and not hasattr(old, "ndim")


def jobs(share):
    """A seeded `share` of all the spoiled calls, each with a label."""
    for name, function, call in subjects():
        sizes = sorted({size for array in call.arrays() for size in array.shape})
        plans = [(("size", size), GROWN) for size in sizes]
        for slot in slots(name, function, call):
            is_self = slot == (0,) and name.startswith("Tensor.")
            plans.append((slot, TENSORS if is_self else [*VALUES, *TENSORS]))
        for slot, changes in plans:
            for change in changes:
                label = f"{name} {'.'.join(map(str, slot))}={change}"
                if name in _OTHERS and _takes_long(label, change, call, slot):
                    continue
                if zlib.crc32(label.encode()) < share * 2**32:
                    yield label, function, (name, call, slot, change)


def _is_small(tensor):
    return math.prod(filter(None, tensor.shape)) < 1 << 14


def _contents(value):
    return [(t.shape, host(t).tobytes()) for t in tensors_of(value) if _is_small(t)]


def _origin(error):
    frame = traceback.extract_tb(error.__traceback__)
    ours = [f for f in frame if "mpsarray/" in f.filename] or frame
    place = f"{ours[-1].filename.rpartition('mpsarray/')[2]}:{ours[-1].lineno}"
    return f"{place} {type(error).__name__}: {error}"[:200]


def _is_deliberate(error):
    """Whether a `raise` of this library's own made the error, or Python did, clearly."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return (raised and "mpsarray/" in code.co_filename) or _PYTHONS_OWN.search(str(error))


def outcome(function, call):
    """What a call gave, in terms that both backends should agree on, and its fault if any."""
    operands = call.leaves()
    before = _contents(operands)
    try:
        result = call.to(function)
    except Exception as error:
        if _contents(operands) != before:
            return "error", f"changed: {_origin(error)}"
        if _DEVICE_LIMIT.search(str(error)):
            return "limit", None
        return "error", None if _is_deliberate(error) else f"raw: {_origin(error)}"
    try:
        _contents(result)
        mp.accelerator.synchronize()
    except Exception as error:
        return "error", f"late: {_origin(error)}"
    try:
        for tensor in tensors_of(result)[:3]:
            if tensor.requires_grad and _is_small(tensor):
                tensor.backward(mp.ones_like(tensor), retain_graph=True)
        mp.accelerator.synchronize()
    except Exception as error:
        if not _is_deliberate(error):
            return "error", f"backward: {_origin(error)}"
    return str([(t.dtype, tuple(t.shape)) for t in tensors_of(result)[:3]]), None


def work(share, start):
    """Print each job's number and label before it runs, so that a crash has a name, then faults."""
    if sys.platform == "linux" and not mp.backends.choice.GPU:  # GPU drivers reserve far more.
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    warnings.simplefilter("ignore")
    NUMPY.memory = MLX.memory = lambda: MEMORY
    for number, (label, function, recipe) in enumerate(jobs(share)):
        if number < start:
            continue
        results = []
        for backend in ("numpy", "mlx"):
            print(json.dumps([number, f"{label} on {backend}", None]), flush=True)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Unhandled, it ends the process.
            mp.set_backend(backend)
            mp.manual_seed(0)
            result, fault = outcome(function, spoiled(*recipe))
            results.append(result)
            if fault and not (recipe[0] in _OTHERS and _ABOVE_THE_OPS.match(fault)):
                print(json.dumps([number, f"{label} on {backend}", fault]))
        # An optimizer reads an option that is a `cpu` tensor at once, and any other if it needs it.
        is_option = label.startswith("optim.") and recipe[3] in TENSORS
        if results[0] != results[1] and "limit" not in results and not is_option:
            print(json.dumps([number, label, f"disagree: {results}"[:200]]))


def sweep(share):
    """The faults in a `share` of the calls, and how many ran. A dead worker is replaced."""
    faults, start = [], 0
    while True:
        worker = subprocess.run(
            [sys.executable, "-m", __name__, str(share), str(start)],
            cwd=Path(__file__).parent.parent,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"},
            capture_output=True,
            text=True,
        )
        lines = [json.loads(line) for line in worker.stdout.splitlines()]
        assert lines, worker.stderr
        faults += [f"{label}: {fault}" for _, label, fault in lines if fault]
        start = lines[-1][0] + 1
        if not worker.returncode:
            return faults, start
        faults.append(f"{lines[-1][1]}: died with {worker.returncode} {worker.stderr[-200:]}")


if __name__ == "__main__":
    work(float(sys.argv[1]), int(sys.argv[2]))
