"""Applies an update rule to many parameters in one backend call.

Parameters that have the same dtype, device and step count, and that get gradients in the same
steps, form a *bucket*. Each entry of their state is a view of one flat storage. A bucket that its
parameters or their state no longer fit is dissolved, and they are sorted into new ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import dense
from mpsarray.core.devices import CPU, Place, place
from mpsarray.core.layout import shifted
from mpsarray.core.storage import Storage, gathered, is_whole, on, read, wrap
from mpsarray.core.writes import check_writable, commit, converted, store

BUCKET_ELEMENTS = 1 << 22
"""The most that several parameters have together, which bounds the cost of joining them."""

State = dict[Tensor, Any]
Entries = dict[str, float]
"""The name and first value of each entry of a parameter's state. "step" is one number."""
Numbers = Callable[[float], dict[str, Any]]
"""A rule's numbers, or 0-d tensors, for the step of this count."""


def check_state(name: str, param: Tensor, own: dict[str, Any], entries: Entries) -> None:
    """Refuse state that does not have the shape of its parameter."""
    for key in entries:
        value = own.get(key)
        shape = value.shape if isinstance(value, Tensor) else None
        if key == "step" and value is not None:
            float(value)
        elif value is not None and shape != param.shape:
            raise ValueError(
                f"{name}: the state {key!r} of a parameter of shape {tuple(param.shape)} has "
                + (f"type {type(value).__name__}" if shape is None else f"shape {tuple(shape)}")
            )


def _check_step(name: str, param: Tensor, grad: Tensor) -> None:
    if grad.shape != param.shape or grad.dtype is not param.dtype or param.dtype.category < 2:
        raise RuntimeError(
            f"{name}: a parameter of shape {tuple(param.shape)} and {param.dtype} cannot be "
            f"updated by a gradient of shape {tuple(grad.shape)} and {grad.dtype}"
        )
    check_writable(name, param)


def _move(tensor: Tensor, home: Tensor) -> None:
    """Put `tensor` on the memory of `home`, so that whoever holds it still sees the updates."""
    tensor._storage, tensor._layout = home._storage, home._layout
    tensor._base = tensor._counter = None


def _forms(params: list[Tensor]) -> list[tuple[Any, ...]]:
    return [(p._layout, p._storage.layout, p._storage.place) for p in params]


class Bucket:
    """Parameters that are updated together."""

    def __init__(self, params: list[Tensor], state: State, entries: Entries) -> None:
        self.params, self.entries, self.forms = params, entries, _forms(params)
        self.place = params[0]._storage.place
        self.kinds = [(p._layout.shape, self.place.dtype) for p in params]
        self.is_empty = not params[0].numel()
        self.is_new = all(state.get(params[0], {}).get(key) is None for key in entries)
        self.flats = {key: self._packed(state, key, first) for key, first in entries.items()}
        self.counts = self.flats.pop("step", None)
        self.homes = self._homes(state)
        self.joined: Array = None
        """The flat array of which the last update gave each parameter a piece."""
        self.pieces: list[Array] = []
        self.uploaded: dict[str, tuple[float, Array]] = {}
        """The last value of each number, of which few change from step to step."""

    def _packed(self, state: State, key: str, first: float) -> Storage:
        """One storage for an entry of all the parameters, of which theirs become views."""
        where, olds = self.place, [state[p].get(key) for p in self.params]
        shapes = [shape for shape, _ in self.kinds]
        sizes = [math.prod(shape) for shape in shapes]
        if key == "step":
            shapes, sizes = [()] * len(olds), [1] * len(olds)
            flat = wrap(np.array([float(n or 0) for n in olds], np.float32), place(CPU, mp.float32))
        else:
            value = complex(first, first) if where.dtype.is_complex else first
            flat = _filled(sum(sizes), value, where)
            if any(old is not None for old in olds):
                parts = zip(olds, flat.split(sizes), strict=True)
                flat.copy_(mp.cat([part if old is None else old.flatten() for old, part in parts]))
        starts = itertools.accumulate(sizes, initial=0)
        for param, old, shape, start in zip(self.params, olds, shapes, starts, strict=False):
            view = on(flat._storage, shifted(dense(shape), start))
            if isinstance(old, Tensor) and not old.requires_grad:
                _move(old, view)
            else:
                state[param][key] = view
        return flat._storage

    def _homes(self, state: State) -> list[tuple[Any, ...]]:
        owns = [state.get(p) for p in self.params] if self.entries else []
        return [((t := own[key])._storage, t._layout) for own in owns for key in self.entries]  # type: ignore[index]

    def fits(self, state: State, entries: Entries, grads: list[Any]) -> bool:
        """Whether all the parameters have gradients, and are still as they were sorted."""
        try:
            return (
                entries == self.entries
                and [(g._layout.shape, g._storage.place.dtype) for g in grads] == self.kinds
                and _forms(self.params) == self.forms
                and self._homes(state) == self.homes
                and len({p._storage for p in self.params}) == len(grads)
                and (self.counts is None or len(set(self.counts.array.tolist())) == 1)
            )
        except (AttributeError, KeyError, TypeError):  # Something is missing, or is no tensor.
            return False

    def dissolve(self, state: State) -> None:
        """Give idle parameters copies of their state, so that none keeps the whole alive."""
        for param in self.params:
            for key, flat in self.flats.items() if param._grad is None else ():
                entry = state.get(param, {}).get(key)
                if isinstance(entry, Tensor) and entry._storage is flat:
                    _move(entry, gathered("step", entry))

    def _number(self, name: str, value: Any) -> Array:
        """A number as a 0-d array, which a compiled graph takes as an input."""
        real = mp.float64 if self.place.dtype in (mp.float64, mp.complex128) else mp.float32
        backend = self.place.backend
        if isinstance(value, Tensor):  # A copy, in case it is among the parameters.
            return read(converted("step", value.reshape(()), real, self.place.device), backend)
        known = self.uploaded.get(name)
        if known is None or known[0] != value:
            known = self.uploaded[name] = value, backend.run("upload", np.array(value, real.host))
        return known[1]

    def update(self, rule: str, numbers_at: Numbers) -> None:
        """Take one step. Without a count in the state, every step after the first is the second."""
        count = 1.0 if self.is_new else 2.0
        if self.counts is not None:
            count = self.counts.array.item(0) + 1
        numbers, self.is_new = numbers_at(count), False
        if not self.is_empty:
            if is_whole(param := self.params[0]):
                self._run(rule, numbers, self.params)
            else:
                self._run(rule, numbers, [copy := gathered("step", param)])
                store("step", param, copy)
                self.joined, self.pieces = None, []
        if self.counts is not None:
            self.counts.array.fill(count)
            self.counts.version += 1

    def _run(self, rule: str, numbers: dict[str, Any], targets: list[Tensor]) -> None:
        backend, flats = self.place.backend, self.flats.values()
        arrays = [target._storage.array for target in targets]
        if self.joined is not None and all(map(is_, arrays, self.pieces)):
            arrays = [self.joined]
        grads = [read(p._grad, backend) for p in self.params]  # type: ignore[arg-type]
        states, names = [flat.array for flat in flats], (*self.flats, *numbers)
        scalars = list(itertools.starmap(self._number, numbers.items()))
        results = backend.run("update", rule, names, arrays, grads, states, scalars)
        for flat, array in zip(flats, results[1:], strict=False):
            flat.array = array
            flat.version += 1
        pieces = results[1 + len(flats) :]
        for target, array in zip(targets, pieces, strict=True):
            commit(target, array)
        if backend is not NUMPY:
            self.joined, self.pieces = results[0], pieces


def _filled(size: int, value: complex, where: Place) -> Tensor:
    """A flat tensor exactly at `where`, even if another backend serves its device by now."""
    backend = where.backend
    return wrap(backend.run("full", (size,), backend.run("scalar", value, where.dtype.host)), where)


def _sorted(params: list[Tensor], state: State, entries: Entries) -> Iterator[list[Tensor]]:
    """The parameters of each new bucket."""
    alike: dict[tuple[Any, ...], list[list[Tensor]]] = {}
    room: dict[tuple[Any, ...], int] = {}
    seen, alone = set(), []
    # Sizes with many factors of two come first, so that the pieces of a flat array stay aligned.
    for param in sorted(params, key=lambda p: -(p.numel() & -p.numel())):
        size, own = param.numel(), state.get(param, {})
        if param._storage in seen or not is_whole(param) or not 0 < size < BUCKET_ELEMENTS // 4:
            alone.append([param])
            continue
        seen.add(param._storage)
        is_new = all(own.get(key) is None for key in entries)
        key = param._storage.place, is_new, float(own.get("step") or 0)
        if room.get(key, 0) < size:
            alike.setdefault(key, []).append([])
            room[key] = BUCKET_ELEMENTS
        alike[key][-1].append(param)
        room[key] -= size
    return itertools.chain(*alike.values(), alone)


class Buckets:
    """The buckets of one group of parameters."""

    def __init__(self) -> None:
        self.params: list[Tensor] = []
        self.buckets: list[Bucket] = []
        self.loose: list[Tensor] = []
        """The parameters that are in no bucket."""

    def due(
        self, name: str, params: list[Tensor], state: State, entries: Entries
    ) -> Iterator[Bucket]:
        """Check the parameters that have gradients now. New buckets are made on demand."""
        if len(params) != len(self.params) or not all(map(is_, params, self.params)):
            self.params, self.buckets, self.loose = list(params), [], list(params)
        ready = []
        for bucket in list(self.buckets):
            grads = [p._grad for p in bucket.params]
            if bucket.fits(state, entries, grads):
                ready.append(bucket)
            elif any(grad is not None for grad in grads):
                bucket.dissolve(state)
                self.buckets.remove(bucket)
                self.loose += bucket.params
        active = []
        for param in self.loose:
            if param._grad is not None:
                _check_step(name, param, param._grad)
                check_state(name, param, state.get(param, {}), entries)
                active.append(param)
        return itertools.chain(ready, self._made(active, state, entries)) if active else iter(ready)

    def _made(self, active: list[Tensor], state: State, entries: Entries) -> Iterator[Bucket]:
        params, self.params = self.params, []  # If this is cut short, the next step starts afresh.
        for members in _sorted(active, state, entries):
            self.buckets.append(Bucket(members, state, entries))
            yield self.buckets[-1]
        self.params, self.loose = params, [p for p in self.loose if p._grad is None]
