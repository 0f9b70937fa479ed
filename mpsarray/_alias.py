"""Making `import torch` give mpsarray."""

from __future__ import annotations

import dis
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import mpsarray
from mpsarray._version import Version

FOLLOWS = "2.13.0"

# PyTorch gives a file of its own to each of these, whose classes share one here.
_OPTIMIZERS = ("adadelta", "adagrad", "adam", "adamw", "rmsprop", "sgd")
_MERGED = {f"mpsarray.optim.{name}": "mpsarray.optim._first_order" for name in _OPTIMIZERS}


def _lacks(name: str) -> str:
    return f"mpsarray lacks torch{name.removeprefix('mpsarray').removeprefix('torch')}"


def _submodule(parent: ModuleType, name: str) -> ModuleType | None:
    """Our module that `parent` has under `name`, imported if need be."""
    full, found = f"{parent.__name__}.{name}", vars(parent).get(name)
    if isinstance(found, ModuleType) and found.__name__.startswith("mpsarray."):
        return found
    if name.startswith("__") or not name.isidentifier():
        return None
    full = _MERGED.get(full, full)
    if full in sys.modules or ("__path__" in vars(parent) and importlib.util.find_spec(full)):
        return importlib.import_module(full)
    return None


class _Fallback:
    """A module's `__getattr__`: imports a submodule on first use, or says what is lacking."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.own: Callable[[str], Any] | None = vars(module).get("__getattr__")

    def _find(self, name: str) -> Any:
        if name in vars(self.module):
            return vars(self.module)[name]
        found = _submodule(self.module, name)
        if found is None and self.own is not None:
            return self.own(name)
        if found is None:
            raise AttributeError(name=name)
        return found

    def __call__(self, name: str) -> Any:
        loaded = len(sys.modules)
        try:
            found = self._find(name)
        except AttributeError as error:
            if error.name not in (name, None):
                raise
            message, caller = _lacks(f"{self.module.__name__}.{name}"), sys._getframe(1)
            # `from module import name` would drop the message of an AttributeError.
            if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM":
                raise ImportError(message, name=self.module.__name__) from None
            raise AttributeError(message, name=name, obj=self.module) from None
        if len(sys.modules) != loaded or isinstance(found, ModuleType):
            _add_fallbacks()
        if self.module is mpsarray:
            vars(_TORCH)[name] = found
        return found


def _add_fallbacks() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("mpsarray.") and type(vars(module).get("__getattr__")) is not _Fallback:
            vars(module)["__getattr__"] = _Fallback(module)


class _Importer:
    """Finds and loads `torch` and what is under it, by handing over our own modules."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top != "torch":
            return None
        module: ModuleType | None = mpsarray
        for part in parts:
            module = module and _submodule(module, part)
        if module is not None:
            loader: Any = self
            state = module if parts else _TORCH
            return ModuleSpec(
                name, loader, origin=module.__file__, loader_state=state, is_package=True
            )
        # Only an import should raise: `importlib.util.find_spec` asks, and expects None.
        if sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            raise ModuleNotFoundError(_lacks(name), name=name)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """A blank module, so that the import system stamps its attributes on none of ours."""

    def exec_module(self, blank: Any) -> None:
        module = sys.modules[blank.__name__] = blank.__spec__.loader_state
        # Without a path, an import from below this module would fail before it got here.
        vars(module).setdefault("__path__", [])
        _add_fallbacks()


class _Torch(ModuleType):
    """The names of `mpsarray`. It cannot be that module itself, as its version is PyTorch's."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("__"):
            setattr(mpsarray, name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if not name.startswith("__"):
            vars(mpsarray).pop(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *dir(mpsarray)})


_TORCH = _Torch("torch", mpsarray.__doc__)
_IMPORTER = _Importer()


def alias_torch() -> None:
    """Make `import torch`, and imports of its submodules, give mpsarray from now on.

    Call it before anything imports PyTorch. Calling it again does nothing.
    """
    present = sys.modules.get("torch")
    if present is _TORCH:
        return
    if present is not None:
        raise RuntimeError(
            "alias_torch: PyTorch is already imported. Call alias_torch() before that import, "
            "or start the program with `python -m mpsarray run`."
        )
    vars(_TORCH).update(
        {name: value for name, value in vars(mpsarray).items() if not name.startswith("__")},
        __version__=Version(FOLLOWS),
        __getattr__=_Fallback(mpsarray),
        __spec__=_IMPORTER.find_spec("torch"),
        __file__=mpsarray.__file__,
        __package__="torch",
        __path__=[],
    )
    sys.meta_path.insert(0, _IMPORTER)
    sys.modules["torch"] = _TORCH
    _add_fallbacks()
