"""Ops on each tensor of a list, and optimizers' updates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import chain, repeat
from typing import Any, NamedTuple

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend, Primitive
from mpsarray.backends.strided import Shape
from mpsarray.backends.tape import Number, current
from mpsarray.core import dtypes
from mpsarray.core.batches import Row, WriteEach
from mpsarray.core.copies import copy_as
from mpsarray.core.devices import META, Device, place
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import needs_grad
from mpsarray.core.modes import mode
from mpsarray.core.op import apply
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Spec, Storage, Tensor, expect, host, wrap
from mpsarray.core.writes import check_distinct, check_result, store

__all__ = [
    "_foreach_add",
    "_foreach_add_",
    "_foreach_copy_",
    "_foreach_lerp",
    "_foreach_lerp_",
    "_foreach_mul",
    "_foreach_mul_",
    "_foreach_sign_",
]

Tensors = Sequence[Tensor]
Operands = Sequence[Tensor | complex] | Tensor | complex
"""One operand for each tensor, or one for all."""


def _columns(name: str, tensors: Tensors, *operands: Operands) -> list[Sequence[Any]]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a list of tensors, got {type(tensors).__name__}")
    columns = [o if isinstance(o, list | tuple) else [o] * len(tensors) for o in operands]
    if not tensors or any(len(column) != len(tensors) for column in columns):
        sizes = [len(column) for column in (tensors, *columns)]
        raise RuntimeError(f"{name}: the lists must have one length of at least 1, got {sizes}")
    return [_expect_all(name, tensors), *columns]


def _are_tensors(values: Iterable[Any]) -> bool:
    kinds = {*map(type, values)}
    return all(map(issubclass, kinds, repeat(Tensor)))


def _expect_all(name: str, values: Sequence[Any]) -> Tensors:
    return values if _are_tensors(values) else [expect(name, value) for value in values]


def _rows(name: str, tensors: Tensors, *operands: Operands) -> Iterable[tuple[Any, ...]]:
    return zip(*_columns(name, tensors, *operands), strict=True)


def _atomically(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, of whose writes neither another writer nor Ctrl-C sees only a part."""
    return uninterrupted(_locked, function, args)


def _locked(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    with WRITES:
        return function(*args)


def _is_number(value: Any) -> bool:
    """Whether `value` is one real number, though perhaps in a tensor."""
    if isinstance(value, Tensor):
        return not value._layout.shape and value.dtype.category == 2
    return type(value) in (int, float)


def _find_rows(name: str, specs: list[Spec], kernel: str, count: int) -> list[Row]:
    return [Row(range(row, len(specs), count), range(1), (kernel,)) for row in range(count)]


class _Foreach(WriteEach):
    """`method` on each row, or the elementwise kernel `map` if all rows end in one number."""

    def __init__(self, name: str, method: Callable[..., Tensor], map: str = "") -> None:
        super().__init__(name, "map_each", _find_rows, "f")
        self.method, self.map = method, map

    def check_row(self, tensors: list[Tensor], numbers: list[Any]) -> None:
        """A trial on empty tensors judges the dtypes."""
        row = [*tensors, *numbers]
        shape = broadcast(self.name, *[item.shape for item in row if isinstance(item, Tensor)])
        self.method(*[item.new_empty(0) if isinstance(item, Tensor) else item for item in row])
        check_result(self.name, row[0], tuple(shape), row[0].dtype)

    def write_row(self, tensors: list[Tensor], numbers: list[Any], *params: Any) -> None:
        self.method(*tensors, *numbers)


def _write_each(op: _Foreach, tensors: Tensors, *operands: Operands) -> Tensors:
    """After an error or Ctrl-C, all rows have been written or none has."""
    columns = _columns(op.name, tensors, *operands)
    flat, last = [*chain(*columns[:-1])], operands[-1] if operands else None
    is_batched = op.map and _is_number(last) and _are_tensors(flat[len(tensors) :])
    if is_batched and not (mode.enabled and needs_grad(*flat, last)):
        _atomically(apply, op, flat, [last], op.map, len(tensors))
    else:
        _atomically(_write_in_turn, op, [[*row] for row in zip(*columns, strict=True)])
    return tensors


def _write_in_turn(op: _Foreach, rows: list[list[Any]]) -> None:
    for step in op.check_row, op.write_row:
        for row in rows:
            step(row, [])


def _load_number(number: float, dtype: DType, backend: Backend) -> Array:
    """A 0-d array that a compiled graph takes as an input, and a replay from its prelude."""
    make = backend.primitives["scalar"]
    array = make(float(number), dtype.host)
    if type(number) is Number and (tape := current()) is not None:
        tape.vary(array, lambda later: make(float(later), dtype.host), number)
    return array


def _number_tensor(number: float | Tensor, dtype: DType, device: Device) -> Tensor:
    """One of an optimizer's numbers as a 0-d tensor, for ordinary ops."""
    if isinstance(number, Tensor):
        return number.reshape(()).to(device, dtype)
    where = place(device, dtype)
    return wrap(_load_number(number, dtype, where.backend), where)


def _check_gradient(name: str, param: Tensor | Spec, grad: Tensor | Spec) -> None:
    if (grad.shape, grad.dtype) != (param.shape, param.dtype) or grad.dtype.category < 2:
        raise RuntimeError(
            f"{name}: a parameter of shape {tuple(param.shape)} and {param.dtype} cannot be "
            f"updated by a gradient of shape {tuple(grad.shape)} and {grad.dtype}"
        )


def _check_state(name: str, key: str, param: Tensor | Spec, state: Any, shape: Shape) -> None:
    if not isinstance(state, Tensor | Spec):
        fault = f"type {type(state).__name__}"
    elif state.shape != shape:
        fault = f"shape {tuple(state.shape)}"
    elif state.dtype.category != param.dtype.category:
        fault = f"{state.dtype}, and the parameter {param.dtype}"
    else:
        return
    shape = tuple(param.shape)
    raise ValueError(f"{name}: the state {key!r} of a parameter of shape {shape} has {fault}")


class Update(NamedTuple):
    """What one step of an optimizer does to parameters that share their options and step count."""

    options: Mapping[str, Any]
    params: Tensors
    grads: Tensors
    states: Mapping[str, Tensors]
    numbers: dict[str, float | Tensor]


class _Step(WriteEach):
    """For each `Update`, its params are the count of rows, and the names of states and numbers."""

    load_number = staticmethod(_load_number)

    def __init__(self, name: str, rule: Primitive) -> None:
        super().__init__(name, "update", self._find_rows, "fc")
        self.rule = rule

    def _find_rows(self, name: str, specs: list[Any], *params: Any) -> Iterator[Row]:
        start, numbers = 0, range(0)
        for count, keys, symbols in zip(params[::3], params[1::3], params[2::3], strict=True):
            stop = start + count * (2 + len(keys))
            numbers = range(numbers.stop, numbers.stop + len(symbols))
            for first in range(start, start + count):
                param, grad, *states = specs[first:stop:count]
                _check_gradient(name, param, grad)
                for key, state in zip(keys, states, strict=True):
                    _check_state(name, key, param, state, param.shape)
                for target in (param, *states):
                    check_distinct(name, target.layout)
                if param.device is not META:
                    yield Row(range(first, stop, count), numbers, (self.rule, (*keys, *symbols)))
            start = stop

    def write_row(self, tensors: list[Tensor], numbers: list[Any], *params: Any) -> None:
        """In dense copies, of the row's widest dtype."""
        dtype = reduce(dtypes.promote_types, [tensor.dtype for tensor in tensors])
        copies = [copy_as(self.name, tensor, dtype, tensors[0].device) for tensor in tensors]
        numbers = [n.clone() if isinstance(n, Tensor) else n for n in numbers]
        names, states = params[1], len(tensors) - 2
        apply(self, copies, numbers, 1, names[:states], names[states:])
        for index in (0, *range(2, len(tensors))):
            store(self.name, tensors[index], copies[index])


_declare_step = cache(_Step)


def _fused_update(name: str, rule: Primitive, updates: Sequence[Update]) -> None:
    """Run `rule(xp, param, grad, **states, **numbers)` for each parameter, or raise and run none.

    The rule changes the parameter and its states by augmented assignment, and never the gradient.
    `xp` is NumPy or MLX, whose arrays are real here, and never of a half type. Call this
    `_atomically`, with gradients switched off.
    """
    tensors: list[Tensor] = []
    numbers: list[Any] = []
    params: list[Any] = []
    for update in updates:
        tensors += chain(update.params, update.grads, *update.states.values())
        numbers += update.numbers.values()
        params += len(update.params), (*update.states,), (*update.numbers,)
    apply(_declare_step(name, rule), tensors, numbers, *params)


def _counter_spec(steps: Tensors) -> Spec | None:
    """That of the first step counter, if it is still a 0-d `cpu` tensor of its own."""
    spec = steps[0]._spec
    return spec if spec.is_array_of(NUMPY) and not spec.shape else None


def _read_counts(steps: Tensors) -> list[float]:
    spec = _counter_spec(steps)
    return [(s._storage.array if s._spec is spec else host(s)).item() for s in steps]


def _write_counts(columns: Sequence[Tensors], counts: Sequence[float]) -> None:
    """`fill_` each column with its count, spelled out: there is a counter for every parameter."""
    for steps, count in zip(columns, counts, strict=False):
        spec = _counter_spec(steps)
        for step in steps:
            storage = step._storage
            is_own = step._spec is spec and step._base is None and type(storage) is Storage
            if is_own and storage.array.flags.writeable:
                storage.array[()] = count
                (step._counter or storage).version += 1
            else:
                step.fill_(count)


_LERP = _Foreach("_foreach_lerp_", lambda a, b, weight: a.lerp_(b, weight), "lerp")
_ADD = _Foreach("_foreach_add_", lambda a, b, alpha: a.add_(b, alpha=alpha), "add_scaled")
_MUL = _Foreach("_foreach_mul_", lambda a, b: a.mul_(b), "mul")
_COPY = _Foreach("_foreach_copy_", lambda a, b: a.copy_(b))
_SIGN = _Foreach("_foreach_sign_", lambda a: a.sign_())


def _foreach_lerp(self: Tensors, tensors1: Tensors, weight: Operands) -> tuple[Tensor, ...]:
    """`lerp` of each tensor with its own end."""
    return tuple([a.lerp(b, w) for a, b, w in _rows("_foreach_lerp", self, tensors1, weight)])


def _foreach_lerp_(self: Tensors, tensors1: Tensors, weight: Operands) -> Tensors:
    """Move each tensor towards its own end. If one pair does not fit, no tensor changes.

    >>> averages = [mp.zeros(2), mp.ones(1)]
    >>> _ = mp._foreach_lerp_(averages, [mp.ones(2), mp.zeros(1)], 0.25)
    >>> [average.tolist() for average in averages]
    [[0.25, 0.25], [0.75]]
    """
    return _write_each(_LERP, self, tensors1, weight)


def _foreach_add(self: Tensors, other: Operands, *, alpha: complex = 1) -> tuple[Tensor, ...]:
    """Each tensor plus `alpha` times its operand."""
    return tuple([a.add(b, alpha=alpha) for a, b in _rows("_foreach_add", self, other)])


def _foreach_add_(self: Tensors, other: Operands, *, alpha: complex = 1) -> Tensors:
    """Add `alpha` times its operand to each tensor."""
    return _write_each(_ADD, self, other, alpha)


def _foreach_mul(self: Tensors, other: Operands) -> tuple[Tensor, ...]:
    """Each tensor times its operand."""
    return tuple([a.mul(b) for a, b in _rows("_foreach_mul", self, other)])


def _foreach_mul_(self: Tensors, other: Operands) -> Tensors:
    """Multiply each tensor by its operand."""
    return _write_each(_MUL, self, other)


def _foreach_copy_(self: Tensors, src: Tensors, non_blocking: bool = False) -> Tensors:
    """Copy into each tensor its own source."""
    return _write_each(_COPY, self, src)


def _foreach_sign_(self: Tensors) -> Tensors:
    """Replace each tensor by its signs."""
    return _write_each(_SIGN, self)
