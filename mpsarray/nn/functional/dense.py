"""Dense layers."""

from __future__ import annotations

from functools import lru_cache

from mpsarray import Tensor
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.devices import Place
from mpsarray.core.dispatch import call
from mpsarray.core.graph import mode, track
from mpsarray.core.storage import check_fits, expect, read, wrap
from mpsarray.ops.products import check_factors_fit, check_same_dtype, product

__all__ = ["bilinear", "linear"]


@lru_cache(maxsize=4096)
def _plan(input: Shape, weight: Shape, bias: Shape | None, *places: Place) -> Layout | None:
    """The layout of a checked `linear`, or None if it is too unusual for the primitive."""
    where = places[0]
    if not input or len(weight) not in (1, 2) or input[-1] != weight[-1]:
        raise RuntimeError(
            f"linear: an input of shape {input} cannot be multiplied by a weight of shape "
            f"{weight}, which must be (out_features, in_features)"
        )
    for other in places[1:]:
        check_same_dtype("linear", where.dtype, other.dtype)
    shape = input[:-1] + weight[:-1]
    check_fits("linear", shape, where)
    check_factors_fit("linear", input, weight, where)
    usual = len(weight) == 2 and bias in (None, weight[:1]) and where.dtype.is_floating_point
    held = len(input) <= where.backend.max_rank and all(other is where for other in places)
    return dense(shape) if usual and held and 0 not in input + weight else None


def _input_gradient(g: Tensor, weight: Tensor) -> Tensor:
    return product("linear", g, weight)


def _weight_gradient(g: Tensor, input: Tensor) -> Tensor:
    if mode.enabled:
        return g.reshape(-1, g.shape[-1]).T @ input.reshape(-1, input.shape[-1])
    return call("linear_weight_gradient", g, input, dtype=g.dtype)


def _bias_gradient(g: Tensor) -> Tensor:
    dims = tuple(range(len(g._layout.shape) - 1))
    return g.sum(dims) if dims else g


@lowers
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    where, second = expect("linear", input)._storage.place, expect("linear", weight)._storage.place
    shapes = input._layout.shape, weight._layout.shape
    if bias is None:
        layout = _plan(*shapes, None, where, second)
    else:
        shape = expect("linear", bias)._layout.shape
        layout = _plan(*shapes, shape, where, second, bias._storage.place)
    if layout is None:
        result = product("linear", input, weight.t())
        return result if bias is None else result + bias.expand_as(result)
    backend = where.backend
    term = None if bias is None else read(bias, backend)
    array = backend.run("linear", read(input, backend), read(weight, backend), term)
    return track(
        "linear",
        wrap(array, where, layout),
        (input, _input_gradient, weight),
        (weight, _weight_gradient, input),
        (bias, _bias_gradient),
    )


@widens
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""
    first, second, own = [tuple(expect("bilinear", t).shape) for t in (input1, input2, weight)]
    fits = len(own) == 3 and first[:-1] == second[:-1] and first[-1:] + second[-1:] == own[1:]
    if (bias is not None and expect("bilinear", bias).shape != own[:1]) or not fits:
        raise RuntimeError(
            f"bilinear: inputs of shapes {first} and {second} do not fit a weight of shape {own}"
            + ("" if bias is None else f" and a bias of shape {tuple(bias.shape)}")
        )
    if bias is not None:
        check_same_dtype("bilinear", weight.dtype, bias.dtype)
    rows = linear(input2, weight.flatten(0, 1)).unflatten(-1, own[:2])
    result = (rows @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias
