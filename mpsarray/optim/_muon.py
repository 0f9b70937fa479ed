"""Muon."""

from __future__ import annotations

from mpsarray import Tensor
from mpsarray.optim._base import Matrixwise, Number, Numbers, Symbols, arguments
from mpsarray.optim.optimizer import Group, ParamsT


class Muon(Matrixwise):
    """Muon (Jordan et al., 2024): momentum, orthogonalized by Newton-Schulz steps in bfloat16."""

    _counts = ()
    _fixed = "nesterov", "ns_coefficients", "eps", "ns_steps", "adjust_lr_fn"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: no adjust_lr_fn {adjust_lr_fn!r}")
        super().__init__(**arguments(locals()))
        for group in self.param_groups:
            self._symbols(group)

    def _symbols(self, group: Group) -> dict[str, str]:
        if any(param.ndim != 2 for param in group["params"]):
            raise ValueError("Muon: takes only matrices. Give the others to AdamW.")
        return {"momentum_buffer": "m"}

    def _numbers(self, group: Group, t: float) -> Numbers:
        steps, coefficients = group["ns_steps"], group["ns_coefficients"]
        if steps not in range(100) or len(coefficients) != 3:
            raise ValueError(f"Muon: needs ns_steps {steps} < 100, and three of {coefficients}")
        return {"mu": group["momentum"], "gain": 1 - group["momentum"]}

    def _rule(self, group: Group, theta: Tensor, g: Tensor, n: Symbols) -> Tensor:
        (a, b, c), (rows, columns) = group["ns_coefficients"], g.shape
        m = n.m.lerp_(g, n.gain)
        x = (g.lerp(m, n.mu) if group["nesterov"] else m).bfloat16()
        x = (x.T if rows > columns else x) / x.norm().clamp_min(group["eps"])
        for _ in range(group["ns_steps"]):
            gram = x @ x.T
            x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
        matches = group["adjust_lr_fn"] == "match_rms_adamw"
        scale = 0.2 * max(rows, columns) ** 0.5 if matches else max(1, rows / (columns or 1)) ** 0.5
        return (x.T if rows > columns else x).to(g.dtype).mul(n.lr * scale)
