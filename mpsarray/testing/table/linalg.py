"""Systems of equations, determinants, decompositions and matrix norms."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.reductions import normed, vector_norm

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_NAN = np.full((3, 3), np.nan, np.float32)


def square(s: Sampler, positive: bool = False) -> HostArray:
    return s.matrix((*s.shape(0, 2), *[s.size()] * 2), positive=positive)


def oblong(s: Sampler) -> HostArray:
    return s.matrix(s.shape(2))


def hermitian(op: Function, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `op` on the Hermitian part, so that its gradient is what differences measure."""
    return op((a + a.mT.conj()) / 2, *args, **kwargs)


def values_for(s: Sampler, a: HostArray, left: bool = True) -> HostArray:
    """A right-hand side that is never mistaken for a batch of vectors."""
    sides = (a.shape[-2], s.choice(1, 6, 6)) if left else (6, a.shape[-1])
    b = s.tensor((*s.choice(s.broadcasts_to(a.shape[:-2]), (2, *a.shape[:-2])), *sides))
    return b[None] if b.shape == a.shape[:-1] else b


def system(s: Sampler) -> Call:
    a, left = square(s), s.flag(0.7)
    if left and s.flag(0.3):
        return Call(a, s.tensor(s.choice(a.shape[:-1], a.shape[-1:])))
    return Call(a, values_for(s, a, left), left=left)


def solve(a: HostArray, b: HostArray, left: bool = True) -> Any:
    if b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.inv(a) @ b if left else b @ np.linalg.inv(a)


def _triangular_system(s: Sampler) -> Call:
    a, left = square(s, positive=True), s.flag()
    b = values_for(s, a, left)
    return Call(a, b, upper=s.flag(), left=left, **s.some(unitriangular=True))


def _solve_triangular(
    a: HostArray, b: HostArray, upper: bool, left: bool, unitriangular: bool = False
) -> Any:
    a = np.triu(a) if upper else np.tril(a)
    return solve(np.where(np.eye(a.shape[-1]) * unitriangular, 1, a), b, left)


def _factored_system(s: Sampler) -> tuple[Any, ...]:
    a = square(s, positive=True)
    return values_for(s, a), a, s.flag()


def _cholesky_solve(b: HostArray, factor: HostArray, upper: bool) -> Any:
    lower = np.triu(factor).mT.conj() if upper else np.tril(factor)
    return solve(lower @ lower.mT.conj(), b)


def _logdet(a: HostArray) -> Any:
    return np.log(np.linalg.det(a))


def _svd_parts(op: Function, a: Any, full_matrices: bool) -> tuple[Any, ...]:
    """Results that do not depend on the sign or phase of each pair of singular vectors."""
    (u, values, vh), rank = op(a, full_matrices), min(a.shape[-2:])
    left, right = u[..., :rank], vh[..., :rank, :]
    return values, left @ right, abs(left) ** 2, abs(right) ** 2, u.shape[-1], vh.shape[-2]


def _eigh_parts(op: Function, a: Any, triangle: str) -> tuple[Any, ...]:
    values, vectors = hermitian(op, a, triangle)
    return values, abs(vectors) ** 2, vectors * values[..., None, :] ** 2 @ vectors.mT.conj()


def qr_parts(op: Function, a: Any, mode: str) -> tuple[Any, ...]:
    q, r = op(a, mode)
    return q @ r, abs(q[..., : a.shape[-1]]) ** 2, abs(r) ** 2


def _qr_sample(s: Sampler) -> tuple[HostArray, str]:
    a = oblong(s)
    return a, "reduced" if a.shape[-2] > a.shape[-1] else s.choice("reduced", "complete")


def _cut(s: Sampler) -> Call:
    """Singular values lie from 1 to 3, and never at 2 when there are two or four."""
    a = s.matrix((*s.shape(0, 1), *s.choice((2, 5), (4, 4), (7, 4))))
    return Call(a, **s.choice({"atol": 2.0}, {"rtol": 0.1}, {"atol": 2.0, "rtol": 0.1}))


def _pinv(a: HostArray, atol: float = 0, rtol: float = 0) -> Any:
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return (u * np.where(values > atol, 1 / values, 0)[..., None, :] @ vh).mT.conj()


def _rank(a: HostArray, atol: float = 0, rtol: float = 0) -> Any:
    return (np.linalg.svdvals(a) > atol).sum(-1)


def _fitted(s: Sampler) -> Call:
    a = s.matrix(s.shape(2, 3, empty=False))
    b = s.tensor(a.shape[:-1] + s.choice((), (6,), (1,)))
    return Call(a, b, **s.some(driver=s.choice("gels", "gelsy", "gelsd", "gelss")))


def _lstsq(a: HostArray, b: HostArray, driver: str = "gelsy") -> tuple[Any, ...]:
    columns, none = b if b.ndim == a.ndim else b[..., None], np.zeros(0)
    x, tall = _pinv(a) @ columns, a.shape[-2] > a.shape[-1]
    return (
        x if b.ndim == a.ndim else x[..., 0],
        (abs(a @ x - columns) ** 2).sum(-2) if tall and driver != "gelsy" else none,
        none if driver == "gels" else _rank(a),
        np.linalg.svdvals(a) if driver in ("gelsd", "gelss") else none,
    )


def _normed(s: Sampler, vectors: bool = False) -> Call:
    x = s.tensor(s.shape(2, empty=False), distinct=True)
    options = s.some(keepdim=True)
    if vectors and s.flag():
        return Call(x, **s.choice({}, {"ord": s.choice(0, 1, 3), "dim": s.dim(x)}), **options)
    return Call(x, s.choice(*_ORDERS), s.dims(x, 2), **options)


def _norm(x: HostArray, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    return np.linalg.norm(x, ord, dim, keepdim)


def matrix_row(
    name: str, sample: Function, reference: Function, *rejects: Reject, **more: Any
) -> Row:
    """The row of an op on well-conditioned matrices."""
    more = {"kinds": "fc", "eps": 64, "scale": "largest", "special": None, **more}
    return Row(name, sample, reference, rejects=rejects, **more)


_row = matrix_row
NOT_MATRIX = Reject(ones(3), RuntimeError, r"matrix.*\(3,\)")
NOT_SQUARE = Reject(ones(2, 3), RuntimeError, r"square.*\(2, 3\)")
SINGULAR = Reject(ones(2, 2), RuntimeError, "singular")
NOT_FINITE = Reject(_NAN, RuntimeError, "NaN or inf")
_CUT_OFF = Differs("slope", "the formula takes the dropped singular values to be zero")

ROWS = [
    _row("inverse", square, np.linalg.inv, NOT_SQUARE, SINGULAR, aliases=["linalg.inv"]),
    _row("det", square, np.linalg.det, NOT_SQUARE, aliases=["linalg.det"]),
    _row("slogdet", square, np.linalg.slogdet, NOT_SQUARE, aliases=["linalg.slogdet"]),
    _row("logdet", square, _logdet, NOT_SQUARE),
    _row(
        "matrix_power",
        lambda s: (square(s), s.integer(-3, 6)),
        np.linalg.matrix_power,
        Reject((ones(2, 3), 2), RuntimeError, "square"),
        Reject((ones(2, 2), -1), RuntimeError, "singular"),
        aliases=["linalg.matrix_power"],
        half_eps=8,
    ),
    _row(
        "linalg.solve",
        system,
        solve,
        Reject((ones(2, 2), ones(2)), RuntimeError, "singular"),
        Reject((ones(2, 2), ones(3, 1)), RuntimeError, "do not fit A @ X = B"),
        Reject((ones(1, 1), ones(1, dtype=np.float16)), RuntimeError, "same dtype"),
    ),
    _row(
        "linalg.solve_triangular",
        _triangular_system,
        _solve_triangular,
        Reject(Call(ones(2, 2), ones(2), upper=True), RuntimeError, "do not fit"),
    ),
    _row(
        "cholesky_solve",
        _factored_system,
        _cholesky_solve,
        Reject((ones(3, 1), ones(2, 2)), RuntimeError, "do not fit"),
        via=lambda op, b, factor, upper: op(b, factor.triu() if upper else factor.tril(), upper),
    ),
    _row(
        "linalg.cholesky",
        lambda s: Call(square(s, positive=True), **s.some(upper=True)),
        partial(hermitian, np.linalg.cholesky),
        NOT_SQUARE,
        *[Reject(a, RuntimeError, "positive-definite") for a in (-ones(2, 2), ones(2, 2), _NAN)],
        via=hermitian,
    ),
    _row(
        "linalg.svd",
        lambda s: (oblong(s), s.flag()),
        lambda *args: _svd_parts(np.linalg.svd, *args),
        NOT_MATRIX,
        NOT_FINITE,
        via=_svd_parts,
        half_eps=8,
    ),
    _row("linalg.svdvals", oblong, np.linalg.svdvals, NOT_MATRIX, NOT_FINITE),
    _row(
        "linalg.eigh",
        lambda s: (square(s, positive=True), s.choice("L", "U")),
        lambda *args: _eigh_parts(np.linalg.eigh, *args),
        NOT_SQUARE,
        NOT_FINITE,
        Reject((ones(2, 2), "X"), RuntimeError, "UPLO"),
        via=_eigh_parts,
        half_eps=8,
    ),
    _row(
        "linalg.eigvalsh",
        lambda s: (square(s, positive=True), s.choice("L", "U")),
        partial(hermitian, np.linalg.eigvalsh),
        NOT_SQUARE,
        NOT_FINITE,
        via=hermitian,
    ),
    _row(
        "linalg.qr",
        _qr_sample,
        lambda *args: qr_parts(np.linalg.qr, *args),
        NOT_MATRIX,
        Reject((ones(2, 2), "raw"), RuntimeError, "mode"),
        via=qr_parts,
        half_eps=8,
    ),
    _row("linalg.pinv", oblong, _pinv, NOT_MATRIX, NOT_FINITE),
    _row("linalg.pinv", _cut, _pinv, differs=[_CUT_OFF]),
    _row("linalg.matrix_rank", lambda s: _cut(s) if s.flag() else oblong(s), _rank, NOT_MATRIX),
    _row(
        "linalg.lstsq",
        _fitted,
        _lstsq,
        Reject((ones(3, 2), ones(2, 2)), RuntimeError, "do not fit"),
        Reject(Call(ones(3, 2), ones(3, 1), driver="qr"), RuntimeError, "driver"),
    ),
    _row(
        "linalg.matrix_norm",
        _normed,
        _norm,
        NOT_MATRIX,
        Reject((ones(2, 2), 3), RuntimeError, "ord"),
        Reject((ones(2, 2), 1, (0, -2)), RuntimeError, "repeated"),
    ),
    _row(
        "linalg.norm",
        lambda s: _normed(s, vectors=True),
        _norm,
        Reject((ones(2, 2, 2), 2), RuntimeError, "1 or 2 dimensions"),
        Reject((ones(2), "fro"), RuntimeError, "matrix"),
    ),
    Row(
        "linalg.diagonal",
        lambda s: Call(s.tensor(s.shape(2)), **s.some(offset=s.integer(-2, 2))),
        np.linalg.diagonal,
        view=True,
    ),
    Row("linalg.vector_norm", normed, vector_norm, "fc", 16),
]
