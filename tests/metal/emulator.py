"""A stand-in for `mx.fast.metal_kernel` that runs MLX's own Metal source on the CPU."""

import ctypes
import inspect
import itertools
import threading
from contextlib import nullcontext
from functools import cache

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import HOST_TYPES
from tests.metal import compiler

POISON = 0xA5
"""Each byte of an output holds this until the shader writes it."""
MAX_LANES = 1024

real_kernel = inspect.unwrap(mx.fast.metal_kernel)  # A pretended Mac wraps it.

_INPUT, _OUTPUT, _SHARED = range(3)
_ONE_LAUNCH = threading.Lock()


class ShaderFault(RuntimeError):
    """A running shader did something that is undefined on a GPU."""


class Region(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("size", ctypes.c_long), ("kind", ctypes.c_long)]


class Fault(ctypes.Structure):
    _fields_ = [
        ("what", ctypes.c_char_p),
        *[(name, ctypes.c_long) for name in ("region", "offset", "group", "lane")],
    ]


def metal_source(kernel, inputs, **launch):
    """The text that MLX would compile for this call of a real `metal_kernel`."""
    events = []
    mx.export_function(events.append, lambda *arrays: kernel(inputs=arrays, **launch), *inputs)
    [source] = [event["arguments"][1] for event in events if event.get("name") == "CustomKernel"]
    return source


@cache
def _load(source):
    library = ctypes.CDLL(str(compiler.build(source)))
    sizes = ctypes.pointer(ctypes.c_long.in_dll(library, "shared_sizes"))
    return library, list(itertools.takewhile(bool, sizes))


def _run(source, names, inputs, outputs, threads, lanes):
    library, shared = _load(source)
    regions = [Region(array.ctypes.data, array.nbytes, _INPUT) for array in inputs]
    regions += [Region(array.ctypes.data, array.nbytes, _OUTPUT) for array in outputs]
    regions += [Region(None, size, _SHARED) for size in shared]
    starts = [compiler.address(index) for index in range(len(regions))]
    # An input may be a slice, so it is aligned to one element and no more.
    for index, array in enumerate(inputs):
        starts[index] += array.itemsize
    fault, count = Fault(), len(regions)
    with _ONE_LAUNCH:
        library.launch(
            (Region * count)(*regions),
            (ctypes.c_long * count)(*starts),
            *map(ctypes.c_long, (count, threads, lanes)),
            ctypes.byref(fault),
        )
    if fault.what:
        message = f"{fault.what.decode()} in thread {fault.lane} of group {fault.group}"
        if fault.region >= 0:
            name = [*names, *["a threadgroup variable"] * len(shared)][fault.region]
            message += f": byte {fault.offset} of {name}, which has {regions[fault.region].size}"
        raise ShaderFault(message)


def _on_host(array):
    """Not by `MLX.download`, since on a GPU a launch is no wait."""
    bits = array.view(mx.uint16) if array.dtype == mx.bfloat16 else array
    return np.array(bits, order="C", ndmin=1)


class Emulator:
    """Call it as `mx.fast.metal_kernel`. Its kernels run at once, on grids of one dimension."""

    def __init__(self, arithmetic=nullcontext):
        self.launches, self._arithmetic = 0, arithmetic

    def __call__(self, *, input_names, output_names, **definition):
        real = real_kernel(input_names=input_names, output_names=output_names, **definition)

        def kernel(*, inputs, grid, threadgroup, output_shapes, output_dtypes, template=None):
            (threads, *rest), (lanes, *others) = grid, threadgroup
            if {*rest, *others} != {1}:
                raise NotImplementedError("the emulation has grids of one dimension")
            if not 0 < lanes <= MAX_LANES or not threads or 0 in [array.size for array in inputs]:
                raise ShaderFault(f"an empty input or an impossible grid: {grid}, {threadgroup}")
            source = metal_source(
                real,
                inputs,
                template=template,
                grid=grid,
                threadgroup=threadgroup,
                output_shapes=output_shapes,
                output_dtypes=output_dtypes,
            )
            hosts = [_on_host(array) for array in inputs]
            outputs = [
                np.empty(shape, HOST_TYPES[dtype])
                for shape, dtype in zip(output_shapes, output_dtypes, strict=True)
            ]
            for output in outputs:
                output.reshape(-1).view(np.uint8).fill(POISON)
            with self._arithmetic():
                _run(source, [*input_names, *output_names], hosts, outputs, threads, lanes)
            self.launches += 1
            return [mx.array(*pair) for pair in zip(outputs, output_dtypes, strict=True)]

        return kernel
