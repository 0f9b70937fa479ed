"""What `compile` makes of a module."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mpsarray.nn.modules.module import Module
from mpsarray.transforms.compile import Compiled, wrap_model
from mpsarray.transforms.observer import SUMMARIES


class CompiledModule(Module):
    """Calls a module through `compile`. As in PyTorch, the module is its child `_orig_mod`."""

    dynamo_ctx = staticmethod(Compiled)
    """PyTorch's name for what compiles, with which Lightning wraps a module's other methods."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        del self.training  # It is the module's, like every attribute that this lacks.
        self._orig_mod: Any = module
        self._compiled = Compiled(module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    # Python looks these up on the class, so `__getattr__` cannot pass them on.
    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __iter__(self) -> Iterator[Any]:
        entries: Iterator[Any] = iter(self._orig_mod)
        return entries

    def __contains__(self, item: object) -> bool:
        return item in self._orig_mod

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._orig_mod[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._orig_mod[key]

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if "_compiled" not in vars(self):  # It is being copied or unpickled.
                raise
        ours = name in ("statistics", "explain") and not hasattr(self._orig_mod, name)
        return getattr(self._compiled if ours else self._orig_mod, name)

    def __is_the_modules(self, name: str) -> bool:
        """All but `forward`: in the module, a wrapper of this one's would call itself."""
        return name != "forward" and "_compiled" in vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__is_the_modules(name):
            setattr(self._orig_mod, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self.__is_the_modules(name):
            delattr(self._orig_mod, name)
        else:
            super().__delattr__(name)


wrap_model.register(Module, CompiledModule)
# Traced, it would seem to read every attribute, since it goes through `__dict__`.
SUMMARIES[Module.__getattr__.__code__] = "_parameters", "_modules", "_buffers"
