"""Makes MLX's CPU build refuse what Metal refuses, or computes badly.

Each distinct call of a primitive is traced once, which shows every MLX op that it is made of,
with that op's arrays and arguments. The rules follow MLX's `backend/metal`, and the list of
kernels in its Mac wheel.
"""

import math
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import GPU, MLX
from mpsarray.backends.tape import current
from mpsarray.kernels import gpu
from mpsarray.transforms.observer import SUMMARIES

_FACTORISATIONS = {"QRF", "SVD", "Inverse", "Cholesky", "Eig", "Eigh", "LUF"}
_REAL_ONLY = {
    *["Arange", "ArcCosh", "ArcSinh", "ArcTanh", "ArcTan2", "ArgReduce", "Ceil", "Floor"],
    *["Convolution", "Erf", "ErfInv", "Expm1", "LogSumExp", "Sigmoid", "Softmax"],
}
_HALVES = (mx.float16, mx.bfloat16)
_SUM, _PRODUCT = 2, 3
"""In the modes of MLX's Reduce, Scan and Scatter alike."""
_MAX_INDEX_ARRAYS = 11
"""They take the buffers from 20 to 30."""
_FAST_MATH = "in a fused kernel Metal would use a fast approximation"

_passed = set()


class MetalRefusal(BaseException):
    """No `except Exception`, in the library or in a test of bad input, can swallow this."""


class _Array(NamedTuple):
    shape: tuple
    dtype: mx.Dtype
    source: "_Op | None" = None


class _Op(NamedTuple):
    name: str
    inputs: list
    outputs: list
    arguments: list


def _made_by(array, name):
    return array.source is not None and array.source.name == name


def _against_addmm(op):
    term, shape = op.inputs[2], op.outputs[0].shape
    if op.arguments == [0, 1]:
        return "Metal leaves out the term"
    is_uniform = _made_by(term, "Broadcast") and math.prod(term.source.inputs[0].shape) == 1
    if shape[-1] == 1 < shape[-2] and not is_uniform:
        return "Metal reads a column of terms by the stride of a row"
    return None


def _against_convolution(op):
    strides, _, _, dilations, spreads, groups, flip = op.arguments
    outputs, *taps, inputs = op.inputs[1].shape
    plain = groups == 1 and not flip and {*strides[-2:], *dilations[-2:], *spreads} == {1}
    is_broad = inputs % 32 == outputs % 32 == 0 and inputs + outputs >= 256
    is_large = math.prod(op.inputs[0].shape[:-1]) >= 4096
    if plain and is_broad and is_large and taps[-2:] == [3, 3] and op.outputs[0].dtype in _HALVES:
        return None if GPU == "cuda" else "Metal keeps Winograd's transforms in half precision"
    return None


def _objection(op):
    """What Metal has against one MLX op."""
    dtypes = [array.dtype for array in op.inputs + op.outputs]
    if mx.float64 in dtypes:
        return "Metal has no float64"
    if op.name in _FACTORISATIONS:
        return "Metal has no factorisations"
    if op.name in _REAL_ONLY and mx.complex64 in dtypes:
        return "Metal has no complex kernel for it"
    if not op.inputs or not op.outputs:
        return None
    given, result = dtypes[0], dtypes[-1]
    is_float = mx.issubdtype(result, mx.floating)
    match op.name, op.arguments:
        case "Gather" | "Scatter", _ if (
            len(op.inputs) - 1 - (op.name == "Scatter") > _MAX_INDEX_ARRAYS
        ):
            return "Metal has too few buffers for its indices"
        case "Scatter", [mode, *_] if result == mx.complex64 and mode == _SUM:
            return None
        case "Scatter" | "ScatterAxis", _ if result.size == 8:
            return "Metal cannot scatter 8-byte elements"
        case "Reduce" | "Scan", [mode, *_] if mode in (_SUM, _PRODUCT) and result in _HALVES:
            return "Metal keeps the running total in half precision"
        case "Log1p" | "LogAddExp" | "Remainder", _ if is_float:
            return _FAST_MATH
        case "Power", _ if is_float and not all(_made_by(a, "ExpandDims") for a in op.inputs):
            return _FAST_MATH
        case "Round", _ if not mx.issubdtype(result, mx.inexact):
            return "in a fused kernel Metal cannot round an integer"
        case "AsType", _ if mx.issubdtype(given, mx.inexact) and mx.issubdtype(result, mx.integer):
            return "Metal saturates a narrow integer" if result.size < 4 else None
        case "FFT", [axes, _, real, *_] if real or len(axes) > 4:
            return "Metal mixes the rows of a real transform, and the layouts of a deep one"
        case "AddMM", _:
            return _against_addmm(op)
        case "Convolution", _:
            return _against_convolution(op)
    return None


def _mapped(function, value):
    """`value` with `function` applied to all that its plain lists and tuples hold."""
    if type(value) in (list, tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value)


def _arrays_in(value):
    found = []
    _mapped(lambda leaf: isinstance(leaf, mx.array) and found.append(leaf), value)
    return found


def _outline(leaf):
    """As much of an argument as may decide which ops a primitive uses."""
    if isinstance(leaf, mx.array | np.ndarray):
        return leaf.shape, leaf.dtype
    return leaf


def _checked_calls():
    """Stand-ins for the functions whose faults an exported graph does not show."""
    laid_out, attend = [], mx.fast.scaled_dot_product_attention

    def contiguous(array, **options):
        """MLX cannot export this op, which changes no value."""
        if not array.ndim:
            raise MetalRefusal("on CUDA, mx.contiguous of a 0-d slice gives stray memory")
        laid_out.append(array.reshape(array.shape))
        return laid_out[-1]

    def sorting(function):
        def checked(array, axis=-1):
            if array.ndim > 2 and axis is not None and not any(array is a for a in laid_out):
                raise MetalRefusal("Metal's sort mixes up the rows of a transposed array")
            return function(array, axis)

        return checked

    def attention(query, key, value, **options):
        (_, heads, length, size), (_, shared, keys, _) = query.shape, key.shape
        fits = length > 8 or (length <= keys and length * heads // shared <= 32)
        sizes = (64, 72, 80, 96, 128) if length > 8 else (64, 96, 128, 256)
        has_kernel = fits and size == value.shape[3] and size in sizes
        if query.dtype in _HALVES and not has_kernel and GPU != "cuda":
            raise MetalRefusal("Metal would keep the scores in half precision")
        return attend(query, key, value, **options)

    return [
        patch.multiple(
            mx, contiguous=contiguous, sort=sorting(mx.sort), argsort=sorting(mx.argsort)
        ),
        patch.object(mx.fast, "scaled_dot_product_attention", attention),
        # The shaders have tests of their own, and their first-use check reads values.
        patch.object(gpu, "target", None),
    ]


def _linked(events):
    sources = {}
    for event in events:
        inputs, outputs = [
            [_Array(shape, dtype, sources.get(label)) for label, shape, dtype in event[side]]
            for side in ("inputs", "outputs")
        ]
        op = _Op(event["name"], inputs, outputs, event["arguments"])
        sources.update({label: op for label, _, _ in event["outputs"]})
        yield op


def _trace(name, args):
    """The MLX ops of one call."""
    events = []

    def on_tracers(unused, *tracers):
        supply = iter(tracers)
        traced = _mapped(lambda leaf: next(supply) if isinstance(leaf, mx.array) else leaf, args)
        return [unused, *_arrays_in(MLX.primitives[name](*traced))]

    try:
        with ExitStack() as stack:
            for stand_in in _checked_calls():
                stack.enter_context(stand_in)
            mx.export_function(events.append, on_tracers, mx.array(0), *_arrays_in(args))
    except ValueError as error:
        if "Unable to get state for primitive" in str(error):
            return [_Op(str(error).split()[-1], [], [], [])]
        # Of a primitive that reads values, only the arguments and results are judged.
        if "eval" not in str(error):
            raise
    return list(_linked(event for event in events if event["type"] == "primitive"))


def _audit(name, args, result):
    whole = _Op(name, _arrays_in([args, result]), [], [])
    for op in [whole, *_trace(name, args)]:
        if reason := _objection(op):
            dtypes = [array.dtype for array in op.inputs + op.outputs]
            raise MetalRefusal(f"the primitive {name} uses {op.name} on {dtypes}: {reason}")


def _check(name, args, result):
    key = MLX.primitives[name], repr(_mapped(_outline, args))
    if key not in _passed:
        with MLX.lock, mx.stream(MLX._stream):
            _audit(name, args, result)
        _passed.add(key)


def refuse_as_on_metal(name, args, result):
    """Raises if Metal would. It is no part of what `compile` observes."""
    if result is not NotImplemented:
        tape = current()
        tape.unobserved(_check, name, args, result) if tape else _check(name, args, result)


SUMMARIES[refuse_as_on_metal.__code__] = ()
