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
    uniform,
)
from funtensor.random.counts import binomial, geometric, poisson
from funtensor.random.discrete import (
    bernoulli,
    categorical,
    choice,
    permutation,
    rademacher,
    randint,
)
from funtensor.random.gamma_family import beta, chisquare, dirichlet, gamma, loggamma, t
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
    "multivariate_normal",
    "normal",
    "orthogonal",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "split",
    "t",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]

PRNGKey = key
