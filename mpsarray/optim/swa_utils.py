"""Running averages of a model's weights: equally weighted (SWA), or exponential (EMA)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.tape import derive
from mpsarray.core.storage import known_bounds
from mpsarray.nn import Module
from mpsarray.nn.modules.batchnorm import _BatchNorm
from mpsarray.ops.foreach import _atomically, _foreach_lerp_
from mpsarray.optim._scheduler import LRScheduler, Rate, per_group
from mpsarray.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]
"""The next average, from the last one, the current weights and the count of those before."""
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]
"""The same, in place, for lists of one dtype and device."""


def _count(count: Tensor | int) -> int:
    """A count's value. That of a tensor that was last filled is known without waiting for it."""
    bounds = known_bounds(count) if isinstance(count, Tensor) else None
    return bounds[0] if bounds and bounds[0] == bounds[1] else int(count)


def _is_positive(bounds: tuple[int, int] | None) -> bool:
    return bounds is not None and bounds[0] > 0


def _ema(decay: float, average: Tensor, current: Tensor, count: Any) -> Tensor:
    return decay * average + (1 - decay) * current


def _swa(average: Tensor, current: Tensor, count: Any) -> Tensor:
    return average + (current - average) / (_count(count) + 1)


def _each(function: Average, averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
    for average, current in zip(averages, currents, strict=True):
        average.copy_(function(average, current, count))


@mp.no_grad()
def _multi(decay: float | None, averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
    if averages[0].is_floating_point() or averages[0].is_complex():
        _foreach_lerp_(averages, currents, 1 / (_count(count) + 1) if decay is None else 1 - decay)
    else:
        _each(_swa if decay is None else partial(_ema, decay), averages, currents, count)


def _check_decay(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise ValueError(f"swa_utils: decay must be from 0 to 1, got {decay}")
    return decay


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """An exponential moving average of many tensors at once, for `AveragedModel`."""
    return partial(_multi, _check_decay(decay))


def get_swa_multi_avg_fn() -> MultiAverage:
    """An equally weighted average of many tensors at once, for `AveragedModel`."""
    return partial(_multi, None)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An exponential moving average of one tensor. `get_ema_multi_avg_fn` is faster."""
    return partial(_ema, _check_decay(decay))


def get_swa_avg_fn() -> Average:
    """An equally weighted average of one tensor."""
    return _swa


class AveragedModel(Module):
    """A copy of `model` whose weights are an average of those that `update_parameters` has seen.

    Buffers are averaged too if `use_buffers` is set, and are copied otherwise.

    >>> model = mp.nn.Linear(1, 1, bias=False)
    >>> ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.75))
    >>> for value in 0.0, 8.0:
    ...     _ = mp.nn.init.constant_(model.weight, value)
    ...     ema.update_parameters(model)
    >>> ema.module.weight.item()
    2.0
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", mp.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the current weights of `model` into the average."""
        _atomically(self._average, model)

    @mp.no_grad()
    def _average(self, model: Module) -> None:
        averaged = _pair_tensors(self.module.parameters(), model.parameters())
        copied = _pair_tensors(self.module.buffers(), model.buffers())
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        has_begun = derive(_is_positive, known_bounds(self.n_averaged))  # A replay needs no more.
        if not has_begun and (count := _count(self.n_averaged)) == 0:
            averaged, copied = [], averaged + copied
        alike: dict[Any, tuple[list[Tensor], list[Tensor]]] = {}
        for average, current in averaged:
            averages, currents = alike.setdefault((average.device, average.dtype), ([], []))
            averages.append(average)
            currents.append(current)
        function = partial(_each, self.avg_fn) if self.avg_fn else self.multi_avg_fn
        for averages, currents in alike.values():
            (function or get_swa_multi_avg_fn())(averages, currents, self.n_averaged)
        for average, current in copied:
            average.copy_(current)
        if has_begun:
            self.n_averaged.add_(1)
        else:
            self.n_averaged.fill_(count + 1)


def _pair_tensors(ours: Iterable[Tensor], theirs: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    pairs = list(zip_longest(ours, theirs))
    for number, (a, b) in enumerate(pairs):
        if a is None or b is None or a.shape != b.shape:
            shapes = [None if tensor is None else tuple(tensor.shape) for tensor in (a, b)]
            raise RuntimeError(
                f"update_parameters: tensor {number} has shape {shapes[0]} in the average, "
                f"but {shapes[1]} in the model"
            )
    return pairs


class SWALR(LRScheduler):
    """Moves each rate to `swa_lr` in `anneal_epochs`, along a "cos" or "linear" curve."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        rates = per_group(self, optimizer, "swa_lr", swa_lr)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'SWALR: the strategy is "cos" or "linear", not {anneal_strategy!r}')
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be a count, got {anneal_epochs!r}")
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _gap(self, step: int) -> float:
        """The share of the way that is left."""
        t = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - t if self._anneal_strategy == "linear" else (1 + math.cos(math.pi * t)) / 2

    def get_lr(self) -> list[Rate]:
        before, now = self._gap(self._step_count - 2), self._gap(self._step_count - 1)
        share = now and now / before
        return [g["swa_lr"] * (1 - share) + g["lr"] * share for g in self.optimizer.param_groups]


@mp.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Estimate the running statistics of each batch norm anew, in one pass over `loader`."""
    if not (norms := [module for module in model.modules() if isinstance(module, _BatchNorm)]):
        return
    with ExitStack() as undo:
        undo.callback(model.train, model.training)
        for norm in norms:
            undo.callback(setattr, norm, "momentum", norm.momentum)
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
