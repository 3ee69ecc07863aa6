"""Random numbers as pure functions of a key, with the names and signatures of `jax.random`."""

from funtensor.random.continuous import (
    bits,
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    normal,
    pareto,
    rayleigh,
    triangular,
    uniform,
    weibull_min,
)
from funtensor.random.counts import binomial, geometric, multinomial, poisson
from funtensor.random.discrete import (
    bernoulli,
    categorical,
    choice,
    permutation,
    rademacher,
    randint,
)
from funtensor.random.gamma_family import beta, chisquare, dirichlet, gamma, loggamma, maxwell, t
from funtensor.random.gaussian import multivariate_normal, orthogonal, truncated_normal
from funtensor.random.keys import Key, fold_in, key, key_data, split, wrap_key_data

__all__ = [
    "Key",
    "PRNGKey",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "weibull_min",
    "wrap_key_data",
]

PRNGKey = key
