"""Dense layers."""

from __future__ import annotations

from mpsarray import Tensor
from mpsarray.core.autocast import lowers, widens
from mpsarray.core.nodes import unchanged
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.storage import Spec, expect
from mpsarray.ops.products import check_factors_fit, check_same_dtype, product

__all__ = ["bilinear", "linear"]


def _infer_linear(name: str, input: Spec, weight: Spec, bias: Spec | None) -> Result:
    if not input.shape or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        raise RuntimeError(
            f"linear: an input of shape {input.shape} cannot be multiplied by a weight of shape "
            f"{weight.shape}, which must be (out_features, in_features)"
        )
    for other in (weight, bias or weight):
        check_same_dtype(name, input.dtype, other.dtype)
    check_factors_fit(name, input.shape, weight.shape, input.place)
    is_usual = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    is_served = is_usual and input.dtype.is_floating_point
    return Result(input.shape[:-1] + weight.shape[:-1], input.dtype, decompose=not is_served)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = product("linear", input, weight.t())
    return result if bias is None else result + bias.expand_as(result)


_WEIGHT_GRADIENT = Op(
    "linear_weight_gradient",
    "g input",
    lambda name, g, input: Result((g.shape[-1], input.shape[-1]), g.dtype),
    composite=lambda g, input: g.reshape(-1, g.shape[-1]).T @ input.reshape(-1, input.shape[-1]),
)
LINEAR = Op(
    "linear",
    "input weight bias?",
    _infer_linear,
    composite=_linear,
    vjp=(
        lambda g, weight: product("linear", g, weight),
        lambda g, input: apply(_WEIGHT_GRADIENT, g, input),
        unchanged,
    ),
)


@lowers
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Affine map: `input @ weight.T + bias`.

    Args:
        weight, bias: Of shapes `(out_features, in_features)` and `(out_features,)`.

    Shape: `(*, in_features)` in, `(*, out_features)` out.

    >>> mp.nn.functional.linear(mp.tensor([1.0, 2.0]), mp.tensor([[10.0, 1.0]])).tolist()
    [12.0]
    """
    return apply(LINEAR, input, weight, bias)


@widens
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Bilinear map: `input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""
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
