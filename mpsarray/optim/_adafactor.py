"""Adafactor."""

from __future__ import annotations

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.strided import Shape
from mpsarray.optim._base import Matrixwise, Number, Numbers, Symbols, arguments
from mpsarray.optim.optimizer import Group, ParamsT, check_range


class Adafactor(Matrixwise):
    """Adafactor (Shazeer and Stern, 2018): second moments of rows and columns, and no more."""

    _fixed = "eps", "d"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        check_range(self, eps1=eps[0] or 0, eps2=eps[1])
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Adafactor: needs beta2_decay {beta2_decay} <= 0 and d {d} >= 1")
        super().__init__(**arguments(locals()))

    def _parts(self, group: Group) -> list[tuple[list[Tensor], dict[str, str]]]:
        matrices = [param for param in group["params"] if param.ndim > 1]
        vectors = [param for param in group["params"] if param.ndim < 2]
        factors = {"row_var": "row_var", "col_var": "col_var"}
        return [(matrices, factors), (vectors, {"variance": "v"})]

    def _state_shape(self, param: Tensor, key: str) -> Shape:
        shape = param.shape
        factors = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}
        return factors.get(key, shape)

    def _numbers(self, group: Group, t: float) -> Numbers:
        return {"gain": t ** group["beta2_decay"], "limit": t**-0.5}

    def _rule(self, group: Group, theta: Tensor, g: Tensor, n: Symbols) -> Tensor:
        (eps1, eps2), squares = group["eps"], g.square()
        eps1 = mp.finfo(theta.dtype).eps if eps1 is None else eps1
        if g.ndim > 1:
            rows = n.row_var.lerp_(squares.mean(-1, True), n.gain)
            columns = n.col_var.lerp_(squares.mean(-2, True), n.gain)
            v = rows / rows.mean(-2, True).clamp_min(eps1) * columns
        else:
            v = n.v.lerp_(squares, n.gain)
        u = g * v.clamp_min(eps1**2).rsqrt()
        size, excess = [x.to(g.dtype).square().mean().sqrt() for x in (theta, u / group["d"])]
        alpha = n.lr.minimum(n.limit) * size.clamp_min(eps2) / excess.clamp_min(1)
        return mp.mul(u, -alpha if hasattr(n, "sign") else alpha)
