"""Every change to a tensor's elements: assignment, `out=`, and in-place primitives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Layout, Shape, overlaps_itself
from mpsarray.core import graph
from mpsarray.core.bounds import bounded
from mpsarray.core.devices import Device, Place, place
from mpsarray.core.dispatch import backend_for, lowered, tensors_in
from mpsarray.core.dtypes import INTEGER_RANGE, DType, can_cast
from mpsarray.core.graph import Saved, history, mode, needs_grad
from mpsarray.core.graph import rebase as rebase
from mpsarray.core.layout import expanded
from mpsarray.core.shapes import SHALLOW
from mpsarray.core.storage import (
    SMALL,
    Storage,
    Tensor,
    check_fits,
    expect,
    gathered,
    host,
    known_bounds,
    on,
    read,
    wrap,
)


def converted(name: str, tensor: Tensor, dtype: DType, device: Device) -> Tensor:
    """A dense copy in `dtype` on `device`, with no history."""
    source, target = tensor._storage.place, place(device, dtype)
    shape = tensor._layout.shape
    check_fits(name, shape, target)
    backend = target.backend if source.backend is target.backend else NUMPY
    if backend is not NUMPY and (source.dtype is dtype or len(shape) > backend.max_rank):
        tensor = gathered(name, tensor)
    array = read(tensor, backend)
    if backend is target.backend is NUMPY and array.size < SMALL:
        array = NUMPY.run("astype", array, dtype.host)
    elif backend is target.backend or source.dtype is not dtype:
        array = backend.run("map", "identity", shape, dtype.host, (dtype.host,), array)
    result = wrap(
        array if backend is target.backend else target.backend.run("upload", array), target
    )
    if dtype in INTEGER_RANGE and target.backend is not NUMPY and 0 not in shape:
        bounds = (0, 1) if source.dtype.kind == "b" else known_bounds(tensor)
        if backend is NUMPY:
            bounds = int(array.min()), int(array.max())
        bounded(result, bounds)
    return result


def check_writable(name: str, target: Tensor, *sources: Any, changes_elements: bool = True) -> None:
    """Refuse a write, from `sources`, that has no one meaning or that autograd could not follow."""
    storage, layout = target._storage, target._layout
    if changes_elements and layout is not storage.layout and overlaps_itself(layout):
        raise RuntimeError(
            f"{name}: cannot write to a view of shape {layout.shape} and strides {layout.strides}, "
            "in which more than one element is at a single memory location. clone() it first."
        )
    graph.check_recordable(name, target, *sources)


def commit(target: Tensor, array: Array) -> None:
    """Hand the storage of `target` the array that a writing primitive returned."""
    storage = target._storage
    storage.array, storage.bounds = array, None
    graph.counter(target).version += 1


def store(name: str, target: Tensor, source: Tensor, *, accumulate: bool = False) -> None:
    """Broadcast and cast `source` into `target`, or add it. No checks and no history."""
    storage, layout = target._storage, target._layout
    where, array = storage.place, storage.array
    if 0 not in layout.shape:
        backend = where.backend
        # MLX writes in place only if no view of the array is alive, so such a source is copied.
        aliased = backend is not NUMPY and source._storage is storage
        deep = len(layout.shape) > backend.max_rank
        if deep and source._layout.shape:
            source = on(source._storage, expanded(name, source._layout, layout.shape))
        if aliased or deep or source._storage.place is not where:
            source = converted(name, source, where.dtype, where.device)
        array = backend.run("write", array, layout, read(source, backend), accumulate)
    commit(target, array)
    if layout == storage.layout and not accumulate:
        storage.bounds = known_bounds(source)


def takes_plainly(target: Tensor, where: Place, shape: Shape) -> bool:
    """Whether values of `where` and `shape` go into `target` with no cast, history or check."""
    storage, layout = target._storage, target._layout
    return (
        storage.place is where
        and layout.shape == shape
        and (where.backend is NUMPY or where.dtype.is_floating_point)  # Else there are bounds.
        and not (storage.tracked and mode.enabled)
        and type(storage) is Storage
        and (layout is storage.layout or _is_ordinary(layout[:2]))
    )


def _stored_plainly(target: Tensor, source: Tensor, shape: Shape) -> bool:
    """The fast path of a write from another storage, whose values are broadcast to `shape`."""
    storage, layout, theirs = target._storage, target._layout, source._storage
    if not takes_plainly(target, theirs.place, shape) or (theirs.tracked and mode.enabled):
        return False
    backend = theirs.place.backend
    array = read(source, backend)
    # MLX's arrays never change, so one that is whole can simply be shared.
    if backend is NUMPY or not layout is storage.layout is source._layout is theirs.layout:
        array = backend.run("write", storage.array, layout, array, False)
    commit(target, array)
    return True


@lru_cache(maxsize=4096)
def _is_ordinary(view: tuple[Shape, Shape]) -> bool:
    return 0 not in view[0] and len(view[0]) <= SHALLOW and not overlaps_itself(Layout(*view, 0))


def assign(name: str, target: Tensor, source: Tensor) -> Tensor:
    """Copy `source` into `target`, with broadcasting and any cast, and return `target`."""
    shape = source._layout.shape or target._layout.shape
    if source._storage is not target._storage and _stored_plainly(target, source, shape):
        return target
    if shape != target._layout.shape:
        expanded(name, source._layout, target._layout.shape)
    check_writable(name, target, source)
    tracked = target._storage.tracked or source._storage.tracked
    if source._storage is target._storage and source._layout == target._layout and not tracked:
        return target  # The last step of `x[key] += y`.
    value = history(source) if tracked else None
    store(name, target, source)
    if tracked:
        rebase(name, target, value)
    return target


def check_result(name: str, target: Tensor, shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse to store an op's result of this shape and dtype in `target`."""
    wanted = target._storage.place.dtype
    if dtype is not wanted and not can_cast(dtype, wanted):
        raise RuntimeError(f"{name}: a result of {dtype} can't be cast to the output's {wanted}")
    if shape != target._layout.shape:
        raise RuntimeError(
            f"{name}: a result of shape {shape} does not fit the output's {target._layout.shape}"
        )
    check_writable(name, target)


def replace(name: str, target: Tensor, result: Tensor) -> Tensor:
    """Store in `target` the new tensor that an op computed from it, as the op's in-place form."""
    if result._storage is not target._storage and _stored_plainly(
        target, result, result._layout.shape
    ):
        return target
    check_result(name, target, result._layout.shape, result._storage.place.dtype)
    store(name, target, result)
    node = history(result)
    rebase(name, target, node, reads_target=True)
    if node is not None and result._storage.place is target._storage.place:
        for _, _, saved in node.links:
            for index, item in enumerate(saved or ()):
                if saved and type(item) is Saved and item.is_result:
                    saved[index] = Saved(target, is_result=True)
    return target


def _check_out(name: str, result: Tensor, out: Tensor) -> None:
    if needs_grad(expect(name, out), result):
        raise RuntimeError(f"{name}: out= does not support gradients, but an argument needs them")
    shape = out._layout.shape if 0 in out._layout.shape else result._layout.shape
    check_result(name, out, shape, result._storage.place.dtype)


def _same(layout: Layout) -> Layout:
    return layout


def deliver(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """An op's last step: return `result`, or `out` holding it. An empty `out` is resized."""
    if out is None:  # An op that takes `out` makes new memory, even if its last step is a view.
        return result if result._base is None else graph.untie(graph.view(name, result, _same))
    if isinstance(out, Tensor) and _stored_plainly(out, result, result._layout.shape):
        return out
    _check_out(name, result, out)
    if result._layout.shape == out._layout.shape:
        store(name, out, result)
    else:
        resized = converted(name, result, out._storage.place.dtype, out._storage.place.device)
        out._storage, out._layout, out._base = resized._storage, resized._layout, None
    return out


def mutate(name: str, primitive: str, target: Tensor, *args: Any) -> None:
    """Run a primitive that changes some elements of a tensor that MLX holds, on NumPy if need be.

    It is called as `call` would, with `target` first, and returns that array as it is afterwards.
    No history: follow with `rebase`.
    """
    check_writable(name, target)
    storage, backend = target._storage, target._storage.place.backend
    array = NotImplemented
    if backend is backend_for(storage.place.device, [target, *tensors_in(args)], ()):
        array = backend.run(primitive, *lowered([target, *args], backend))
    if array is NotImplemented:
        array = NUMPY.run(primitive, host(target).copy(), *lowered(args, NUMPY))
        array = backend.run("upload", array)
    return store(name, target, wrap(array, storage.place))


def deliver_all(
    name: str, results: Sequence[Tensor], out: Sequence[Tensor] | None
) -> Sequence[Tensor]:
    """`deliver`, for an op with several results. No output changes unless all of them can."""
    if out is None:
        return results
    if not isinstance(out, tuple | list) or len(out) != len(results):
        raise TypeError(f"{name}: out must be a tuple of {len(results)} tensors")
    for result, target in zip(results, out, strict=True):
        _check_out(name, result, target)
    return [deliver(name, result, target) for result, target in zip(results, out, strict=True)]
