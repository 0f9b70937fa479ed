"""Matrix and vector products, and distances between all pairs of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32, lowers, widens
from mpsarray.core.devices import Place
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.forms import inplace, numpy_keywords, operator, reflected
from mpsarray.core.layout import expand_layout
from mpsarray.core.op import Op, Opaque, Plan, Result, ZeroIfEmpty, apply
from mpsarray.core.promotion import OperandError, as_operand, check_kind, common_dtype
from mpsarray.core.shapes import as_dim, before_empty, broadcast, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import as_exact_real, as_number
from mpsarray.ops.shaping import cat

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "cross", "dot", "ger", "matmul",
    "mm", "mv", "outer", "vdot",
]  # fmt: skip

_RANKS = {
    **dict.fromkeys(("dot", "vdot"), (1, 1)),
    **dict.fromkeys(("mv", "addmv"), (2, 1)),
    **dict.fromkeys(("mm", "addmm"), (2, 2)),
    **dict.fromkeys(("bmm", "baddbmm", "addbmm"), (3, 3)),
}
"""The ranks of the factors, for the products that do not broadcast."""


def check_same_dtype(name: str, first: DType, second: DType) -> None:
    """Refuse operands of two dtypes: a silent promotion would hide a slow or imprecise model."""
    if first is not second:
        raise RuntimeError(
            f"{name}: expected operands of the same dtype, got {first} and {second}. "
            "Convert one with .to()."
        )


def check_matrices(name: str, input: Tensor | Spec, *, square: bool = False) -> None:
    """Refuse anything but a matrix or a batch of them."""
    shape = input.shape if isinstance(input, Spec) else expect(name, input)._layout.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square matrix" if square else "matrix"
        raise RuntimeError(f"{name}: expected a {wanted} or a batch of them, got shape {shape}")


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
    if dtypes.as_dtype(name, out_dtype) not in (own, dtypes.widen(own)):
        raise RuntimeError(f"{name}: a product of {own} cannot have out_dtype {out_dtype}")
    return tuple([t.to(out_dtype) if expect(name, t).dtype is own else t for t in operands])


@lowers
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product, `input @ other`.

    Shape: `(*, n, k)` and `(*, k, m)` in, `(*, n, m)` out, where `*` broadcasts. Either side may be
    a vector `(k,)`, and the result then lacks its `n` or `m`.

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
    expand_layout(name, input.layout, _product_shape(name, a.shape, b.shape))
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
        wide = dtypes.widen(expect(name, operands[1]).dtype)
        beta, alpha = (
            dtypes.fit_scalar(name, as_number(name, "a factor", n), wide) for n in (beta, alpha)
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


_BLOCK = 1 << 20
"""How many differences exist at once. All of them would outgrow the result by the rows' length."""
_PRODUCT_ABOVE = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}
"""For each `compute_mode`, the number of rows above which a matrix product is used."""


def _differences(a: Tensor, b: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Some rows of `a` at a time, with their differences from every row of `b`."""
    step = max(1, _BLOCK // b.numel()) if b.numel() else a.shape[-2] + 1
    for start in range(0, a.shape[-2] or 1, step):
        rows = slice(start, start + step)
        yield rows, a[..., rows, None, :] - b.unsqueeze(-3)


def _norm_derivative(difference: Tensor, distance: Tensor, p: float) -> Tensor:
    if p in (0, 1):
        return difference.sign() * p
    if p == math.inf:
        return difference.sign() * (difference.abs() == distance)
    ratio = difference / where(distance == 0, math.inf, distance)
    return ratio if p == 2 else ratio.sign() * where(ratio == 0, 1, ratio).abs() ** (p - 1)


def _euclidean_distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances, as `sqrt(a² - 2ab + b²)` with the sum inside one matrix product."""
    left, right = (a * a).sum(-1, True), (b * b).sum(-1, True)
    left = cat([-2 * a, left, left.new_ones(left.shape)], -1)
    right = cat([b, right.new_ones(right.shape), right], -1)
    return (left @ right.mT).clamp_min_(0).sqrt_()


def _infer_cdist(name: str, a: Spec, b: Spec, p: float, compute_mode: str) -> Result:
    check_matrices(name, a)
    check_matrices(name, b)
    check_kind(name, a.dtype, "f")
    if a.shape[-1] != b.shape[-1] or not p >= 0:
        raise RuntimeError(f"cdist: no distance of p={p} between rows of {a.shape} and {b.shape}")
    for spec in (a, b):
        check_fits(name, before_empty(spec.shape), spec.place)
    shape = *broadcast(name, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]
    by_product = p == 2 and max(shape[-2:]) > _PRODUCT_ABOVE[compute_mode]
    return Result(shape, a.dtype, batch=shape[:-2], p=p, by_product=by_product)


def _cdist(a: Tensor, b: Tensor, batch: Shape, p: float, by_product: bool) -> Tensor:
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    if by_product or not a.shape[-1]:
        return _euclidean_distances(a, b)
    return cat([difference.norm(p, -1) for _, difference in _differences(a, b)], -2)


def _cdist_gradient(
    g: Tensor, a: Tensor, b: Tensor, y: Tensor, batch: Shape, p: float, by_product: bool
) -> Tensor:
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    if by_product:
        weights = g / where(y == 0, math.inf, y)
        return a * weights.sum(-1, True) - weights @ b
    parts = [
        (g[..., rows, :, None] * _norm_derivative(difference, y[..., rows, :, None], p)).sum(-2)
        for rows, difference in _differences(a, b)
    ]
    return cat(parts, -2)


CDIST = Opaque(
    "cdist",
    "a b",
    _infer_cdist,
    composite=_cdist,
    vjp=(
        _cdist_gradient,
        lambda g, a, b, y, batch, p, by_product: _cdist_gradient(
            g.mT, b, a, y.mT, batch, p, by_product
        ),
    ),
)


@keeps_float32
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`."""
    if str(compute_mode) not in _PRODUCT_ABOVE:
        raise ValueError(f"cdist: compute_mode {compute_mode!r} is not in {list(_PRODUCT_ABOVE)}")
    check_same_dtype("cdist", expect("cdist", x1).dtype, expect("cdist", x2).dtype)
    a, b = (x1.float(), x2.float()) if x1.dtype in dtypes.HALVES else (x1, x2)
    return apply(CDIST, a, b, as_exact_real("cdist", "p", p), compute_mode).to(x1.dtype)


@lowers
def addbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`addmm`, for the sum of the products of two batches of matrices."""
    _product_shape("addbmm", expect("addbmm", batch1).shape, expect("addbmm", batch2).shape)
    factors = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return _addmm("addmm", (input, *factors), beta, alpha, out)


@lowers
def addr(
    input: Tensor,
    vec1: Tensor,
    vec2: Tensor,
    *,
    beta: Scalar = 1,
    alpha: Scalar = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. With `beta=0`, NaN in `input` is ignored."""
    name = "addr"
    dtype = common_dtype([expect(name, tensor) for tensor in (input, vec1, vec2)])
    wide = dtypes.widen(dtype)
    total = outer(vec1.to(wide), vec2.to(wide))
    first = input.to(wide).expand_as(total)
    first = where(first.new_zeros((), dtype=dtypes.bool), first, False) if beta == 0 else first
    scaled = first.new_zeros(()).add(first, alpha=beta)
    return deliver(name, scaled.add(total, alpha=alpha).to(dtype), out)


ger = outer


class Methods:
    addbmm, addbmm_ = addbmm, inplace(addbmm)
    addr, addr_ = addr, inplace(addr)
    addmm, addmm_ = addmm, inplace(addmm)
    addmv, addmv_ = addmv, inplace(addmv)
    baddbmm, baddbmm_ = baddbmm, inplace(baddbmm)
    bmm = bmm
    cross = cross
    dot = dot
    matmul = matmul
    mm = mm
    mv = mv
    outer = ger = outer
    vdot = vdot

    # As in PyTorch, `a @= b` binds `a` to a new tensor, whose shape may differ.
    __matmul__ = __imatmul__ = operator(_at)
    __rmatmul__ = reflected(_at)
