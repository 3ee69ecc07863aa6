"""Strategies give what their signatures and domains say; trees are compared leaf by leaf."""

import numpy as np
import pytest
from hypothesis import find, given

import funtensor as ft
from funtensor import testing
from funtensor.testing import arrays, interval, positive, trees
from tests.helpers import close, refused


@given(
    arrays("... b n, n 4, ", ["float32", "int8"]),
    trees({"w": ["... n", 7]}, dtype=["float32", "int8"]),
)
def test_names_and_dtypes_are_shared_within_an_example(several, tree):
    (x, w, scalar), (other, seven) = several, tree["w"]
    assert w.shape == (x.shape[-1], 4) and scalar.shape == () and seven == 7
    assert other.shape == (*x.shape[:-2], x.shape[-1])
    assert x.dtype == w.dtype == other.dtype and isinstance(x, ft.Array)


DOMAINS = [
    *(interval(0.123, 0.127), positive(), testing.simplex(), testing.orthogonal()),
    *(testing.positive_definite(), testing.well_conditioned(5)),
]


@given(arrays("n, n, m n, 17 n, 2 n n, m n", domain=DOMAINS))
def test_arrays_are_in_their_domains(several):
    narrow, sized, weights, q, definite, tame = map(np.asarray, several)
    assert (
        np.all((narrow >= 0.123) & (narrow <= 0.127)) and np.all(sized > 0) and np.all(weights > 0)
    )
    close(weights.sum(-1), np.ones(len(weights)))
    close(q.T @ q, np.eye(len(sized)), atol=1e-12)
    assert np.array_equal(definite, definite.mT) and np.all(np.linalg.eigvalsh(definite) > 0.3)
    assert np.linalg.cond(tame) < 5.001


def test_zeros_and_ordinary_values_both_turn_up():
    assert not find(arrays("3"), lambda x: not x.any()).any()
    x, y = find(arrays("3, 3"), lambda _: True)
    assert len({*x.tolist(), *y.tolist()}) > 3


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (TypeError, "a signature is text", lambda: arrays((2, 3))),
        (ValueError, "'n\\+1' in", lambda: arrays("n+1")),
        (ValueError, "'-1' in", lambda: arrays("-1")),
        (TypeError, "give a domain", lambda: arrays("n", domain=positive)),
        (TypeError, "give a domain", lambda: arrays("n", domain=[positive()] * 2)),
        (TypeError, "booleans and numbers", lambda: arrays("n", str)),
        (ValueError, "sizes", lambda: arrays("n", sizes=[-1])),
        (ValueError, "low <= high", lambda: interval(2, 1)),
        (ValueError, "low <= high", lambda: interval(0, np.inf)),
        (ValueError, "cannot start at 0", lambda: positive(0)),
        (ValueError, "at least 1", lambda: testing.well_conditioned(0.5)),
        (ValueError, "square", lambda: arrays("n m", domain=testing.positive_definite())),
        (ValueError, "2 or more axes", lambda: arrays("... n", domain=testing.orthogonal())),
        (ValueError, "no array of int32", lambda: arrays("n", "int32", interval(0.1, 0.9))),
        (ValueError, "must be 0 or more", lambda: testing.assert_trees_close(1, 1, rtol=-1)),
    ],
)
def test_bad_input_is_refused(kind, match, call):
    with refused(kind, match):
        call()


def test_tree_assertions_name_the_leaf():
    x = np.array([1e-30, np.nan, np.inf])
    testing.assert_trees_equal({"a": x}, {"a": x.copy()})
    testing.assert_trees_close([x * (1 + 1e-10)], [x])
    for match, other in {
        r"tree\['a'\] is 1e-30, not 2e-30, at \[0\]": {"a": 2 * x},
        r"is inf, not 1.0": {"a": np.array([1e-30, np.nan, 1])},
        "float32": {"a": x.astype(np.float32)},
        r"float64\[1, 3\]": {"a": x[None]},
        "the tree is": {"b": x},
    }.items():
        with pytest.raises(AssertionError, match=match):
            testing.assert_trees_close({"a": x}, other)
    with pytest.raises(AssertionError):
        testing.assert_trees_close(2**62, 2**62 + 1, atol=5)
    testing.assert_tree_finite({"a": x[:1], "n": 3})
    with pytest.raises(AssertionError, match=r"tree\[1\] is nan at \[1\]"):
        testing.assert_tree_finite([0.0, x])
