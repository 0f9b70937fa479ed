"""The base of all schedulers, and the two that combine others."""

from __future__ import annotations

import bisect
import warnings
from collections.abc import Sequence
from typing import Any

from mpsarray import Tensor
from mpsarray.backends.tape import deferred
from mpsarray.optim.optimizer import Group, Optimizer, StateDict

Rate = Any
"""A learning rate: a float, or a tensor of one element."""


def _snapshot(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def groups_of(scheduler: object, optimizer: Optimizer) -> list[Group]:
    """The groups of something that has to be an optimizer."""
    if not isinstance(optimizer, Optimizer):
        name = type(scheduler).__name__
        raise TypeError(f"{name}: expected an Optimizer, got {type(optimizer).__name__}")
    return optimizer.param_groups


def per_group(scheduler: object, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """An option that is given once for all groups, or in a list with an item for each."""
    count = len(groups_of(scheduler, optimizer))
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        owner = type(scheduler).__name__
        raise ValueError(f"{owner}: {name} has {len(values)} values for {count} groups")
    return values


class LRScheduler:
    """Sets each group's learning rate, in `step()`, to what a subclass's `get_lr()` returns."""

    _is_initial = _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        groups = groups_of(self, optimizer)
        for number, group in enumerate(groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: group {number} has no 'initial_lr' to resume from. "
                    "Load the optimizer's state first, or leave last_epoch at -1."
                )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Rate] = [_snapshot(group["initial_lr"]) for group in groups]
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[Rate]:
        """The rates for the epoch `last_epoch`, which `step()` is about to set."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def get_last_lr(self) -> list[Rate]:
        """The rates that this scheduler set last."""
        return self._last_lr

    @deferred
    def step(self, epoch: Any = None) -> None:
        """Go to the next epoch. Call it after the optimizer's `step()`."""
        if epoch is not None:
            warnings.warn("step: the epoch argument is deprecated. Call step().", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._get_lr_called_within_step = True
        try:
            self._set((closed or self.get_lr)())
        finally:
            self._get_lr_called_within_step = False

    def _rates(self) -> list[Rate]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Sequence[Rate]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].detach().copy_(rate)
            else:
                group["lr"] = rate
        self._last_lr: list[Rate] = self._rates()

    def state_dict(self) -> StateDict:
        """Every attribute but the optimizer, whose own state holds the current rates."""
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Continue from what `state_dict()` returned."""
        vars(self).update(state_dict)


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name}: expected at least one scheduler")
        for number, scheduler in enumerate(schedulers):
            what = f"{name}: scheduler {number}, a {type(scheduler).__name__},"
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{what} has no optimizer")
            if getattr(scheduler, "_needs_metrics", False):
                raise ValueError(f"{what} needs a metric for each step")
            optimizer = optimizer or scheduler.optimizer
            if scheduler.optimizer is not optimizer:
                raise ValueError(f"{what} belongs to another optimizer")
        self.optimizer, self._schedulers = schedulers[0].optimizer, list(schedulers)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        ours, theirs = self._schedulers, state_dict["_schedulers"]
        if len(ours) != len(theirs):
            raise ValueError(f"load_state_dict: got {len(theirs)} schedulers for {len(ours)}")
        super().load_state_dict(state_dict | {"_schedulers": ours})
        for scheduler, saved in zip(ours, theirs, strict=True):
            scheduler.load_state_dict(saved)


class ChainedScheduler(_Combined):
    """Steps all of `schedulers`, so that their effects multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    @deferred
    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


def _rewind(scheduler: LRScheduler) -> None:
    """Take back the step that each scheduler took when it was made."""
    if isinstance(scheduler, _Combined):
        for inner in scheduler._schedulers:
            _rewind(inner)
    else:
        scheduler.last_epoch -= 1


class SequentialLR(_Combined):
    """Follows each of `schedulers` in turn, starting the next at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} "
                f"milestones, got {len(milestones)}"
            )
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._set([group["initial_lr"] for group in optimizer.param_groups])
        _rewind(self)
        first = schedulers[bisect.bisect_right(milestones, 0)]  # A warm-up may have no epochs.
        first._initial_step()
        self._last_lr = first.get_last_lr()

    @deferred
    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[turn]
        if turn and self._milestones[turn - 1] == self.last_epoch:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()
