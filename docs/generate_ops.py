"""Writes docs/ops.md from the op table. Run `python -m docs.generate_ops`, with MLX installed."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core import dtypes
from mpsarray.core.cache import plans
from mpsarray.testing import table
from mpsarray.testing.cases import Case, realised, tensors_of
from mpsarray.testing.forms import forms_of
from mpsarray.testing.layouts import upload

PAGE = Path(__file__).with_name("ops.md")
INTRODUCTION = """\
# Ops

Generated from the op table, `mpsarray/testing/table/`, by `python -m docs.generate_ops`.
`python -m mpsarray check --full` tests the dtypes, forms and error bounds on your own machine.

- **Dtypes** that the op is tested with.
- **Forms** besides the one named: other names, a method, an in-place method, `out=`, operators.
- **Error** is the bound that the tests hold it to, against NumPy in float64, in units of the
  result dtype's `eps` times the size of the true element. The bound for half types follows in
  round brackets where it differs, and that for float64 is twice as wide, as the reference rounds
  too. In square brackets is the bound on a Mac's GPU, where Metal's specification promises less.
  *Of magnitudes* means relative to the op on absolute values, *of largest* to the largest
  element of the inputs and the result, and *scaled* to a measure of the op's condition that its
  row gives. *Property* means that there is no single right result, so a property is tested.
- **Gradient** says whether the result has a history when the inputs require gradients.
- **Under MLX** is observed, by running samples. *GPU*: no value leaves the device. *Waits*: it
  computes there, but reads values back, for a shape, a check or a Python result. *CPU*: NumPy
  computes it. *No work*: it is a view, or reads no element. Where samples differ, each outcome is
  given. float64 and complex128 always run on the CPU, and are left out.
"""
_CATEGORIES = ["bool", "integer", "float", "complex"]
_FORMS = {"method": "method", "in place": "in place", "out": "`out=`", "operator": "operator"}
_DOUBLES = {mp.float64, mp.complex128}
_BOOKKEEPING = {"upload", "view", "scalar"}
_PLACES = ("GPU", "waits", "CPU", "no work")
_SEEDS = range(4)


def named(chosen):
    """Dtypes in few words: by their category, where all of that category are chosen."""
    words = []
    for category, word in enumerate(_CATEGORIES):
        possible = [dtype for dtype in dtypes.ALL if dtype.category == category]
        present = [dtype for dtype in possible if dtype in chosen]
        words += [word] if present == possible else [dtype.name for dtype in present]
    return "all" if words == _CATEGORIES else ", ".join(words)


def dtypes_in(call):
    """The dtypes of a call's tensors, and those that it names."""
    held = {dtypes.FROM_HOST[array.dtype] for array in call.arrays()}
    return held | {leaf for leaf in call.leaves() if isinstance(leaf, mp.dtype)}


def route(case):
    """Where a sample is computed, judged by the calls that reach the backends."""
    watched = (NUMPY, "run"), (MLX, "run"), (MLX, "download")
    on_host, on_device, reads = spies = [mock.Mock(wraps=getattr(*pair)) for pair in watched]

    def op(*args, **kwargs):
        with ExitStack() as stack:
            plans.clear()  # They hold each backend's `run`.
            stack.callback(plans.clear)
            for pair, spy in zip(watched, spies, strict=True):
                stack.enter_context(mock.patch.object(*pair, spy))
            return case.op(*args, **kwargs)

    def make(array):
        strided = case.row.layouts and case.seed % 2
        return case.awkward(array, writable=True).tensor if strided else upload(array)

    case.apply(op, realised(case.call, make))
    host, device = ({seen.args[0] for seen in spy.call_args_list} for spy in (on_host, on_device))
    if host - _BOOKKEEPING or ("upload" in device and not device - _BOOKKEEPING - {"gather"}):
        return "CPU"
    return "waits" if reads.called else "GPU" if device else "no work"


def either(places):
    return " or ".join(place for place in _PLACES if place in places)


def where_it_runs(cases):
    seen = {}
    for case in cases:
        if _DOUBLES.isdisjoint({case.dtype, *dtypes_in(case.call)}):
            seen.setdefault(_CATEGORIES[case.dtype.category], set()).add(route(case))
    on_cpu = [category for category in _CATEGORIES if seen.get(category) == {"CPU"}]
    rest = either({place for category in seen.keys() - on_cpu for place in seen[category]})
    return f"{rest}; CPU for {', '.join(on_cpu)}" if rest and on_cpu else rest or "CPU"


def has_gradient(case):
    inputs = [upload(case.call.arrays()[i]).requires_grad_() for i in case.wrt]
    return any(result.requires_grad for result in tensors_of(case.run_on(case.op, inputs)))


def error_bound(row):
    if row.reference is None:
        return "property"
    if not row.eps:
        return "exact"
    half = (
        f" ({row.half_bound:g})" if mp.float16 in row.dtypes and row.half_bound != row.eps else ""
    )
    scale = "" if row.scale is None else " scaled" if callable(row.scale) else f" of {row.scale}"
    metal = f" [{row.metal_eps:g}]" if row.metal_eps else ""
    return f"{row.eps:g}{half}{metal}{scale}"


def other_forms(row):
    kinds = {form.kind for form in forms_of(row)}
    names = [f"`{alias.removeprefix('.')}`" for alias in row.aliases]
    return names + [word for kind, word in _FORMS.items() if kind in kinds]


def line(name, rows):
    """One op, which has a row for each signature."""
    cases = [Case(row, d, seed, "smooth") for row in rows for d in row.dtypes for seed in _SEEDS]
    typed = {case.row for case in cases if case.dtype in dtypes_in(case.call)}
    singles = [case for case in cases if case.dtype in (mp.float32, mp.complex64)]
    cells = (
        f"`{name}`",
        named({dtype for row in typed for dtype in row.dtypes}),
        ", ".join(dict.fromkeys(form for row in rows for form in other_forms(row))),
        "; ".join(dict.fromkeys(map(error_bound, rows))),
        "yes" if any(map(has_gradient, singles)) else "no",
        where_it_runs(cases),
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
            for name in sorted({row.name for row in rows}):
                lines.append(line(name, [row for row in rows if row.name == name]))
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    mp.set_backend("mlx")
    PAGE.write_text(page())
