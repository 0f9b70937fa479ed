"""The base of the normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray.nn import init
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter


class _Norm(Module):
    """Holds those of the scale `weight` and the shift `bias` that are asked for."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, shape: int | Sequence[int], device: Any, dtype: Any, **wanted: bool) -> None:
        super().__init__()
        for name, present in wanted.items():
            values = Parameter(mp.empty(shape, device=device, dtype=dtype)) if present else None
            self.register_parameter(name, values)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        for name, value in ("weight", 1), ("bias", 0):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)
