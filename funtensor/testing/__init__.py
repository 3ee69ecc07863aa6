"""Property-based checks for numerical functions, custom derivatives and primitives.

Needs the `testing` extra: Hypothesis and mpmath.
"""

from importlib.util import find_spec

if not all(map(find_spec, ("hypothesis", "mpmath"))):
    raise ImportError("funtensor.testing needs Hypothesis and mpmath: install funtensor[testing]")

from funtensor.testing.accuracy import Accuracy
from funtensor.testing.checks import assert_max_traces, check_accuracy, check_grads, check_laws
from funtensor.testing.compare import assert_tree_finite, assert_trees_close, assert_trees_equal
from funtensor.testing.laws import LAWS
from funtensor.testing.strategies import (
    Domain,
    arrays,
    interval,
    orthogonal,
    positive,
    positive_definite,
    simplex,
    trees,
    well_conditioned,
)

__all__ = [
    "LAWS",
    "Accuracy",
    "Domain",
    "arrays",
    "assert_max_traces",
    "assert_tree_finite",
    "assert_trees_close",
    "assert_trees_equal",
    "check_accuracy",
    "check_grads",
    "check_laws",
    "interval",
    "orthogonal",
    "positive",
    "positive_definite",
    "simplex",
    "trees",
    "well_conditioned",
]
