"""Runs a program on PyTorch or NumPy, admits the lines that have one right answer, and judges."""

import math
import re
from contextlib import nullcontext, suppress
from functools import cached_property, partial

import numpy as np
import torch

from tests.soak.language import NAME, as_array, dtype_of, is_contiguous, memory_of, observe, scope

EPS = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
EPS |= {"complex64": EPS["float32"], "complex128": EPS["float64"]}
ULPS = 4
"""How far one line may round, and how much noise stands for that."""
SHAKES = 8
MARGIN = 3
"""An error may be this many times the largest that the shaken runs show."""
ILL_CONDITIONED = 0.1
"""A tensor whose bound is above this share of its size has not been compared in earnest."""
LARGEST = 2**14
"""Beyond it, whether a half type overflows on the way depends on the formula."""

_LIFTED = re.compile(
    "not implemented for|not supported (for|on)|does not support|not (yet )?support"
    "|expected dtype|Expected out tensor to have dtype|Expected (out|result).* (dtype|type)"
    "|single memory location"
    "|created in no_grad|stride\\(-1\\) must be 1|MKL FFT"
    "|Found dtype|Unsupported dtype|returns multiple views"
)
"""PyTorch's refusals that docs/differences.md lifts, or that are gaps in its kernels."""
_SAVE_ALL = ("convolution", "layer_norm", "group_norm", "batch_norm")
"""Fused ops, which save every operand."""
_COPIES = re.compile("overlapping|tensordot|einsum|attention|create_graph")
_PRODUCTS = re.compile(r"@|linear|mm_?\(|_norm")
_CHANGED = "modified by an inplace"
_ORDINARY = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


class Unfit(Exception):
    """A line has no single right answer, for the reason given."""


def _is_short(values, dtype):
    """Whether sums and products of such numbers are exact in this dtype."""
    grid, most = (4, 16) if "16" in dtype else (64, 2048)
    scaled = values * grid
    return _size(values) <= most and np.array_equal(scaled, scaled.round(), equal_nan=True)


def _size(values):
    size = np.abs(values).max(initial=0)
    return float(size) if np.isfinite(size) else _size(values[np.isfinite(values)])


def _overlaps_itself(x):
    strides = x.strides if isinstance(x, np.ndarray) else x.stride()
    steps = sorted((abs(step), size) for step, size in zip(strides, x.shape, strict=True))
    reach, offsets = 0, np.zeros(1, int)
    for step, size in steps:
        if size > 1 and step <= reach:
            break
        reach += step * (size - 1)
    else:
        return False
    for step, size in steps:
        offsets = np.add.outer(offsets, step * np.arange(size)).ravel()
    return len(np.unique(offsets)) < len(offsets)


def _distance(got, wanted):
    """The largest difference, which is infinite unless NaNs and infinities agree."""
    same = (got == wanted) | ((got != got) & (wanted != wanted))
    gaps = np.abs(got[~same].astype(complex) - wanted[~same])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def _shaken(x, generator, in_place=False, scale=0):
    """`x` with an error of a few ulps of each element and of `scale`, and in its gradient too."""
    if dtype_of(x) not in EPS:
        return x
    noise = ULPS * EPS[dtype_of(x)] * generator.uniform(-1, 1, x.shape)
    if isinstance(x, np.ndarray):
        return np.multiply(x, 1 + noise, out=x if in_place else np.empty_like(x), casting="unsafe")
    factor, shift = (torch.tensor(part).to(x.dtype) for part in (1 + noise, scale * noise))
    if in_place:
        return x.data.mul_(factor).add_(shift)
    return x * factor + shift + (x - x.detach()) * shift if x.requires_grad else x * factor + shift


def _on_gradient(x, hook):
    if getattr(x, "requires_grad", False):
        x.register_hook(lambda gradient: None if gradient is None else hook(gradient))
    return x


def _shaken_operand(x, generator, scale, arrived):
    """Products cancel inside a derivative too, which leaves errors even in a gradient of zero.

    `arrived` will hold the gradient of the line's result.
    """

    def with_errors(gradient):
        size = max([_size(as_array(g)) for g in arrived], default=1) * min(scale, 3) ** 2
        return gradient + _shaken(torch.zeros_like(gradient), generator, scale=size)

    return _on_gradient(_shaken(x, generator), with_errors)


def _fits(seen, wanted):
    return seen is not None and seen.shape == wanted.shape


def _doubled(x):
    return x.to(torch.promote_types(x.dtype, torch.float64)) if dtype_of(x) in EPS else x


def _with_shaken_operands(line):
    kept = line.made, line.written
    return NAME.sub(lambda name: name[0] if name[0] in kept else f"shaken({name[0]})", line.code)


class Reference:
    """A program, and the state of `xp` after it for each value of `n`."""

    def __init__(self, xp, variants, lines=(), checks_changes=True):
        """With `checks_changes`, a gradient that needs a changed tensor must raise or be right."""
        self._checks_changes = checks_changes
        self.xp, self.variants = xp, variants
        self.lines, self.refused, self.rounding = [], {}, set()
        self._inexact, self._loose = set(), set()
        self._root = {}
        """For each tensor, the name of the first one in its memory."""
        self._most = 0
        """The most elements in any tensor."""
        self._has_copied = False
        """Whether PyTorch may have saved a copy of an operand, or done without it."""
        self._saves_copies = False
        """Whether PyTorch has had to save copies, in order to know the right gradient."""
        self._rerun()
        for line in lines:
            self.add(line)

    def _rerun(self):
        self.scopes = [scope(self.xp, n) for n in range(self.variants)]
        for line in self.lines:
            if line not in self.refused:
                for names in self.scopes:
                    self._execute(line, names)

    def _saving(self):
        if not self._saves_copies:
            return nullcontext()
        return torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x)

    def _execute(self, line, names):
        # Until it is asked for its history, PyTorch takes a view of a changed base for a leaf.
        getattr(names.get(line.written), "grad_fn", None)
        with self._saving():
            exec(line.compiled, names)
        if self.xp is np and line.made:
            names[line.made] = np.asarray(names[line.made])

    def is_exact(self, name):
        return self._root.get(name) not in self._inexact

    def are_aliases(self, first, second):
        return self._root[first] == self._root[second]

    def add(self, line):
        """Run one more line, or raise `Unfit` and stay as before."""
        if not all(name in self.scopes[0] for name in line.operands):
            raise Unfit("an operand is missing")
        inexact = not all(map(self.is_exact, line.operands))
        if line.kind == "jumps" and inexact:
            raise Unfit("rounding would decide a jump")
        if line.kind == "layout" and self._root[line.operands[0]] in self._loose:
            raise Unfit("the strides of a result are PyTorch's own choice")
        if line.written and _overlaps_itself(self.scopes[0][line.written]):
            if not re.match(r"v\d+\.(copy|add|mul|fill|lerp)_\(", line.code):
                raise Unfit("the target overlaps itself")
            self.refused[line] = "the target overlaps itself"
        else:
            try:
                self._try(line, inexact)
            except Unfit:
                self._undo(line)
                raise
        self.lines.append(line)

    def _undo(self, line):
        if line.made:
            for names in self.scopes:
                names.pop(line.made, None)
        else:
            self._rerun()

    def _try(self, line, inexact):
        errors = []
        for names in self.scopes:
            try:
                self._execute(line, names)
            except _ORDINARY as error:
                errors.append(f"{type(error).__name__}: {error}".splitlines()[0])
        if not errors:
            self._check_quirks(line)
            return self._admit(line, inexact)
        if line.kind == "backward":
            if _CHANGED not in errors[0] or self._saves_copies or not self._checks_changes:
                raise Unfit("the reference cannot take this gradient")
            self._saves_copies = True
            self._rerun()
            return self._try(line, inexact)
        if len(errors) < self.variants or self.xp is np or _LIFTED.search(errors[0]) or inexact:
            raise Unfit("the reference refuses what may be allowed here")
        self._undo(line)
        target, first = map(self.scopes[0].get, (line.written, next(iter(line.operands), None)))
        # It takes a whole slice of a view for a leaf, and heeds the stride of a single element.
        if ("leaf Variable" in errors[0] and not target.requires_grad) or (
            "self.stride(" in errors[0] and 1 in first.shape
        ):
            raise Unfit("the reference refuses what may be allowed here")
        self.refused[line] = errors[0]

    def _check_quirks(self, line):
        """Leave out what PyTorch gets wrong."""
        names = self.scopes[0]
        if ".diff(" in line.code and names[line.made] is names[line.operands[0]]:
            raise Unfit("PyTorch's diff of nothing is its input")
        if "autograd.grad(" in line.code and names[x := line.code.split()[-1]]._base is not None:
            quiet = [past.written for past in self.lines if past.written and "no_grad" in past.code]
            if any(self.are_aliases(x, name) for name in quiet):
                raise Unfit("PyTorch forgets a view's history after a write without gradients")

    def _admit(self, line, inexact):
        name = line.made or line.written
        if line.kind == "step":
            self._inexact.update(self._root[operand] for operand in line.operands)
            return
        if line.kind == "backward":
            for names in self.scopes:
                leaves = [x for key, x in names.items() if key[0] == "v" and x.is_leaf]
                for x in [names[name]] if name else [x.grad for x in leaves if x.grad is not None]:
                    if not np.abs(as_array(x)).max(initial=0) <= LARGEST:
                        raise Unfit("a gradient is huge or not finite")
        rounds = line.kind in ("rounds", "backward") or (inexact and line.kind != "view")
        if name is None:
            if line.kind == "backward":
                self.rounding.add(line)
            return
        x, root = self.scopes[0][name], name
        strided = not all(is_contiguous(self.scopes[0][key]) for key in line.operands)
        folded = "@" in line.code and any(self.scopes[0][key].ndim > 2 for key in line.operands)
        widened = "rms_norm" in line.code and "16" in str(x.dtype)  # It saves a float32 copy.
        if (
            _COPIES.search(line.code)
            or folded
            or widened
            or (strided and _PRODUCTS.search(line.code))
        ):
            self._has_copied = True
        for operand in line.operands:
            if memory_of(self.scopes[0][operand]) == memory_of(x):
                root = self._root[operand]
        if line.written or root == name:
            rounds = self._check_values(line, name, inexact, rounds)
            if rounds:
                self.rounding.add(line)
                self._inexact.add(root)
            follows = any(self._root[operand] in self._loose for operand in line.operands)
            # In PyTorch itself, the layout of these depends on the kernel that it picks.
            varies = line.kind == "backward" or "attention" in line.code
            dense = all(is_contiguous(names[name]) for names in self.scopes)
            if line.made and (follows or varies or not dense):
                self._loose.add(root)
        self._root[name], self._most = root, max(self._most, math.prod(x.shape))

    def _check_values(self, line, name, inexact, rounds):
        """Whether the line has rounded."""
        for names in self.scopes:
            x = names[name]
            if (dtype := dtype_of(x)) == "complex32":
                raise Unfit("there is no complex32 here")
            sources = [names[key] for key in line.operands if dtype_of(names[key]) in EPS]
            if dtype not in EPS:
                if inexact or (rounds and sources):
                    raise Unfit("rounding would decide a jump")
                if dtype != "bool" and re.search(r"\.to\(|copy_|\] = ", line.code):
                    low = 0 if dtype[0] == "u" else -127
                    for values in map(as_array, sources):
                        if not ((values.real >= low) & (values.real <= 127)).all():
                            raise Unfit("a cast out of range is undefined")
                rounds = False
                continue
            values = as_array(x)
            integers = [names[key] for key in line.operands if "int" in dtype_of(names[key])]
            if "16" in dtype and any(_size(as_array(y) * 1.0) > 256 for y in integers):
                raise Unfit("a result is huge or not finite")
            rounds = rounds or not _is_short(values, dtype)
            if _size(values) > (LARGEST if "16" in dtype else LARGEST**2):
                raise Unfit("a result is huge or not finite")
            # A convolution may skip its padding, or multiply by it.
            is_smooth = rounds or "conv" in line.code or getattr(x, "requires_grad", False)
            if is_smooth and not all(np.isfinite(as_array(y)).all() for y in [x, *sources]):
                raise Unfit("a result is huge or not finite")
        return rounds

    @cached_property
    def wanted(self):
        return [observe(names) for names in self.scopes]

    def _shaken_run(self, n, generator):
        names = scope(self.xp, n)
        for line in self.lines:
            if line in self.refused:
                continue
            # What cancels inside a function leaves errors of the size of its operands.
            sizes = [
                _size(as_array(names[name])) for name in line.operands if line.kind == "rounds"
            ]
            scale, arrived = max(sizes, default=0), []
            names["shaken"] = partial(
                _shaken_operand, generator=generator, scale=scale, arrived=arrived
            )
            if line not in self.rounding or line.kind == "backward":
                self._execute(line, names)
            else:
                with self._saving():
                    exec(_with_shaken_operands(line), names)
            if line in self.rounding and line.made:
                result = _shaken(names[line.made], generator, scale=scale)
                names[line.made] = _on_gradient(result, arrived.append)
            elif line in self.rounding and line.written:
                _shaken(names[line.written], generator, True, scale)
        return observe(names)

    def _double_run(self, n):
        """The program on data in double precision, which shows the reference's own error."""
        names = scope(self.xp, n)
        data = names["data"]
        names["data"] = lambda *args, **options: _doubled(data(*args, **options))
        for line in self.lines:
            if line not in self.refused:
                self._execute(line, names)
        return observe(names)

    @cached_property
    def _spreads(self):
        """How far each tensor moves when every line that rounds is given errors of a few ulps."""
        generator, spreads = np.random.default_rng(0), []
        for n, wanted in enumerate(self.wanted):
            runs = [self._shaken_run(n, generator) for _ in range(SHAKES)]
            with suppress(RuntimeError):  # A cast may now leave a product with mixed dtypes.
                runs += [self._double_run(n)] if self.xp is torch else []
            spreads.append(
                {
                    name: max(
                        _distance(run[name].values, seen.values)
                        for run in runs
                        if _fits(run.get(name), seen)
                    )
                    for name, seen in wanted.items()
                }
            )
        return spreads

    def _may_refuse(self, error):
        """Whether a backward pass has missed an operand that the reference has a copy of."""
        if _CHANGED not in str(error):
            return False
        return self._saves_copies or self._has_copied or str(error).startswith(_SAVE_ALL)

    def judge(self, n, errors, got, tally, drifts=False):
        """The first difference of a run from the reference, or None.

        A run that `drifts` adds in sequence, so its errors grow with the root of the count.
        So do those of a gradient, whose terms may all round the same way.
        """
        wanted = self.wanted[n]
        for line in self.lines:
            error = errors.get(line)
            if line in self.refused and error is None:
                return f"no error: `{line.code}` should raise ({self.refused[line]})"
            if error is not None and self._may_refuse(error):
                tally["not compared: a run that we stop, as it has changed a saved tensor"] += 1
                return None
            if error is not None and not (line in self.refused and isinstance(error, _ORDINARY)):
                return f"error: `{line.code}` raised {type(error).__name__}: {error}"
        tally["refusals, by both"] += len(errors)
        for name in sorted(got.keys() ^ wanted.keys()):
            if (got.get(name) or wanted[name]).values.any():
                return f"gradient: {name} should {'' if name in got else 'not '}be None"
            tally["not compared: a gradient of zeros against None"] += 1
        for name, theirs in wanted.items():
            if ours := got.get(name):
                for field in self._defined(name, ours):
                    if (mine := getattr(ours, field)) != (right := getattr(theirs, field)):
                        return f"{field}: {name} has {mine}, and should have {right}"
                if (verdict := self._compare(n, name, ours.values, theirs, drifts)) is None:
                    return f"values: {name} is\n{ours.values}\nand should be\n{theirs.values}"
                tally[verdict] += 1
        return None

    def _defined(self, name, ours):
        """The properties of a tensor that have one right value."""
        yield from ("shape", "dtype", "requires_grad")
        # PyTorch lets the gradients of two leaves be parts of one buffer.
        if ours.alias_of or name in self._root:
            yield "alias_of"
        if name in self._root and self._root[name] not in self._loose and self.xp is torch:
            yield "contiguous"

    def _compare(self, n, name, got, wanted, drifts):
        if (got == wanted.values).all() or not (error := _distance(got, wanted.values)):
            return "tensors equal"
        if self.is_exact(name) and not name.endswith(".grad"):
            return None
        # Data are of order 1, so a smaller result has come from cancellation or a function's tail.
        size = max(_size(wanted.values), 1)
        bound = ULPS * EPS[wanted.dtype] * size
        if error <= bound:
            return f"tensors within {ULPS} ulps"
        bound += MARGIN * self._spreads[n][name]
        verdict = "tensors within their conditioning"
        # In double precision, no wider run shows the drift of the reference's own sums.
        is_double = EPS[wanted.dtype] == EPS["float64"]
        if error > bound and (drifts or is_double or name.endswith(".grad")):
            bound *= max(1, self._most**0.5 / 8)
            verdict = "tensors within the drift of long sums"
        if error > bound:
            return None
        if bound > ILL_CONDITIONED * size:
            return "not compared: values of an ill-conditioned tensor"
        return verdict
