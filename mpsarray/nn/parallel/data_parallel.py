"""Splitting a batch among devices, of which there is one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray.core.devices import ACCELERATOR
from mpsarray.core.nested import map_tensors
from mpsarray.nn.modules.module import Module


class DataParallel(Module):
    """Runs `module` on the one GPU, and moves its inputs there. Without a GPU it only calls it."""

    dim = 0  # PyTorch saves none where it has no GPU to split a batch over.

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[mp.device | int] | None = None,
        output_device: mp.device | int | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.device_ids, self.dim = [0] * mp.accelerator.device_count(), dim
        for device in (*(device_ids or ()), output_device) if self.device_ids else ():
            mp.accelerator.check_device("DataParallel", device)
        self.module = module.to(ACCELERATOR) if self.device_ids else module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = map_tensors(lambda t: t.to(ACCELERATOR), (inputs, kwargs))
        return self.module(*inputs, **kwargs)
