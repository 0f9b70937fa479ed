"""Products, contractions and distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler

_EQUATIONS = (
    *("ij,jk", "bij,bjk->bik", "ii", "ii->i", "ij->ji", "ij->", "i,j", "i,i", "ij,ij->ij", ",i"),
    *("...ij,...jk", "i...->...", "...i,...i->", "bhqd,bhkd->bhqk", "iij,jkk->k", "Ba,aA"),
    *("ij,jk,kl->il", "bn,anm,bm->ba", "ij,kl,jk,l->i", " i j , k -> k i"),
)


def _shaped(*specs: str) -> Callable[[Sampler], tuple[HostArray, ...]]:
    """Draws operands in which each letter stands for one size."""

    def sample(s: Sampler) -> tuple[HostArray, ...]:
        sizes = {c: s.integer(60, 70) if s.large else s.size() for c in sorted(set("".join(specs)))}
        return tuple(s.tensor([sizes[c] for c in spec]) for spec in specs)

    return sample


def _factors(s: Sampler) -> tuple[HostArray, ...]:
    if s.large:
        return _shaped("bmk", "kn")(s)
    batch, (m, k, n) = s.shape(0, 2), s.shape(3, 3)
    left = s.choice((k,), (m, k), *[(*s.broadcasts_to(batch), m, k)] * 2)
    return s.tensor(left), s.tensor(s.choice((k,), (k, n), *[(*s.broadcasts_to(batch), k, n)] * 2))


def _with_term(*specs: str) -> Callable[[Sampler], Call]:
    def sample(s: Sampler) -> Call:
        a, b = _shaped(*specs)(s)
        term = s.tensor(s.broadcasts_to(a.shape[:-1] + b.shape[1:][-1:]))
        return Call(term, a, b, **s.some(beta=s.choice(0, s.scalar()), alpha=s.scalar() or 1))

    return sample


def _added(term: HostArray, a: HostArray, b: HostArray, beta: Any = 1, alpha: Any = 1) -> Any:
    return alpha * (a @ b) + (beta * term if beta else 0)


def _added_scale(*arrays: HostArray, **factors: Any) -> Any:
    return _added(*map(abs, arrays), **{name: abs(value) for name, value in factors.items()})


def _equation(s: Sampler) -> tuple[Any, ...]:
    equation, batch = s.choice(*_EQUATIONS), s.shape(0, 2)
    sizes = {letter: s.size() for letter in sorted(set(equation))}

    def shape(term: str) -> list[int]:
        before, dots, after = term.replace(" ", "").partition("...")
        middle = s.broadcasts_to(batch) if dots and not equation.endswith("->") else ()
        return [*[sizes[c] for c in before], *middle, *[sizes[c] for c in after]]

    return equation, *[s.tensor(shape(term)) for term in equation.split("->")[0].split(",")]


def _dotted(s: Sampler) -> tuple[Any, ...]:
    shared, a = s.shape(0, 2), s.shape(0, 2)
    left, right = s.tensor((*a, *shared)), s.tensor((*shared, *s.shape(0, 2)))
    if s.flag():
        return left, right, len(shared)
    return left, right.T, (list(range(len(a), left.ndim)), [-1 - d for d in range(len(shared))])


def _inner(s: Sampler) -> tuple[HostArray, ...]:
    size = s.size()
    return tuple(s.tensor((*s.shape(0, 2), size) if s.flag(0.9) else ()) for _ in range(2))


def _crossed(s: Sampler) -> Call:
    shape = list(s.shape(1))
    dim = s.dim(len(shape))
    other = [s.choice(size, 1) for size in shape]
    shape[dim] = other[dim] = 3
    return Call(s.tensor(shape), s.tensor(other), dim=dim)


def _cross_scale(a: HostArray, b: HostArray, dim: int) -> Any:
    return sum(abs(np.roll(a, turn, dim) * np.roll(b, -turn, dim)) for turn in (1, -1))


def _vectors(s: Sampler) -> Call:
    x = s.tensor(s.shape(1))
    return Call(x, s.tensor(s.broadcasts_to(x.shape)), **s.some(dim=s.dim(x)))


def _points(s: Sampler) -> Call:
    batch, width = s.shape(0, 2), s.size()
    a, b = (s.tensor((*s.broadcasts_to(batch), s.size(), width)) for _ in range(2))
    return Call(a, b, s.choice(0, 0.5, 1, 1.5, 2, 2, 3, math.inf))


def _far_points(s: Sampler) -> tuple[HostArray, ...]:
    return s.tensor((2, 26, 3), 1, 4), s.tensor((s.size(), 3), -4, -1)


def _distances(a: HostArray, b: HostArray, p: float = 2) -> Any:
    return np.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], ord=p, axis=-1)


def _refused(name: str, *shapes: tuple[int, ...], match: str = "") -> Reject:
    return Reject(tuple(ones(*shape) for shape in shapes), RuntimeError, f"{name}: .*{match}")


def _sum(name: str, sample: Function, reference: Function, *rejects: Reject, **more: Any) -> Row:
    """The row of a sum of products."""
    more = {"kinds": "uifc", "eps": 8, "scale": "magnitudes", **more}
    return Row(name, sample, reference, rejects=rejects, **more)


_MIXED = Reject((ones(2, 2), ones(2, 2, dtype=np.float16)), RuntimeError, "float32 and .*float16")

ROWS = [
    _sum(
        "matmul",
        _factors,
        np.matmul,
        _MIXED,
        _refused("matmul", (2, 3), (2, 3), match="3 columns meet 2 rows"),
        _refused("matmul", (), (2,), match="0-d"),
        _refused("matmul", (2, 1, 1), (3, 1, 1), match="broadcast"),
        operator="matmul",
        aliases=["linalg.matmul"],
        large=True,
    ),
    _sum(
        "Tensor.__imatmul__",
        _factors,
        np.matmul,
        differs=[Differs("absent", "`@=` rebinds there too")],
    ),
    _sum("mm", _shaped("mk", "kn"), np.matmul, _MIXED, _refused("mm", (2,), (2, 2))),
    _sum(
        "bmm", _shaped("bmk", "bkn"), np.matmul, _refused("bmm", (1, 2, 2), (2, 2, 2)), large=True
    ),
    _sum("mv", _shaped("mk", "k"), np.matmul, _refused("mv", (2, 2), (2, 2))),
    _sum("dot", _shaped("k", "k"), np.matmul, _refused("dot", (2,), (1,))),
    _sum("vdot", _shaped("k", "k"), np.vdot, _refused("vdot", (2, 2), (2, 2))),
    _sum(
        "addmm",
        _with_term("mk", "kn"),
        _added,
        _refused("addmm", (3, 2), (1, 2), (2, 2)),
        scale=_added_scale,
        large=True,
    ),
    _sum(
        "addmv",
        _with_term("mk", "k"),
        _added,
        _refused("addmv", (3,), (2, 2), (2,)),
        scale=_added_scale,
    ),
    _sum(
        "baddbmm",
        _with_term("bmk", "bkn"),
        _added,
        _refused("baddbmm", (2,), (1, 2, 2), (3, 2, 2)),
        scale=_added_scale,
    ),
    _sum("outer", _shaped("m", "n"), np.outer, _refused("outer", (2, 2), (2,)), kinds="buifc"),
    _sum(
        "inner",
        _inner,
        lambda a, b: np.inner(a, b) if a.ndim and b.ndim else a * b,
        _refused("inner", (2, 3), (2, 1)),
        _MIXED,
    ),
    _sum(
        "kron", lambda s: (s.tensor(s.shape(0, 3)), s.tensor(s.shape(0, 3))), np.kron, kinds="buifc"
    ),
    _sum("trace", _shaped("mn"), np.trace, _refused("trace", (2, 2, 2))),
    _sum(
        "tensordot",
        _dotted,
        np.tensordot,
        _MIXED,
        _refused("tensordot", (2, 3), (3, 2), match="size 3 has to match one of size 2"),
        Reject((ones(2), ones(2), -1), RuntimeError, "dims=-1"),
        Reject((ones(2, 2), ones(2), ([0, 1], [0])), RuntimeError, "pair up"),
    ),
    _sum(
        "einsum",
        _equation,
        np.einsum,
        *[
            Reject((equation, ones(2, 3), ones(2, 3)), RuntimeError, "einsum: ")
            for equation in (
                "ij,jk",
                "ii,jk",
                "ij",
                "i,ij",
                "ij,ij->k",
                "ij,ij->ii",
                "i.,ij",
                "i1,ij",
            )
        ],
        Reject(("ij",), ValueError, "operand"),
        special=None,
        view=True,
        half_eps=4,
    ),
    *[
        Row(
            name,
            _crossed,
            lambda a, b, dim: np.cross(a, b, axis=dim),
            "uifc",
            4,
            scale=_cross_scale,
            rejects=[_refused("cross", (2, 2), (2, 2)), _refused("cross", (2, 3), (3,))],
        )
        for name in ("cross", "linalg.cross")
    ],
    _sum(
        "linalg.vecdot",
        _vectors,
        lambda x, y, dim=-1: (x.conj() * y).sum(dim),
        _MIXED,
        _refused("vecdot", (2,), (3,)),
        kinds="fc",
        differs=[
            Differs("accepts", "two vectors broadcast too", lambda x, y, **_: x.ndim == y.ndim == 1)
        ],
    ),
    Row(
        "cdist",
        _points,
        _distances,
        "f",
        16,
        rejects=[
            _refused("cdist", (2, 2), (2, 3)),
            _refused("cdist", (2,), (2,)),
            Reject((ones(2, 2), ones(2, 2), -1), RuntimeError, "p=-1"),
        ],
    ),
    Row("cdist", _far_points, _distances, "f", 16, special=None),
]
