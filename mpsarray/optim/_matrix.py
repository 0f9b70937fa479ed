"""The optimizers whose update of an element depends on the rest of its matrix."""

from __future__ import annotations

from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.tape import current
from mpsarray.core.dtypes import widened
from mpsarray.core.writes import check_writable
from mpsarray.optim._first_order import Number, State, _arguments, _Atomic, _plain
from mpsarray.optim.optimizer import Group, ParamsT, check_range


class _WholeTensor(_Atomic):
    def _advance(self, group: Group, param: Tensor, g: Tensor, old: State) -> tuple[Tensor, State]:
        """What to subtract from the decayed parameter, and the next state. It changes nothing."""
        raise NotImplementedError

    @mp.no_grad()
    def _update(self) -> None:
        name, changes = type(self).__name__, []
        if (tape := current()) is not None:
            tape.refuse(f"steps {name}")
        for group in self.param_groups:
            group = {key: _plain(value) for key, value in group.items()}
            for param in [param for param in group["params"] if param.grad is not None]:
                check_writable(name, param)
                if param.is_complex():
                    raise RuntimeError(f"{name}: complex parameters are unsupported")
                g, old = param.grad.to(widened(param.dtype)), self.state.get(param, {})
                shrink = 1 - group["lr"] * group["weight_decay"]
                changes.append((param, shrink, *self._advance(group, param, g, old)))
        for param, shrink, change, new in changes:
            param.copy_(param.to(change.dtype) * shrink - change)
            own = self.state[param]
            for key, value in new.items():
                own[key] = own[key].copy_(value) if isinstance(own.get(key), Tensor) else value


def _blend(old: State, key: str, value: Tensor, weight: Any) -> Tensor:
    """The next running mean, which starts at zero."""
    return mp.lerp(old[key].to(value), value, weight) if key in old else value.mul(weight)


class Adafactor(_WholeTensor):
    """Adafactor (Shazeer and Stern, 2018): second moments of rows and columns, and no more."""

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
        check_range(self, lr=lr, eps1=eps[0] or 0, eps2=eps[1], weight_decay=weight_decay)
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Adafactor: needs beta2_decay {beta2_decay} <= 0 and d {d} >= 1")
        defaults = _arguments(locals())
        super().__init__(defaults.pop("params"), defaults)

    def _advance(self, group: Group, param: Tensor, g: Tensor, old: State) -> tuple[Tensor, State]:
        t, (eps1, eps2) = float(old.get("step", 0)) + 1, group["eps"]
        eps1 = mp.finfo(param.dtype).eps if eps1 is None else eps1
        gain, squares = t ** group["beta2_decay"], g.square()
        if g.ndim > 1:
            rows = _blend(old, "row_var", squares.mean(-1, True), gain)
            columns = _blend(old, "col_var", squares.mean(-2, True), gain)
            new = {"row_var": rows, "col_var": columns}
            v = rows / rows.mean(-2, True).clamp_min(eps1) * columns
        else:
            new = {"variance": (v := _blend(old, "variance", squares, gain))}
        u = g * v.clamp_min(eps1**2).rsqrt()
        size, excess = [x.to(g.dtype).square().mean().sqrt() for x in (param, u / group["d"])]
        rate = min(group["lr"], t**-0.5) * size.clamp_min(eps2) / excess.clamp_min(1)
        step = {"step": mp.tensor(t, dtype=mp.float32, device="cpu")}
        new = step | {key: value.to(param.dtype) for key, value in new.items()}
        return u * (-rate if group["maximize"] else rate), new


class Muon(_WholeTensor):
    """Muon (Jordan et al., 2024): momentum, orthogonalized by Newton-Schulz steps in bfloat16."""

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
        check_range(self, lr=lr, momentum=momentum, weight_decay=weight_decay)
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: no adjust_lr_fn {adjust_lr_fn!r}")
        defaults = _arguments(locals())
        super().__init__(defaults.pop("params"), defaults)
        if any(param.ndim != 2 for group in self.param_groups for param in group["params"]):
            raise ValueError("Muon: takes only matrices. Give the others to AdamW.")

    def _advance(self, group: Group, param: Tensor, g: Tensor, old: State) -> tuple[Tensor, State]:
        check_range(self, below=100, ns_steps=group["ns_steps"])
        (a, b, c), (rows, columns), mu = group["ns_coefficients"], g.shape, group["momentum"]
        m = _blend(old, "momentum_buffer", g, 1 - mu)
        x = (g.lerp(m, mu) if group["nesterov"] else m).bfloat16()
        x = (x.T if rows > columns else x) / x.norm().clamp_min(group["eps"])
        for _ in range(group["ns_steps"]):
            gram = x @ x.T
            x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
        matches = group["adjust_lr_fn"] == "match_rms_adamw"
        scale = 0.2 * max(rows, columns) ** 0.5 if matches else max(1, rows / (columns or 1)) ** 0.5
        change = (x.T if rows > columns else x).to(g.dtype) * (group["lr"] * scale)
        return change, {"momentum_buffer": m.to(param.dtype)}
