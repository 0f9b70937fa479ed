"""Parses a shader after MLX's real `utils.h`, in a language that has Metal's address spaces.

In clang's C++ for OpenCL, as in Metal, every local variable is in the thread's address space.
Plain C++, in which the emulation compiles, has no such thing.
"""

import re
from importlib.resources import files

from tests.metal import toolchain
from tests.metal.toolchain import CompileError

_FLAGS = [
    *["-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-nostdinc", "-fsyntax-only"],
    *["-Xclang", "-cl-ext=-__opencl_c_fp64,-cl_khr_fp64", "-ferror-limit=0", "-w"],
    *["-I", toolchain.HERE / "include", "-I", files("mlx") / "include"],
    *["-include", "mlx/backend/metal/kernels/utils.h"],
]
_NOT_METALS = r"(complex|utils)\.h (no matching constructor for .* 'complex|static assertion exp)"
"""OpenCL cannot make a temporary with MLX's constructors, each of which names an address space."""


def errors(source):
    """Clang's errors, each as its file and message."""
    code = re.sub(r"\[\[\w+(\(.*?\))?\]\]", "", source)
    # OpenCL allows shared arrays only in a kernel, and no kernel to be a template.
    code = re.sub(r"MP_SHARED (\w+) (\w+)\[.*\];", r"threadgroup \1* \2 = nullptr;", code)
    try:
        toolchain.clang(code, *_FLAGS)
    except CompileError as error:
        found = re.findall(r"(?m)^(?:.*/)?(.+?):\d+:\d+: (?:fatal )?error: (.*)", str(error))
        if not found:
            raise
        return [error for error in found if not re.match(_NOT_METALS, " ".join(error))]
    return []
