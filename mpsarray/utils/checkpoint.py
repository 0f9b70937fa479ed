"""Computes part of a model again in the backward pass, instead of keeping its activations."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd import Function
from mpsarray.autograd.graph import saved_tensors_hooks
from mpsarray.core import autocast
from mpsarray.core.devices import ACCELERATOR
from mpsarray.core.modes import mode
from mpsarray.core.nested import as_tuple, tensors_of
from mpsarray.core.nodes import Saved

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]

_Context = AbstractContextManager[Any]
_NODE: Any = SimpleNamespace(name="checkpoint")
"""Names this op in the error about an argument that has changed."""


class CheckpointError(RuntimeError):
    """The function did something else when it was computed again."""


class _StopRecomputation(BaseException):
    """All that the backward pass needs has been computed."""


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPUs that hold any tensor in `args`, and the generator's state for each."""
    devices = [0] if any(t.device is ACCELERATOR for t in tensors_of(args)) else []
    return devices, [mp.get_rng_state() for _ in devices]


def set_device_states(
    devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None
) -> None:
    """Restore what `get_device_states` gave."""
    for state in states:
        mp.set_rng_state(state)


def _rerunner(function: Callable[..., Any], preserve_rng_state: bool) -> Callable[..., Any]:
    """`function` with gradients, under today's autocast and, if preserved, today's generator."""
    rng_state, low = mp.get_rng_state() if preserve_rng_state else None, autocast.state.low

    def rerun(*args: Any) -> Any:
        later_state, outer, autocast.state.low = mp.get_rng_state(), autocast.state.low, low
        try:
            if rng_state is not None:
                mp.set_rng_state(rng_state)
            with mp.enable_grad():
                return function(*args)
        finally:
            autocast.state.low = outer
            if rng_state is not None:
                mp.set_rng_state(later_state)

    return rerun


class _Slot:
    """What an op keeps in place of a tensor. It holds one only from recomputation to use."""

    def __init__(self, tensor: Tensor) -> None:
        self.form = tuple(tensor.shape), tensor.dtype, tensor.device
        self.saved: Saved | None = None


class _Region:
    """One checkpointed call. The ops in it save empty slots, and the first read fills them all."""

    def __init__(
        self, rerun: Callable[..., Any], args: tuple[Any, ...], context: _Context, early_stop: bool
    ) -> None:
        self.rerun, self.context, self.early_stop = rerun, context, early_stop
        self.args = [Saved(arg, False) if isinstance(arg, Tensor) else arg for arg in args]
        self.slots: list[weakref.ref[_Slot]] = []

    def pack(self, tensor: Tensor) -> _Slot:
        self.slots.append(weakref.ref(slot := _Slot(tensor)))
        return slot

    def unpack(self, slot: _Slot) -> Saved | None:
        if slot.saved is None:
            self._recompute()
        saved, slot.saved = slot.saved, None
        return saved

    def _recompute(self) -> None:
        pending = self.slots[::-1]

        def fill(tensor: Tensor) -> Saved:
            saved = Saved(tensor.detach(), False)
            if pending and (slot := pending.pop()()) is not None:
                if (form := _Slot(tensor).form) != slot.form:
                    raise CheckpointError(
                        f"checkpoint: an op saved a tensor of {slot.form}, but one of {form} when "
                        "computed again"
                    )
                slot.saved = saved
            if self.early_stop and not pending:
                raise _StopRecomputation
            return saved

        args = [arg.unpack(_NODE) if type(arg) is Saved else arg for arg in self.args]
        with suppress(_StopRecomputation), self.context, saved_tensors_hooks(fill, lambda x: x):
            self.rerun(*args)
        if pending:
            raise CheckpointError(
                f"checkpoint: ops saved {len(self.slots)} tensors, but {len(pending)} fewer when "
                "computed again"
            )


class _Reentrant(Function):
    """Runs a function without gradients, and a whole backward pass of its own inside the outer."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], preserve: bool, *args: Any) -> Any:
        ctx.rerun = _rerunner(function, preserve)
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*[arg if isinstance(arg, Tensor) else None for arg in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if mode.is_partial_pass:
            raise RuntimeError(
                "checkpoint: use_reentrant=True works with neither autograd.grad() nor "
                "backward(inputs=...). Pass use_reentrant=False."
            )
        args = [
            other if t is None else t.detach().requires_grad_(t.requires_grad)
            for t, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        pairs = zip(as_tuple(ctx.rerun(*args)), gradients, strict=True)
        roots = [(y, g) for y, g in pairs if isinstance(y, Tensor) and y.requires_grad]
        if not roots:
            raise RuntimeError("checkpoint: no result of the function requires gradients")
        mp.autograd.backward([y for y, _ in roots], [g for _, g in roots])
        return None, None, *[arg.grad if isinstance(arg, Tensor) else None for arg in args]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[_Context, _Context]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, of which only the arguments are kept for the backward pass.

    Args:
        use_reentrant: If true, the function runs without gradients, so its activations are no
            part of the graph, and gradients enter it only if one of `args` requires them.
        context_fn: Gives a context for the first run, and one for the recomputation.
        determinism_check: "default" or "none". Shapes, dtypes and devices are compared either way.
        debug: Has no effect on results or errors.
        early_stop: Whether the recomputation ends at the last tensor that an op saved.
        preserve_rng_state: Whether the recomputation draws the same random numbers.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: no determinism_check {determinism_check!r}")
    if use_reentrant:
        if kwargs or context_fn or debug:
            raise ValueError("checkpoint: keywords, context_fn and debug need use_reentrant=False")
        if not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            warnings.warn(
                "checkpoint: no input requires grad, so nothing in it gets one", stacklevel=2
            )
        return _Reentrant.apply(function, preserve_rng_state, *args)
    if not mp.is_grad_enabled():
        return function(*args, **kwargs)
    first, second = context_fn() if context_fn else (nullcontext(), nullcontext())
    rerun = _rerunner(partial(function, **kwargs), preserve_rng_state)
    region = _Region(rerun, args, second, early_stop)
    with saved_tensors_hooks(region.pack, region.unpack), first:
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply `functions` in turn, in so many `segments`. Each but the last is a `checkpoint`."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(
            f"checkpoint_sequential: {len(steps)} functions make no {segments} segments"
        )
    size = len(steps) // segments
    last = size * (segments - 1)

    def run(part: list[Callable[[Any], Any]], x: Any) -> Any:
        return reduce(lambda value, step: step(value), part, x)

    for start in range(0, last, size):
        input = checkpoint(
            partial(run, steps[start : start + size]),
            input,
            use_reentrant=use_reentrant,
            preserve_rng_state=preserve_rng_state,
        )
    return run(steps[last:], input)
