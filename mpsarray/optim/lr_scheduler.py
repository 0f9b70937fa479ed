"""Schedules of the learning rate."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, SupportsFloat

from mpsarray import Tensor
from mpsarray.backends.tape import deferred
from mpsarray.optim._scheduler import (
    ChainedScheduler,
    LRScheduler,
    Rate,
    SequentialLR,
    groups_of,
    per_group,
)
from mpsarray.optim.optimizer import Optimizer, StateDict

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler
Factor = Callable[[int], float]
Floats = float | Sequence[float]


def _require(owner: object, holds: bool, wanted: str, got: Any) -> None:
    if not holds:
        raise ValueError(f"{type(owner).__name__}: expected {wanted}, got {got!r}")


def _cosine(start: Rate, end: Rate, progress: float) -> Rate:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class _ByFunction(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = per_group(self, optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[Rate]) -> list[Rate]:
        return [rate * f(self.last_epoch) for rate, f in zip(rates, self.lr_lambdas, strict=True)]

    def state_dict(self) -> StateDict:
        """The attributes of a callable object are saved, but a function is not."""
        own = [None if isinstance(f, FunctionType) else dict(vars(f)) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": own}

    def load_state_dict(self, state_dict: StateDict) -> None:
        saved = per_group(self, self.optimizer, "lr_lambdas", state_dict["lr_lambdas"])
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, saved, strict=True):
            if attributes:
                vars(function).update(attributes)


class LambdaLR(_ByFunction):
    """Any schedule: `lr = base_lr * lr_lambda(epoch)`.

    Args:
        lr_lambda: A function of the number of `step` calls so far, or one for each group.

    >>> optimizer = mp.optim.SGD([mp.zeros(1, requires_grad=True)], lr=1.0)
    >>> mp.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min(1, (t + 1) / 4)).get_last_lr()
    [0.25]
    """

    def get_lr(self) -> list[Rate]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by `lr_lambda(epoch)` in each epoch."""

    def get_lr(self) -> list[Rate]:
        return self._rates() if self._is_initial else self._scaled(self._rates())


class _ByFactor(LRScheduler):
    """Scales the current rate, so that other schedulers and the user may change it too."""

    def _factor(self, epoch: int) -> float:
        """The rate in `epoch`, as a multiple of the first."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate in `epoch`, as a multiple of that before."""
        if self._is_initial or not epoch:
            return 1 if epoch else self._factor(0)
        now, before = self._factor(epoch), self._factor(epoch - 1)
        return 1 if now == before else now / before

    def get_lr(self) -> list[Rate]:
        return [rate * self._change(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_ByFactor):
    """Step decay: `lr = base_lr * gamma ** (epoch // step_size)`.

    Args:
        step_size, gamma: The number of epochs between decays, and their factor.

    >>> optimizer = mp.optim.SGD([mp.zeros(1, requires_grad=True)], lr=1.0)
    >>> scheduler = mp.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(5):
    ...     scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_ByFactor):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_ByFactor):
    """Multiplies the rate by `gamma` in each epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_ByFactor):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _require(self, 0 <= factor <= 1, "a factor from 0 to 1", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _change(self, epoch: int) -> float:
        return self.factor if not epoch else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_ByFactor):
    """Scales the rate by a factor that moves evenly over the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _require(self, 0 < start_factor <= 1, "a start_factor above 0, up to 1", start_factor)
        _require(self, 0 <= end_factor <= 1, "an end_factor from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class PolynomialLR(_ByFactor):
    """Takes the rate to zero over `total_iters` epochs, as a `power` of the share that remains."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(max(1 - epoch / self.total_iters, 0), self.power) if self.total_iters else 1


class CosineAnnealingLR(LRScheduler):
    """Cosine decay: `lr = eta_min + (base_lr - eta_min) * (1 + cos(pi * epoch / T_max)) / 2`.

    Args:
        T_max: The epoch at which the rate reaches `eta_min`. It rises again after that.

    >>> optimizer = mp.optim.SGD([mp.zeros(1, requires_grad=True)], lr=1.0)
    >>> scheduler = mp.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=2)
    >>> scheduler.step()
    >>> round(scheduler.get_last_lr()[0], 4)
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        rates, epoch, floor = self._rates(), self.last_epoch, self.eta_min
        if self._is_initial:
            return rates
        now, before = [_cosine(1, 0, at / self.T_max) for at in (epoch, epoch - 1)]
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # No factor leads up from the floor.
            return [r + (base - floor) * now for r, base in zip(rates, self.base_lrs, strict=True)]
        return [floor + (rate - floor) * (now / before) for rate in rates]

    def _get_closed_form_lr(self) -> list[Rate]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`: the first lasts `T_0` epochs, each next `T_mult` as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in ("T_0", T_0), ("T_mult", T_mult):
            _require(self, isinstance(value, int) and value > 0, f"a positive int {name}", value)
        _require(self, isinstance(eta_min, int | float), "a number for eta_min", eta_min)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    @deferred
    def step(self, epoch: float | None = None) -> None:
        """Go to the next epoch, or to `epoch`, which may have a fraction."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            epoch = epoch or 0
            _require(self, 0 <= epoch < math.inf, "an epoch of at least 0", epoch)
            self.T_cur, self.T_i = epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


def _has_betas(scheduler: LRScheduler, optimizer: Optimizer) -> bool:
    """Whether the momentum to cycle is the first of `betas`."""
    valid = "betas" in optimizer.defaults or "momentum" in optimizer.defaults
    _require(scheduler, valid, "an optimizer with a momentum to cycle", type(optimizer).__name__)
    return "betas" in optimizer.defaults


def _set_momentum(group: dict[str, Any], use_beta1: bool, value: float) -> None:
    group.update({"betas": (value, *group["betas"][1:])} if use_beta1 else {"momentum": value})


class CyclicLR(LRScheduler):
    """Moves the rate between `base_lr` and `max_lr` (Smith, 2017). Momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Floats,
        max_lr: Floats,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Factor | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Floats = 0.8,
        max_momentum: Floats = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = "triangular", "triangular2", "exp_range"
        _require(self, mode in modes or scale_fn is not None, f"a mode in {modes}", mode)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        _require(self, 0 < step_size_up <= self.total_size, "positive step sizes", step_size_up)
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self._scale_fn_custom, self.scale_mode = scale_fn, scale_mode
        if scale_fn is None:
            self.scale_mode = "iterations" if mode == "exp_range" else "cycle"
        lows = per_group(self, optimizer, "base_lr", base_lr)
        self.max_lrs = per_group(self, optimizer, "max_lr", max_lr)
        self.optimizer, self.cycle_momentum = optimizer, cycle_momentum
        if cycle_momentum:
            self.use_beta1 = _has_betas(self, optimizer)
            self.base_momentums = per_group(self, optimizer, "base_momentum", base_momentum)
            self.max_momentums = per_group(self, optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            self._set(lows)
            for n, group in enumerate(optimizer.param_groups if cycle_momentum else ()):
                group.update(
                    max_momentum=self.max_momentums[n], base_momentum=self.base_momentums[n]
                )
        super().__init__(optimizer, last_epoch)
        self.base_lrs = lows

    def scale_fn(self, x: int) -> float:
        """The share of the full height, in a cycle or at a step."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return (
            self.gamma**x
            if self.mode == "exp_range"
            else 0.5 ** ((x - 1) * (self.mode == "triangular2"))
        )

    def get_lr(self) -> list[Rate]:
        cycles, x = divmod(self.last_epoch / self.total_size, 1)
        height = x / self.step_ratio if x <= self.step_ratio else (1 - x) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        for n, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            low, high = self.base_momentums[n], self.max_momentums[n]
            _set_momentum(group, self.use_beta1, high - (high - low) * height)
        return [a + (b - a) * height for a, b in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> StateDict:
        """The attributes of a callable `scale_fn` are saved, but a function is not."""
        own = dict(getattr(self._scale_fn_custom, "__dict__", {})) or None
        return super().state_dict() | {"_scale_fn_custom": own}

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)


class OneCycleLR(LRScheduler):
    """The one-cycle policy: the rate rises to `max_lr`, then falls almost to 0. Step once a batch.

    Args:
        total_steps: The length of the cycle, or else `epochs * steps_per_epoch`.
        pct_start: The share of it in which the rate rises.
        div_factor, final_div_factor: `max_lr` over the first rate, and the first over the last.
        cycle_momentum: Move momentum the opposite way, from `max_momentum` to `base_momentum`.

    >>> optimizer = mp.optim.SGD([mp.zeros(1, requires_grad=True)])
    >>> scheduler = mp.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1.0, total_steps=100)
    >>> round(scheduler.get_last_lr()[0], 4)
    0.04
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Floats,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Floats = 0.85,
        max_momentum: Floats = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        groups = groups_of(self, optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        valid = all(isinstance(count, int) and count > 0 for count in counts)
        _require(self, valid, "positive ints: total_steps, or epochs and steps_per_epoch", counts)
        valid = isinstance(pct_start, float) and 0 <= pct_start <= 1
        _require(self, valid, "a float pct_start from 0 to 1", pct_start)
        _require(self, anneal_strategy in ("cos", "linear"), "'cos' or 'linear'", anneal_strategy)
        self.total_steps, self.cycle_momentum = math.prod(counts), cycle_momentum
        self._anneal_func_type = anneal_strategy

        peaks = per_group(self, optimizer, "max_lr", max_lr)
        limits = {"max_lr": peaks, "initial_lr": [peak / div_factor for peak in peaks]}
        limits["min_lr"] = [first / final_div_factor for first in limits["initial_lr"]]
        if cycle_momentum:
            self.use_beta1 = _has_betas(self, optimizer)
            for name, value in ("max_momentum", max_momentum), ("base_momentum", base_momentum):
                limits[name] = per_group(self, optimizer, name, value)
        for number, group in enumerate(groups if last_epoch == -1 else ()):
            group.update({name: values[number] for name, values in limits.items()})

        rise = pct_start * self.total_steps - 1
        high, low = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum")
        stops = [(0, *high), (rise, *low), *[(2 * rise, *high)] * three_phase]
        stops.append((self.total_steps - 1, "min_lr", "max_momentum"))
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": end[0], "start_lr": start[1], "end_lr": end[1]}
            | {"start_momentum": start[2], "end_momentum": end[2]}
            for start, end in itertools.pairwise(stops)
        ]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        step, start = self.last_epoch, 0.0
        _require(self, step <= self.total_steps, f"at most {self.total_steps} steps", step)
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        progress = (step - start) / (phase["end_step"] - start)

        def annealed(group: dict[str, Any], what: str) -> Rate:
            first, last = group[phase[f"start_{what}"]], group[phase[f"end_{what}"]]
            if self._anneal_func_type == "cos":
                return _cosine(first, last, progress)
            return first + (last - first) * progress

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(group, self.use_beta1, annealed(group, "momentum"))
        return [annealed(group, "lr") for group in self.optimizer.param_groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when the metric given to `step` has stopped improving.

    Args:
        mode: Whether "min" or "max" is better.
        patience: The number of epochs without improvement that are tolerated.
        threshold, threshold_mode: The least change that counts, "rel" to the best or "abs".
        cooldown, min_lr: The epochs to ignore after a reduction, and the lowest rate.

    >>> optimizer = mp.optim.SGD([mp.zeros(1, requires_grad=True)], lr=1.0)
    >>> scheduler = mp.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    >>> for loss in 3.0, 3.0, 3.0:
    ...     scheduler.step(loss)
    >>> scheduler.get_last_lr()
    [0.5]
    """

    _needs_metrics = True

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Floats = 0,
        eps: float = 1e-8,
    ) -> None:
        _require(self, factor < 1, "a factor below 1", factor)
        _require(self, mode in ("min", "max"), "the mode 'min' or 'max'", mode)
        _require(self, threshold_mode in ("rel", "abs"), "'rel' or 'abs'", threshold_mode)
        self.optimizer, self.min_lrs = optimizer, per_group(self, optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether bad epochs are still being ignored after the last reduction."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric."""
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        if value < bar if self.mode == "min" else value > bar:
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            if self.default_min_lr is not None and len(self.min_lrs) != len(rates):
                self.min_lrs = [self.default_min_lr] * len(rates)
            floors = per_group(self, self.optimizer, "min_lrs", self.min_lrs)
            for number, old in enumerate(map(float, rates)):
                if old - (new := max(old * self.factor, floors[number])) > self.eps:
                    rates[number] = new
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(rates)
