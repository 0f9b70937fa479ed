"""Inverses and linear systems, and the checks that all of `linalg` shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import before_empty, broadcast
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.products import adjoint, check_same_dtype

_FAILURES = {
    "cholesky": "is not positive-definite",
    **dict.fromkeys(("inv", "solve"), "is singular"),
    **dict.fromkeys(("eigh", "svd"), "holds NaN or inf, or the algorithm failed to converge"),
}


class LinAlgError(RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular, not positive-definite or not finite, where the op needs it to be.

    It is NumPy's error too, which scikit-learn and SciPy catch to try another method.
    """

    __module__ = "mpsarray.linalg"


def check_matrices(name: str, input: Tensor, *, square: bool = False) -> None:
    """Refuse anything but a matrix or a batch of them."""
    shape = expect(name, input)._layout.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square matrix" if square else "matrix"
        raise RuntimeError(f"{name}: expected a {wanted} or a batch of them, got shape {shape}")


def as_matrices(name: str, input: Tensor, *, square: bool = False) -> Tensor:
    """Checked matrices that LAPACK can take: those of a half type are in float32."""
    check_matrices(name, input, square=square)
    shape, dtype = input._layout.shape, input._storage.place.dtype
    check_kind(name, dtype, "fc")
    check_fits(name, before_empty(shape), input._storage.place)
    return input.float() if dtype in dtypes.HALVES else input


def narrowed(result: Tensor, input: Tensor) -> Tensor:
    """Undo the widening of `as_matrices`."""
    return result.to(input.dtype) if input.dtype in dtypes.HALVES else result


def factorised(name: str, primitive: str, *args: Any, types: list[DType]) -> tuple[Tensor, ...]:
    """`call_many`, for a primitive that may find its first argument unfit."""
    try:
        return call_many(primitive, *args, dtypes=types)
    except np.linalg.LinAlgError:
        shape = args[0]._layout.shape
        which = "a matrix in the batch" if len(shape) > 2 else "the matrix"
        raise LinAlgError(f"{name}: {which} of shape {shape} {_FAILURES[primitive]}") from None


def inverted(name: str, input: Tensor) -> Tensor:
    """The inverse, checked and recorded under the op's `name`."""
    A = as_matrices(name, input, square=True)
    [result] = factorised(name, "inv", A, types=[A.dtype])
    track(name, result, (A, lambda g, y: -(adjoint(y) @ g @ adjoint(y)), result))
    return narrowed(result, input)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix. A singular one raises `LinAlgError`."""
    return deliver("linalg.inv", inverted("linalg.inv", A), out)


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether PyTorch reads the right-hand side `B` as vectors and not as matrices."""
    return B.ndim == 1 or B._layout.shape == A._layout.shape[:-1]


def check_system(name: str, A: Tensor, B: Tensor, *, left: bool = True) -> None:
    """Refuse matrices that make no system `A @ X = B`, or `X @ A = B`."""
    check_same_dtype(name, A.dtype, B.dtype)
    first, second, dim = A._layout.shape, B._layout.shape, -2 if left else -1
    if min(len(first), len(second)) < 2 or first[dim] != second[dim]:
        system = "A @ X = B" if left else "X @ A = B"
        raise RuntimeError(f"{name}: shapes {first} and {second} do not fit {system}")
    check_fits(name, broadcast(name, first[:-2], second[:-2]) + second[-2:], B._storage.place)


def _solved(name: str, A: Tensor, B: Tensor, left: bool, solver: Callable[..., Tensor]) -> Tensor:
    """Check a square system, and hand it to a `solver` of `A @ X = B` alone."""
    matrix = as_matrices(name, A, square=True)
    check_system(name, A, expect(name, B), left=left)
    values = as_matrices(name, B)
    if not left:
        matrix, values = matrix.mT, values.mT
    if matrix.ndim == 2 < values.ndim:  # One factorisation serves the whole batch.
        moved = values.movedim(-2, 0)
        result = solver(matrix, moved.flatten(1)).reshape(moved.shape).movedim(0, -2)
    else:
        result = solver(matrix, values)
    return narrowed(result if left else result.mT, A)


def _general(A: Tensor, B: Tensor) -> Tensor:
    [X] = factorised("linalg.solve", "solve", A, B, types=[A.dtype])
    return track(
        "linalg.solve",
        X,
        (A, lambda g, a, x: -_general(adjoint(a), g) @ adjoint(x), A, X),
        (B, lambda g, a: _general(adjoint(a), g), A),
    )


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The `X` of `A @ X = B`, or of `X @ A = B`. A singular `A` raises `LinAlgError`.

    >>> mp.linalg.solve(mp.tensor([[2.0, 0.0], [0.0, 4.0]]), mp.tensor([1.0, 1.0])).tolist()
    [0.5, 0.25]
    """
    name = "linalg.solve"
    if not holds_vectors(expect(name, A), expect(name, B)) or not B.ndim:
        return deliver(name, _solved(name, A, B, left, _general), out)
    if not left:
        raise RuntimeError(f"{name}: left=False needs matrices, but {B.shape} holds vectors")
    return deliver(name, _solved(name, A, B.unsqueeze(-1), left, _general).squeeze(-1), out)


def _triangular(A: Tensor, B: Tensor, upper: bool, unit: bool) -> Tensor:
    def values_rule(g: Tensor, a: Tensor) -> Tensor:
        return _triangular(adjoint(a), g, not upper, unit)

    def matrix_rule(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
        full = -values_rule(g, a) @ adjoint(x)
        return full.triu(int(unit)) if upper else full.tril(-int(unit))

    name = "linalg.solve_triangular"
    batch = broadcast(name, A._layout.shape[:-2], B._layout.shape[:-2])
    operands = [t.expand(*batch, -1, -1) if batch else t for t in (A, B)]
    X = call("solve_triangular", *operands, upper, unit, dtype=A.dtype)
    return track(name, X, (A, matrix_rule, A, X), (B, values_rule, A))


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve`, reading one triangle of `A`. A zero on its diagonal gives inf or NaN."""
    name, above, unit = "linalg.solve_triangular", bool(upper) == bool(left), bool(unitriangular)
    return deliver(
        name, _solved(name, A, B, left, lambda a, b: _triangular(a, b, above, unit)), out
    )


def _cholesky_rule(g: Tensor, factor: Tensor) -> Tensor:
    lower = (adjoint(factor) @ g).tril()
    half = solve_triangular(adjoint(factor), (lower + adjoint(lower.tril(-1))) / 2, upper=True)
    return solve_triangular(factor, half, upper=False, left=False)


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The lower triangular `L` of `A = L @ L.mH`, or with `upper`, `L.mH`."""
    name = "linalg.cholesky"
    matrix = as_matrices(name, A, square=True)
    matrix = matrix.mT if upper else matrix
    [factor] = factorised(name, "cholesky", matrix, types=[matrix.dtype])
    track(name, factor, (matrix, _cholesky_rule, factor))
    return deliver(name, narrowed(factor.mT if upper else factor, A), out)
