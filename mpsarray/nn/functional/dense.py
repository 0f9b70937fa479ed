"""Dense layers, and lookups by token."""

from __future__ import annotations

import math
from functools import lru_cache

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.keys import WHOLE
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.devices import Place
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.graph import mode, track
from mpsarray.core.shapes import as_int, check_shape
from mpsarray.core.storage import check_fits, expect, read, wrap
from mpsarray.ops._picks import BadIndexError
from mpsarray.ops.products import check_factors_fit, check_same_dtype, product
from mpsarray.ops.rules import as_real

__all__ = ["bilinear", "embedding", "linear", "one_hot"]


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


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """A checked `padding_idx`, counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= as_int("embedding", padding_idx) < rows:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside {rows} rows")
    return int(padding_idx) % rows


@mp.no_grad()
def _renormalise(weight: Tensor, tokens: Tensor, max_norm: float, order: float) -> None:
    rows = weight[tokens]
    norms = rows.norm(order, -1, True)
    weight[tokens] = mp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each token. The row `padding_idx` gets no gradient."""
    name = "embedding"
    table, dtype = expect(name, weight)._layout.shape, weight._storage.place.dtype
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients")
    if expect(name, input).dtype not in (mp.int64, mp.int32) or len(table) != 2:
        raise RuntimeError(
            f"embedding: expected int64 or int32 tokens and a 2-d weight, "
            f"got {input.dtype} and shape {table}"
        )
    rows, shape = table[0], check_shape(name, (*input._layout.shape, table[1]))
    padding = padding_row(padding_idx, rows)
    check_fits(name, shape, weight._storage.place)
    if (token := outlier(input, 0, rows - 1)) is not None:
        raise BadIndexError(f"embedding: token {token} is out of range for {rows} embeddings")
    if 0 in shape or not dtype.is_floating_point:
        return weight[input.reshape(-1)].reshape(shape)
    if max_norm is not None:
        _renormalise(weight, input.reshape(-1), as_real(name, "max_norm", max_norm), norm_type)

    def rule(g: Tensor, tokens: Tensor) -> Tensor:
        if scale_grad_by_freq:
            g = g / mp.bincount(tokens.reshape(-1), minlength=rows)[tokens].unsqueeze(-1)
        total = call("embedding_gradient", g, tokens, rows, padding, dtype=dtype)
        return track(name, total, (g, looked_up, tokens))

    def looked_up(g: Tensor, tokens: Tensor) -> Tensor:
        picked = embedding(tokens, g)
        return picked if padding is None else picked * (tokens != padding).unsqueeze(-1)

    result = call("take", weight, [input, WHOLE], dtype=dtype, device=device_of((weight, input)))
    return track(name, result, (weight, rule, input))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A last dimension that is 1 at each label and else 0. By default the largest label ends it."""
    if expect("one_hot", tensor).dtype is not mp.int64:
        raise RuntimeError(f"one_hot: expected labels of int64, got {tensor.dtype}")
    count = as_int("one_hot", num_classes)
    if count == -1 and tensor.numel():
        count = max(int(tensor.max()), 0) + 1
    if count < 1:
        raise RuntimeError(f"one_hot: num_classes must be positive here, got {num_classes}")
    if (label := outlier(tensor, 0, count - 1)) is not None:
        raise RuntimeError(f"one_hot: label {label} is out of range for {count} classes")
    check_fits("one_hot", (math.prod(tensor.shape), count), tensor._storage.place)
    hits = tensor.unsqueeze(-1) == mp.arange(count, device=tensor.device)
    return bounded(hits.long(), (0, 1))
