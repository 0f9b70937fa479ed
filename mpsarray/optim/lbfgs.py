"""Limited-memory BFGS, and the line search for the strong Wolfe conditions."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.ops.foreach import _atomically
from mpsarray.optim.optimizer import Optimizer, ParamsT, check_range

__all__ = ["LBFGS"]

_Snapshot = tuple[list[Tensor], dict[str, Any]]
_DECREASE, _CURVATURE = 1e-4, 0.9
"""The constants of the two Wolfe conditions."""
_NARROWEST = 1e-9
"""A line search ends when its bracket moves no parameter by this much."""


class _Point(NamedTuple):
    """The loss, its gradient and its slope at `t` times the direction."""

    t: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where the cubic through two points is least, within limits, or else midway between those."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        excess = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(excess * excess - a.slope * b.slope)
        t = b.t - (b.t - a.t) * ((b.slope + root - excess) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def _strong_wolfe(
    probe: Callable[[float], _Point], start: _Point, t: float, reach: float, budget: int
) -> _Point:
    """Bracket an acceptable step, then narrow in on it (Nocedal and Wright, 3.5 and 3.6).

    `reach` is the direction's largest element, and `budget` the probes allowed after the first.
    """

    def overshoots(point: _Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.t * start.slope

    def is_flat(point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    last, point, probes = start, probe(t), 0
    while probes < budget:
        if overshoots(point) or (probes > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(last, point, point.t + 0.01 * (point.t - last.t), point.t * 10)
        last, point, probes = point, probe(t), probes + 1
    else:
        last = start

    best, other = (last, point) if last.loss <= point.loss else (point, last)
    was_at_edge = False
    for _ in range(probes, budget):
        low, high = sorted((best.t, other.t))
        if (high - low) * reach < _NARROWEST:
            break
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        at_edge = min(high - t, t - low) < margin
        if at_edge and (was_at_edge or not low < t < high):  # The bracket would hardly shrink.
            t, at_edge = high - margin if high - t < t - low else low + margin, False
        point, was_at_edge = probe(t), at_edge
        if overshoots(point) or point.loss >= best.loss:
            best, other = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Learn from the last step, and multiply `-grad` by the estimate of the inverse Hessian."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, step = grad - state["prev_flat_grad"], state["d"] * float(state["t"])
    if (curvature := change.dot(step)) > 1e-10:
        for key, item in ("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature):
            state[key] = [*state[key], item][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, step, ro in reversed(history):
        weights.append(step.dot(direction) * ro)
        direction.addcmul_(change, weights[-1], value=-1)
    direction *= state["H_diag"]
    for change, step, ro in history:
        direction.addcmul_(step, weights.pop() - change.dot(direction) * ro)
    return direction


def _reals(tensor: Tensor) -> Tensor:
    return mp.view_as_real(tensor) if tensor.is_complex() else tensor


def _largest(tensor: Tensor) -> float:
    return float(tensor.abs().max())


class LBFGS(Optimizer):
    """Limited-memory BFGS, a quasi-Newton method, for one group of parameters.

    Args:
        max_iter, max_eval: The most iterations, and calls of the closure, in one `step`.
        tolerance_grad, tolerance_change: Stop at a gradient, or a change, this small.
        history_size: The number of past updates that estimate the inverse Hessian.
        line_search_fn: "strong_wolfe", or None for steps of fixed length.

    >>> w = mp.zeros(1, requires_grad=True)
    >>> optimizer = mp.optim.LBFGS([w])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     (loss := ((w - 3) ** 2).sum()).backward()
    ...     return loss
    >>> optimizer.step(closure).item(), round(w.item(), 3)
    (9.0, 3.0)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        check_range(self, lr=lr)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        self._only_group()

    def _only_group(self) -> dict[str, Any]:
        if len(self.param_groups) != 1:
            raise ValueError(
                f"LBFGS: expected one group of parameters, got {len(self.param_groups)}"
            )
        return self.param_groups[0]

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Take up to `max_iter` iterations, and return the loss from before them.

        Ctrl-C undoes the iteration that it interrupts, and keeps the earlier ones.
        """
        snapshots = deque([self._snapshot()], maxlen=1)
        try:
            return self._iterate(closure, snapshots)
        except KeyboardInterrupt:
            _atomically(self._restore, *snapshots[0])
            raise

    def _snapshot(self) -> _Snapshot:
        params = self._only_group()["params"]
        return [param.detach().clone() for param in params], dict(self.state.get(params[0], {}))

    def _restore(self, values: list[Tensor], state: dict[str, Any]) -> None:
        params = self._only_group()["params"]
        mp._foreach_copy_([param.detach() for param in params], values)
        self.state[params[0]] = state
        if not state:
            del self.state[params[0]]

    @mp.no_grad()
    def _iterate(self, closure: Callable[[], Any], snapshots: deque[_Snapshot]) -> Any:
        group = self._only_group()
        params, search, tiny = group["params"], group["line_search_fn"], group["tolerance_change"]
        if search not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be 'strong_wolfe', got {search!r}")
        state, sizes = self.state[params[0]], [_reals(param).numel() for param in params]
        state.setdefault("n_iter", 0)
        last_eval = state.setdefault("func_evals", 0) + group["max_eval"]

        def evaluate() -> tuple[Any, float, Tensor]:
            with mp.enable_grad():
                loss = closure()
            state["func_evals"] += 1
            grads = [mp.zeros_like(p) if p.grad is None else p.grad for p in params]
            return loss, float(loss), mp.cat([_reals(grad).flatten() for grad in grads])

        def move(t: float) -> None:
            parts = state["d"].split(sizes)
            for param, part in zip(params, parts, strict=True):
                weight = _reals(param.detach())
                weight.add_(part.view_as(weight), alpha=t)

        def probe(t: float) -> _Point:
            before = [param.clone() for param in params]
            move(t)
            try:
                _, loss, grad = evaluate()
            finally:
                for param, values in zip(params, before, strict=True):
                    param.copy_(values)
            return _Point(t, loss, grad, float(grad.dot(state["d"])))

        first_loss, loss, grad = evaluate()
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, t = _direction(state, grad, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                t *= min(1.0, 1 / float(grad.abs().sum()))
            # As in PyTorch, a full step keeps the rate itself, and so follows writes to a Tensor.
            length = t if state["n_iter"] == 1 else group["lr"]
            state.update(d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            if (slope := float(grad.dot(direction))) > -tiny:
                break
            reach = _largest(direction)
            if search:
                budget, start = last_eval - state["func_evals"], _Point(0, loss, grad, slope)
                found, loss, grad, _ = _strong_wolfe(probe, start, t, reach, budget)
                if found != t:
                    state["t"] = t = found
            move(t)
            if remaining:
                snapshots.append(self._snapshot())
            if remaining and not search:
                _, loss, grad = evaluate()
            stalled = reach * abs(t) <= tiny or abs(loss - state["prev_loss"]) < tiny
            if stalled or state["func_evals"] >= last_eval:
                break
        return first_loss
