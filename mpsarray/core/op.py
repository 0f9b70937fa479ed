"""The one op mechanism. An `Op` declares, a `Plan` holds what a signature implies, `apply` runs."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import is_
from typing import Any, Protocol, Self

import numpy as np

from mpsarray.backends.meta import NO_DATA, Placeholder, refuse_read
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.backends.sliding import Sliding
from mpsarray.backends.strided import Layout, Shape, dense, inverse, permute_layout
from mpsarray.core import graph
from mpsarray.core.cache import PLAN, Trie, count_growth, plans
from mpsarray.core.derivatives import Derivative, Vjp
from mpsarray.core.devices import CPU, META, Device, Place, get_default_device, place, serving
from mpsarray.core.dtypes import FLOAT8, FROM_HOST, DType
from mpsarray.core.levels import level_of
from mpsarray.core.modes import mode
from mpsarray.core.shapes import Size
from mpsarray.core.storage import (
    SMALL,
    Spec,
    Storage,
    Tensor,
    check_fits,
    expect,
    on,
    read,
    spec_of,
    wrap,
)

_BY_VALUE = frozenset([int, bool, str, type(None), DType, Device, Place, Layout, Sliding])
_MOVES = frozenset(
    ["cat", "clone", "eq", "full", "gather", "ne", "stack", "take", "write", "zeros"]
)
"""The kernels that take float8."""
_new, _ndarray = object.__new__, np.ndarray


class Result:
    """What `infer` finds: the result's shape and dtype, and the op's parameters, made canonical.

    Args:
        shape: None if it depends on the values. A list for an op with several outputs.
        dtype: A list for an op with several outputs. The kernel's result is cast to it.
        device: By default the accelerator if any operand is there.
        order: The dimensions from the widest stride to the narrowest, if not row-major. The
            kernel returns its array with them in that order.
        decompose: Whether to run the composite, because the kernel does not serve this signature.
        params: They follow the operands, in this order, in calls of the kernel and the composite.
    """

    def __init__(
        self,
        shape: Shape | list[Any] | None,
        dtype: DType | list[DType],
        /,
        *,
        device: Device | None = None,
        order: tuple[int, ...] | None = None,
        decompose: bool = False,
        **params: Any,
    ) -> None:
        self.shapes = shape if isinstance(shape, list) else [shape]
        self.dtypes = dtype if isinstance(dtype, list) else [dtype]
        self.device, self.order, self.decompose, self.params = device, order, decompose, params


class Mode(Hashable, Protocol):
    """What takes over the ops on the tensors whose spec names it."""

    level: int
    """Among an op's operands, the mode of the highest level goes first."""
    cls: type[Tensor]

    def handle(self, op: Op, args: Sequence[Any]) -> Any:
        """The op's result. It calls `apply` on other operands, or with `op.below(level)`."""


class Op:
    """The declaration of an op, which `apply(op, *operands, *params)` runs.

    Args:
        name: For errors and `grad_fn`, and that of the kernel unless `kernel` is given.
        operands: Their names. One is a tensor, unless it ends in `?` (or None), `*` (a list, in
            which anything but a tensor is passed on) or `~` (any value). A plan depends only on
            the type of such a value, so this is for numbers that change from call to call.
        infer: Maps the name, a `Spec` for each tensor and the other arguments to a `Result`. It
            makes all checks that need no values, once for each signature.
        vjp: The derivative, as `Derivative` describes it.
        composite: The op in other ops. It runs where no kernel does, and for gradients if there
            is no `vjp`. An op without one needs a kernel in NumPy, which runs what MLX declines.
        outputs: Their names. Arrays that a kernel returns after these are its `residuals`.
    """

    declined: frozenset[str] = frozenset()
    """The kernels that have returned `NotImplemented` for this call."""
    level = math.inf
    """Modes from this level up have seen this call."""

    def __init__(
        self,
        name: str,
        operands: str,
        infer: Callable[..., Result],
        *,
        vjp: Vjp = None,
        composite: Callable[..., Any] | None = None,
        kernel: str | None = None,
        outputs: str = "y",
    ) -> None:
        self.name, self.kernel, self.infer, self.composite = name, kernel or name, infer, composite
        self.operands = [word.rstrip("?*~") for word in operands.split()]
        self.kinds = [word[-1] for word in operands.split()]
        self.arity, self.outputs, self.vjp = len(self.operands), outputs.split(), vjp
        self.has_lists = "*" in self.kinds
        self._variants: dict[Any, Self] = {}

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def _variant(self, key: Any, **changes: Any) -> Self:
        variant = self._variants[key] = copy.copy(self)
        vars(variant).update(changes, _variants={})
        return variant

    def named(self, name: str) -> Self:
        """The same op, for a function of another name."""
        return self._variants.get(name) or self._variant(name, name=name)

    def without(self, kernel: str) -> Self:
        """The same op, for a call that `kernel` has declined."""
        declined = self.declined | {kernel}
        return self._variants.get(declined) or self._variant(declined, declined=declined)

    def below(self, level: int) -> Self:
        """The same op, for a call that the modes from `level` up have seen."""
        return self._variants.get(level) or self._variant(level, level=level)

    def describe(self, args: Sequence[Any]) -> list[Any]:
        """`args` with a spec for each tensor. Operands of the wrong type are refused."""
        described = list(args)
        for index, kind in enumerate(self.kinds):
            operand = args[index]
            if kind == "*":
                described[index] = [t._spec if isinstance(t, Tensor) else t for t in operand]
            elif isinstance(operand, Tensor):
                described[index] = operand._spec
            elif kind != "~" and (kind != "?" or operand is not None):
                expect(self.name, operand)
        return described

    def plan(self, args: Sequence[Any]) -> Plan:
        """Check a call, and work out all that follows from its signature."""
        described = self.describe(args)
        plan = Plan(self, described[: self.arity], self.infer(self.name, *described))
        self.bind(plan)
        return plan

    def bind(self, plan: Plan) -> None:
        """Choose the kernel, and how each operand reaches it."""
        backend, is_declined = plan.backend, self.kernel in self.declined
        has_kernel = self.kernel in backend.primitives and not is_declined
        if self.composite is not None:
            unheld = [s for s in plan.specs if s.place.backend is not backend or 0 in s.shape]
            if plan.result.decompose or not has_kernel or unheld:
                plan.detour = plan.decompose
                return
            plan.lacks_vjp = self.vjp is None
        if not has_kernel:
            plan.backend = backend = NUMPY
        plan.run = backend.bind(self.kernel)
        plan.load_operands()


class ZeroIfEmpty(Op):
    """An op whose kernel is not run if the result or an operand is empty. It gives zeros then."""

    def bind(self, plan: Plan) -> None:
        shape, where = plan.spec.shape, plan.place
        if 0 in shape or any(0 in spec.shape for spec in plan.specs):
            plan.backend, plan.params = where.backend, []
            plan.run = lambda *_: where.backend.run("zeros", shape, where.dtype.host)
        else:
            super().bind(plan)
        # Kernels of numbers alone make arrays that are fit to be stored.
        plan.is_exact = plan.backend is where.backend and not plan.specs


class Opaque(Op):
    """An op without a kernel, whose `vjp` is better than the derivative of its composite."""

    def bind(self, plan: Plan) -> None:
        plan.detour = None if plan.device is META else partial(self._run, plan)

    def _run(self, plan: Plan, args: Sequence[Any]) -> Any:
        results = plan.decompose([a.detach() if isinstance(a, Tensor) else a for a in args])
        if graph.needs_grad(*args):
            plan.differentiate().record(results if type(results) is tuple else (results,), args)
        return results


class Plan:
    """All that follows from an op's signature: its operands' specs and its plain arguments."""

    __slots__ = (
        *("backend", "bound", "derivative", "detour", "device", "forms", "into", "is_atomic"),
        *("is_exact", "is_single", "kernel", "lacks_vjp", "layout", "loads", "op", "operands"),
        *("params", "place", "result", "run", "spec", "specs", "stored"),
    )
    derivative: Derivative | None
    """Unless the op sets it, `differentiate` makes it when it is first needed."""
    run: Callable[..., Any]
    """The kernel, which takes an array for each operand, and then `params`."""
    detour: Callable[[Sequence[Any]], Any] | None
    """Gives the result in the kernel's place, unless it returns None."""
    into: Callable[[Plan, Any, list[Any]], bool] | None
    """Computes straight into `out`, and says whether it could."""
    bound: Callable[[Tensor, Sequence[Any]], object] | None
    """Notes the range of an integer result."""
    is_exact: bool
    """Whether the kernel is known to return one array, fit to be stored as it is."""
    forms: Sequence[tuple[Shape, Any, Layout, Layout, Spec]]
    """If it has returned several such arrays, their shapes and dtypes, and how to wrap them."""
    lacks_vjp: bool
    """Whether the composite has to run when gradients are needed."""
    is_atomic: bool
    """Whether a kernel that writes does so in one step, which Ctrl-C cannot split."""
    loads: list[tuple[int, Callable[[Any, Any], Any], Any]]
    """For each operand whose storage's array will not do: its index, `f` and `f`'s argument."""

    def __init__(self, op: Op, operands: list[Any], result: Result) -> None:
        self.op, self.operands, self.result, self.kernel = op, operands, result, op.kernel
        self.params, self.loads, self.forms = [*result.params.values()], [], ()
        self.detour = self.into = self.bound = self.derivative = None
        self.is_exact = self.is_atomic = self.lacks_vjp = False
        self.specs: list[Spec] = []
        found = CPU  # Or the accelerator if any operand is there, or above all `meta`.
        for spec in flatten(operands):
            if type(spec) is Spec:
                self.specs.append(spec)
                if spec.device is not CPU and found is not META:
                    found = spec.device
        self.device = device = result.device or (found if self.specs else get_default_device())
        if found is META:
            _check_meta(op, operands, device)
        self.place = place(device, result.dtypes[0])
        self.backend = serving(device)
        if (
            self.specs[0] if self.specs else self.place
        ).dtype in FLOAT8 and op.kernel not in _MOVES:
            raise NotImplementedError(f"{op.name}: float8 is only for storage. Cast it first.")
        if self.backend is not NUMPY and not self._is_held():
            self.backend = NUMPY
        for shape in result.shapes:
            if shape is not None and not 0 < math.prod(shape) < SMALL:
                dtype = result.dtypes[result.shapes.index(shape)]
                check_fits(op.name, shape, place(device, dtype))
        shape, order = result.shapes[0], result.order
        self.is_single = shape is not None and len(result.shapes) == 1
        if shape is not None:
            self.stored = dense(shape if order is None else tuple([shape[dim] for dim in order]))
            self.layout = (
                self.stored if order is None else permute_layout(self.stored, inverse(order))
            )
            self.spec = spec_of(self.place, shape, self.layout.strides, order is None)

    def _is_held(self) -> bool:
        """Whether the backend can take these operands and dtypes."""
        backend = self.backend
        for spec in self.specs:
            is_foreign = spec.place.backend is not backend
            if spec.ndim > backend.max_rank or (is_foreign and not self._holds(spec.dtype)):
                return False
        for dtype in (*self.result.dtypes, *self.params):
            if type(dtype) is DType and not self._holds(dtype):
                return False
        return True

    def _holds(self, dtype: DType) -> bool:
        return place(self.device, dtype).backend is not NUMPY

    def differentiate(self) -> Derivative:
        if self.derivative is None:
            op, params = self.op, self.result.params
            operands = dict(zip(op.operands, self.operands, strict=True))
            self.derivative = Derivative(op.name, op.vjp, operands, op.outputs, params)
        return self.derivative

    def omit_kernel(self) -> None:
        """For the meta device: the results are what `infer` found, with one 0-d residual."""
        name, shapes, dtypes = self.op.name, self.result.shapes, self.result.dtypes

        def run(*operands: Any) -> tuple[Placeholder, ...]:
            if None in shapes:
                raise NotImplementedError(
                    f"{name}: the result's shape depends on values, which a meta tensor lacks"
                )
            forms = zip([self.stored.shape, *shapes[1:], ()], [*dtypes, dtypes[0]], strict=True)
            return tuple([Placeholder(shape, dtype.host) for shape, dtype in forms])

        self.run, self.is_exact = run, False
        self.backend, self.loads, self.into, self.bound = NO_DATA, [], None, None

    def load_operands(self) -> None:
        """Have views lowered, and data from elsewhere moved, to the kernel's backend."""
        for index, operand in enumerate(self.operands):
            if type(operand) is list:
                if any(type(s) is Spec and not s.is_array_of(self.backend) for s in operand):
                    self.loads.append((index, _read_all, self.backend))
            elif type(operand) is Spec and not operand.is_array_of(self.backend):
                self.loads.append((index, read, self.backend))
        if DType in map(type, self.params):
            self.params = [p.host if type(p) is DType else p for p in self.params]

    def decompose(self, args: Sequence[Any]) -> Any:
        """The composite's results, laid out as a kernel's are."""
        assert self.op.composite is not None
        results = self.op.composite(*args[: self.op.arity], *self.result.params.values())
        if isinstance(results, Tensor):
            return graph.own(self._lay_out(results))
        return tuple([r if r is None else graph.own(r.contiguous()) for r in results])

    def _lay_out(self, result: Tensor) -> Tensor:
        order = self.result.order
        if order is None:
            return result.contiguous()
        if result._layout.strides == self.layout.strides:
            return result
        return result.permute(order).contiguous().permute(inverse(order))

    def conform(self, array: Array, shape: Shape | None, where: Place, inputs: list[Any]) -> Array:
        """A kernel's result as an array to keep at `where`, which aliases none of `inputs`."""
        host, backend = where.dtype.host, self.backend
        if backend is not NUMPY:
            if backend.dtype_of(array) is not host:
                array = backend.run("astype", array, host)
            if shape is not None and array.shape != shape:
                array = backend.run("reshape", array, shape)
            return array
        if type(array) is not _ndarray:
            array = np.asarray(array)
        must_copy = array.dtype is not host and array.dtype != host
        is_view = array.base is not None
        for given in flatten(inputs) if self.op.has_lists else inputs:
            if given is array or (
                is_view and type(given) is _ndarray and np.may_share_memory(array, given)
            ):
                must_copy = True
        if must_copy or not array.flags.carray:
            array = NUMPY.run("astype", array, host)
        if shape is not None and array.shape != shape:
            array = array.reshape(shape)
        return array if where.backend is NUMPY else where.backend.run("upload", array)

    def wrap_all(self, arrays: Any, inputs: list[Any]) -> list[Tensor]:
        """Tensors for all that a kernel has returned: the outputs, then the residuals."""
        arrays = arrays if type(arrays) is tuple else (arrays,)
        if len(known := self.forms) == len(arrays):
            tensors = []
            for array, (shape, dtype, stored, layout, spec) in zip(arrays, known):  # noqa: B905
                if array.shape != shape or array.dtype != dtype:
                    break
                tensors.append(on(Storage(array, spec.place, stored), layout, None, spec))
            else:
                return tensors
        tensors = [self._wrap(index, array, inputs) for index, array in enumerate(arrays)]
        if self.backend is not NUMPY and all(map(is_, arrays, [t._storage.array for t in tensors])):
            self.forms = [
                (array.shape, array.dtype, t._storage.layout, t._layout, t._spec)
                for array, t in zip(arrays, tensors, strict=True)
            ]
        return tensors

    def _wrap(self, index: int, array: Array, inputs: list[Any]) -> Tensor:
        result = self.result
        if index == 0 and result.shapes[0] is not None:
            array = self.conform(array, self.stored.shape, self.place, inputs)
            return on(Storage(array, self.place, self.stored), self.layout, None, self.spec)
        is_output = index < len(result.dtypes)
        dtype = result.dtypes[index] if is_output else FROM_HOST[self.backend.dtype_of(array)]
        shape, where = result.shapes[index] if is_output else None, place(self.device, dtype)
        return wrap(self.conform(array, shape, where, inputs), where)


def flatten(values: Sequence[Any]) -> list[Any]:
    """Operands, with the items of a list in its place."""
    found = []
    for value in values:
        if type(value) is list:
            found += value
        else:
            found.append(value)
    return found


def _read_all(items: list[Any], backend: Backend) -> list[Any]:
    return [read(item, backend) if isinstance(item, Tensor) else item for item in items]


def _check_meta(op: Op, operands: list[Any], device: Device) -> None:
    """Of tensors with data, only 0-d ones and indices may meet a meta tensor."""
    if device is not META:
        refuse_read(op.name)
    for key, operand in zip(op.operands, operands, strict=False):
        for spec in () if key in ("index", "indices") else flatten([operand]):
            if type(spec) is Spec and spec.device is not META and spec.shape:
                raise RuntimeError(
                    f"{op.name}: expected all tensors on the same device, got meta and "
                    f"{spec.device}. A meta tensor has no data to compute with."
                )


def _make_plan(op: Op, args: Sequence[Any], node: Trie) -> Plan:
    """The plan for a new signature, which `node` keeps unless the default device decides it."""
    if not node:
        node[PLAN] = None
        count_growth(len(args))
    modes, has_tensor, keys = [], False, list[tuple[int, int]]()
    for operand in flatten(args[: op.arity]):
        if isinstance(operand, Tensor):
            has_tensor, own = True, operand._spec.mode
            if own and own.level < op.level:
                modes.append(own)
            keys += operand._spec.place.levels
    if modes:
        plan = _new(Plan)
        plan.detour = partial(max(modes, key=lambda mode: mode.level).handle, op)
    elif keys:
        plan = level_of(max(keys)).plan(op, args, max(keys))
    else:
        plan = op.plan(args)
        if getattr(plan, "device", None) is META:
            plan.omit_kernel()
        if not has_tensor and plan.result.device is None:
            return plan
    node[PLAN] = plan
    return plan


def _negative_key(value: int) -> int:
    """Below zero both lengths count: int8 holds -128, and uint8 takes -255 but not -256."""
    return -value.bit_length() - (~value).bit_length()


def _param_key(value: Any) -> Any:
    """What is equal only for parameters that mean the same. One that may change equals nothing."""
    kind = type(value)
    if kind is tuple or kind is Size or kind is list:
        for item in value:
            if type(item) is not int:
                break
        else:
            return tuple(value)
        kinds = tuple(map(type, value))
        return (*value, *kinds) if _BY_VALUE.issuperset(kinds) else (*map(_param_key, value), kinds)
    if kind is float:
        return value if value and not math.isnan(value) else repr(value)
    if isinstance(value, tuple):
        return _param_key(tuple(value))
    if kind in _BY_VALUE or isinstance(value, (enum.Enum, type, range, np.integer, np.bool_)):
        return value
    return repr(value) if kind is complex or isinstance(value, np.generic) else object()


def apply(op: Op, *args: Any, out: Any = None) -> Tensor:
    """Run `op` on its operands and parameters, and note it for autograd.

    Every kernel is reached from here, so this is written for speed.
    """
    node, arity = plans[op], op.arity
    arrays, tracked = [], False
    has_params = len(args) > arity
    for operand in args[:arity] if has_params else args:
        if isinstance(operand, Tensor):
            node, storage = node[operand._spec], operand._storage
            arrays.append(storage.array)
            if storage.tracked:
                tracked = True
        else:
            kind: Any = type(operand)
            if kind is int:  # A plan depends on which dtypes can hold it.
                kind = operand.bit_length() if operand >= 0 else _negative_key(operand)
            elif kind is list:
                items, operand, kind = operand, [], []
                for item in items:
                    if isinstance(item, Tensor):
                        storage = item._storage
                        kind.append(item._spec)
                        operand.append(storage.array)
                        if storage.tracked:
                            tracked = True
                    else:
                        kind.append(type(item))
                        operand.append(item)
                kind = tuple(kind)
            node = node[kind]
            arrays.append(operand)
    if has_params:
        for param in args[arity:]:
            kind = type(param)
            is_key = kind in _BY_VALUE or (kind is float and param > 0)
            node = node[kind][param if is_key else _param_key(param)]
    plan: Plan = node.get(PLAN)
    if plan is None:
        plan = _make_plan(op, args, node)

    result: Any
    if plan.detour is not None and (result := plan.detour(args)) is not None:
        return result if out is None else _deliver(op, result, out)
    tracked = tracked and mode.enabled
    if tracked and plan.lacks_vjp and graph.needs_grad(*flatten(args[:arity])):
        result = plan.decompose(args)
        return result if out is None else _deliver(op, result, out)
    if plan.loads:
        for index, load, extra in plan.loads:
            arrays[index] = load(args[index], extra)
    if out is not None and plan.into is not None and not tracked and plan.into(plan, out, arrays):
        return out  # type: ignore[no-any-return]
    array = plan.run(*arrays, *plan.params) if plan.params else plan.run(*arrays)
    if array is NotImplemented:
        return apply(op.without(plan.kernel), *args, out=out)

    if not plan.is_exact:
        if type(array) is tuple or not plan.is_single:
            results = plan.wrap_all(array, arrays)
            if tracked and op.vjp is not None:
                (plan.derivative or plan.differentiate()).record(results, args)
            count = len(plan.result.shapes)
            result = results[0] if len(op.outputs) == 1 else tuple(results[:count])
            return result if out is None else _deliver(op, result, out)
        returned, array = array, plan.conform(array, plan.stored.shape, plan.place, arrays)
        plan.is_exact = array is returned and plan.backend is not NUMPY
    # `storage.wrap`, spelled out.
    storage = _new(Storage)
    storage.array, storage.place, storage.layout = array, plan.place, plan.stored
    storage.version, storage.tracked = 0, False
    storage.bounds = storage.views = None
    spec = plan.spec
    result = _new(spec.cls)
    result._storage, result._layout, result._spec = storage, plan.layout, spec
    result._base = result._node = result._grad = result._counter = None
    result._base_node = result._leaf = result._sealed = None
    if tracked and op.vjp is not None:
        (plan.derivative or plan.differentiate()).record((result,), args)
    if plan.bound is not None:
        plan.bound(result, args)
    return result if out is None else _deliver(op, result, out)


apply_many: Callable[..., tuple[Tensor, ...]] = apply  # type: ignore[assignment]
"""`apply`, typed for an op with several outputs."""


def _deliver(op: Op, result: Any, out: Any) -> Tensor:
    """Store a result, or several, in `out`. Writes are ops, so they are reached by a method."""
    first: Tensor = result[0] if type(result) is tuple else result
    return first._deliver(op.name, result, out)  # type: ignore[no-any-return]
