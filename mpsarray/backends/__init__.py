"""The primitive protocol and its NumPy and MLX adapters. PyTorch's flags appear here too."""

import importlib
import os
from typing import TYPE_CHECKING

__all__ = ["cuda", "cudnn", "mps"]
__path__.append(os.path.join(os.path.dirname(__path__[0]), "compat", "public", "backends"))

if TYPE_CHECKING:
    from mpsarray.compat.public.backends import cuda, cudnn, mps
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"mpsarray.backends lacks {name!r}", name=name)
        return importlib.import_module(f"{__name__}.{name}")
