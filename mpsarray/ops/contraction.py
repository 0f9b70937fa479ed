"""Contractions over named or listed dimensions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from itertools import combinations
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from mpsarray.backends.strided import Shape
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.graph import untie
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dims, as_int, check_shape
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops import views
from mpsarray.ops.arithmetic import mul
from mpsarray.ops.products import check_same_dtype, product

__all__ = ["einsum", "inner", "kron", "tensordot"]

_LETTERS = ascii_uppercase + ascii_lowercase
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
Labels = tuple[int, ...]
"""A name for each dimension. Those under an ellipsis are negative, counted from its end."""


_Step = tuple[Callable[..., Tensor], int, int | None, tuple[Any, ...]]
"""An op, the operand that it replaces, any second operand, and its other arguments."""


class _Term(NamedTuple):
    """What an operand will be once the steps so far have run."""

    slot: int
    labels: Labels
    shape: Shape


def _sum(tensor: Tensor, dims: Shape) -> Tensor:
    return tensor.sum(dims, dtype=tensor.dtype)


def _sizes(name: str, inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[int, int]:
    """The size of each label, to which a size of 1 in another term broadcasts."""
    sizes: dict[int, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own: dict[int, int] = {}
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or 1 != known != size != 1:
                raise RuntimeError(
                    f"{name}: in shapes {' and '.join(map(str, shapes))}, a dimension of size "
                    f"{size} has to match one of size {known if own[label] == size else own[label]}"
                )
            sizes[label] = known if size == 1 else size
    return sizes


class _Planner:
    """Works out the steps of a contraction from shapes alone."""

    def __init__(self, name: str, sizes: dict[int, int]) -> None:
        self.name, self.sizes = name, sizes
        self.steps: list[_Step] = []

    def _then(self, term: _Term, labels: Sequence[int], op: Any, *args: Any) -> _Term:
        """Add a step that leaves `labels` of `term`."""
        self.steps.append((op, term.slot, None, args))
        own = dict(zip(term.labels, term.shape, strict=True))
        return _Term(term.slot, tuple(labels), tuple([own[label] for label in labels]))

    def reshape(self, slot: int, own: Shape, shape: Shape) -> None:
        if own != shape:
            self.steps.append((views.reshape, slot, None, (shape,)))

    def arrange(self, term: _Term, labels: Sequence[int], shape: Shape) -> None:
        """Put the dimensions in the order of `labels`, then in `shape`."""
        present = [label for label in labels if label in term.labels]
        if tuple(present) != term.labels:
            term = self._then(term, present, views.permute, tuple(map(term.labels.index, present)))
        self.reshape(term.slot, term.shape, shape)

    def sum_except(self, term: _Term, labels: Collection[int]) -> _Term:
        """The sum over every other label."""
        dims = tuple([dim for dim, label in enumerate(term.labels) if label not in labels])
        kept = [label for label in term.labels if label in labels]
        return self._then(term, kept, _sum, dims) if dims else term

    def simplify(self, term: _Term) -> _Term:
        """With a diagonal for each repeated label, and no dimension of size 1 to broadcast."""
        for label in term.labels:
            if term.labels.count(label) > 1:
                first = term.labels.index(label)
                second = term.labels.index(label, first + 1)
                rest = [x for dim, x in enumerate(term.labels) if dim not in (first, second)]
                term = self._then(term, [*rest, label], views.diagonal, 0, first, second)
        kept = [label for label, size in zip(term.labels, term.shape, strict=True) if size != 1]
        return self._then(term, kept, views.squeeze) if 1 in term.shape else term

    def contract(self, a: _Term, b: _Term, needed: set[int]) -> _Term:
        """The product of two terms, summed over the labels that are not `needed`."""
        a, b = (
            self.sum_except(a, needed.union(b.labels)),
            self.sum_except(b, needed.union(a.labels)),
        )
        batch = [label for label in a.labels if label in b.labels and label in needed]
        summed = [label for label in a.labels if label not in needed]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        m, k, n = [math.prod(self.shape_of(group)) for group in (rows, summed, columns)]
        front, labels = self.shape_of(batch), (*batch, *rows, *columns)
        self.arrange(a, batch + rows + summed, (*front, m, k))
        self.arrange(b, batch + summed + columns, (*front, k, n))
        self.steps.append((partial(product, self.name) if summed else mul, a.slot, b.slot, ()))
        self.reshape(a.slot, (*front, m, n), self.shape_of(labels))
        return _Term(a.slot, labels, self.shape_of(labels))

    def shape_of(self, labels: Sequence[int]) -> Shape:
        return tuple([self.sizes[label] for label in labels])


@lru_cache(maxsize=1024)
def _plan_steps(
    name: str, inputs: tuple[Labels, ...], shapes: tuple[Shape, ...], output: Labels
) -> list[_Step]:
    """The steps to a sum of products. Pairs go first whose product is smallest beside them."""
    planner = _Planner(name, _sizes(name, inputs, shapes))
    shape = check_shape(name, planner.shape_of(output))
    terms = list(map(planner.simplify, map(_Term, range(len(inputs)), inputs, shapes)))

    def needed(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*[term.labels for i, term in enumerate(terms) if i not in pair])

    def growth(pair: tuple[int, int]) -> int:
        a, b = terms[pair[0]], terms[pair[1]]
        kept = tuple(needed(pair).intersection(a.labels + b.labels))
        return math.prod(planner.shape_of(kept)) - math.prod(a.shape) - math.prod(b.shape)

    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=growth)
        terms[i] = planner.contract(terms[i], terms[j], needed((i, j)))
        del terms[j]
    planner.arrange(planner.sum_except(terms[0], output), output, shape)
    return planner.steps


def _run_steps(steps: list[_Step], operands: Sequence[Tensor]) -> Tensor:
    slots = dict(enumerate(operands))
    for op, slot, other, args in steps:
        slots[slot] = op(slots[slot], *args) if other is None else op(slots[slot], slots.pop(other))
    return slots[0]


def _labels(subscripts: str, spanned: int) -> Labels:
    """The labels of one term, whose ellipsis, if any, spans so many dimensions."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise RuntimeError(f"einsum: expected letters and at most one '...', got {subscripts!r}")
    before, dots, after = match.groups()
    return (*map(ord, before), *range(-spanned if dots else 0, 0), *map(ord, after))


@lru_cache(maxsize=1024)
def _parse(equation: str, shapes: tuple[Shape, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(shapes):
        raise RuntimeError(f"einsum: {equation!r} names {len(parts)} operands, got {len(shapes)}")
    inputs = []
    for part, shape in zip(parts, shapes, strict=True):
        inputs.append(_labels(part, len(shape) - len(part.replace("...", ""))))
        if len(inputs[-1]) != len(shape):
            raise RuntimeError(f"einsum: subscripts {part!r} do not fit shape {shape}")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        return tuple(inputs), tuple(sorted({x for x in used if x < 0 or used.count(x) == 1}))
    output = _labels(right, -min([0, *used]))
    if len(set(output) & set(used)) != len(output):
        raise RuntimeError(
            f"einsum: each output subscript of {equation!r} must occur once there, and in an input"
        )
    return tuple(inputs), output


def _to_subscripts(sublist: Any) -> str:
    """A list of ints and `...` as subscripts."""
    for item in sublist:
        if item is not ... and not 0 <= as_int("einsum", item) < len(_LETTERS):
            raise ValueError(f"einsum: subscript {item} is out of range [0, {len(_LETTERS)})")
    return "".join(["..." if item is ... else _LETTERS[item] for item in sublist])


def _has_plain_sum(inputs: Sequence[Labels], shapes: Sequence[Shape], output: Labels) -> bool:
    """Whether PyTorch would `sum` a term on its own, which turns integers into int64."""
    return any(
        label not in output and sum(label in labels for labels in inputs) == 1
        for label, size in _sizes("einsum", inputs, shapes).items()
        if size != 1 or len(inputs) == 1
    )


@lowers
def einsum(*args: Any) -> Tensor:
    """Einstein summation: multiply the operands, and sum over the subscripts not in the output.

    Args:
        args: An equation such as "bij,bjk->bik" and its operands, or each operand followed by a
            list of ints. "..." stands for dimensions that broadcast.

    >>> mp.einsum("ij,j->i", mp.tensor([[1, 2], [3, 4]]), mp.tensor([1, 10])).tolist()
    [21, 43]
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, operands = args[0], args[1:]
    if isinstance(equation, Tensor):
        equation = ",".join(map(_to_subscripts, args[1::2]))
        equation += f"->{_to_subscripts(args[-1])}" if len(args) % 2 else ""
        operands = args[:-1:2]
    elif not isinstance(equation, str):
        raise TypeError(f"einsum: expected an equation, got {type(equation).__name__}")
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    shapes = tuple([expect("einsum", t)._layout.shape for t in operands])
    inputs, output = _parse(equation, shapes)
    whole = operands[0].dtype.category < 2 and all(t.dtype.category < 2 for t in operands)
    if whole and _has_plain_sum(inputs, shapes, output):
        operands = tuple([tensor.long() for tensor in operands])
    result = _run_steps(_plan_steps("einsum", inputs, shapes, output), operands)
    if not any(result._storage is t._storage for t in operands):
        return untie(result)
    return result if set(inputs[0]) == set(output) else result.clone()  # A sum of one term.


def _tensordot(name: str, a: Tensor, b: Tensor, first: Labels, second: Labels) -> Tensor:
    """The sum of products over the dimensions `first` of `a` and `second` of `b`."""
    check_same_dtype(name, a.dtype, b.dtype)
    check_kind(name, a.dtype, "uifc")
    left = tuple(range(a.ndim))
    right = tuple([first[second.index(d)] if d in second else a.ndim + d for d in range(b.ndim)])
    output = tuple([label for label in left + right if label not in first])
    steps = _plan_steps(name, (left, right), (a._layout.shape, b._layout.shape), output)
    return _run_steps(steps, (a, b)).contiguous()


@widens
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Contract the last `dims` dimensions of `a` with the first of `b`, or two lists of them."""
    ranks = expect("tensordot", a).ndim, expect("tensordot", b).ndim
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, tuple | list):
        count = as_int("tensordot", dims)
        if not 0 <= count <= min(ranks):
            raise RuntimeError(f"tensordot: dims={count} is out of range [0, {min(ranks)}]")
        dims = range(-count, 0), range(count)
    lists = [as_dims("tensordot", given, rank) for given, rank in zip(dims, ranks, strict=False)]
    if len(dims) != 2 or not len(lists[0]) == len(lists[1]) <= min(ranks):
        raise RuntimeError(f"tensordot: dims={dims} do not pair up shapes {a.shape} and {b.shape}")
    return deliver("tensordot", _tensordot("tensordot", a, b, *lists), out)


def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sums of products over the last dimension of both. A 0-d operand just multiplies."""
    left, right = expect("inner", input)._layout.shape, expect("inner", other)._layout.shape
    if not left or not right:
        return deliver("inner", input * other, out)
    if left[-1] != right[-1]:
        raise RuntimeError(f"inner: the last sizes of shapes {left} and {right} differ")
    return deliver(
        "inner", _tensordot("inner", input, other, (len(left) - 1,), (len(right) - 1,)), out
    )


def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    left, right = expect("kron", input)._layout.shape, expect("kron", other)._layout.shape
    extra = len(left) - len(right)
    left, right = (1,) * -extra + left, (1,) * extra + right
    blocks = input.reshape([n for size in left for n in (size, 1)])
    block = other.reshape([n for size in right for n in (1, size)])
    shape = [m * n for m, n in zip(left, right, strict=True)]
    return deliver("kron", (blocks * block).reshape(shape), out)


class Methods:
    inner = inner
    kron = kron
