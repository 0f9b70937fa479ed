"""Defines and runs custom ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeVar, overload

from mpsarray.autograd.recording import Backward, FunctionCtx, check_gradient, record
from mpsarray.core import graph
from mpsarray.core.devices import CPU, META, get_default_device, place, serving
from mpsarray.core.levels import cover, level_of, peel
from mpsarray.core.modes import no_grad
from mpsarray.core.nested import as_tuple, map_nested, map_tensors, tensors_of
from mpsarray.core.nodes import counter, make_alias
from mpsarray.core.storage import Tensor
from mpsarray.core.subclasses import find_overloaded, handle_torch_function
from mpsarray.core.writes import check_writable
from mpsarray.library.memory import find_overlap, lend, may_share_memory
from mpsarray.library.schema import Schema, label_tensors
from mpsarray.ops.shaping import stack

Body = Callable[..., Any]
_Body = TypeVar("_Body", bound=Body)
Backends = str | Sequence[str] | None
_BACKENDS = {"numpy": "numpy", "cpu": "numpy", "mlx": "mlx", "mps": "mlx", "cuda": "mlx"}
OPS: dict[str, CustomOpDef] = {}
_fakes: dict[str, Body] = {}


class _Loan:
    """A tensor argument, and what the body gets in its place."""

    def __init__(self, label: str, tensor: Tensor, stand_in: Tensor, mutated: bool) -> None:
        self.label, self.tensor, self.stand_in, self.mutated = label, tensor, stand_in, mutated
        self.storage = stand_in._storage
        self.array = None if mutated else self.storage.array

    def check(self, name: str) -> None:
        stand_in = self.stand_in
        if stand_in._storage is not self.storage or stand_in._layout != self.tensor._layout:
            raise RuntimeError(f"{name}: the body changed the shape or storage of {self.label}")
        if not self.mutated and self.storage.array is not self.array:
            raise RuntimeError(
                f"{name}: the body mutated the argument {self.label}, which is not in mutates_args"
            )


class CustomOpDef:
    """A custom op. Call it as its function would be called."""

    def __init__(self, schema: Schema, function: Body, device_types: Backends) -> None:
        update_wrapper(self, function)
        self.name, self.schema = schema.name, schema
        self.bodies: dict[str, Body] = {}
        """By backend, with "default" for any that has none of its own."""
        self.backward: Body | None = None
        self.setup_context: Body | None = None
        self.register_kernel(device_types, function)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self.name})>"

    @overload
    def register_kernel(self, device_types: Backends, /) -> Callable[[_Body], _Body]: ...
    @overload
    def register_kernel(self, device_types: Backends, fn: Body | None, /) -> Any: ...
    def register_kernel(self, device_types: Backends, fn: Body | None = None, /) -> Any:
        """Give "mlx" or "numpy" a body of its own. This also works as a decorator.

        A body that returns `NotImplemented`, having changed nothing, defers to the default one.
        """
        given = [device_types] if isinstance(device_types, str) else device_types
        for backend in given or ():
            if backend not in _BACKENDS:
                raise ValueError(f"{self.name}: expected 'mlx' or 'numpy', got {backend!r}")
        if fn is None:
            return partial(self.register_kernel, device_types)
        self._check_callable("a kernel", fn)
        keys = ["default"] if given is None else [_BACKENDS[backend] for backend in given]
        self.bodies.update(dict.fromkeys(keys, fn))
        return fn

    @property
    def default(self) -> CustomOpDef:
        """The op's only overload, which is itself."""
        return self

    def register_fake(self, fn: _Body, /) -> _Body:
        """Give the op a body for the meta device, where only shapes and dtypes are known."""
        register_fake(self, fn)
        return fn

    def register_autograd(self, backward: Body, /, *, setup_context: Body | None = None) -> None:
        """Give the op gradients.

        `backward(ctx, *gradients)` gets one gradient for each output, then one for each mutated
        argument: a list for a list, None for None, zeros for a tensor that was not used. It
        returns one for each positional argument, as that was before the call. A tensor that is
        both mutated and returned has its gradient as the output, and zeros as the argument.

        `setup_context(ctx, inputs, output)` runs after the body, so it sees mutated arguments
        with their new values. It also gets `keyword_only_inputs` if the op has such arguments.
        """
        self._check_callable("backward", backward)
        if setup_context is not None:
            self._check_callable("setup_context", setup_context)
        self.backward, self.setup_context = backward, setup_context

    def _check_callable(self, what: str, function: Any) -> None:
        if not callable(function):
            raise TypeError(f"{self.name}: {what} must be callable, got {type(function).__name__}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self.schema.bind(args, kwargs)
        tensors = tensors_of(list(arguments.values()))
        if find_overloaded(tensors):
            return handle_torch_function(self, tensors, *args, **kwargs)
        devices = [tensor.device for tensor in tensors] or [get_default_device()]
        device = next((device for device in devices if device is not CPU), CPU)
        if device is META and self.name in _fakes:
            return _fakes[self.name](*args, **kwargs)
        is_held = all(place(device, t.dtype).backend is serving(device) for t in tensors)
        backend = serving(device if is_held else CPU)
        result = self.run(arguments, (backend.name, "default"))
        if result is NotImplemented:
            raise NotImplementedError(f"{self.name}: no body takes these tensors on {backend.name}")
        return result

    def run(self, arguments: dict[str, Any], bodies: Sequence[str]) -> Any:
        """The op on bound arguments, by the first of `bodies` that takes them, if one does."""
        schema, changed = self.schema, self._to_change(arguments)
        # What the op reads stays as it was at the call, even if it is also being written.
        written = {graph.memory_of(tensor) for tensor in changed}
        arguments = {
            key: value
            if key in schema.mutated
            else map_tensors(lambda t: t.clone() if may_share_memory(t, written) else t, value)
            for key, value in arguments.items()
        }
        result = NotImplemented
        for key in bodies:
            if result is NotImplemented and key in self.bodies:
                result = self._run_body(self.bodies[key], arguments)
        if result is NotImplemented:
            return result
        outputs = schema.outputs(result)
        positional, keywords = schema.split(arguments)
        inputs = tensors_of(positional)
        if not graph.needs_grad(*inputs):
            return result

        ctx = FunctionCtx(self.name)
        ctx.needs_input_grad = tuple(
            [
                key in schema.tensors and map_nested(graph.needs_grad, arguments[key])
                for key in schema.positional
            ]
        )
        if self.setup_context is not None:
            with no_grad():
                if keywords:
                    self.setup_context(ctx, positional, keyword_only_inputs=keywords, output=result)
                else:
                    self.setup_context(ctx, positional, result)
        ctx._dirty = changed
        slots = [*outputs, *[arguments[key] for key in schema.mutated]]
        recorded = iter(
            record(ctx, self._derivative(ctx, slots, arguments), inputs, tensors_of(slots))
        )
        return map_tensors(lambda _: next(recorded), result)

    def _to_change(self, arguments: dict[str, Any]) -> list[Tensor]:
        """The tensors that the op mutates, checked."""
        named = list(label_tensors(arguments, self.schema.mutated))
        sources = tensors_of(list(arguments.values()))
        source = next((tensor for tensor in sources if graph.needs_grad(tensor)), None)
        for label, tensor in named:
            check_writable(f"{self.name}: argument {label}", tensor)
            graph.check_recordable(f"{self.name}: argument {label}", tensor, source)
        changed = [tensor for _, tensor in named]
        if len(changed) > 1 and (pair := find_overlap(changed)):
            raise RuntimeError(
                f"{self.name}: the mutated arguments {named[pair[0]][0]} and {named[pair[1]][0]} "
                "overlap in memory"
            )
        return changed

    def _run_body(self, body: Body, arguments: dict[str, Any]) -> Any:
        """Run `body` on stand-ins for the tensors, and return its result in the caller's terms."""
        schema, tensors = self.schema, tensors_of(arguments)
        if keys := [key for tensor in tensors for key in tensor._spec.place.levels]:
            return self._run_samples(body, arguments, max(keys))
        given = {
            k: map_tensors(make_alias if k in schema.mutated else lend, v)
            for k, v in arguments.items()
        }
        loans = [
            _Loan(label, tensor, stand_in, key in schema.mutated)
            for key in schema.tensors
            for (label, tensor), (_, stand_in) in zip(
                label_tensors(arguments, [key]), label_tensors(given, [key]), strict=True
            )
        ]
        positional, keywords = schema.split(given)
        try:
            with no_grad():
                result = body(*positional, **keywords)
        finally:  # The body may have written through NumPy, which nothing counts.
            for loan in loans:
                counter(loan.tensor).version += loan.mutated
        for loan in loans:
            loan.check(self.name)
        originals = {id(loan.stand_in): loan.tensor for loan in loans if loan.mutated}
        memories = {graph.memory_of(t) for loan in loans for t in (loan.tensor, loan.stand_in)}

        def restore(output: Tensor) -> Tensor:
            if id(output) in originals:
                return originals[id(output)]
            output = make_alias(output)
            return output.clone() if may_share_memory(output, memories) else output

        return map_tensors(restore, result)

    def _run_samples(self, body: Body, arguments: dict[str, Any], key: tuple[int, int]) -> Any:
        """Inside `vmap`, run `body` on one sample at a time."""
        level, rows = level_of(key), []
        if self.schema.mutated or not level.size:
            raise RuntimeError(f"vmap: {self.name} must mutate nothing, and needs a sample")
        with no_grad():
            for index in range(level.size):
                sample = map_tensors(
                    lambda t: peel(t)[index] if key in t._spec.place.levels else t,  # noqa: B023
                    arguments,
                )
                rows.append(self._run_body(body, sample))
            columns = zip(*map(tensors_of, rows), strict=True)
            return map_tensors(lambda _: cover(stack(next(columns)), level), rows[0])

    def _derivative(
        self, ctx: FunctionCtx, slots: list[Any], arguments: dict[str, Any]
    ) -> Backward:
        """The user's backward function in terms of flat lists. It holds no tensor."""
        name, function = self.name, self.backward
        pattern = map_nested(lambda item: isinstance(item, Tensor), slots)
        shapes = {
            key: map_tensors(lambda t: t._layout.shape, arguments[key])
            if key in self.schema.tensors
            else None
            for key in self.schema.positional
        }

        def backward(gradients: list[Tensor | None]) -> list[Tensor | None]:
            if function is None:
                raise RuntimeError(f"{name}: it has no gradients. Call register_autograd on it.")
            given = iter(gradients)
            filled = map_nested(lambda is_tensor: next(given) if is_tensor else None, pattern)
            return _flatten_gradients(name, function(ctx, *filled), shapes)

        return backward


def _flatten_gradients(name: str, result: Any, shapes: dict[str, Any]) -> list[Tensor | None]:
    """What a backward function returned, checked, as a gradient for each tensor argument."""
    results = as_tuple(result)
    if len(results) != len(shapes):
        raise RuntimeError(
            f"{name}: backward returned {len(results)} gradients for the {len(shapes)} "
            f"arguments {list(shapes)}"
        )
    flat = []
    for (key, shape), gradient in zip(shapes.items(), results, strict=True):
        entries = [(f"'{key}'", gradient, shape)]
        if isinstance(shape, list):
            items = [None] * len(shape) if gradient is None else gradient
            if not isinstance(items, list | tuple) or len(items) != len(shape):
                got = len(items) if isinstance(items, list | tuple) else f"a {type(items).__name__}"
                raise RuntimeError(
                    f"{name}: backward must return a list of {len(shape)} gradients for "
                    f"argument '{key}', but returned {got}"
                )
            entries = [(f"'{key}[{i}]'", item, shape[i]) for i, item in enumerate(items)]
        for label, item, wanted in entries:
            check_gradient(name, f"argument {label}", item, wanted, sums=False)
            flat += [] if wanted is None else [item]
    return flat


@overload
def custom_op(
    name: str,
    fn: Body,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Backends = None,
    schema: str | None = None,
) -> CustomOpDef: ...
@overload
def custom_op(
    name: str,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Backends = None,
    schema: str | None = None,
) -> Callable[[Body], CustomOpDef]: ...
def custom_op(
    name: str,
    fn: Body | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: Backends = None,
    schema: str | None = None,
) -> Any:
    """Make an annotated function into the op "namespace::name".

    Its arguments are `Tensor`, `list[Tensor]`, plain values, or any of these or None. It may
    change the tensors of those named in `mutates_args`, return them, and still have gradients.
    A `schema` such as "(Tensor x, int[] dims) -> Tensor" takes the place of the annotations.

    >>> @mp.library.custom_op("docs::double_each", mutates_args={"ys"})
    ... def double_each(ys: list[mp.Tensor] | None) -> None:
    ...     for y in ys or []:
    ...         y *= 2
    >>> x = mp.tensor([1.0, 2.0, 3.0])
    >>> double_each([x[0], x[2]])
    >>> x.tolist()
    [2.0, 2.0, 6.0]
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+::\w+", name):
        raise ValueError(f"custom_op: expected a name such as 'namespace::op', got {name!r}")

    def define(function: Body) -> CustomOpDef:
        checks = Schema(name, function, mutates_args, schema)
        OPS[name] = CustomOpDef(checks, function, device_types)
        return OPS[name]

    return define if fn is None else define(fn)


def lookup(name: str, op: CustomOpDef | str) -> CustomOpDef:
    """An op, given itself or its name."""
    found = OPS.get(op) if isinstance(op, str) else op
    if not isinstance(found, CustomOpDef):
        raise ValueError(f"{name}: {op!r} is not an op made by custom_op")
    return found


def register_kernel(
    op: CustomOpDef | str, device_types: Backends, func: Body | None = None, /
) -> Any:
    """`op.register_kernel`, for an op or its name."""
    return lookup("register_kernel", op).register_kernel(device_types, func)


def register_fake(op: CustomOpDef | str, func: Body | None = None, /) -> Any:
    """`op.register_fake`, for an op or its name, defined or not. This also works as a decorator."""
    name = op if isinstance(op, str) else lookup("register_fake", op).name
    if func is None:
        return partial(register_fake, name)
    if not callable(func):
        raise TypeError(f"register_fake: expected a function, got {type(func).__name__}")
    _fakes[name] = func
    return func


def register_autograd(
    op: CustomOpDef | str, backward: Body, /, *, setup_context: Body | None = None
) -> None:
    """`op.register_autograd`, for an op or its name."""
    lookup("register_autograd", op).register_autograd(backward, setup_context=setup_context)
