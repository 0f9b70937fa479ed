"""Writes docs/ops.md from the op table. Run `python -m docs.generate_ops`, with MLX installed."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core import dtypes
from mpsarray.testing import table
from mpsarray.testing.cases import Case, is_inexact, realised, tensors_of
from mpsarray.testing.forms import forms_of
from mpsarray.testing.layouts import upload

PAGE = Path(__file__).with_name("ops.md")
INTRODUCTION = """\
# Ops

Generated from the op table, `mpsarray/testing/table/`, by `python -m docs.generate_ops`.
`python -m mpsarray check` tests the dtypes, forms and error bounds on your own machine.

- **Dtypes** that the op is tested with.
- **Forms** besides the one named: other names, a method, an in-place method, `out=`, operators.
- **Error** is the bound that the tests hold it to, against NumPy in float64, in units of the
  result dtype's `eps` times the size of the true element. The bound for half types follows in
  brackets where it differs, and that for float64 is twice as wide, as the reference rounds too.
  *Of magnitudes* means relative to the op on absolute values, *of largest* to the largest
  element of the inputs and the result, and *scaled* to a measure of the op's condition that its
  row gives. *Property* means that there is no single right result, so a property is tested.
- **Gradient** says whether the result has a history when the inputs require gradients.
- **Under MLX** is observed, by running samples. *GPU*: no value leaves the device. *Waits*: it
  computes there, but reads values back, for a shape, a check or a Python result. *CPU*: NumPy
  computes it. *No work*: it is a view, or reads no element. Where samples differ, each outcome is
  given. float64 and complex128 always run on the CPU, and are left out.
"""
_KINDS = {"b": "bool", "u": "unsigned", "i": "signed", "f": "float", "c": "complex"}
_DOUBLES = {mp.float64.host, mp.complex128.host}
_BOOKKEEPING = {"upload", "view", "scalar"}
_PLACES = ("GPU", "waits", "CPU", "no work")
_SEEDS = range(4)


def named(chosen, among):
    """Dtypes in few words: by their kind, where all of that kind `among` these are chosen."""
    words = []
    for kind, word in _KINDS.items():
        possible = [dtype for dtype in among if dtype.kind == kind]
        present = [dtype for dtype in possible if dtype in chosen]
        words += [word] if present and present == possible else [dtype.name for dtype in present]
    return ", ".join(words).replace("unsigned, signed", "integer")


def route(case):
    """Where a sample is computed, judged by the calls that reach the backends."""
    watched = (NUMPY, "run"), (MLX, "run"), (MLX, "download")
    on_host, on_device, reads = spies = [mock.Mock(wraps=getattr(*pair)) for pair in watched]

    def op(*args, **kwargs):
        with ExitStack() as stack:
            for pair, spy in zip(watched, spies, strict=True):
                stack.enter_context(mock.patch.object(*pair, spy))
            return case.op(*args, **kwargs)

    case.apply(op, realised(case.call, upload))
    host, device = ({seen.args[0] for seen in spy.call_args_list} for spy in (on_host, on_device))
    if host - _BOOKKEEPING or ("upload" in device and not device - _BOOKKEEPING - {"gather"}):
        return "CPU"
    return "waits" if reads.called else "GPU" if device else "no work"


def routes(row, dtype):
    cases = [Case(row, dtype, seed, "smooth") for seed in _SEEDS]
    found = {route(case) for case in cases if not has_double(case.call)}
    return " or ".join(place for place in _PLACES if place in found)


def has_double(call):
    named_or_held = (getattr(leaf, "host", getattr(leaf, "dtype", None)) for leaf in call.leaves())
    return any(isinstance(dtype, np.dtype) and dtype in _DOUBLES for dtype in named_or_held)


def where_it_runs(row):
    held = [dtype for dtype in row.dtypes if dtype.host not in _DOUBLES]
    seen = {dtype: routes(row, dtype) for dtype in held}
    # Samples of one dtype may miss a path by chance, so those that differ by less are merged.
    groups = {}
    for dtype, outcome in seen.items():
        groups.setdefault(outcome == "CPU", {})[dtype] = outcome
    parts = []
    for _, group in sorted(groups.items()):
        places = " or ".join(p for p in _PLACES if any(p in outcome for outcome in group.values()))
        parts.append(f"{places} for {named(group, held)}" if parts else places)
    return "; ".join(parts) or "CPU"


def has_gradient(row):
    def tracked(case):
        positions = iter(range(len(case.call.arrays())))

        def make(array):
            position = next(positions)
            wanted = is_inexact(array) and (row.wrt is None or position in row.wrt)
            return upload(array).requires_grad_(wanted).clone()

        results = tensors_of(case.apply(case.op, realised(case.call, make)))
        return any(result.requires_grad for result in results)

    inexact = [dtype for dtype in (mp.float32, mp.complex64) if dtype in row.dtypes][:1]
    return any(tracked(Case(row, dtype, seed, "smooth")) for dtype in inexact for seed in _SEEDS)


def error_bound(row):
    if row.reference is None:
        return "property"
    if not row.eps:
        return "exact"
    half = (
        f" ({row.half_bound:g})" if mp.float16 in row.dtypes and row.half_bound != row.eps else ""
    )
    scale = "" if row.scale is None else " scaled" if callable(row.scale) else f" of {row.scale}"
    return f"{row.eps:g}{half}{scale}"


def other_forms(row):
    forms = forms_of(row)
    names = [f"`{alias.removeprefix('.')}`" for alias in row.aliases]
    kinds = {"method": "method", "in place": "in place", "out": "`out=`", "operator": "operator"}
    return ", ".join(
        names + [word for kind, word in kinds.items() if any(f.kind == kind for f in forms)]
    )


def line(row):
    cells = (
        f"`{row.name}`",
        "all" if len(row.dtypes) == len(dtypes.ALL) else named(row.dtypes, dtypes.ALL),
        other_forms(row),
        error_bound(row),
        "yes" if has_gradient(row) else "no",
        where_it_runs(row),
    )
    return f"| {' | '.join(cells)} |"


def page():
    """The text of the page. MLX must be the backend."""
    lines = [INTRODUCTION]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for family, rows in table.families().items():
            lines += [f"## {family.replace('_', ' ').capitalize()}\n"]
            lines += ["| Op | Dtypes | Forms | Error | Gradient | Under MLX |", "|---" * 6 + "|"]
            lines += [*dict.fromkeys(map(line, sorted(rows, key=lambda row: row.name))), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    mp.set_backend("mlx")
    PAGE.write_text(page())
