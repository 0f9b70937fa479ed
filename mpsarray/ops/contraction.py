"""Contractions over named or listed dimensions."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import combinations
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from mpsarray.backends.strided import Shape
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dims, as_int, check_shape
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.products import check_same_dtype, product

__all__ = ["einsum", "inner", "kron", "tensordot"]

_LETTERS = ascii_uppercase + ascii_lowercase
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
Labels = tuple[int, ...]
"""A name for each dimension. Those under an ellipsis are negative, counted from its end."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, labels: Sequence[int], shape: Sequence[int]) -> Tensor:
        """The tensor with its dimensions in the order of `labels`, then in `shape`."""
        tensor, order = self.tensor, [self.labels.index(x) for x in labels if x in self.labels]
        if order != sorted(order):
            tensor = tensor.permute(order)
        return tensor if tensor._layout.shape == tuple(shape) else tensor.reshape(shape)

    def keeping(self, labels: Collection[int]) -> _Term:
        """The sum over every other label."""
        dims = [dim for dim, label in enumerate(self.labels) if label not in labels]
        if not dims:
            return self
        kept = tuple([label for label in self.labels if label in labels])
        return _Term(self.tensor.sum(dims, dtype=self.tensor.dtype), kept)


def _simplified(term: _Term) -> _Term:
    """`term` with a diagonal for each repeated label, and no dimension of size 1 to broadcast."""
    tensor, labels = term.tensor, list(term.labels)
    for label in term.labels:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            tensor = tensor.diagonal(0, first, second)
            labels = [x for dim, x in enumerate(labels) if dim not in (first, second)] + [label]
    shape = tensor._layout.shape
    kept = tuple([label for label, size in zip(labels, shape, strict=True) if size != 1])
    return _Term(tensor.squeeze() if 1 in shape else tensor, kept)


def _paired(name: str, a: _Term, b: _Term, needed: set[int], sizes: dict[int, int]) -> _Term:
    """The product of two terms, summed over the labels that are not `needed`."""
    a, b = a.keeping(needed.union(b.labels)), b.keeping(needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    m, k, n = [math.prod([sizes[label] for label in group]) for group in (rows, summed, columns)]
    front, labels = [sizes[label] for label in batch], (*batch, *rows, *columns)
    left = a.arranged(batch + rows + summed, (*front, m, k))
    right = b.arranged(batch + summed + columns, (*front, k, n))
    result = product(name, left, right) if summed else left * right
    return _Term(result.reshape([sizes[label] for label in labels]), labels)


def _sizes(name: str, terms: Sequence[_Term]) -> dict[int, int]:
    """The size of each label, to which a size of 1 in another term broadcasts."""
    sizes: dict[int, int] = {}
    for tensor, labels in terms:
        own: dict[int, int] = {}
        for label, size in zip(labels, tensor._layout.shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or 1 != known != size != 1:
                shapes = " and ".join(str(term.tensor._layout.shape) for term in terms)
                raise RuntimeError(
                    f"{name}: in shapes {shapes}, a dimension of size {size} has to match one of "
                    f"size {known if own[label] == size else own[label]}"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _contracted(name: str, terms: list[_Term], output: Labels) -> Tensor:
    """The sum of products. Pairs go first whose product is smallest beside its factors."""
    sizes = _sizes(name, terms)
    shape = check_shape(name, tuple([sizes[label] for label in output]))
    terms = [_simplified(term) for term in terms]

    def needed(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*[term.labels for i, term in enumerate(terms) if i not in pair])

    def growth(pair: tuple[int, int]) -> int:
        a, b = terms[pair[0]], terms[pair[1]]
        kept = needed(pair).intersection(a.labels + b.labels)
        return math.prod([sizes[label] for label in kept]) - a.tensor.numel() - b.tensor.numel()

    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=growth) if terms[2:] else (0, 1)
        terms[i] = _paired(name, terms[i], terms[j], needed((i, j)), sizes)
        del terms[j]
    return terms[0].keeping(output).arranged(output, shape)


def _labels(subscripts: str, spanned: int) -> Labels:
    """The labels of one term, whose ellipsis, if any, spans so many dimensions."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise RuntimeError(f"einsum: expected letters and at most one '...', got {subscripts!r}")
    before, dots, after = match.groups()
    return (*map(ord, before), *range(-spanned if dots else 0, 0), *map(ord, after))


@lru_cache(maxsize=1024)
def _parsed(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels]:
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
        return inputs, tuple(sorted({x for x in used if x < 0 or used.count(x) == 1}))
    output = _labels(right, -min([0, *used]))
    if len(set(output) & set(used)) != len(output):
        raise RuntimeError(
            f"einsum: each output subscript of {equation!r} must occur once there, and in an input"
        )
    return inputs, output


def _spelled(sublist: Any) -> str:
    """A list of ints and `...` as subscripts."""
    for item in sublist:
        if item is not ... and not 0 <= as_int("einsum", item) < len(_LETTERS):
            raise ValueError(f"einsum: subscript {item} is out of range [0, {len(_LETTERS)})")
    return "".join(["..." if item is ... else _LETTERS[item] for item in sublist])


def _has_plain_sum(terms: list[_Term], output: Labels) -> bool:
    """Whether PyTorch would `sum` a term on its own, which turns integers into int64."""
    return any(
        label not in output and sum(label in term.labels for term in terms) == 1
        for label, size in _sizes("einsum", terms).items()
        if size != 1 or len(terms) == 1
    )


@lowers
def einsum(*args: Any) -> Tensor:
    """Einstein summation: an equation and its operands, or each operand with a list of ints.

    >>> mp.einsum("ij,j->i", mp.tensor([[1, 2], [3, 4]]), mp.tensor([1, 10])).tolist()
    [21, 43]
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, operands = args[0], args[1:]
    if isinstance(equation, Tensor):
        equation = ",".join(map(_spelled, args[1::2]))
        equation += f"->{_spelled(args[-1])}" if len(args) % 2 else ""
        operands = args[:-1:2]
    elif not isinstance(equation, str):
        raise TypeError(f"einsum: expected an equation, got {type(equation).__name__}")
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    inputs, output = _parsed(equation, tuple([expect("einsum", t)._layout.shape for t in operands]))
    terms = list(map(_Term, operands, inputs))
    if all(t.dtype.category < 2 for t in operands) and _has_plain_sum(terms, output):
        terms = [_Term(tensor.long(), labels) for tensor, labels in terms]
    return _contracted("einsum", terms, output)


def _dotted(name: str, a: Tensor, b: Tensor, first: Labels, second: Labels) -> Tensor:
    """The sum of products over the dimensions `first` of `a` and `second` of `b`."""
    check_same_dtype(name, a.dtype, b.dtype)
    check_kind(name, a.dtype, "uifc")
    left = tuple(range(a.ndim))
    right = tuple([first[second.index(d)] if d in second else a.ndim + d for d in range(b.ndim)])
    output = tuple([label for label in left + right if label not in first])
    return _contracted(name, [_Term(a, left), _Term(b, right)], output).contiguous()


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
    return deliver("tensordot", _dotted("tensordot", a, b, *lists), out)


def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sums of products over the last dimension of both. A 0-d operand just multiplies."""
    left, right = expect("inner", input)._layout.shape, expect("inner", other)._layout.shape
    if not left or not right:
        return deliver("inner", input * other, out)
    if left[-1] != right[-1]:
        raise RuntimeError(f"inner: the last sizes of shapes {left} and {right} differ")
    return deliver(
        "inner", _dotted("inner", input, other, (len(left) - 1,), (len(right) - 1,)), out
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
