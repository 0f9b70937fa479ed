"""PyTorch's names for our classes and functions, and ours for the names in its files."""

from __future__ import annotations

import inspect
import re
import sys
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.ops.conversion import _TYPE_NAMES
from mpsarray.serialization._layers import STAND_INS
from mpsarray.serialization._pickles import Global

DTYPES = {dtype.name: dtype for dtype in dtypes.FROM_HOST.values()}
STORAGES = {f"{stem}Storage": dtype for dtype, stem in _TYPE_NAMES.items() if "UInt" not in stem}
RETURN_TYPES = {
    ("values", "indices"): "max min sort topk median nanmedian mode kthvalue cummax cummin",
    ("min", "max"): "aminmax",
    ("hist", "bin_edges"): "histogram",
    ("U", "S", "Vh"): "linalg_svd",
    ("Q", "R"): "linalg_qr qr",
    ("eigenvalues", "eigenvectors"): "linalg_eigh linalg_eig",
    ("sign", "logabsdet"): "linalg_slogdet slogdet",
    ("solution", "residuals", "rank", "singular_values"): "linalg_lstsq",
}
"""The classes of `torch.return_types`, by their fields."""

_LAYERS = ("nn", "optim", "distributions")
_NAMESPACES = ("", "nn.functional", "nn", "optim", "linalg", "fft", "special")
_SAME_MODULE = r"(nn\.(modules|utils)\.[a-z]\w*|nn\.parameter|(optim|distributions)\.[a-z]\w*)"
_OTHER_MODULE = (
    r"nn\..*\.(Lazy(?!ModuleMixin)\w+|ChannelShuffle)"
    r"|distributions\.(compound|exponential|gamma)\.(?!Exponential|Gamma)\w+"
)
"""Classes that PyTorch keeps in another file, and that are therefore named by their package."""
_BINDINGS = {
    "_C._nn": "nn.functional",
    "_C._linalg": "linalg",
    "_C._fft": "fft",
    "_C._special": "special",
}
_OP_MODULES = r"mpsarray\.(ops|nn\.functional|linalg|fft|special|_layer_ops)\b"
_NO_OPS = r"_|set_|use_|from_|to_mlx|register_|.*seed$"


def is_ours(obj: Any) -> bool:
    """Whether mpsarray defines a class or function. Under the alias its module may say `torch`."""
    top = str(getattr(obj, "__module__", "")).partition(".")[0]
    aliased = top == "torch" and getattr(sys.modules.get(top), "Tensor", None) is mp.Tensor
    return top == "mpsarray" or aliased


def is_layer(obj: Any) -> bool:
    """Whether `obj` is a class of our `nn`, `optim` or `distributions`, or one of our datasets."""
    if not (isinstance(obj, type) and is_ours(obj)) or hasattr(obj, "__del__"):
        return False
    package = f"{obj.__module__}.".split(".")[1]
    return package in _LAYERS or (package == "utils" and issubclass(obj, mp.utils.data.Dataset))


def is_op(obj: Any) -> bool:
    """Whether `obj` is one of our functions that only compute on tensors."""
    if type(obj) is not FunctionType or re.match(_NO_OPS, obj.__name__):
        return False
    home = getattr(inspect.unwrap(obj), "__globals__", {}).get("__name__", "")
    return bool(re.match(_OP_MODULES, home))


def _namespace(path: str) -> Any:
    return reduce(getattr, path.split("."), mp) if path else mp


def torch_name(obj: Any) -> Global | None:
    """Where PyTorch has the counterpart of a class or function of ours."""
    name, path = obj.__name__, obj.__module__.partition(".")[2]
    for stand_in, cls in STAND_INS.items():
        if cls is obj:
            return Global(*stand_in.rsplit(".", 1))
    homes = [path] if re.fullmatch(_SAME_MODULE, path) else []
    if re.fullmatch(_OTHER_MODULE, f"{path}.{name}"):
        homes = [path.partition(".")[0]]
    for home in (*homes, *_NAMESPACES, "utils.data"):
        found = Global(f"torch.{home}".rstrip("."), name)
        if find_ours(found) is obj and (home in homes or hasattr(_namespace(home), name)):
            return found
    return None


def find_ours(wanted: Global) -> Any:
    """Our counterpart of a name under `torch` or `mpsarray`, or None."""
    top, _, path = wanted.module.partition(".")
    if top not in ("torch", "mpsarray"):
        return None
    owner, _, name = wanted.name.rpartition(".")
    if owner in ("Tensor", "TensorBase", "_TensorBase"):
        return getattr(mp.Tensor, name, None)
    if path in _BINDINGS:
        path, name = _BINDINGS[path], name.removeprefix(f"{_BINDINGS[path]}_")
    elif owner == "_VariableFunctionsClass" or path == "functional":
        path = ""
    elif owner:
        return None
    if not path:
        return None if name.startswith("_") else getattr(mp, name, None)
    root, *parts = path.split(".")
    if root not in (*_LAYERS, *_NAMESPACES) and not path.startswith("utils.data"):
        return find_imported(Global(f"mpsarray.{path}", name))
    # The files of a package differ from PyTorch's, so the packages above are searched too.
    modules = [getattr(mp, root)]
    for part in parts:
        if type(inner := getattr(modules[-1], part, None)) is not ModuleType:
            break
        modules.append(inner)
    return next((vars(module)[name] for module in modules[::-1] if name in vars(module)), None)


def find_imported(wanted: Global) -> Any:
    """What a name means in a module that is already imported, or None. No code runs to find it."""
    found: Any = sys.modules.get(wanted.module)
    for name in wanted.name.split("."):
        found = None if found is None else inspect.getattr_static(found, name, None)
    return found


def return_type(name: str) -> type | None:
    """Our named tuple for a class of `torch.return_types`."""
    _namespace("linalg")
    for cls in tuple.__subclasses__():
        if is_ours(cls) and name in RETURN_TYPES.get(getattr(cls, "_fields", ()), "").split():
            return cls
    return None
