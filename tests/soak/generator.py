"""Makes the program of a seed, line by line, looking at the reference's tensors as it goes."""

import math
import random
import re
from collections import Counter
from functools import cached_property

import numpy as np
import torch

from tests.soak import templates
from tests.soak.language import NAME, Line, dtype_of
from tests.soak.reference import EPS, Reference, Unfit

_TORCH_DTYPES = {"float32": 12, "float64": 2, "float16": 2, "bfloat16": 2, "complex64": 1}
_TORCH_DTYPES |= {"complex128": 0.3, "int64": 3, "int32": 1, "int16": 0.5, "int8": 1, "uint8": 1}
_TORCH_DTYPES |= {"bool": 1}
_NUMPY_DTYPES = dict.fromkeys(["uint16", "uint32", "uint64", "float32"], 3)
_NUMPY_DTYPES |= dict.fromkeys(["uint8", "int64", "float16", "complex64", "bool"], 1)
NUMPY_SHARE = 0.12
SIZES = {0: 950, 1 << 11: 32, 1 << 13: 12, 1 << 16: 4.5, 1 << 18: 1.2, 1 << 20: 0.3}
"""Of a thousand programs, how many start from a tensor of at least so many elements."""
_WRITES = re.compile(r"^v\d+(\[.*\])? [-+*/%&|^]?= |^v\d+\.\w+_\(|out=|inplace=|^xp._foreach\w+_\(")


class Unsuited(Exception):
    """A template does not apply to the tensor that was drawn."""


def _category(dtype):
    return {"bfloat16": "f"}.get(dtype, dtype.removeprefix("u")[0])


def _compiled(groups):
    """For each category of dtype, the weights of the groups, and their kinds and templates."""
    table = {}
    for category in "bifc":
        table[category] = [weight for _, weight, _ in groups], []
        for kind, _, text in groups:
            rows = [re.fullmatch(r"(?:([bifc]+): )?(.*)", row) for row in text.split("\n") if row]
            fitting = [row[2] for row in rows if category in (row[1] or "bifc")]
            codes = [compile(f"f'''{row}'''", row, "eval") for row in fitting]
            table[category][1].append((kind, codes))
    return table


_TABLES = {torch: _compiled(templates.TORCH), np: _compiled(templates.NUMPY)}


class Draw:
    """The words of the templates, for one line on the tensor `a`.

    A word that needs a new tensor only plans it, because `one` may choose another.
    """

    def __init__(self, writer, a):
        self.writer, self.random, self.a = writer, writer.random, a
        self.s, self.own = writer.tensors[a]
        self.size, self.k = math.prod(self.s), self.random.randint(1, 4)
        self.tensor, self.seed = writer.tensor, writer.seed

    def __getitem__(self, word):
        try:
            return getattr(self, word)
        except AttributeError:
            raise KeyError(word) from None

    def __setitem__(self, word, value):
        setattr(self, word, value)

    def one(self, *options):
        return self.random.choice(options)

    def flag(self):
        return self.random.random() < 0.5

    def dim(self):
        rank = max(len(self.s), 1)
        return self.random.randrange(-rank, rank)

    @cached_property
    def d(self):
        return self.dim()

    def short(self):
        if self.s[self.d] > 6:
            raise Unsuited
        return self.d

    def dims(self):
        some = tuple(self.order()[: self.k]) or 0
        return self.one("", f"{self.d}", f"{some}", f"{self.d}, keepdim=True")

    def order(self):
        return self.random.sample(range(len(self.s)), len(self.s))

    def shaped(self, *ranks):
        if len(self.s) not in ranks or not self.size:
            raise Unsuited
        return self.a

    def resized(self, size):
        shape = list(self.s)
        shape[self.d] = size
        return tuple(shape)

    def part(self):
        """A shape that broadcasts to `s`."""
        if self.flag():
            return self.s
        tail = self.s[self.random.randint(0, len(self.s)) :]
        return tuple([self.one(size, size, 1) for size in tail])

    def expanded(self):
        grown = [self.one(1, 2, 3) if size == 1 else self.one(size, -1) for size in self.s]
        return (*self.one((), (), (2,)), *grown)

    def factors(self):
        shape, left = [], self.size
        for _ in range(self.random.randrange(4)):
            shape.append(self.one(*[f for f in (1, 2, 3, 4, 5, *self.s) if f and not left % f]))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), self.one(left, -1) if left else 0)
        return tuple(shape)

    def dtype(self):
        return self.writer.dtype()

    def like(self, *shape):
        return self.tensor(shape, self.own)

    def mask(self, *shape):
        return self.tensor(shape, "bool")

    @cached_property
    def b(self):
        wider = tuple([self.one(1, 3) if size == 1 else size for size in self.part()])
        return self.tensor(wider)

    @cached_property
    def c(self):
        return self.real(self.part()) if _category(self.own) != "c" else self.tensor(self.part())

    def real(self, shape=None):
        dtype = self.one(self.own, self.dtype())
        return self.tensor(
            self.part() if shape is None else shape,
            dtype.replace("complex128", "float64").replace("complex64", "float32"),
        )

    def square(self):
        """Matrices of the shape of `a` that are far from singular."""
        if len(self.s) < 2 or not 0 < self.s[-1] == self.s[-2] < 6 or "16" in self.own:
            raise Unsuited
        return f"({self.a}.tanh() + 6 * xp.eye({self.s[-1]}))"

    def spare(self):
        return f"data({self.seed()}, (3,), {self.own!r})"

    def scalar(self):
        return self.real(())

    def number(self):
        return self.one(2, 3, 1, 0, 0.5, -1.5, "(n + 1)", "(n - 0.5)")

    def fill(self):
        numbers = {"b": (True, False), "i": (0, 3, "n")}
        return self.one(*numbers.get(_category(self.own), (0, -1.5, 2, "n / 2")))

    def position(self, size):
        """An index, which may move between calls, and is now and then out of range."""
        fixed = self.random.randint(-size, size - (size and self.random.random() < 0.95))
        return self.one(fixed, fixed, "n", "-1 - n") if size > 1 else fixed

    def _slice(self, size):
        if self.random.random() < 0.3:
            return ":"
        if size > 2 and self.random.random() < 0.15:
            return f"n : n + {size - 1}"
        low, high = (
            self.random.randint(0, size // 3 + (size == 2)),
            size - self.one(0, 0, 1, size // 3),
        )
        step = self.one("", "", "", ":2", ":2", ":3", *[":4", ":8"] * (size > 8))
        if self.writer.xp is np and self.flag():
            return f"{high}:{low - 1 if low else ''}:{self.one(-1, -1, -2)}"
        return f"{low or ''}:{self.one(high, high - size or '')}{step}"

    def key(self):
        """A basic index."""
        count = self.random.randint(min(1, len(self.s)), len(self.s))
        leading = self.flag()
        sizes = self.s[:count] if leading else self.s[len(self.s) - count :]
        items = [
            str(self.position(size)) if self.random.random() < 0.2 else self._slice(size)
            for size in sizes
        ]
        if self.random.random() < 0.15:
            items.insert(self.random.randint(0, count), "None")
        return ", ".join([*items, "..."] if leading else ["...", *items])

    def picks(self, once=False):
        """An advanced index. With `once`, it picks no element twice."""
        first = self.d % len(self.s)
        count = min(self.k, self.s[first]) if once else self.k
        items = []
        for dim, size in enumerate(self.s):
            if dim == first and once:
                items.append(self.distinct((count,), size, 0))
            elif dim == first or self.random.random() < 0.3:
                shape = (count,) if once else self.one((count,), (count,), (2, 1), (1,))
                items.append(self.one(self.index(shape, size), self.between(shape, -size, size)))
            else:
                items.append(self.one(self._slice(size), ":", str(self.position(size))))
        return ", ".join(items)

    def shape_of(self, key):
        self.writer.realise(key)
        try:
            return tuple(eval(f"{self.a}[{key}]", self.writer.reference.scopes[0]).shape)
        except (IndexError, RuntimeError, NameError):
            raise Unsuited from None

    def between(self, shape, low, high):
        if low == high:
            raise Unsuited  # PyTorch seldom checks an index into an empty dimension.
        return f"between({self.seed()}, {shape}, {low}, {high})"

    def distinct(self, shape, size=None, dim=None):
        if size is None:
            size, dim = self.s[self.d], self.d % len(self.s)
        return f"distinct({self.seed()}, {shape}, {size}, {dim})"

    def index(self, shape, size):
        """Indices from the host, or computed ones, whose range has to be tracked or read."""
        if self.flag() or not self.size:  # PyTorch checks an index of nothing only in some ops.
            return self.between(shape, 0, size)
        x = self.tensor(shape, "int64")
        return self.one(f"{x} % {size}", f"{x}.clamp(0, {size - 1})", f"{x} % {size}", f"{x}.abs()")

    def window(self):
        return f"{self.one(1, 1, 2)}, {self.one(0, 1)}"

    def reduction(self):
        # PyTorch gives a share of the gradient to a tied element that it was told to exclude.
        return self.one("'amax'", "'amin'", "'sum'", "'sum', include_self=False")

    def loss(self):
        options = ["reduction='none'", "reduction='sum'", "ignore_index=0", "label_smoothing=0.25"]
        return ", ".join(self.random.sample(options[self.one(0, 1) :: 2], 1))

    def attended(self):
        self.shaped(2, 3, 4)
        batch, (rows, width) = self.s[:-2], self.s[-2:]
        keys = self.one(self.k, min(rows, 300))
        option = self.one("", "is_causal=True", "scale=0.5", self.like(rows, keys))
        return f"{self.like(*batch, keys, width)}, {self.like(*batch, keys, width)}, {option}"


class Writer:
    def __init__(self, seed, variants, tally):
        self.random, self.tally = random.Random(seed), tally
        self.xp = np if self.random.random() < NUMPY_SHARE else torch
        self.reference = Reference(self.xp, variants, checks_changes=self.chance(0.5))
        self.tensors, self.planned, self.count = {}, {}, 0
        self.dtypes = _NUMPY_DTYPES if self.xp is np else _TORCH_DTYPES
        self.usual = self.dtype()
        self.gradients = self.xp is torch and self.usual in EPS and self.chance(0.6)
        self.special = not self.gradients and self.chance(0.15)
        self.mixed = self.chance(0.15)
        [self.least] = self.random.choices(list(SIZES), SIZES.values())

    def chance(self, share):
        return self.random.random() < share

    def seed(self):
        return self.random.randrange(1000)

    def dtype(self):
        return self.random.choices(list(self.dtypes), self.dtypes.values())[0]

    def name(self):
        self.count += 1
        return f"v{self.count - 1}"

    def shape(self):
        rank = self.random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5])
        shape = self.random.choices(range(8), [0.4, 4, 6, 6, 5, 2, 1, 1], k=rank)
        if self.chance(0.1):  # A row that is long enough for SIMD loops.
            shape = [*shape[:1], self.random.randint(8, 70)]
        if self.chance(0.01):  # More dimensions than most of MLX's primitives take.
            shape = self.random.choices((1, 1, 2), k=self.random.randint(8, 11))
        if self.least:
            shape = [size or 1 for size in shape[:4]] or [1]
            while math.prod(shape) < self.least:
                dim = self.random.randrange(len(shape))
                shape[dim] = shape[dim] * 2 + self.random.choice([0, 0, 0, 1])
        return tuple(shape)

    def tensor(self, shape, dtype=None):
        """The name of a tensor: one that is there, or a plan for a new one."""
        fitting = [
            name
            for name, (own, kind) in self.tensors.items()
            if own == shape and dtype in (None, kind)
        ]
        if fitting and self.chance(0.7):
            return self.random.choice(fitting)
        name = self.name()
        self.planned[name] = shape, dtype or (self.usual if self.chance(0.5) else self.dtype())
        return name

    def _create(self, name, shape, dtype):
        """A leaf, or an awkward view of one."""
        if math.prod(shape) > max(8 * self.least, 4096) and self.tensors:
            raise Unsuited
        stored, view = list(shape), ""
        if shape and self.chance(0.35):
            dim = self.random.randrange(len(shape))
            view = self.random.choice(["step", "swap", "expand" if self.xp is torch else "flip"])
            if view == "swap":
                stored[dim], stored[-1] = stored[-1], stored[dim]
                view = f".swapaxes({dim}, -1)"
            elif view == "expand":
                stored[dim], view = 1, f".expand({shape})"
            else:
                step = 2 if self.least > 1 << 13 else self.random.choice([2, 2, 3, 4, 8])
                stored[dim] = step * shape[dim] + 1
                view = f"[{':, ' * dim}{f'1::{step}' if view == 'step' else f'-2::-{step}'}]"
        options = ", away=True" * (self.mixed and self.chance(0.4))
        options += ", special=True" * (self.special and self.chance(0.5))
        code = f"data({self.seed()}, {tuple(stored)}, {dtype!r}{options})"
        if self.gradients and dtype in EPS and (not self.tensors or self.chance(0.5)):
            code += ".requires_grad_()"
        base = self.name() if view else name
        self.add(f"{base} = {code}", "exact")
        if view:
            self.add(f"{name} = {base}{view}", "view")

    def realise(self, code):
        for name in NAME.findall(code):
            if name in self.planned:
                self._create(name, *self.planned.pop(name))

    def add(self, code, kind):
        line = Line(code, kind)
        self.reference.add(line)
        x = self.reference.scopes[0].get(line.made)
        if x is None or any(names[line.made].shape != x.shape for names in self.reference.scopes):
            return
        if math.prod(x.shape) <= max(4 * self.least, 1024) or not self.tensors:
            self.tensors[line.made] = tuple(x.shape), dtype_of(x)

    def _recent(self, names):
        return names[-1 - int(self.random.random() ** 2 * len(names))]

    def _tracked(self):
        names = self.reference.scopes[0]
        return [name for name in self.tensors if names[name].requires_grad]

    def step(self):
        draw = Draw(self, self._recent(list(self.tensors)))
        weights, groups = _TABLES[self.xp][_category(draw.own)]
        [(kind, codes)] = self.random.choices(groups, weights)
        if not codes or (kind == "jumps" and not self.reference.is_exact(draw.a)):
            raise Unsuited
        try:
            code = eval(self.random.choice(codes), {"one": draw.one}, draw)
        except (IndexError, ZeroDivisionError):  # The tensor has too few dimensions.
            raise Unsuited from None
        if self.gradients and "as_strided" in code:  # Outside its base, it has no gradient.
            raise Unsuited
        self.realise(code)
        if self.xp is np:
            code = code if _WRITES.search(code) else f"{self.name()} = {code}"
        elif _WRITES.search(code):
            code = self._write(code, draw.a)
        else:
            computes = kind not in ("view", "layout")
            if computes and self.chance(0.1):
                code = NAME.sub(lambda name: f"backwards({name[0]})", code)
            quiet = computes and self.gradients and self.chance(0.04)
            code = f"{'with xp.no_grad(): ' * quiet}{self.name()} = {code}"
        self.add(code, kind)

    def _write(self, code, target):
        at = code.rindex(target) if "out=" in code else code.index(target)

        def source(name):
            shares = name.start() != at and self.reference.are_aliases(name[0], target)
            return f"overlapping({name[0]})" if shares else name[0]

        code = NAME.sub(source, code)
        x = self.reference.scopes[0][target]
        of_leaf = x.requires_grad and (x if x._base is None else x._base).is_leaf
        quiet = self.gradients and self.chance(0.9 if of_leaf or "out=" in code else 0.03)
        return "with xp.no_grad(): " * quiet + code

    def differentiate(self, last=False):
        if not (tracked := self._tracked()):
            return
        outputs = list(dict.fromkeys(self._recent(tracked) for _ in range(3 if last else 1)))
        seeds = ", ".join(
            "data({}, {}, {!r})".format(self.seed(), *self.tensors[name]) for name in outputs
        )
        roots = f"[{', '.join(outputs)}]"
        # PyTorch's third derivatives are not all right, so one graph of a gradient is the most.
        if (
            last
            or self.chance(0.3)
            or any("create_graph" in line.code for line in self.reference.lines)
        ):
            keep = ", retain_graph=True" * (not last)
            self.add(f"xp.autograd.backward({roots}, [{seeds}]{keep})", "backward")
        else:
            x = self.random.choice(tracked[: tracked.index(outputs[0]) + 1][:3])
            found = f"xp.autograd.grad({roots}, {x}, [{seeds}], create_graph=True)[0]"
            self.add(f"{self.name()} = {found} + {x}", "backward")

    def optimize(self):
        names = self.reference.scopes[0]
        leaves = [x for x in self._tracked() if names[x]._base is None and names[x].is_leaf]
        leaves = {id(names[x]): x for x in leaves}.values()
        if leaves := [x for x in leaves if self.tensors[x][1] in ("float32", "float64")]:
            self.add(
                f"step([{', '.join(leaves)}], {self.random.choice(templates.OPTIMIZERS)})", "step"
            )

    def forget(self):
        """Let a tensor die, so that its memory can be reused and a graph need not keep it."""
        name = self.random.choice(list(self.tensors))
        if len(self.tensors) > 2 and not (self.gradients and name in self._tracked()[:2]):
            self.add(f"del {name}", "view")
            del self.tensors[name]

    def _attempt(self, action, *args):
        try:
            action(*args)
        except Unsuited:
            pass
        except Unfit as reason:
            self.tally[f"lines left out: {reason}"] += 1

    def write(self):
        self._create(self.name(), self.shape(), self.usual)
        for _ in range(self.random.randint(3, 6 if self.least > 1 << 13 else 14)):
            if self.gradients and self.chance(0.1):
                self._attempt(self.differentiate)
            else:
                self._attempt(self.forget if self.chance(0.05) else self.step)
        if self.gradients:
            self._attempt(self.differentiate, True)
            if self.chance(0.15):
                self._attempt(self.optimize)
        return self.reference


def generate(seed, variants=1, tally=None):
    """The program of `seed`, as a `Reference` that has run it for `variants` values of `n`."""
    return Writer(seed, variants, Counter() if tally is None else tally).write()
