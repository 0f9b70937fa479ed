"""The dtypes, devices and settings that the top of the package exports."""

from mpsarray.backends.numpy.threads import get_num_threads, set_num_threads
from mpsarray.backends.protocol import OutOfMemoryError
from mpsarray.core.devices import Device as device
from mpsarray.core.devices import (
    backend_name,
    get_default_device,
    set_backend,
    set_default_device,
)
from mpsarray.core.dtypes import DType as dtype
from mpsarray.core.dtypes import (
    bfloat16,
    bool,
    can_cast,
    complex64,
    complex128,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from mpsarray.core.shapes import Size

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128

__all__ = [
    "OutOfMemoryError",
    "Size",
    "backend_name",
    "bfloat16",
    "bool",
    "can_cast",
    "cdouble",
    "cfloat",
    "complex64",
    "complex128",
    "device",
    "double",
    "dtype",
    "float",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "get_default_device",
    "get_default_dtype",
    "get_num_threads",
    "half",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "long",
    "promote_types",
    "set_backend",
    "set_default_device",
    "set_default_dtype",
    "set_num_threads",
    "short",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
