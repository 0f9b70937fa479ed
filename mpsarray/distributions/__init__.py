"""Probability distributions, with differentiable densities."""

import sys as _sys

from mpsarray.distributions import compound, exponential, gamma
from mpsarray.distributions import constraints as constraints
from mpsarray.distributions.bernoulli import Bernoulli as Bernoulli
from mpsarray.distributions.categorical import Categorical as Categorical
from mpsarray.distributions.compound import Independent as Independent
from mpsarray.distributions.compound import LogNormal as LogNormal
from mpsarray.distributions.compound import MixtureSameFamily as MixtureSameFamily
from mpsarray.distributions.compound import OneHotCategorical as OneHotCategorical
from mpsarray.distributions.compound import (
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from mpsarray.distributions.compound import TransformedDistribution as TransformedDistribution
from mpsarray.distributions.distribution import Distribution as Distribution
from mpsarray.distributions.exponential import Exponential as Exponential
from mpsarray.distributions.exponential import Gumbel as Gumbel
from mpsarray.distributions.exponential import Laplace as Laplace
from mpsarray.distributions.exponential import Poisson as Poisson
from mpsarray.distributions.gamma import Beta as Beta
from mpsarray.distributions.gamma import Dirichlet as Dirichlet
from mpsarray.distributions.gamma import Gamma as Gamma
from mpsarray.distributions.gamma import NegativeBinomial as NegativeBinomial
from mpsarray.distributions.gamma import StudentT as StudentT
from mpsarray.distributions.kl import kl_divergence as kl_divergence
from mpsarray.distributions.kl import register_kl as register_kl
from mpsarray.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from mpsarray.distributions.normal import Normal as Normal
from mpsarray.distributions.transforms import *
from mpsarray.distributions.uniform import Uniform as Uniform

# PyTorch has a module for each distribution, and programs import from those.
for _home, _names in (
    (compound, "independent log_normal mixture_same_family one_hot_categorical"),
    (compound, "transformed_distribution"),
    (exponential, "gumbel laplace poisson"),
    (gamma, "beta dirichlet negative_binomial studentT"),
):
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _home
