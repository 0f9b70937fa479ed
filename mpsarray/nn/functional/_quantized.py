"""Ops on a matrix in MLX's format, which is `scales * codes + biases` group by group."""

from __future__ import annotations

from mpsarray import Tensor
from mpsarray.core.autocast import lowers
from mpsarray.core.dtypes import uint32
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.storage import Spec
from mpsarray.ops.products import check_same_dtype

_HINT = (
    "If the model reads this layer's weight itself, leave the layer out by quantize's "
    "class_predicate."
)


def _infer_quantize(name: str, w: Spec, group_size: int, bits: int) -> Result:
    rows, width = w.shape
    groups = rows, width // group_size
    shapes, dtypes = [(rows, width * bits // 32), groups, groups], [uint32, w.dtype, w.dtype]
    return Result(shapes, dtypes, group_size=group_size, bits=bits)


def _infer_dequantize(
    name: str, codes: Spec, scales: Spec, biases: Spec, group_size: int, bits: int
) -> Result:
    rows, width = scales.shape[:-1], sum(scales.shape[-1:]) * group_size
    fits = codes.shape == (*rows, width * bits // 32) and biases.shape == scales.shape
    if not (fits and codes.dtype is uint32 and scales.dtype.is_floating_point):
        raise RuntimeError(
            f"{name}: a {codes.dtype} weight of shape {codes.shape}, {scales.dtype} scales of "
            f"shape {scales.shape} and biases of shape {biases.shape} are not a matrix of {bits} "
            f"bits in groups of {group_size}"
        )
    check_same_dtype(name, scales.dtype, biases.dtype)
    return Result((*rows, width), scales.dtype, group_size=group_size, bits=bits)


def _infer_matmul(
    name: str, x: Spec, codes: Spec, scales: Spec, biases: Spec, transpose: bool, *format: int
) -> Result:
    w = _infer_dequantize(name, codes, scales, biases, *format)
    shape = w.shapes[0] or ()
    inner, *outer = shape[::-1] if transpose else shape
    if x.shape[-1:] != (inner,) or len(outer) != 1:
        raise RuntimeError(
            f"{name}: an input of shape {x.shape} cannot be multiplied by a weight of shape {shape}"
        )
    if x.dtype is uint32:
        raise RuntimeError(f"{name}: the input was cast to the packed weight's dtype. {_HINT}")
    check_same_dtype(name, x.dtype, scales.dtype)
    return Result((*x.shape[:-1], *outer), x.dtype, transpose=transpose, **w.params)


def _biases_vjp(g: Tensor, group_size: int) -> Tensor:
    return g.unflatten(-1, (g.shape[-1] // group_size, group_size)).sum(-1)


def _scales_vjp(g: Tensor, codes: Tensor, group_size: int, bits: int) -> Tensor:
    ones = g.new_ones(*g.shape[:-1], g.shape[-1] // group_size)
    return _biases_vjp(g * apply(DEQUANTIZE, codes, ones, ones * 0, group_size, bits), group_size)


def _matrix_vjp(g: Tensor, x: Tensor, transpose: bool) -> Tensor:
    g, x = g[None].flatten(0, -2), x[None].flatten(0, -2)
    return g.T @ x if transpose else x.T @ g


QUANTIZE = Op("quantize", "w", _infer_quantize, outputs="codes scales biases")
DEQUANTIZE = Op(
    "dequantize", "codes scales biases", _infer_dequantize, vjp=(None, _scales_vjp, _biases_vjp)
)
MATMUL: Op = Op(
    "quantized_matmul",
    "x codes scales biases",
    _infer_matmul,
    vjp=(
        lambda g, codes, scales, biases, transpose, group_size, bits: apply(
            MATMUL, g, codes, scales, biases, not transpose, group_size, bits
        ),
        None,
        lambda g, x, codes, transpose, group_size, bits: _scales_vjp(
            _matrix_vjp(g, x, transpose), codes, group_size, bits
        ),
        lambda g, x, transpose, group_size: _biases_vjp(_matrix_vjp(g, x, transpose), group_size),
    ),
)


@lowers
def quantized_linear(
    x: Tensor, codes: Tensor, scales: Tensor, biases: Tensor, bias: Tensor | None, *format: int
) -> Tensor:
    """`linear` with a quantised weight, whose `format` is its group size and its bits."""
    y = apply(MATMUL, x, codes, scales, biases, True, *format)
    return y if bias is None else y + bias
