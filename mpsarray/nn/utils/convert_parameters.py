"""Parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import expect

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all `parameters`, end to end."""
    return mp.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter's data a view of its stretch of `vec`."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if expect("vector_to_parameters", vec).ndim != 1 or len(vec) < sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: shape {tuple(vec.shape)} is no vector of {sum(sizes)} elements"
        )
    for parameter, part in zip(parameters, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        parameter.data = part.view_as(parameter)
