"""Special functions, under the names of `torch.special`."""

from mpsarray.ops.arithmetic import round
from mpsarray.ops.transcendental import (
    digamma,
    entr,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    i1,
    lgamma,
    log1p,
    logit,
    polygamma,
    sigmoid,
    xlogy,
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
