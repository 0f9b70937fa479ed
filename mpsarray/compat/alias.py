"""Making `import torch` give mpsarray."""

from __future__ import annotations

import atexit
import dis
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import mpsarray
from mpsarray.backends import choice
from mpsarray.compat import names
from mpsarray.core.devices import Device, set_default_device

FOLLOWS = "2.13.0"

_options: dict[str, Any] = {}


def _lacks(name: str) -> str:
    return f"mpsarray lacks {names.torch_name(name)}"


def _table() -> ModuleType:
    return importlib.import_module("mpsarray.compat.table")


def _submodule(parent: ModuleType, name: str) -> ModuleType | None:
    """Our module that `parent` has under `name`, imported if need be."""
    full, found = f"{parent.__name__}.{name}", vars(parent).get(name)
    if full == "mpsarray.ops":  # That package is private, and PyTorch's `ops` is another thing.
        return _submodule(parent, "_op_namespaces")
    if isinstance(found, ModuleType) and found.__name__.startswith("mpsarray."):
        return found
    if name.startswith("__") or not name.isidentifier():
        return None
    if names.torch_name(full) in sys.modules:
        return sys.modules[names.torch_name(full)]
    if full in sys.modules or ("__path__" in vars(parent) and importlib.util.find_spec(full)):
        return importlib.import_module(full)
    if full.removeprefix("mpsarray.") in _table().MODULES:
        module = sys.modules[full] = vars(parent)[name] = ModuleType(full)
        module.__spec__ = ModuleSpec(full, None)
        return module
    return None


class _Fallback:
    """A module's `__getattr__`: imports a submodule on first use, or says what is lacking."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.own: Callable[[str], Any] | None = vars(module).get("__getattr__")

    def _find(self, name: str) -> Any:
        path = f"{self.module.__name__}.{name}".removeprefix("mpsarray.")
        if name in vars(self.module) and path != "ops":
            return vars(self.module)[name]
        found = _submodule(self.module, name)
        if found is None and path in _table().PATHS:
            return vars(self.module).setdefault(name, _table().make(path))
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
            _adopt_modules()
        if self.module is mpsarray:
            vars(_TORCH)[name] = found
        return found


def _adopt_modules() -> None:
    """Prepare the modules that have been imported since the last call."""
    names.rename_classes()
    for name, module in list(sys.modules.items()):
        if name.startswith("mpsarray.") and type(vars(module).get("__getattr__")) is not _Fallback:
            vars(module)["__getattr__"] = _Fallback(module)


def _refuse_compiled_op() -> NoReturn:
    raise NotImplementedError(
        "mpsarray lacks torchvision's compiled ops, such as nms and the image codecs: they are "
        "C++ for PyTorch's own tensors. Images can be read with Pillow."
    )


def _explain_torchvision() -> None:
    """Replace the checks by which torchvision, without its C++ part, would advise reinstalling."""
    for module, check in ("extension", "_assert_has_ops"), ("io.image", "_assert_has_image_ops"):
        if hasattr(loaded := sys.modules.get(f"torchvision.{module}"), check):
            setattr(loaded, check, _refuse_compiled_op)


class _Importer:
    """Finds and loads `torch` and what is under it, by handing over our own modules."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top == "torchvision":
            _explain_torchvision()
        if top != "torch":
            return None
        module: ModuleType | None = mpsarray
        for part in parts:
            module = module and _submodule(module, part)
        if module is not None:
            loader: Any = self
            state = module if parts else _TORCH
            origin = vars(module).get("__file__")
            return ModuleSpec(name, loader, origin=origin, loader_state=state, is_package=True)
        # Only an import should raise: `importlib.util.find_spec` asks, and expects None.
        if sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            raise ModuleNotFoundError(_lacks(name), name=name)
        return None

    def find_distributions(self, context: Any = None) -> list[Any]:
        from mpsarray.compat.distribution import Distribution

        wanted = getattr(context, "name", None) or "torch"
        return [Distribution(FOLLOWS)] if wanted.lower() == "torch" else []

    def create_module(self, spec: ModuleSpec) -> None:
        """A blank module, so that the import system stamps its attributes on none of ours."""

    def exec_module(self, blank: Any) -> None:
        names.publish(blank.__name__, blank.__spec__.loader_state)
        _adopt_modules()


class _Torch(ModuleType):
    """The names of `mpsarray`. It cannot be that module itself, as its version is PyTorch's."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("__") and name != "ops":
            setattr(mpsarray, name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if not name.startswith("__"):
            vars(mpsarray).pop(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *dir(mpsarray)})


_TORCH = _Torch("torch", mpsarray.__doc__)
_IMPORTER = _Importer()


def _set_default_device(device: Device | str | None) -> None:
    """Send new tensors to `device`. None restores the device that the alias started with."""
    set_default_device(_options["device"] if device is None else device)


def _alias_in_spawned_processes() -> None:
    """A spawned process imports the script afresh, just after it unpickles this data."""
    import multiprocessing.spawn

    class Arrival:
        def __reduce__(self) -> tuple[Any, ...]:
            return functools.partial(alias_torch, **_options), ()

    prepare = multiprocessing.spawn.get_preparation_data

    def with_alias(name: str) -> dict[str, Any]:
        return {**prepare(name), "mpsarray": Arrival()}

    multiprocessing.spawn.get_preparation_data = with_alias


def _mention_idle_gpu() -> None:
    import multiprocessing

    has_failed, is_worker = hasattr(sys, "last_value"), multiprocessing.parent_process()
    if choice.GPU is None or mpsarray.backend_name() != "mlx" or has_failed or is_worker:
        return
    from mpsarray.backends.mlx.allocator import was_used

    if not was_used():
        print(
            "mpsarray: this program left the GPU idle. Try `run --cuda` if it asks for CUDA, or "
            '`run --device mps`; in code, alias_torch(cuda=True) or alias_torch(device="mps").',
            file=sys.stderr,
        )


def _install() -> None:
    from mpsarray.compat.version import Version

    vars(_TORCH).update(
        {name: value for name, value in vars(mpsarray).items() if not name.startswith("__")},
        set_default_device=_set_default_device,
        __version__=Version(FOLLOWS),
        __getattr__=_Fallback(mpsarray),
        __spec__=_IMPORTER.find_spec("torch"),
        __file__=mpsarray.__file__,
        __package__="torch",
    )
    del vars(_TORCH)["ops"]
    sys.meta_path.insert(0, _IMPORTER)
    names.publish("torch", _TORCH)
    names.rename_constants()
    _adopt_modules()
    _alias_in_spawned_processes()
    atexit.register(_mention_idle_gpu)


def alias_torch(*, device: Device | str | None = None, cuda: bool | None = None) -> None:
    """Make `import torch`, and imports of its submodules, give mpsarray from now on.

    Call it before anything imports PyTorch. A later call changes only the options that it names.

    Args:
        device: Where new tensors go. It starts as "cpu", as in PyTorch.
        cuda: Whether `cuda.is_available()` is true on Apple's GPU too. It starts as False.
    """
    present = sys.modules.get("torch")
    if present not in (None, _TORCH):
        raise RuntimeError(
            "alias_torch: PyTorch is already imported. Call alias_torch() before that import, "
            "or start the program with `python -m mpsarray run`."
        )
    if not isinstance(cuda, bool | None):
        raise TypeError(f"alias_torch: cuda must be a bool, got {cuda!r}")
    if device is not None or not _options:
        _options["device"] = Device("cpu" if device is None else device).type
        _set_default_device(None)
    _options["cuda"] = _options.get("cuda", False) if cuda is None else cuda
    if present is None:
        _install()


def alias_options() -> dict[str, Any] | None:
    """The keywords with which `alias_torch` repeats this process's alias, or None without one."""
    return dict(_options) or None


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext mpsarray` calls."""
    alias_torch()
