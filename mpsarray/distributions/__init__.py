"""Probability distributions, with differentiable densities."""

from mpsarray.distributions import constraints as constraints
from mpsarray.distributions.bernoulli import Bernoulli as Bernoulli
from mpsarray.distributions.categorical import Categorical as Categorical
from mpsarray.distributions.distribution import Distribution as Distribution
from mpsarray.distributions.kl import kl_divergence as kl_divergence
from mpsarray.distributions.kl import register_kl as register_kl
from mpsarray.distributions.normal import Normal as Normal
from mpsarray.distributions.uniform import Uniform as Uniform
