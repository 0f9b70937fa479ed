"""PyTorch's tensors on MLX, with true views, Metal kernels and a NumPy fallback."""

import importlib as _importlib
import os as _os
import typing as _typing

from mpsarray._determinism import *
from mpsarray._tensor import Tensor as Tensor
from mpsarray._types import *
from mpsarray.autograd.anomaly import is_anomaly_enabled as is_anomaly_enabled
from mpsarray.autograd.tensors import *
from mpsarray.core.autocast import *
from mpsarray.ops.arithmetic import *
from mpsarray.ops.calculus import *
from mpsarray.ops.comparison import *
from mpsarray.ops.complex_numbers import *
from mpsarray.ops.contraction import *
from mpsarray.ops.conversion import *
from mpsarray.ops.creation import *
from mpsarray.ops.decompositions import *
from mpsarray.ops.foreach import *
from mpsarray.ops.generators import *
from mpsarray.ops.indexing import *
from mpsarray.ops.interop import *
from mpsarray.ops.linalg import *
from mpsarray.ops.printing import *
from mpsarray.ops.products import *
from mpsarray.ops.random import *
from mpsarray.ops.reduction import *
from mpsarray.ops.scans import *
from mpsarray.ops.scatter import *
from mpsarray.ops.shaping import *
from mpsarray.ops.sorting import *
from mpsarray.ops.special import *
from mpsarray.ops.spectral import *
from mpsarray.ops.statistics import *
from mpsarray.ops.storages import *
from mpsarray.ops.transcendental import *
from mpsarray.ops.view_copies import *
from mpsarray.ops.views import *
from mpsarray.transforms.compile import compile as compile

__version__ = "0.1.0"
__path__.append(_os.path.join(__path__[0], "compat", "public"))  # noqa: F405

if _typing.TYPE_CHECKING:
    from mpsarray import accelerator as accelerator
    from mpsarray import amp as amp
    from mpsarray import array_api as array_api
    from mpsarray import autograd as autograd
    from mpsarray import backends as backends
    from mpsarray import compat as compat
    from mpsarray import distributed as distributed
    from mpsarray import distributions as distributions
    from mpsarray import fft as fft
    from mpsarray import func as func
    from mpsarray import library as library
    from mpsarray import linalg as linalg
    from mpsarray import nn as nn
    from mpsarray import optim as optim
    from mpsarray import profiler as profiler
    from mpsarray import serialization as serialization
    from mpsarray import signal as signal
    from mpsarray import special as special
    from mpsarray import testing as testing
    from mpsarray import utils as utils
    from mpsarray._layer_ops import *
    from mpsarray.accelerator import Event as Event
    from mpsarray.compat import alias_torch as alias_torch
    from mpsarray.compat.public import cpu as cpu
    from mpsarray.compat.public import cuda as cuda
    from mpsarray.compat.public import hub as hub
    from mpsarray.compat.public import jit as jit
    from mpsarray.compat.public import mps as mps
    from mpsarray.compat.public import onnx as onnx
    from mpsarray.compat.public import random as random
    from mpsarray.compat.public.cpu import get_device_module as get_device_module
    from mpsarray.func import vmap as vmap
    from mpsarray.serialization import load as load
    from mpsarray.serialization import save as save
else:
    _HOMES = {
        "Event": "accelerator",
        "alias_torch": "compat",
        "load_ipython_extension": "compat",
        "get_device_module": "cpu",
        "load": "serialization",
        "save": "serialization",
        "vmap": "func",
    }

    def __dir__() -> list[str]:
        """What is loaded, and the main names that load on first use."""
        lazy = """accelerator alias_torch amp autograd backends cuda distributed distributions fft
            func library linalg load mps nn optim profiler save serialization signal special testing
            utils vmap"""
        return sorted({*globals(), *lazy.split()})

    def __getattr__(name: str) -> object:
        """Import a submodule, such as `linalg`, or a function's home on first use."""
        if name in _HOMES:
            return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name.isidentifier() and _importlib.util.find_spec(f"{__name__}.{name}"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name[:1] != "_" and name[-1:] == "_" and hasattr(Tensor, name):
            return getattr(Tensor, name)
        if name[:1] != "_" and hasattr(ops := __getattr__("_layer_ops"), name):
            return getattr(ops, name)
        raise AttributeError(f"mpsarray lacks {name!r}", name=name)
