"""Special functions, under the names of `torch.special`."""

from mpsarray.ops.exponential import exp2, expm1, log1p, logit, sigmoid, xlogy
from mpsarray.ops.rounding import round
from mpsarray.ops.special_functions import (
    digamma,
    entr,
    erf,
    erfc,
    erfinv,
    i0,
    i1,
    lgamma,
    polygamma,
)

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "i0",
    "i1",
    "log1p",
    "logit",
    "polygamma",
    "psi",
    "round",
    "xlogy",
]

expit, gammaln, psi = sigmoid, lgamma, digamma
