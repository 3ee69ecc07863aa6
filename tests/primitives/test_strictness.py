"""Primitives refuse operands that do not fit, since generated code trusts their types."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.primitives.checks import ensure
from funtensor.primitives.contraction import contract
from funtensor.primitives.elementary import sin
from funtensor.primitives.elementwise import add, select
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.logic import bitcast
from funtensor.primitives.reductions import argmax, reduce_max
from funtensor.primitives.shapes import broadcast, reduce_sum, reshape, transpose
from funtensor.primitives.slicing import concatenate, embed, take_slice, update_slice
from tests.helpers import refused, same

X, ROW, EMPTY, INDEX = fnp.ones((2, 3)), fnp.ones(3), fnp.ones(0), fnp.arange(2)
ADDING = {"batch": 0, "combine": "add", "unique": False}
BAD_CALLS = [
    ("shapes differ", lambda: add(X, ROW)),
    ("one dtype", lambda: add(X, X.astype(np.float32))),
    ("takes floats or complex", lambda: sin(INDEX)),
    ("takes booleans", lambda: select(X, X, X)),
    ("one width", lambda: bitcast(X, dtype=np.dtype(np.int32))),
    ("cannot broadcast", lambda: broadcast(ROW, shape=(2, 3), axes=(0,))),
    ("cannot reshape", lambda: reshape(X, shape=(5,))),
    ("not a permutation", lambda: transpose(X, axes=(0, 0))),
    ("bad axes", lambda: reduce_sum(X, axes=(2,))),
    ("no extreme", lambda: reduce_max(EMPTY, axes=(0,))),
    ("no extreme", lambda: argmax(EMPTY, axis=0)),
    ("bad spec", lambda: contract(X, ROW, spec="ab,b->")),
    ("do not agree", lambda: contract(X, ROW, spec="ab,a->b")),
    ("does not fit", lambda: take_slice(ROW, window=(range(1, 4),))),
    ("does not match", lambda: update_slice(ROW, ROW, window=(range(2),))),
    ("do not match", lambda: embed(ROW, shape=(5,), windows=((range(2),),))),
    ("must agree", lambda: concatenate(X, X.T, axis=0)),
    ("must be int64", lambda: gather(X, INDEX.astype(np.int32), batch=0)),
    ("batch axes", lambda: gather(X.T, INDEX, batch=1)),
    ("updates must have shape", lambda: scatter(X, ROW, INDEX, **ADDING)),
]


@pytest.mark.parametrize("message, call", BAD_CALLS)
def test_bad_operands(message, call):
    with refused(TypeError, message):
        call()


def test_an_unchecked_index_out_of_range_reads_zero_and_writes_nothing(run):
    def f(x, i):
        return gather(x, i, batch=0), scatter(x, fnp.ones(i.shape), i, **ADDING)

    index = fnp.asarray([-1, 3, -4, 2**62, -(2**63), 0])
    same(run(f)(fnp.asarray([1.0, 2.0, 3.0]), index), ([3, 0, 0, 0, 0, 1], [2, 2, 4]))
    same(run(f)(EMPTY, index), (np.zeros(6), []))


def test_the_first_failing_check_is_reported_at_its_first_failing_element(run):
    def f(x):
        ensure(x < 5, ValueError, "{} is large", x)
        ensure(x > 0, KeyError, "{} is small", x)
        return x

    checked = run(ft.vmap(ft.grad(f)))
    with refused(ValueError, "7.0 is large"):
        checked(np.array([-1.0, 7.0, 9.0]))
    same(checked(np.ones(3)), np.ones(3))
