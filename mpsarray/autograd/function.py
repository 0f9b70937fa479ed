"""Ops with a derivative of the user's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import wraps
from itertools import compress
from types import SimpleNamespace
from typing import Any

from mpsarray.autograd.recording import FunctionCtx, check_gradient, record
from mpsarray.core.copies import make_full
from mpsarray.core.graph import check_recordable, needs_grad
from mpsarray.core.levels import cover, level_of, peel
from mpsarray.core.modes import mode, no_grad, setting
from mpsarray.core.nested import as_tuple
from mpsarray.core.nodes import counter
from mpsarray.core.storage import Tensor

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

_PLAIN = nullcontext()


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _replaced(value: Any, tensors: Sequence[Tensor]) -> Any:
    """One value or a tuple of them, with `tensors` in place of its own."""
    others = iter(tensors)
    items = tuple([next(others) if isinstance(item, Tensor) else item for item in as_tuple(value)])
    return items if isinstance(value, tuple) else items[0]


def _forward(cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return cls.forward(*args, **kwargs)


def _forward_batch(cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`forward` inside `vmap`: by the class's own `vmap` if it has one, or else op by op."""
    keys = [key for tensor in _tensors(args) for key in tensor._spec.place.levels]
    if not keys or not hasattr(cls, "vmap"):
        return _forward(cls, args, kwargs)
    level = level_of(key := max(keys))
    dims = [0 if isinstance(a, Tensor) and key in a._spec.place.levels else None for a in args]
    info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
    samples = [arg if dim is None else peel(arg) for arg, dim in zip(args, dims, strict=True)]
    output, places = cls.vmap(info, tuple(dims), *samples, **kwargs)
    places = places if isinstance(places, tuple) else [places] * len(as_tuple(output))
    pairs = zip(as_tuple(output), places, strict=True)
    results = tuple([y if dim is None else cover(y.movedim(dim, 0), level) for y, dim in pairs])
    return results if isinstance(output, tuple) else results[0]


def _transpose_jvp(
    cls: Any, ctx: FunctionCtx, specs: list[Any], is_tensor: list[bool], gradients: list[Any]
) -> list[Any]:
    """For forward mode: gradients of the inputs, whose derivative by `gradients` is `cls.jvp`."""

    def backward(tangents: list[Tensor | None]) -> list[Tensor | None]:
        given, call, ctx._call = iter(tangents), ctx._call, None
        ctx._to_save = ctx._for_forward
        try:
            found = cls.jvp(ctx, *[spec and next(given) for spec in specs])
        finally:
            ctx._call, ctx._to_save = call, ()
        pairs = zip(compress(as_tuple(found), is_tensor), gradients, strict=True)
        return [tangent for tangent, gradient in pairs if gradient is not None]

    zeros = [make_full("jvp", spec.shape, 0, spec.dtype, spec.device) for spec in specs if spec]
    return record(FunctionCtx(cls.__name__), backward, _tensors(gradients), zeros)


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    `forward` takes `ctx` first, unless the class also defines `setup_context(ctx, inputs, output)`.
    `backward` takes `ctx` and a gradient for each output, and returns one for each argument.
    Forward mode needs `jvp`, which maps `ctx` and the arguments' tangents to the outputs'.

    >>> class Cube(mp.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x * x * x
    ...     @staticmethod
    ...     def backward(ctx, g):
    ...         (x,) = ctx.saved_tensors
    ...         return 3 * x * x * g
    >>> x = mp.tensor(2.0, requires_grad=True)
    >>> Cube.apply(x).backward()
    >>> x.grad.item()
    12.0
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Override this to compute the outputs. No gradients are recorded inside it."""
        raise NotImplementedError("Function: a subclass must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Override this to save what `backward` needs, if `forward` takes no `ctx`."""
        raise NotImplementedError("Function: this subclass does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Override this to return a gradient for each argument, given one for each output."""
        raise NotImplementedError("Function: a subclass must define backward to be differentiated")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Override this for forward mode: the outputs' tangents, given those of the arguments."""
        raise NotImplementedError("Function: a subclass must define jvp for forward mode")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"Function: call {type(self).__name__}.apply(...), not an instance")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` without gradients, and record `backward` as its derivative."""
        name, ctx = cls.__name__, FunctionCtx(cls.__name__)
        separate = cls.setup_context is not Function.setup_context
        if separate or kwargs:
            lead = () if separate else (ctx,)
            bound = inspect.signature(cls.forward).bind(*lead, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[len(lead) :], bound.kwargs
            if needs_grad(*kwargs.values()):
                raise TypeError(f"{name}: a keyword-only argument cannot require grad")
        ctx.needs_input_grad = tuple([isinstance(a, Tensor) and a.requires_grad for a in args])
        with no_grad(), setting(in_rule=True) if mode.watchers else _PLAIN:
            if not separate:
                output = cls.forward(ctx, *args, **kwargs)
            else:
                output = (_forward_batch if mode.levels else _forward)(cls, args, kwargs)
                cls.setup_context(ctx, args, output)
        inputs, outputs = _tensors(args), _tensors(as_tuple(output))
        for tensor in ctx._dirty:
            counter(tensor).version += 1
            if not all(any(tensor is t for t in side) for side in (inputs, outputs)):
                raise RuntimeError(f"{name}: mark_dirty takes only inputs that forward returns")
            check_recordable(name, tensor, *inputs)

        shapes = [arg._layout.shape if isinstance(arg, Tensor) else None for arg in args]
        specs = [arg._spec if isinstance(arg, Tensor) else None for arg in args]
        is_tensor = [isinstance(item, Tensor) for item in as_tuple(output)]

        def backward(gradients: list[Tensor | None]) -> list[Tensor | None]:
            if mode.is_transposing:
                return _transpose_jvp(cls, ctx, specs, is_tensor, gradients)
            given = iter(gradients)
            results = as_tuple(
                cls.backward(ctx, *[next(given) if it else None for it in is_tensor])
            )
            if len(results) < len(shapes) or any(g is not None for g in results[len(shapes) :]):
                raise RuntimeError(
                    f"{name}: backward returned an incorrect number of gradients: "
                    f"{len(results)}, for {len(shapes)} arguments"
                )
            for index, shape in enumerate(shapes):
                check_gradient(name, f"argument {index}", results[index], shape, sums=True)
            return [results[index] for index, shape in enumerate(shapes) if shape is not None]

        return _replaced(output, record(ctx, backward, inputs, outputs))


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not made of differentiable ops, so that a second pass raises."""

    def refuse(gradients: list[Tensor | None]) -> list[Tensor | None]:
        raise RuntimeError(
            f"{backward.__qualname__}: trying to differentiate twice a function that was marked "
            "with @once_differentiable"
        )

    @wraps(backward)
    def wrapper(ctx: Any, *gradients: Any) -> Any:
        with no_grad():
            results = backward(ctx, *gradients)
        if not needs_grad(*gradients):
            return results
        outputs = _tensors(as_tuple(results))
        return _replaced(
            results, record(FunctionCtx("error"), refuse, _tensors(gradients), outputs)
        )

    return wrapper
