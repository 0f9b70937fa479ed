"""Control over the tensors that ops save for the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpsarray.core.modes import mode
from mpsarray.core.storage import Tensor

__all__ = ["save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """In this block ops keep `pack_hook(tensor)`, which `unpack_hook` turns back when it is needed.

    Only the innermost block counts.

    >>> x = mp.tensor(3.0, requires_grad=True)
    >>> with mp.autograd.graph.saved_tensors_hooks(mp.Tensor.item, mp.tensor):
    ...     y = x * x
    >>> mp.autograd.grad(y, x)[0].item()
    6.0
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Any]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        mode.saved_hooks += ((self.pack_hook, self.unpack_hook),)

    def __exit__(self, *error: object) -> None:
        mode.saved_hooks = mode.saved_hooks[:-1]


class save_on_cpu(saved_tensors_hooks):
    """Keep saved tensors on `cpu`. No result depends on the arguments."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda t: (t.device, t.detach().cpu()), lambda kept: kept[1].to(kept[0]))
