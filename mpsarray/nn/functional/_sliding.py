"""What convolution, pooling and `unfold` share: the checks of a window, and its contents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from mpsarray import Tensor
from mpsarray.autograd.fused import Layer
from mpsarray.backends.sliding import Axis, Sliding, sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.formats import Order, nearest_format, order_for
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import Spec, check_fits, expect

Sizes = int | Sequence[int]
_P = ParamSpec("_P")
_R = TypeVar("_R")


def of_ranks(general: Callable[Concatenate[str, int, _P], _R]) -> list[Callable[_P, _R]]:
    """The functions `f1d`, `f2d` and `f3d`, from a `_f` that first takes their name and rank."""

    def special(rank: int) -> Callable[_P, _R]:
        name = f"{general.__name__[1:]}{rank}d"

        def function(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            return general(name, rank, *args, **kwargs)

        function.__name__ = function.__qualname__ = name
        function.__module__, function.__doc__ = general.__module__, general.__doc__
        vars(function)["__signature__"] = inspect.signature(partial(general, name, rank))
        return function

    return [special(rank) for rank in (1, 2, 3)]


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    """A layer's setting, unchecked: a sequence as a tuple, or `count` times a single value."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def each(name: str, role: str, value: Any, rank: int, least: int = 1) -> Shape:
    """One int for each of `rank` dimensions, from that many or from one for all."""
    values = (value,) if type(value) is int else as_ints(name, value)
    if len(values) not in (1, rank) or min(values) < least or max(values) >= 2**31:
        raise RuntimeError(
            f"{name}: {role} must be one int or {rank}, from {least} to 2**31 - 1, got {value!r}"
        )
    return values * (rank // len(values))


def batched(name: str, input: Tensor, rank: int) -> Tensor:
    """`input` as `(sample, channel, *size)`, of which only the batch may be missing or empty."""
    shape = tuple(expect(name, input).shape)
    if len(shape) - rank not in (1, 2) or 0 in shape[-1 - rank :]:
        raise RuntimeError(
            f"{name}: expected a {rank + 1}D (unbatched) or {rank + 2}D (batched) input, in which "
            f"only the batch may be empty, got shape {shape}"
        )
    return input if len(shape) == rank + 2 else input.unsqueeze(0)


def channel_order(*specs: Spec) -> Order | None:
    """The order in memory of a layer's result: channels last, if they are in any of `specs`."""
    orders = [order_for("", spec.layout, nearest_format(spec.layout)) for spec in specs]
    return next(filter(None, orders), None)


def axis_of(size: int, kernel: int, stride: int, dilation: int, before: int, steps: int) -> Axis:
    """An axis without any huge stride or dilation that has no effect, but could overflow."""
    stride = stride if steps > 1 else min(stride, size + 2 * before)
    return Axis(size, kernel, stride, dilation if kernel > 1 else 1, before, steps)


def slide(
    name: str,
    size: Shape,
    kernel: Shape,
    stride: Shape,
    dilation: Shape,
    padding: Shape | None,
    ceil: bool = False,
) -> Sliding:
    """The windows that fit a padded input. A `padding` of None gives one for each element.

    With `ceil`, the last one may overhang the padding, provided that it starts before it.
    """
    axes = []
    for dim, (n, k, s, d) in enumerate(zip(size, kernel, stride, dilation, strict=True)):
        if padding is None:
            before, steps = d * (k - 1) // 2, n
        else:
            before = padding[dim]
            steps = (n + 2 * before - d * (k - 1) - 1 + ceil * (s - 1)) // s + 1
            steps -= ceil and (steps - 1) * s >= n + before
        if steps < 1:
            raise RuntimeError(
                f"{name}: a kernel of size {kernel} and dilation {dilation} does not fit an input "
                f"of size {size} with padding {padding}"
            )
        axes.append(axis_of(n, k, s, d, before, steps))
    return sliding(tuple(axes))


def check_room(name: str, input: Spec, channels: int, size: Shape) -> None:
    """Refuse to make a batch like that of `input`, of these channels and size, if it cannot fit."""
    check_fits(name, (input.shape[0] or 1, channels, *size), input.place)


def _infer_columns(name: str, input: Spec, window: Sliding) -> Result:
    for size in window.padded, (window.taps, *window.steps):
        check_room(name, input, input.shape[1], size)
    return Result((*input.shape[:2], window.taps, *window.steps), input.dtype, window=window)


def _infer_fold(name: str, input: Spec, window: Sliding) -> Result:
    check_room(name, input, input.shape[1], window.padded)
    return Result((*input.shape[:2], *window.size), input.dtype, window=window)


COLUMNS: Op = Op(
    "columns", "input", _infer_columns, vjp=(lambda g, window: apply(FOLD, g, window),)
)
"""Every window of the input padded with zeros, as `(sample, channel, tap, *step)`."""
FOLD: Op = Op("fold", "input", _infer_fold, vjp=(lambda g, window: apply(COLUMNS, g, window),))
"""The transpose of `COLUMNS`."""


def tiling(size: Shape, targets: Shape) -> Sliding:
    """The windows that cut `size` into `targets` equal tiles."""
    pairs = zip(size, targets, strict=True)
    return sliding(tuple([Axis(n, n // m, n // m, 1, 0, m) for n, m in pairs]))


def _infer_tiles(enlarges: bool, name: str, input: Spec, window: Sliding, divisor: int) -> Result:
    shape = *input.shape[:2], *(window.size if enlarges else window.steps)
    return Result(shape, input.dtype, order=channel_order(input), window=window, divisor=divisor)


SUM_TILES: Op = Layer(
    "sum_tiles",
    "input",
    partial(_infer_tiles, False),
    vjp=(lambda g, window, divisor: apply(FILL_TILES, g, window, divisor),),
)
"""The sum of each window of a `tiling`, over a divisor."""
FILL_TILES: Op = Layer(
    "fill_tiles",
    "input",
    partial(_infer_tiles, True),
    vjp=(lambda g, window, divisor: apply(SUM_TILES, g, window, divisor),),
)
"""The transpose of `SUM_TILES`, which repeats each element."""
