"""Ops that are made from the views: copies of a view, and copies with one view replaced."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from mpsarray.core.shapes import as_dim, as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import assign, deliver, deliver_all
from mpsarray.ops import complex_numbers, views
from mpsarray.ops.indexing import copy_for
from mpsarray.ops.rules import publish

__all__ = [
    "alias_copy", "as_strided_copy", "diagonal_copy", "diagonal_scatter", "expand_copy",
    "narrow_copy", "permute_copy", "select_copy", "select_scatter", "slice_scatter", "split_copy",
    "split_with_sizes_copy", "squeeze_copy", "t_copy", "transpose_copy", "unbind_copy",
    "unfold_copy", "unsqueeze_copy", "view_as_complex_copy", "view_as_real_copy", "view_copy",
]  # fmt: skip

_R = TypeVar("_R")


def _copying(view: Callable[..., _R]) -> Callable[..., _R]:
    name = f"{view.__name__}_copy"

    @wraps(view)
    def function(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        found: Any = view(*args, **kwargs)
        if isinstance(found, Tensor):
            return deliver(name, found._dense_clone(), out)
        return tuple(deliver_all(name, [piece._dense_clone() for piece in found], out))

    return publish(function, name, f"`{view.__name__}`, as a contiguous copy. It takes `out`.")


def alias(input: Tensor) -> Tensor:
    return expect("alias_copy", input)


alias_copy = _copying(alias)
as_strided_copy = _copying(views.as_strided)
diagonal_copy = _copying(views.diagonal)
expand_copy = _copying(views.expand)
narrow_copy = _copying(views.narrow)
permute_copy = _copying(views.permute)
select_copy = _copying(views.select)
split_copy = _copying(views.split)
split_with_sizes_copy = _copying(views.split_with_sizes)
squeeze_copy = _copying(views.squeeze)
t_copy = _copying(views.t)
transpose_copy = _copying(views.transpose)
unbind_copy = _copying(views.unbind)
unfold_copy = _copying(views.unfold)
unsqueeze_copy = _copying(views.unsqueeze)
view_as_complex_copy = _copying(complex_numbers.view_as_complex)
view_as_real_copy = _copying(complex_numbers.view_as_real)
view_copy = _copying(views.view)


def _embed(name: str, input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """A copy of `input` whose `view` holds `src`."""
    target = view(result := copy_for(name, input, src))
    if target.shape != expect(name, src).shape:
        raise RuntimeError(f"{name}: expected src of shape {target.shape}, got {src.shape}")
    assign(name, target, src)
    return result


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy of `input` whose `diagonal` holds `src`."""
    return _embed("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy of `input` whose slice at `index` along `dim` holds `src`."""
    return _embed("select_scatter", input, src, lambda x: x.select(dim, index))


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """A copy of `input` whose slice `start:end:step` along `dim` holds `src`."""
    name = "slice_scatter"
    if as_int(name, step) < 1:
        raise RuntimeError(f"{name}: step must be positive, got {step}")
    key = (*[slice(None)] * as_dim(name, dim, expect(name, input).ndim), slice(start, end, step))
    return deliver(name, _embed(name, input, src, lambda x: x[key]), out)


class Methods:
    diagonal_scatter, narrow_copy = diagonal_scatter, narrow_copy
    select_scatter, slice_scatter = select_scatter, slice_scatter
