"""Matrix and vector products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.devices import Place
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.forms import inplace, numpy_keywords, operator, reflected
from mpsarray.core.layout import expanded
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.promotion import OperandError, as_operand, check_kind
from mpsarray.core.shapes import as_dim, broadcast, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.creation import ZeroIfEmpty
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


def _infer_matmul(name: str, a: Spec, b: Spec) -> Result:
    shape = _product_shape(name, a.shape, b.shape)
    check_same_dtype(name, a.dtype, b.dtype)
    check_kind(name, a.dtype, "uifc")
    check_factors_fit(name, a.shape, b.shape, a.place)
    return Result(shape, a.dtype)


def adjoint(matrix: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions. A view, if it is real."""
    return conj_of(matrix).transpose(-2, -1)


def _rows(tensor: Tensor) -> Tensor:
    """A batch of matrices as one tall matrix."""
    shape = tensor._layout.shape
    return tensor if len(shape) == 2 else tensor.reshape(math.prod(shape[:-1]), shape[-1])


def _matmul_like(a: Tensor, b: Tensor, like: Spec) -> Tensor:
    """A product that is transposed in memory if `like` is, so that `weight.T` has a dense grad."""
    if abs(like.strides[-2]) < abs(like.strides[-1]):
        return apply(MATMUL, b.mT, a.mT).mT
    return apply(MATMUL, a, b)


def _left_gradient(g: Tensor, b: Tensor, a_spec: Spec, b_spec: Spec) -> Tensor:
    if b_spec.ndim == 1:
        return g.unsqueeze(-1) * conj_of(b)
    if a_spec.ndim == 1:
        return apply(MATMUL, conj_of(b), g.unsqueeze(-1)).squeeze(-1)
    if b_spec.ndim == 2 < a_spec.ndim:
        return apply(MATMUL, g, adjoint(b))
    if a_spec.ndim == 2 < b_spec.ndim:
        return _matmul_like(_rows(g.mT).mT, _rows(adjoint(b)), a_spec)
    return _matmul_like(g, adjoint(b), a_spec)


def _right_gradient(g: Tensor, a: Tensor, a_spec: Spec, b_spec: Spec) -> Tensor:
    if a_spec.ndim == 1:
        return g * conj_of(a) if b_spec.ndim == 1 else conj_of(a).unsqueeze(-1) * g.unsqueeze(-2)
    if b_spec.ndim == 1:
        return apply(MATMUL, g.reshape(g.numel()), _rows(conj_of(a)))
    if b_spec.ndim == 2:
        a, g = _rows(a), _rows(g)
    return _matmul_like(adjoint(a), g, b_spec)


class _Matmul(ZeroIfEmpty):
    def bind(self, plan: Plan) -> None:
        # MLX has no products of integers.
        ZeroIfEmpty.bind(self if plan.spec.dtype.category > 1 else self.without(self.kernel), plan)
        plan.is_exact = plan.backend is plan.place.backend


MATMUL = _Matmul("matmul", "a b", _infer_matmul, vjp=(_left_gradient, _right_gradient))


def product(name: str, a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a @ b`, checked and recorded under the op's `name`."""
    return apply(MATMUL.named(name), a, b, out=out)


def _widen(name: str, out_dtype: DType | None, *operands: Tensor) -> tuple[Tensor, ...]:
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
    return apply(MATMUL, input, other, out=out)


@lowers
def _at(left: Any, right: Any) -> Tensor:
    """The operator `@`, which also takes NumPy's arrays."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        left, right = as_operand("matmul", left), as_operand("matmul", right)
        if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
            raise OperandError("matmul: expected a Tensor, got a number")
    return apply(MATMUL, left, right)


@lowers
def mm(
    input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The product of two matrices."""
    return apply(MATMUL.named("mm"), *_widen("mm", out_dtype, input, mat2), out=out)


@lowers
def bmm(
    input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The products of two equally long batches of matrices."""
    return apply(MATMUL.named("bmm"), *_widen("bmm", out_dtype, input, mat2), out=out)


@lowers
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    return product("mv", input, vec, out)


@widens
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors, with neither conjugated."""
    return product("dot", input, tensor, out)


@widens
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors, with the first conjugated."""
    return product("vdot", conj_of(expect("vdot", input)), other, out)


def _infer_addmm(name: str, input: Spec, a: Spec, b: Spec, beta: Scalar, alpha: Scalar) -> Result:
    result = _infer_matmul(name, a, b)
    check_same_dtype(name, input.dtype, a.dtype)
    expanded(name, input.layout, _product_shape(name, a.shape, b.shape))
    return result


def _scale(g: Tensor, factor: Scalar) -> Tensor:
    return g if factor == 1 else g * factor.conjugate()


ADDMM = Op(
    "addmm",
    "input a b beta~ alpha~",
    _infer_addmm,
    vjp=(
        lambda g, beta: _scale(g, beta),
        lambda g, b, alpha, a_spec, b_spec: _scale(_left_gradient(g, b, a_spec, b_spec), alpha),
        lambda g, a, alpha, a_spec, b_spec: _scale(_right_gradient(g, a, a_spec, b_spec), alpha),
    ),
)


def _addmm(name: str, operands: Sequence[Tensor], beta: Any, alpha: Any, out: Any) -> Tensor:
    """`beta * input + alpha * (a @ b)`, rounded once. With `beta` 0, `input` is not read."""
    if not (type(beta) is type(alpha) is int and beta == alpha == 1):
        wide = dtypes.widened(expect(name, operands[1]).dtype)
        beta, alpha = (
            dtypes.fitted(name, as_number(name, "a factor", n), wide) for n in (beta, alpha)
        )
    return apply(ADDMM.named(name), *operands, beta, alpha, out=out)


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
    return _addmm("addmm", _widen("addmm", out_dtype, input, mat1, mat2), beta, alpha, out)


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
    return _addmm("baddbmm", _widen("baddbmm", out_dtype, input, batch1, batch2), beta, alpha, out)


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
    return _addmm("addmv", (input, mat, vec), beta, alpha, out)


def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    shapes = expect("outer", input)._layout.shape, expect("outer", vec2)._layout.shape
    if len(shapes[0]) != 1 or len(shapes[1]) != 1:
        raise RuntimeError(f"outer: expected two vectors, got shapes {shapes[0]} and {shapes[1]}")
    return deliver("outer", input.unsqueeze(1) * vec2, out)


def _infer_cross(name: str, a: Spec, b: Spec, dim: int | None) -> Result:
    axis = (*a.shape, 3).index(3) if dim is None else as_dim(name, dim, a.ndim)
    if a.ndim != b.ndim or not a.shape[axis : axis + 1] == b.shape[axis : axis + 1] == (3,):
        raise RuntimeError(
            f"cross: expected shapes of one rank with size 3 along dim={dim}, "
            f"got {a.shape} and {b.shape}"
        )
    shape = broadcast(name, a.shape, b.shape)
    check_same_dtype(name, a.dtype, b.dtype)
    check_kind(name, a.dtype, "uifc")
    return Result(shape, a.dtype, dim=axis)


CROSS: Op = Op(
    "cross",
    "a b",
    _infer_cross,
    vjp=(
        lambda g, b, dim: apply(CROSS, conj_of(b), g, dim),
        lambda g, a, dim: apply(CROSS, g, conj_of(a), dim),
    ),
)


@numpy_keywords
@widens
def cross(
    input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The cross product along `dim`, which by default is the first dimension of size 3."""
    return apply(CROSS, input, other, dim, out=out)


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
