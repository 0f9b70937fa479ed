"""PyTorch's names for our classes and dtypes, since libraries write them into files."""

from __future__ import annotations

import re
import sys
from types import ModuleType
from typing import Any

import mpsarray

_PUBLIC = re.compile(
    r"mpsarray\.(amp|autograd|cuda|distributed|distributions|library|linalg|nn|optim|utils)"
    r"(\.[a-z]\w*)*"
)
_OPTIMIZERS = "ASGD Adadelta Adagrad Adam AdamW Adamax NAdam RAdam RMSprop Rprop SGD"
_LAZY = "batchnorm BatchNorm", "conv Conv ConvTranspose", "instancenorm InstanceNorm"
_DISTRIBUTIONS = """beta dirichlet gumbel independent laplace log_normal mixture_same_family
negative_binomial poisson transformed_distribution"""
# The modules of PyTorch whose classes stand in other files here: where we export them, and which.
_MERGED = {
    "amp.autocast_mode": ("mpsarray", "autocast"),
    "autograd.grad_mode": ("mpsarray", "enable_grad inference_mode no_grad set_grad_enabled"),
    "cuda.amp.autocast_mode": ("mpsarray.cuda.amp", "autocast"),
    "cuda.amp.grad_scaler": ("mpsarray.cuda.amp", "GradScaler"),
    "distributed.distributed_c10d": ("mpsarray.distributed", "ProcessGroup ReduceOp Work group"),
    "nn.modules.channelshuffle": ("mpsarray.nn", "ChannelShuffle"),
    "nn.modules.linear_cross_entropy_options": ("mpsarray.nn", "LinearCrossEntropyOptions"),
    "nn.modules.linear": ("mpsarray.nn", "LazyLinear"),
    **{
        f"nn.modules.{home}": (
            "mpsarray.nn",
            " ".join(f"Lazy{k}{n}d" for k in kinds for n in "123"),
        )
        for home, *kinds in map(str.split, _LAZY)
    },
    **{
        f"distributions.{home}": ("mpsarray.distributions", home.title().replace("_", ""))
        for home in _DISTRIBUTIONS.split()
    },
    "distributions.one_hot_categorical": (
        "mpsarray.distributions",
        "OneHotCategorical OneHotCategoricalStraightThrough",
    ),
    "distributions.studentT": ("mpsarray.distributions", "StudentT"),
    **{f"optim.{name.lower()}": ("mpsarray.optim", name) for name in _OPTIMIZERS.split()},
}


def torch_name(name: str) -> str:
    """A dotted name of ours, as PyTorch spells it."""
    return re.sub(r"^mpsarray\b", "torch", name)


def publish(name: str, module: ModuleType) -> None:
    """Make `module` what an import of `name` gives."""
    sys.modules[name] = module
    # Without a path, an import from below this module would fail before it reached the alias.
    vars(module).setdefault("__path__", [])


def _classes(module: ModuleType) -> dict[str, type]:
    """The classes in `module` that still have our names."""
    found = {name: cls for name, cls in list(vars(module).items()) if isinstance(cls, type)}
    return {name: cls for name, cls in found.items() if cls.__module__.split(".")[0] == "mpsarray"}


def _rename(cls: type, home: str, module: ModuleType) -> None:
    if home not in sys.modules:  # pickle, inspect and typing look a class's module up there.
        publish(home, module)
    cls.__module__ = home


def rename_classes() -> None:
    """Give PyTorch's `__module__` to each public class that has been imported so far."""
    for home, (exporter, names) in _MERGED.items():
        classes = _classes(sys.modules[exporter]) if exporter in sys.modules else {}
        for cls in [classes[name] for name in names.split() if name in classes]:
            own = sys.modules.get(f"mpsarray.{home}") or sys.modules[cls.__module__]
            vars(own).setdefault(cls.__name__, cls)
            _rename(cls, f"torch.{home}", own)
    for name, cls in _classes(mpsarray).items():
        cls.__module__, cls.__name__, cls.__qualname__ = "torch", name, name
    # A class from a private file takes the name of the deepest module that exports it.
    for path in sorted(filter(_PUBLIC.fullmatch, list(sys.modules)), reverse=True):
        module = sys.modules[path]
        for name, cls in _classes(module).items():
            is_exported = name in vars(module).get("__all__", ())
            if cls.__module__ == path or (is_exported and not _PUBLIC.fullmatch(cls.__module__)):
                _rename(cls, torch_name(path), module)


def rename_constants() -> None:
    """Print dtypes, layouts, memory formats and sizes as PyTorch does."""
    constants: list[Any] = [mpsarray.dtype, mpsarray.layout, mpsarray.memory_format]
    for cls in constants:
        cls.__repr__ = cls.__str__ = lambda self: f"torch.{self.name}"
    size: Any = mpsarray.Size
    size.__repr__ = lambda self: f"torch.Size({list(self)})"
