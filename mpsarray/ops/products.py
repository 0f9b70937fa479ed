"""Matrix and vector products."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core import dtypes, graph
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.copies import filled
from mpsarray.core.devices import Place
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.forms import inplace, numpy_keywords, operator, reflected
from mpsarray.core.graph import Edge, track
from mpsarray.core.layout import expanded
from mpsarray.core.promotion import OperandError, as_operand, check_kind
from mpsarray.core.shapes import as_dim, broadcast, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, read, wrap
from mpsarray.core.writes import deliver
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.rules import as_number

__all__ = [
    "addmm",
    "addmv",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "matmul",
    "mm",
    "mv",
    "outer",
    "vdot",
]

_RANKS = {
    **dict.fromkeys(("dot", "vdot"), (1, 1)),
    **dict.fromkeys(("mv", "addmv"), (2, 1)),
    **dict.fromkeys(("mm", "addmm"), (2, 2)),
    **dict.fromkeys(("bmm", "baddbmm"), (3, 3)),
}
"""The ranks of the factors, for the products that do not broadcast."""


def check_same_dtype(name: str, first: DType, second: DType) -> None:
    """Refuse operands of two dtypes: a silent promotion would hide a slow or imprecise model."""
    if first is not second:
        raise RuntimeError(
            f"{name}: expected operands of the same dtype, got {first} and {second}. "
            "Convert one with .to()."
        )


def _product_shape(name: str, left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise RuntimeError(f"{name}: cannot multiply 0-d tensors, got shapes {left} and {right}")
    ranks = _RANKS.get(name)
    if ranks and (ranks != (len(left), len(right)) or left[:-2] != right[:-2]):
        raise RuntimeError(
            f"{name}: expected a {ranks[0]}-d and a {ranks[1]}-d tensor"
            f"{' of one batch size' * (ranks[0] > 2)}, got shapes {left} and {right}"
        )
    rows, *columns = right[-2:]
    if left[-1] != rows:
        hint = " Did you mean `a @ b.mT`?" * (left[-1] == right[-1])
        raise RuntimeError(
            f"{name}: shapes {left} and {right} cannot be multiplied: "
            f"{left[-1]} columns meet {rows} rows.{hint}"
        )
    return check_shape(name, (*broadcast(name, left[:-2], right[:-2]), *left[-2:-1], *columns))


def check_factors_fit(name: str, left: Shape, right: Shape, where: Place) -> None:
    """Refuse expanded factors that BLAS would need laid out: each matrix, or a batch of rows."""
    check_fits(name, left if len(right) <= 2 else left[-2:], where)
    check_fits(name, right[-2:], where)


@lru_cache(maxsize=4096)
def _plan(name: str, left: Shape, right: Shape, first: Place, second: Place) -> tuple[Layout, bool]:
    """A checked product's layout, and whether the operands' own backend can take them."""
    shape = _product_shape(name, left, right)
    check_same_dtype(name, first.dtype, second.dtype)
    check_kind(name, first.dtype, "uifc")
    check_fits(name, shape, first)
    check_factors_fit(name, left, right, first)
    shallow = max(len(left), len(right)) <= first.backend.max_rank
    return dense(shape), first is second and shallow and 0 not in left and 0 not in right


@lru_cache(maxsize=4096)
def _swapped(layout: Layout) -> Layout:
    shape, strides, offset = layout
    return Layout(shape[:-2] + shape[:-3:-1], strides[:-2] + strides[:-3:-1], offset)


def adjoint(matrix: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions. A view, if it is real."""
    return graph.view("transpose", conj(matrix), _swapped)


def _rows(tensor: Tensor) -> Tensor:
    """A batch of matrices as one tall matrix."""
    shape = tensor._layout.shape
    return tensor if len(shape) == 2 else tensor.reshape(math.prod(shape[:-1]), shape[-1])


def _times(left: Tensor, right: Tensor, like: Layout) -> Tensor:
    """A product that is transposed in memory if `like` is, so that `weight.T` has a dense grad."""
    if abs(like.strides[-2]) < abs(like.strides[-1]):
        return product("matmul", right.mT, left.mT).mT
    return product("matmul", left, right)


def _left_gradient(g: Tensor, right: Tensor, left: Layout) -> Tensor:
    if len(right._layout.shape) == 1:
        return g.unsqueeze(-1) * conj(right)
    if len(left.shape) == 1:
        return product("matmul", conj(right), g.unsqueeze(-1)).squeeze(-1)
    if len(right._layout.shape) == 2 < len(left.shape):
        return product("matmul", g, adjoint(right))
    if len(left.shape) == 2 < len(right._layout.shape):
        return _times(_rows(g.mT).mT, _rows(adjoint(right)), left)
    return _times(g, adjoint(right), left)


def _right_gradient(g: Tensor, left: Tensor, right: Layout) -> Tensor:
    if len(left._layout.shape) == 1:
        if len(right.shape) == 1:
            return g * conj(left)
        return conj(left).unsqueeze(-1) * g.unsqueeze(-2)
    if len(right.shape) == 1:
        return product("matmul", g.reshape(g.numel()), _rows(conj(left)))
    if len(right.shape) == 2:
        left, g = _rows(left), _rows(g)
    return _times(adjoint(left), g, right)


def _scaled(tensor: Tensor, factor: Scalar) -> Tensor:
    return tensor if factor == 1 else tensor * factor


def _edges(left: Tensor, right: Tensor, alpha: Scalar = 1) -> tuple[Edge, Edge]:
    first, second, factor = left._layout, right._layout, alpha.conjugate()
    return (
        (left, lambda g, b: _scaled(_left_gradient(g, b, first), factor), right),
        (right, lambda g, a: _scaled(_right_gradient(g, a, second), factor), left),
    )


def product(name: str, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, checked and recorded under the op's `name`."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        left, right = expect(name, left), expect(name, right)
    first, second = left._storage, right._storage
    where = first.place
    layout, direct = _plan(name, left._layout.shape, right._layout.shape, where, second.place)
    array, backend = NotImplemented, where.backend
    if direct:
        array = backend.run("matmul", read(left, backend), read(right, backend))
    if array is not NotImplemented:
        result = wrap(array, where, layout)
    elif 0 in left._layout.shape or 0 in right._layout.shape:
        result = filled(name, layout.shape, 0, where.dtype, device_of((left, right)))
    else:
        result = call("matmul", left, right, dtype=where.dtype)
    if first.tracked or second.tracked:
        track(name, result, *_edges(left, right))
    return result


def _widened(name: str, out_dtype: DType | None, *operands: Tensor) -> tuple[Tensor, ...]:
    """Half operands in float32, if `out_dtype` asks for the unrounded result."""
    if out_dtype is None:
        return operands
    own = expect(name, operands[-2]).dtype
    check_same_dtype(name, own, expect(name, operands[-1]).dtype)
    if dtypes.as_dtype(name, out_dtype) not in (own, dtypes.widened(own)):
        raise RuntimeError(f"{name}: a product of {own} cannot have out_dtype {out_dtype}")
    return tuple([t.to(out_dtype) if expect(name, t).dtype is own else t for t in operands])


@lowers
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and either side may be a vector.

    >>> (mp.tensor([[1, 2], [3, 4]]) @ mp.tensor([1, 1])).tolist()
    [3, 7]
    """
    result = product("matmul", input, other)
    return result if out is None else deliver("matmul", result, out)


@lowers
def _at(left: Any, right: Any) -> Tensor:
    """The operator `@`, which also takes NumPy's arrays."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        left, right = as_operand("matmul", left), as_operand("matmul", right)
        if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
            raise OperandError("matmul: expected a Tensor, got a number")
    return product("matmul", left, right)


@lowers
def mm(
    input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The product of two matrices."""
    return deliver("mm", product("mm", *_widened("mm", out_dtype, input, mat2)), out)


@lowers
def bmm(
    input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The products of two equally long batches of matrices."""
    return deliver("bmm", product("bmm", *_widened("bmm", out_dtype, input, mat2)), out)


@lowers
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    return deliver("mv", product("mv", input, vec), out)


@widens
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors, with neither conjugated."""
    return deliver("dot", product("dot", input, tensor), out)


@widens
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors, with the first conjugated."""
    return deliver("vdot", product("vdot", conj(expect("vdot", input)), other), out)


def _added(name: str, term: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Tensor:
    """`beta * term + alpha * (left @ right)`, rounded once. With `beta` 0, `term` is not read."""
    first, second = expect(name, left)._storage.place, expect(name, right)._storage.place
    layout, direct = _plan(name, left._layout.shape, right._layout.shape, first, second)
    third, dtype, backend = expect(name, term)._storage.place, first.dtype, first.backend
    check_same_dtype(name, third.dtype, dtype)
    if term._layout.shape != layout.shape[-1:]:
        expanded(name, term._layout, layout.shape)
    if not (type(beta) is type(alpha) is int and beta == alpha == 1):
        wide = dtypes.widened(dtype)
        beta, alpha = (
            dtypes.fitted(name, as_number(name, "a factor", n), wide) for n in (beta, alpha)
        )
    if beta == 0:
        shape, zero = term._layout.shape, filled(name, (), 0, dtype, third.device)
        term = track(name, zero, (term, lambda g: g.new_zeros(shape)))
    if 0 in left._layout.shape or 0 in right._layout.shape:
        return product(name, left, right) + _scaled(term, beta)
    array = NotImplemented
    if direct and third is first:
        arrays = read(term, backend), read(left, backend), read(right, backend)
        array = backend.run("addmm", *arrays, beta, alpha)
    if array is NotImplemented:
        result = call("addmm", term, left, right, beta, alpha, dtype=dtype)
    else:
        result = wrap(array, first, layout)
    if term._storage.tracked or left._storage.tracked or right._storage.tracked:
        passed = term, lambda g: _scaled(g, beta.conjugate())
        track(name, result, passed, *_edges(left, right, alpha))
    return result


@lowers
def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: DType | None = None,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, NaN in `input` is ignored."""
    input, mat1, mat2 = _widened("addmm", out_dtype, input, mat1, mat2)
    return deliver("addmm", _added("addmm", input, mat1, mat2, beta, alpha), out)


@lowers
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: DType | None = None,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`addmm`, for batches of matrices."""
    input, batch1, batch2 = _widened("baddbmm", out_dtype, input, batch1, batch2)
    return deliver("baddbmm", _added("baddbmm", input, batch1, batch2, beta, alpha), out)


@lowers
def addmv(
    input: Tensor,
    mat: Tensor,
    vec: Tensor,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`addmm`, for a matrix and a vector."""
    return deliver("addmv", _added("addmv", input, mat, vec, beta, alpha), out)


def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    shapes = expect("outer", input)._layout.shape, expect("outer", vec2)._layout.shape
    if len(shapes[0]) != 1 or len(shapes[1]) != 1:
        raise RuntimeError(f"outer: expected two vectors, got shapes {shapes[0]} and {shapes[1]}")
    return deliver("outer", input.unsqueeze(1) * vec2, out)


@numpy_keywords
@widens
def cross(
    input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The cross product along `dim`, which by default is the first dimension of size 3."""
    left, right = expect("cross", input)._layout.shape, expect("cross", other)._layout.shape
    axis = (*left, 3).index(3) if dim is None else as_dim("cross", dim, len(left))
    if len(left) != len(right) or not left[axis : axis + 1] == right[axis : axis + 1] == (3,):
        raise RuntimeError(
            f"cross: expected shapes of one rank with size 3 along dim={dim}, "
            f"got {left} and {right}"
        )
    check_fits("cross", broadcast("cross", left, right), input._storage.place)
    dtype = input.dtype
    check_same_dtype("cross", dtype, other.dtype)
    check_kind("cross", dtype, "uifc")
    a, b = input.to(dtypes.widened(dtype)), other.to(dtypes.widened(dtype))
    result = track(
        "cross",
        call("cross", a, b, axis, dtype=dtype),
        (a, lambda g, b: cross(conj(b), g.to(b.dtype), axis), b),
        (b, lambda g, a: cross(g.to(a.dtype), conj(a), axis), a),
    )
    return deliver("cross", result, out)


class Methods:
    addmm, addmm_ = addmm, inplace(addmm)
    addmv, addmv_ = addmv, inplace(addmv)
    baddbmm, baddbmm_ = baddbmm, inplace(baddbmm)
    bmm = bmm
    cross = cross
    dot = dot
    matmul = matmul
    mm = mm
    mv = mv
    outer = outer
    vdot = vdot

    # As in PyTorch, `a @= b` binds `a` to a new tensor, whose shape may differ.
    __matmul__ = __imatmul__ = operator(_at)
    __rmatmul__ = reflected(_at)
