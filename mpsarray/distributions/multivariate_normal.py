"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_dtype
from mpsarray.distributions import constraints
from mpsarray.distributions.distribution import Distribution
from mpsarray.distributions.utils import lazy_property
from mpsarray.linalg import cholesky, solve_triangular


def invert(scale_tril: Tensor) -> Tensor:
    """The inverse of a lower triangle, which all samples can then share."""
    eye = mp.eye(scale_tril.shape[-1], dtype=scale_tril.dtype, device=scale_tril.device)
    return solve_triangular(scale_tril, eye, upper=False)


class MultivariateNormal(Distribution):
    """Normal vectors, given their mean and a covariance, its inverse or its Cholesky factor."""

    has_rsample, support = True, constraints.real_vector
    arg_constraints: Mapping[str, Any] = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: self._factor.square().sum(-1).expand(self.loc.shape))

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        names = "covariance_matrix", "precision_matrix", "scale_tril"
        pairs = zip(names, (covariance_matrix, precision_matrix, scale_tril), strict=True)
        given = [(name, matrix) for name, matrix in pairs if matrix is not None]
        if len(given) != 1 or not loc.ndim or given[0][1].shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: expected one of {names} for a mean of shape "
                f"{tuple(loc.shape)}, got {[(n, tuple(matrix.shape)) for n, matrix in given]}"
            )
        [(name, matrix)] = given
        batch = mp.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        setattr(self, name, matrix)  # It is checked before it is repeated.
        super().__init__(batch, loc.shape[-1:], validate_args)
        setattr(self, name, matrix.expand(*batch, -1, -1))
        if precision_matrix is not None:  # The factor of the reversed matrix is an upper one.
            matrix = invert(cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._factor = matrix if covariance_matrix is None else cholesky(matrix)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._factor.expand(*self.loc.shape, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return (self._factor @ self._factor.mT).expand(*self.loc.shape, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = invert(self._factor)
        return (inverse.mT @ inverse).expand(*self.loc.shape, -1)

    @property
    def _log_normalizer(self) -> Tensor:
        return (self._factor.diagonal(0, -2, -1).log() + math.log(math.tau) / 2).sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + mp.einsum("...ij,...j->...i", self._factor, noise)

    @keeps_dtype
    def log_prob(self, value: Tensor) -> Tensor:
        z = mp.einsum("...ij,...j->...i", invert(self._factor), self._validate(value) - self.loc)
        return z.square().sum(-1) / -2 - self._log_normalizer

    def entropy(self) -> Tensor:
        return (self._log_normalizer + self.loc.shape[-1] / 2).expand(self.batch_shape)
