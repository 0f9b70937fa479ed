"""Every change to a tensor's elements: ops that write, assignment, and `out=`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.backends.strided import Layout, Shape, overlaps_itself
from mpsarray.core import dtypes, graph
from mpsarray.core.copies import COPY, bound_by_value, copy_as, copy_dense, read_value
from mpsarray.core.devices import CPU
from mpsarray.core.dtypes import DType, Scalar, can_cast
from mpsarray.core.graph import history, needs_grad, rebase
from mpsarray.core.layout import expand_layout
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Node, Saved, counter, unchanged
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.storage import SMALL, Spec, Storage, Tensor, expect, known_bounds, rebind


def check_distinct(name: str, layout: Layout) -> None:
    """Refuse to write to a view that has two elements at one address."""
    if overlaps_itself(layout):
        raise RuntimeError(
            f"{name}: cannot write to a view of shape {layout.shape} and strides {layout.strides}, "
            "in which more than one element is at a single memory location. clone() it first."
        )


def check_writable(name: str, target: Tensor, *sources: Any, changes_elements: bool = True) -> None:
    """Refuse a write, from `sources`, that has no one meaning or that autograd could not follow."""
    if changes_elements and not target._spec.is_whole:
        check_distinct(name, target._spec.layout)
    graph.check_recordable(name, target, *sources)


def commit(target: Tensor, array: Array) -> None:
    """Hand the storage of `target` its new array. Nothing can interrupt this halfway."""
    storage, count = target._storage, counter(target)
    storage.array, storage.bounds, storage.views = array, None, None
    count.version += 1


def _write(target: Tensor, kernel: str, *args: Any) -> bool:
    storage = target._storage
    storage.views = None  # MLX writes in place only if no view of the array is alive.
    try:
        array = storage.place.backend.run(kernel, storage.array, *args)
        if array is NotImplemented:
            return False
        commit(target, array)
    except KeyboardInterrupt:  # NumPy may have written already.
        counter(target).version += 1
        raise
    return True


def write_with(target: Tensor, kernel: str, *args: Any) -> bool:
    """Replace the storage's array by `kernel(array, *args)`, atomically, unless that declines."""
    with WRITES:
        if target._storage.place.backend is NUMPY:  # It writes in place, perhaps in several steps.
            return uninterrupted(_write, target, kernel, *args)
        return _write(target, kernel, *args)


class Write(Op):
    """An op that changes its first operand, the target, and returns it.

    The kernel takes the array of the target's storage, the target's layout, and the other
    arguments. It returns the array that the storage holds from then on. `infer` gives the target's
    own shape and dtype, and calls `check_distinct` unless elements may repeat. In `vjp`, the
    target stands for its values before the write, and without a rule those play no part.
    """

    def bind(self, plan: Plan) -> None:
        plan.backend = self._backend(plan.specs[0].place.backend, plan.specs)
        plan.load_operands()
        plan.loads = [load for load in plan.loads if load[0]]
        plan.detour, plan.is_atomic = partial(self._run, plan), plan.backend is not NUMPY

    def _backend(self, home: Backend, specs: Sequence[Spec]) -> Backend:
        is_held = all(s.ndim <= home.max_rank and home.holds(s.dtype.host) for s in specs)
        has_kernel = self.kernel in home.primitives and self.kernel not in self.declined
        return home if is_held and has_kernel else NUMPY

    def _run(self, plan: Plan, args: Sequence[Any]) -> Tensor:
        target: Tensor = args[0]
        with WRITES:
            if graph.is_tracked(args) and mode.enabled and self.vjp is not None:
                uninterrupted(self._record, plan, args)
            else:
                self._change(plan, args)
        return target

    def _record(self, plan: Plan, args: Sequence[Any]) -> None:
        target, derivative = args[0], plan.differentiate()
        graph.check_recordable(self.name, *args[: self.arity])
        is_saved = any(0 in saves for _, _, saves in derivative.rules)
        before = [
            apply(COPY, arg)
            if isinstance(arg, Tensor) and arg._storage is target._storage and (index or is_saved)
            else arg
            for index, arg in enumerate(args)
        ]
        links = derivative.links((), before)
        self._change(plan, args)
        value = Node(self.name, target._layout.shape, target._spec.place, links) if links else None
        rebase(self.name, target, value, reads_target=any(r[0] == 0 for r in derivative.rules))

    def _change(self, plan: Plan, args: Sequence[Any]) -> None:
        target, backend = args[0], plan.backend
        storage = target._storage
        if 0 in target._layout.shape:
            counter(target).version += 1
            return
        arrays = [a._storage.array if isinstance(a, Tensor) else a for a in args[1 : self.arity]]
        for index, load, extra in plan.loads:
            operand = args[index]
            if backend is not NUMPY and getattr(operand, "_storage", None) is storage:
                operand = copy_dense(self.name, operand)
            arrays[index - 1] = load(operand, extra)
        write = _write if plan.is_atomic else write_with
        if backend is not storage.place.backend:
            copy = copy_as(self.name, target, target.dtype, CPU)
            write(copy, self.kernel, copy._layout, *arrays, *plan.params)
            store(self.name, target, copy)
        elif not write(target, self.kernel, target._layout, *arrays, *plan.params):
            declined = self.without(self.kernel)
            declined._change(declined.plan(args), args)


def _infer_store(name: str, target: Spec, source: Any, accumulate: bool) -> Result:
    return Result(target.shape, target.dtype, device=target.device, accumulate=accumulate)


def _infer_assign(name: str, target: Spec, source: Spec | Scalar) -> Result:
    if isinstance(source, Spec):
        expand_layout(name, source.layout, target.shape)
    check_distinct(name, target.layout)
    return _infer_store(name, target, source, False)


class _Store(Write):
    """Broadcasts a number, or a source that is at the target's place."""

    def _backend(self, home: Backend, specs: Sequence[Spec]) -> Backend:
        return NUMPY if self.declined else home

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        (target, source), [accumulate] = plan.operands, plan.params
        plan.is_atomic |= target.numel() * target.dtype.itemsize <= SMALL and not accumulate
        if type(source) is not Spec:
            plan.loads = [(1, read_value, (self.name, target.place))]

    def _change(self, plan: Plan, args: Sequence[Any]) -> None:
        target, source = args[0], args[1]
        storage, spec = target._storage, target._spec
        is_tensor = isinstance(source, Tensor)
        if not is_tensor and 0 in spec.shape:
            dtypes.fit_scalar(self.name, source, spec.dtype)
        if plan.params[0] or plan.backend is NUMPY:
            return super()._change(plan, args)
        if not spec.is_whole:
            super()._change(plan, args)
            is_alike = is_tensor and source._spec.is_whole and source._spec.shape == spec.shape
            if is_alike and type(storage) is Storage and id(storage.array) in plan.backend.watched:
                # Reading it back, as `x[i] = f(x[i - 1])` does, then leaves the base unread.
                storage.views = {None: storage.array, target._layout: source._storage.array}
            return None
        bounds = known_bounds(source) if is_tensor else None
        if is_tensor and source._spec is spec:
            commit(target, source._storage.array)  # MLX's arrays never change, so it is shared.
        else:
            super()._change(plan, args)
        if is_tensor:
            storage.bounds = bounds
        elif spec.dtype.category == 1:
            bound_by_value(target, args[1:])


ASSIGN = _Store("copy_", "target source~", _infer_assign, vjp=(None, unchanged), kernel="write")
_STORE = _Store("copy_", "target source", _infer_store, kernel="write")


def _fit(name: str, source: Tensor, target: Tensor) -> Tensor:
    """`source` at the place of `target`, and laid out in full if that has many dimensions."""
    spec = target._spec
    if spec.ndim > spec.place.backend.max_rank and source._layout.shape:
        expand_layout(name, source._layout, spec.shape)
        source = source.expand(spec.shape)
    elif source._spec.place is spec.place:
        return source
    return apply(COPY.named(name), source, spec.dtype, spec.device)


def store(name: str, target: Tensor, source: Tensor, *, accumulate: bool = False) -> None:
    """Broadcast and cast `source` into `target`, or add it. No checks and no history."""
    apply(_STORE, target, _fit(name, source, target), accumulate)


def assign(name: str, target: Tensor, source: Tensor | Scalar) -> Tensor:
    """Copy `source` into `target`, with broadcasting and any cast, and return `target`.

    A number has to fit the dtype.
    """
    if isinstance(source, Tensor):
        storage = target._storage
        if source._storage is storage and source._layout == target._layout and not storage.tracked:
            check_writable(name, target)
            return target  # The last step of `x[key] += y`.
        source = _fit(name, source, target)
    return apply(ASSIGN.named(name), target, source)


def check_result(name: str, target: Tensor, shape: Shape, dtype: DType) -> None:
    """Refuse to store an op's result of this shape and dtype in `target`."""
    wanted = target._spec.dtype
    if dtype is not wanted and not can_cast(dtype, wanted):
        raise RuntimeError(f"{name}: a result of {dtype} can't be cast to the output's {wanted}")
    if shape != target._layout.shape:
        raise RuntimeError(
            f"{name}: a result of shape {shape} does not fit the output's {target._layout.shape}"
        )
    check_writable(name, target)


def _take_over(target: Tensor, result: Tensor) -> bool:
    """The fast path, for a whole target and a result like it, whose history it takes too."""
    spec, storage, array = target._spec, target._storage, result._storage.array
    if result._spec is not spec or not spec.is_whole or type(storage) is not Storage:
        return False
    node, past = result._node, target._node
    if mode.enabled and (storage.tracked or result._storage.tracked):
        is_root = target._base is None and result._base is None and not target._sealed
        if node is None or not is_root or (past is not None and (past.owner or not past.links)):
            return False
    else:
        node = past
    with WRITES:
        count = counter(target)
        # From the write on there is no call, so Ctrl-C cannot part the values from their history.
        if spec.place.backend is not NUMPY:
            storage.array, storage.bounds, storage.views = array, result._storage.bounds, None
        elif array.size < SMALL and storage.array.flags.writeable:
            storage.array[...] = array
        else:
            return False
        count.version += 1
        target._node, storage.tracked = node, storage.tracked or node is not None
    return True


def replace(name: str, target: Tensor, result: Tensor) -> Tensor:
    """Store in `target` the new tensor that an op computed from it, as the op's in-place form."""
    if not _take_over(target, result):
        check_result(name, target, result._layout.shape, result._spec.dtype)
        if mode.enabled and graph.is_tracked((target, result)):
            uninterrupted(_store_with_history, name, target, result)
        else:
            store(name, target, result)
    if (node := result._node) is not None and result._spec.place is target._spec.place:
        for _, _, saved in node.links:  # A rule that needs the result reads it from the target.
            for index, item in enumerate(saved or ()):
                if saved and type(item) is Saved and item.is_result:
                    saved[index] = Saved(target, is_result=True)
    return target


def _store_with_history(name: str, target: Tensor, result: Tensor) -> None:
    store(name, target, result)
    rebase(name, target, history(result), reads_target=True)


def _check_out(name: str, result: Tensor, out: Tensor) -> None:
    if needs_grad(expect(name, out), result):
        raise RuntimeError(f"{name}: out= does not support gradients, but an argument needs them")
    shape = result._layout.shape if math.prod(out._layout.shape) else out._layout.shape
    check_result(name, out, shape, result._spec.dtype)


def deliver(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """A composite's last step: return `result`, or `out` holding it. An empty `out` is resized."""
    if out is None:  # An op that takes `out` makes new memory, even if its last step is a view.
        return result if result._base is None else graph.own(result)
    if isinstance(out, Tensor) and result._node is None and _take_over(out, result):
        return out
    _check_out(name, result, out)
    if result._layout.shape == out._layout.shape:
        store(name, out, result)
    else:
        resized = copy_as(name, result, out._spec.dtype, out._spec.device)
        rebind(out, resized._storage, resized._layout)
        out._base = None
    return out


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


def deliver_any(name: str, result: Any, out: Any) -> Any:
    """What `apply` does with `out`."""
    if type(result) is tuple:
        return tuple(deliver_all(name, result, out))
    return deliver(name, result, out)
