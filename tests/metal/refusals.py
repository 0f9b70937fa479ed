"""Makes MLX's CPU build refuse what Metal refuses, or computes badly.

Each distinct call of a primitive is traced once, which shows every MLX op that it is made of,
with the dtypes of that op's arrays.
"""

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import MLX
from mpsarray.kernels import gpu

_FACTORISATIONS = {"QRF", "SVD", "Inverse", "Cholesky", "Eig", "Eigh", "LUF"}
_REAL_ONLY = {
    *["Arange", "ArcCosh", "ArcSinh", "ArcTanh", "ArcTan2", "ArgReduce", "Ceil", "Floor"],
    *["Convolution", "Erf", "ErfInv", "Expm1", "LogSumExp", "Sigmoid", "Softmax"],
}
_SUM = 2
"""In the modes of MLX's Reduce, Scan and Scatter alike."""

_passed = set()


class MetalRefusal(BaseException):
    """No `except Exception`, in the library or in a test of bad input, can swallow this."""


def _objection(op, dtypes, arguments):
    """What Metal has against one MLX op, whose inputs and outputs have `dtypes`."""
    if mx.float64 in dtypes:
        return "Metal has no float64"
    if op in _FACTORISATIONS:
        return "Metal has no factorisations"
    result = dtypes[-1] if dtypes else None
    if op in _REAL_ONLY and mx.complex64 in dtypes:
        return "Metal has no complex kernel for it"
    if op in ("Scatter", "ScatterAxis") and result.size == 8:
        adds_complex = op == "Scatter" and result == mx.complex64 and arguments[0] == _SUM
        return None if adds_complex else "Metal cannot scatter 8-byte elements"
    if op in ("Reduce", "Scan") and arguments[0] == _SUM and result in (mx.float16, mx.bfloat16):
        return "Metal keeps the running total in half precision"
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


def _checked_contiguous(array, **options):
    if not array.ndim:
        raise MetalRefusal("on CUDA, mx.contiguous of a 0-d slice gives stray memory")
    return array


def _trace(name, args):
    """The MLX ops of one call, as events of `mx.export_function`."""
    events = []

    def on_tracers(unused, *tracers):
        supply = iter(tracers)
        traced = _mapped(lambda leaf: next(supply) if isinstance(leaf, mx.array) else leaf, args)
        return [unused, *_arrays_in(MLX.primitives[name](*traced))]

    # The shaders have tests of their own, and their first-use check reads values.
    target, gpu.target = gpu.target, None
    # MLX cannot export this op, which changes no value.
    contiguous, mx.contiguous = mx.contiguous, _checked_contiguous
    try:
        mx.export_function(events.append, on_tracers, mx.array(0), *_arrays_in(args))
    except ValueError as error:
        if "Unable to get state for primitive" in str(error):
            unexported = str(error).split()[-1]
            return [{"name": unexported, "inputs": [], "outputs": [], "arguments": []}]
        # Of a primitive that reads values, only the arguments and results are judged.
        if "eval" not in str(error):
            raise
    finally:
        gpu.target, mx.contiguous = target, contiguous
    return [event for event in events if event["type"] == "primitive"]


def _audit(name, args, result):
    found = [(name, [array.dtype], ()) for array in _arrays_in([args, result])]
    for event in _trace(name, args):
        dtypes = [dtype for _, _, dtype in event["inputs"] + event["outputs"]]
        found.append((event["name"], dtypes, event["arguments"]))
    for op, dtypes, arguments in found:
        if reason := _objection(op, dtypes, arguments):
            raise MetalRefusal(f"the primitive {name} uses {op} on {dtypes}: {reason}")


def run_as_on_metal(name, *args):
    """`MLX.run`, but for the refusals."""
    result = type(MLX).run(MLX, name, *args)
    if result is not NotImplemented:
        key = MLX.primitives[name], repr(_mapped(_outline, args))
        if key not in _passed:
            with MLX.lock, mx.stream(MLX._stream):
                _audit(name, args, result)
            _passed.add(key)
    return result
