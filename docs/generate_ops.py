"""Writes docs/ops.md from the op table. Run `python -m docs.generate_ops`, with MLX installed."""

import inspect
import operator
import re
import warnings
from pathlib import Path
from unittest import mock

import pytest

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core import dtypes
from mpsarray.core.cache import plans
from mpsarray.testing import table
from mpsarray.testing.cases import Case, realised, tensors_of
from mpsarray.testing.forms import forms_of
from mpsarray.testing.layouts import upload
from tests.switches import intercept

PAGE = Path(__file__).with_name("ops.md")
INTRODUCTION = """\
# Ops and layers

<!-- Written by `make docs`, from the docstrings and the op table. Edit docs/generate_ops.py. -->

What each does, and where it runs when its tensors are on the GPU. `help()` has the rest.

- **Runs on** is observed, by running samples on MLX. *GPU*: no value leaves the device. *Waits*: it
  computes there, but reads values back, for a shape, a check or a Python result. *CPU*: NumPy
  computes it. Where samples differ, each outcome is given. float64 and complex128 always run on the
  CPU, and are left out, as are empty tensors.
- **Dtypes** that the op is tested with.
- **Forms** besides the one named: other names, a method, an in-place method, `out=`, operators.
- **Gradient** says whether the result has a history when the inputs require gradients.
- **Error** is the bound that `python -m mpsarray check --full` holds it to: see
  [the end](#error-bounds).
"""
ERRORS = """\
## Error bounds

A bound is against NumPy in float64, in units of the result dtype's `eps` times the size of the true
element. That for float64 is twice as wide, as the reference rounds too.

| Notation | Meaning |
|---|---|
| (2) | The bound for half types, where it differs |
| [16] | The bound on a Mac's GPU, where Metal's specification promises less |
| of magnitudes | Relative to the op on absolute values |
| of largest | Relative to the largest element of the inputs and the result |
| scaled | Relative to a measure of the op's condition, which its row in the op table gives |
| property | There is no single right result, so a property is tested |
"""
_OPS_OF_LAYERS = {
    r"\w+Pad\dd": "pad",
    r"Upsampl\w+": "interpolate",
    r"Transformer\w*|MultiheadAttention": "scaled_dot_product_attention",
    r"BCELoss": "binary_cross_entropy",
    r"BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    r"SyncBatchNorm": "batch_norm",
    r"AdaptiveLogSoftmaxWithLoss": "log_softmax",
}
"""For layers that are not named after their op."""
_CATEGORIES = ["bool", "integer", "float", "complex"]
_FORMS = {"method": "method", "in place": "in place", "out": "`out=`", "operator": "operator"}
_DOUBLES = {mp.float64, mp.complex128}
_BOOKKEEPING = {"upload", "view", "scalar"}
_PLACES = ("GPU", "waits", "CPU")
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
    """Where a sample is computed, by the calls that reach the backends. None if it is empty."""
    host, device, reads = set(), set(), mock.Mock(wraps=MLX.download)

    def op(*args, **kwargs):
        with pytest.MonkeyPatch.context() as patch:
            intercept(patch, NUMPY, lambda name, *_: host.add(name))
            intercept(patch, MLX, lambda name, *_: device.add(name))
            patch.setitem(vars(MLX), "download", reads)
            try:
                return case.op(*args, **kwargs)
            finally:
                plans.clear()

    def make(array):
        strided = case.row.layouts and case.seed % 2
        return case.awkward(array, writable=True).tensor if strided else upload(array)

    results = tensors_of(case.apply(op, realised(case.call, make)))
    if results and not any(result.numel() for result in results):
        return None
    computes = device - _BOOKKEEPING - {"gather"}
    # If nothing is read, NumPy has only made a constant, such as a pool's divisors.
    if (host - _BOOKKEEPING and reads.called) or ("upload" in device and not computes):
        return "CPU"
    return "waits" if reads.called else "GPU"


def either(places):
    return " or ".join(place for place in _PLACES if place in places)


def where_it_runs(cases):
    seen = {}
    for case in cases:
        is_empty = not all(array.size for array in case.call.arrays())
        is_single = _DOUBLES.isdisjoint({case.dtype, *dtypes_in(case.call)})
        if is_single and not is_empty and (place := route(case)):
            seen.setdefault(_CATEGORIES[case.dtype.category], set()).add(place)
    if not seen:  # Each sample has float64 or complex128 in it.
        return ""
    usual = seen.get("float", {"CPU"})
    on_cpu = [
        category
        for category in _CATEGORIES
        if seen.get(category) == {"CPU"} or "CPU" in seen.get(category, set()) - usual
    ]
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


def summary(name):
    """The first sentence of its docstring."""
    text = inspect.getdoc(operator.attrgetter(name)(mp)) or f"Python's `{name[7:]}` protocol."
    paragraph = " ".join(text.partition("\n\n")[0].split())
    sentence = re.match(r"(`[^`]*`|\([^()]*\)|.)*?(\.(?= )|$)", paragraph)[0]
    return sentence.replace("|", r"\|")


def op_cells(name, rows):
    """One op, which has a row for each signature."""
    cases = [Case(row, d, seed, "smooth") for row in rows for d in row.dtypes for seed in _SEEDS]
    typed = {case.row for case in cases if case.dtype in dtypes_in(case.call)}
    singles = [case for case in cases if case.dtype in (mp.float32, mp.complex64)]
    return {
        "Op": f"`{name}`",
        "Does": summary(name),
        "Runs on": where_it_runs(cases),
        "Dtypes": named({dtype for row in typed for dtype in row.dtypes}),
        "Forms": ", ".join(dict.fromkeys(form for row in rows for form in other_forms(row))),
        "Gradient": "yes" if any(map(has_gradient, singles)) else "no",
        "Error": "; ".join(dict.fromkeys(map(error_bound, rows))),
    }


def op_of(layer, ops):
    """The op that does most of a layer's work, if there is one."""
    for pattern, op in _OPS_OF_LAYERS.items():
        if re.fullmatch(pattern, layer):
            return f"nn.functional.{op}"
    names = {op.rpartition(".")[2].replace("_", "").lower(): op for op in ops if op[-1] != "_"}
    names |= {op[14:].replace("_", ""): op for op in ops if re.match(r"nn.functional.*[^_]$", op)}
    own = re.sub(r"^Lazy|Cell$", "", layer).lower()
    return names.get(own) or names.get(re.sub(r"(\dd|loss)$", "", own))


def layer_cells(layer, ops):
    op = op_of(layer, ops)
    return {
        "Layer": f"`nn.{layer}`",
        "Does": summary(f"nn.{layer}"),
        "Main op": f"`{op}`" if op else "",
        "Which runs on": ops[op]["Runs on"] if op else "",
    }


def classes(namespace, base):
    found = inspect.getmembers(namespace, inspect.isclass)
    return [name for name, cls in found if issubclass(cls, base) and name[0] != "_"]


def section(title, rows):
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *[row.values() for row in rows]]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def page():
    """The text of the page. MLX must be the backend."""
    sections, ops = {}, {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for family, rows in table.families().items():
            names = sorted({row.name for row in rows})
            ops |= {name: op_cells(name, [r for r in rows if r.name == name]) for name in names}
            sections[family.replace("_", " ").capitalize()] = [ops[name] for name in names]
    sections["Modules"] = [layer_cells(name, ops) for name in classes(mp.nn, mp.nn.Module)]
    contents = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections)
    tables = [section(*pair) for pair in sections.items()]
    return "\n".join([INTRODUCTION, contents + ".\n", *tables, ERRORS])


if __name__ == "__main__":
    mp.set_backend("mlx")
    PAGE.write_text(page())
