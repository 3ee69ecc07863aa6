"""`funtensor.scipy.stats`: each log-density. tests/scipy/test_stats.py has the other methods."""

import numpy as np
import scipy.stats

from funtensor.scipy import stats
from tests.ops.table import FLOATS, WIDE_FLOATS, Arg, Row, X

SHAPE = Arg(low=0.5, high=4)
CHANCE = Arg(low=0.1, high=0.9)
COUNT = Arg(low=1, high=5, dtype=np.int8)
TRIALS = Arg(low=5, high=9, dtype=np.int8)


def row(path, *args, dtypes=WIDE_FLOATS):
    name, method = path.split("/")[0].split(".")

    def ref(*operands):
        wide = [x.astype(float) for x in operands]
        result = getattr(getattr(scipy.stats, name), method)(*wide)
        return np.asarray(result).astype(operands[-1].dtype)

    return Row(f"scipy.stats.{path}", *args, ref=ref, dtypes=dtypes, special=False)


def covariance(root):
    return root @ root.mT + np.eye(root.shape[-1], dtype=root.dtype)


def shares(weights):
    return weights / weights.sum(0)


ROWS = [
    *[row(f"norm.{name}", X, X, SHAPE) for name in ("cdf", "logsf")],
    row("norm.ppf", CHANCE, X, SHAPE),
    row("norm.logpdf/outer", Arg("m 1"), Arg("n"), Arg("", 0.5, 4), dtypes=FLOATS),
    *[
        row(f"{name}.logpdf", X)
        for name in ("cauchy", "gumbel_l", "gumbel_r", "laplace", "logistic")
    ],
    *[row(f"{name}.logpdf", SHAPE) for name in ("expon", "halfcauchy", "halfnorm")],
    *[
        row(f"{name}.logpdf", Arg(low=1.1, high=3), SHAPE)
        for name in (
            "chi2",
            "gamma",
            "gennorm",
            "invgamma",
            "lognorm",
            "pareto",
            "t",
            "weibull_min",
        )
    ],
    row("uniform.logpdf", CHANCE, Arg(low=-1, high=0), Arg(low=2, high=4)),
    row("beta.logpdf", CHANCE, SHAPE, SHAPE),
    row("truncnorm.logpdf", CHANCE, Arg(low=-2, high=0), Arg(low=1, high=3)),
    row("bernoulli.logpmf", Arg(dtype=bool), CHANCE),
    row("geom.logpmf", COUNT, CHANCE),
    *[row(f"poisson.{name}", COUNT, SHAPE) for name in ("logpmf", "cdf")],
    row("binom.logpmf", COUNT, TRIALS, CHANCE),
    row("nbinom.logpmf", COUNT, SHAPE, CHANCE),
    row("betabinom.logpmf", COUNT, TRIALS, SHAPE, SHAPE),
    Row(
        "scipy.stats.multivariate_normal",
        Arg("2 3"),
        Arg("3"),
        Arg("3 3", -1, 1),
        ours=lambda x, mean, root: stats.multivariate_normal.logpdf(x, mean, covariance(root)),
        ref=lambda x, mean, root: scipy.stats.multivariate_normal.logpdf(
            x, mean, covariance(root)
        ).astype(x.dtype),
        dtypes=WIDE_FLOATS,
        special=False,
    ),
    Row(
        "scipy.stats.dirichlet",
        Arg("3 2", 0.5, 4),
        Arg("3", 0.5, 4),
        ours=lambda w, alpha: stats.dirichlet.logpdf(shares(w), alpha),
        ref=lambda w, alpha: scipy.stats.dirichlet.logpdf(
            shares(w.astype(float)), alpha.astype(float)
        ).astype(w.dtype),
        dtypes=WIDE_FLOATS,
        special=False,
    ),
    Row(
        "scipy.stats.multinomial",
        Arg("2 3", 0, 4, dtype=np.int8),
        Arg("3", 0.5, 4),
        ours=lambda x, w: stats.multinomial.logpmf(x, x.sum(-1), shares(w)),
        ref=lambda x, w: scipy.stats.multinomial.logpmf(
            x, x.sum(-1), shares(w.astype(float))
        ).astype(w.dtype),
        dtypes=WIDE_FLOATS,
        special=False,
    ),
]
