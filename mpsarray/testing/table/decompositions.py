"""LU, general eigenvalues, reflectors, and what is built on the other decompositions."""

from __future__ import annotations

import importlib
from functools import partial, reduce
from typing import Any

import numpy as np

from mpsarray.core import dtypes
from mpsarray.testing.rows import Call, Differs, Function, Reject, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.linalg import (
    NOT_FINITE,
    NOT_MATRIX,
    NOT_SQUARE,
    SINGULAR,
    hermitian,
    matrix_row,
    oblong,
    qr_parts,
    solve,
    square,
    system,
    values_for,
)  # fmt: skip


def _each(name: str, signature: str, a: Any) -> Any:
    """A function of `scipy.linalg`, on each matrix."""
    return np.vectorize(
        getattr(importlib.import_module("scipy.linalg"), name), signature=signature
    )(a)


def _full(s: Sampler, is_square: bool = False) -> Any:
    shape = s.shape(2, 3, empty=False)
    return s.matrix((*shape[:-1], shape[-2]) if is_square else shape)


def _factor(a: Any) -> tuple[Any, ...]:
    packed, pivots = _each("lu_factor", "(m,n)->(m,n),(k)", a)
    return packed, pivots + 1, np.zeros(a.shape[:-2], int)


def _unpack(packed: Any, pivots: Any) -> tuple[Any, ...]:
    (m, _), k = packed.shape[-2:], pivots.shape[-1]
    p = np.tile(np.eye(m), (*pivots.shape[:-1], 1, 1))
    for *at, row in np.ndindex(pivots.shape):
        pair = [row, pivots[*at, row] - 1]
        p[*at][:, pair] = p[*at][:, pair[::-1]]
    return p, np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :])


def _packed(s: Sampler, is_square: bool = False) -> tuple[Any, Any]:
    packed, pivots, _ = _factor(
        _full(s, is_square).astype(complex if s.dtype.is_complex else float)
    )
    return s.given(packed), pivots.astype(np.int32)


def _factored(s: Sampler) -> Call:
    (packed, pivots), left = _packed(s, True), s.flag()
    return Call(packed, pivots, values_for(s, packed, left), left=left, adjoint=s.flag())


def _lu_solve(packed: Any, pivots: Any, b: Any, left: bool = True, adjoint: bool = False) -> Any:
    a = reduce(np.matmul, _unpack(packed, pivots))
    return solve(a.mT.conj() if adjoint else a, b, left)


def _with_info(function: Function, a: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    return function(a, *args, **kwargs), np.zeros(a.shape[:-2], int)


def _info(op: Function, a: Any) -> Any:
    try:
        return op(a)[1]
    except np.linalg.LinAlgError as error:
        raise AssertionError("a failure must be reported in `info`, not raised") from error


def _cholesky_inverse(factor: Any, upper: bool) -> Any:
    lower = np.triu(factor).mT.conj() if upper else np.tril(factor)
    return np.linalg.inv(lower @ lower.mT.conj())


def _triangular(b: Any, a: Any, upper: bool, transpose: bool) -> tuple[Any, Any]:
    read = np.triu(a) if upper else np.tril(a)
    x = np.linalg.inv(read.mT if transpose else read) @ b
    return x, np.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


def _svd_parts(op: Function, a: Any, *args: Any) -> tuple[Any, Any]:
    u, values, v = op(a, *args)
    return values, u @ v.mT.conj()


def _polar(a: Any, *args: Any) -> tuple[Any, Any]:
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return values, u @ vh


def _eig_parts(op: Function, a: Any) -> tuple[Any, Any]:
    """Sums over all eigenpairs, which depend neither on their order nor on their phases."""
    values, vectors = op(a)
    return (values**3).sum(-1), vectors * values[..., None, :] @ vectors.mT.conj()


def _spread(s: Sampler) -> Any:
    """Matrices whose eigenvalues lie apart. Real ones of two rows or more have a complex pair."""
    a = square(s)
    n = np.arange(a.shape[-1])
    return s.given(a / 8 + np.diag(np.maximum(n, 1)) + (n[:, None] + n == 1) * (n[:, None] - n))


def _reflectors(s: Sampler) -> tuple[Any, Any]:
    *batch, m, n = s.shape(2, 3, empty=False)
    m, n = max(m, n), min(m, n)
    return s.tensor((*batch, m, n), -0.5, 0.5), s.tensor((*batch, s.integer(1, n)), 0, 1)


def _product(a: Any, tau: Any) -> Any:
    q = identity = np.eye(a.shape[-2])
    for k in range(tau.shape[-1]):
        v = (np.tril(a, -1)[..., k] + identity[k])[..., None]
        q = q @ (identity - tau[..., k, None, None] * v @ v.mT.conj())
    return q


def _reflected(s: Sampler) -> tuple[Any, ...]:
    (a, tau), left = _reflectors(s), s.flag()
    other = s.tensor((*a.shape[:-1], 3))
    return a[..., : tau.shape[-1]].copy(), tau, other if left else other.mT.copy(), left, s.flag()


def _ormqr(a: Any, tau: Any, other: Any, left: bool, transpose: bool) -> Any:
    q = _product(a, tau).mT.conj() if transpose else _product(a, tau)
    return q @ other if left else other @ q


def _chain(s: Sampler) -> Call:
    sizes = [s.size() for _ in range(s.integer(3, 6))]
    shapes = [sizes[at : at + 2] for at in range(len(sizes) - 1)]
    shapes[0], shapes[-1] = shapes[0][s.flag() :], shapes[-1][: 1 + s.flag()]
    return Call([s.tensor(shape, -1, 1) for shape in shapes])


_row, _positive = matrix_row, partial(square, positive=True)
_NO_PIVOTS = Reject((ones(2, 2), ones(2, dtype=np.int32) * 3), RuntimeError, "pivots")
_WHOLE: Any = {"without": dtypes.HALVES}
"""Rounding to a half type would change which pivot wins, or add up over a chain."""
_ROUNDED: Any = {"half_eps": 16}

# fmt: off
ROWS = [
    _row("linalg.lu_factor", _full, lambda a: _factor(a)[:2], NOT_MATRIX, SINGULAR, **_WHOLE),
    _row("linalg.lu_factor_ex", _full, _factor, NOT_MATRIX, **_WHOLE),
    _row("lu", _full, lambda a: _factor(a)[:2], NOT_MATRIX, **_WHOLE),
    _row("linalg.lu", _full, lambda a: _unpack(*_factor(a)[:2]), NOT_MATRIX, **_WHOLE),
    _row("lu_unpack", _packed, _unpack, _NO_PIVOTS,
         differs=[Differs("refuses", "no factors are integers")]),
    _row("linalg.lu_solve", _factored, _lu_solve),
    _row("lu_solve", lambda s: (values_for(s, (f := _packed(s, True))[0]), *f),
         lambda b, *factors: _lu_solve(factors[0], factors[1], b)),
    _row("linalg.inv_ex", square, partial(_with_info, np.linalg.inv), NOT_SQUARE),
    _row("linalg.solve_ex", system, partial(_with_info, solve)),
    _row("linalg.cholesky_ex", _positive,
         partial(_with_info, partial(hermitian, np.linalg.cholesky)), NOT_SQUARE, via=hermitian),
    _row("linalg.cholesky_ex", lambda s: s.given([np.eye(3), np.diag([1, -1, 1])]),
         lambda a: np.array([0, 2]), via=_info, wrt=[]),
    _row("cholesky", _positive, partial(hermitian, np.linalg.cholesky), NOT_SQUARE, via=hermitian),
    _row("cholesky_inverse", lambda s: (_positive(s), s.flag()), _cholesky_inverse, NOT_SQUARE,
         via=lambda op, factor, upper: op(factor.triu() if upper else factor.tril(), upper)),
    _row("triangular_solve", lambda s: (values_for(s, a := _positive(s)), a, s.flag(), s.flag()),
         _triangular),
    _row("qr", lambda s: (square(s), True), lambda a, _: qr_parts(np.linalg.qr, a, "reduced"),
         NOT_MATRIX, via=qr_parts, **_ROUNDED),
    _row("svd", oblong, _polar, NOT_MATRIX, NOT_FINITE, via=_svd_parts, **_ROUNDED),
    _row("svd_lowrank", lambda s: (_full(s), 7), _polar, via=_svd_parts, random=True, **_ROUNDED),
    _row("pca_lowrank", lambda s: (s.matrix((3, 7)).T.copy(), 3),
         lambda a, _: _polar(a - a.mean(0)), Reject((ones(2, 2), 3), ValueError, "q"),
         via=_svd_parts, random=True, **_WHOLE),
    _row("pinverse", _full, np.linalg.pinv, NOT_MATRIX),
    _row("linalg.eig", _spread, partial(_eig_parts, np.linalg.eig), NOT_SQUARE, NOT_FINITE,
         via=_eig_parts),
    _row("linalg.eigvals", _spread, lambda a: (np.linalg.eigvals(a) ** 3).sum(-1) + 0j, NOT_SQUARE,
         via=lambda op, a: (op(a) ** 3).sum(-1)),
    _row("matrix_exp", partial(_full, is_square=True), partial(_each, "expm", "(n,n)->(n,n)"),
         NOT_SQUARE, aliases=["linalg.matrix_exp"]),
    _row("geqrf", _full, lambda a: ((r := np.linalg.qr(a, "raw"))[0].mT, r[1]), NOT_MATRIX, wrt=[]),
    _row("orgqr", _reflectors, lambda a, tau: _product(a, tau)[..., : a.shape[-1]],
         Reject((ones(2, 2), ones(3)), RuntimeError, "tau"),
         aliases=["linalg.householder_product"]),
    _row("ormqr", _reflected, _ormqr),
    _row("linalg.cond", lambda s: (_full(s, True), s.choice(None, "fro", "nuc", 1, -2, np.inf)),
         lambda a, p: np.linalg.cond(a, p).real, NOT_MATRIX),
    _row("linalg.multi_dot", _chain, np.linalg.multi_dot, Reject(([ones(2)],), RuntimeError, "two"),
         kinds="uifc", **_WHOLE),
    _row("linalg.tensorinv", lambda s: s.matrix((6, 6)).reshape(2, 3, 6), np.linalg.tensorinv,
         Reject(ones(2, 3, 5), RuntimeError, "square")),
    _row("linalg.tensorsolve",
         lambda s: (s.matrix((6, 6)).reshape(2, 3, 6), s.tensor((6,)), (0, 1)),
         np.linalg.tensorsolve, Reject((ones(2, 3), ones(2)), RuntimeError, "square")),
    _row("linalg.vander", lambda s: s.tensor((s.integer(2, 4),)),
         partial(np.vander, increasing=True), kinds="uifc"),
    _row("vander", lambda s: (s.tensor((s.size(),)), s.integer(2, 4), s.flag()), np.vander,
         kinds="uifc"),
]
# fmt: on
