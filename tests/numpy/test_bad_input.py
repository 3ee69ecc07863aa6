"""Bad input raises NumPy's kind of error, with the cause and the user's line."""

import numpy as np
import pytest
from numpy.exceptions import AxisError

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import refused

LOOP = []
LOOP.append(LOOP)

# Each use gets a float64 [2, 3] of ones.
STATIC = [
    (lambda x: x + x.T, ValueError, r"add: shapes \(2, 3\) and \(3, 2\)"),
    (lambda x: x + [1, 2, 3], TypeError, "asarray"),  # noqa: RUF005
    (lambda x: fnp.sin("1"), TypeError, "sin.*not str"),
    (lambda x: x & x, TypeError, "takes booleans or integers"),
    (lambda x: (x > 0) - (x > 0), TypeError, "subtract"),
    (lambda x: x.astype("int8") + 300, OverflowError, "300"),
    (lambda x: x @ x, ValueError, r"matmul: shapes \(2, 3\) and \(2, 3\)"),
    (lambda x: x[:, :1] @ x, ValueError, "matmul"),
    (lambda x: x @ 2, ValueError, "too few axes"),
    (lambda x: fnp.tensordot(x, x, ([0], [0, 1])), ValueError, "cannot pair"),
    (lambda x: fnp.dot(x, x.T, precision="low"), ValueError, "precision"),
    (lambda x: fnp.einsum("ii", x), ValueError, "do not fit shape"),
    (lambda x: fnp.einsum("ij,ji", x, x), ValueError, "disagree on label"),
    (lambda x: fnp.einsum("ij->k", x), ValueError, "in no term"),
    (lambda x: fnp.einsum("i..j", x), ValueError, "cannot read"),
    (lambda x: fnp.einsum("ij,jk", x), ValueError, "2 terms for 1"),
    (lambda x: x.sum(2), AxisError, "sum: axis 2"),
    (lambda x: x.sum((0, -2)), ValueError, "repeated"),
    (lambda x: x.sum(0.5), TypeError, "must be an integer"),
    (lambda x: x.sum(out=x), TypeError, "immutable"),
    (lambda x: x.sum(where=x), TypeError, "boolean"),
    (lambda x: x[:0].max(0), ValueError, "empty"),
    (lambda x: x.max(where=x > 0), ValueError, "initial"),
    (lambda x: x.var(ddof=1, correction=1), ValueError, "not both"),
    (lambda x: x.reshape(4, -1), ValueError, r"\(2, 3\) as \(4, -1\)"),
    (lambda x: x.reshape(-1, -6), ValueError, "reshape"),
    (lambda x: x.reshape(6, order="K"), ValueError, "order"),
    (lambda x: x.transpose(0), ValueError, "every axis"),
    (lambda x: x.squeeze(0), ValueError, "size 1"),
    (lambda x: x.view("complex128"), ValueError, "whole"),
    (lambda x: fnp.broadcast_to(x, (3,)), ValueError, "cannot broadcast"),
    (lambda x: fnp.concatenate([x, x.T]), ValueError, "must agree"),
    (lambda x: fnp.stack([]), ValueError, "at least one"),
    (lambda x: fnp.split(x, 2, 1), ValueError, "equal sections"),
    (lambda x: fnp.zeros(-1), ValueError, "negative"),
    (lambda x: fnp.ones(2, str), TypeError, "booleans and numbers"),
    (lambda x: fnp.ones(2, device="tpu"), ValueError, "kind of device"),
    (lambda x: fnp.arange(0, 1, 0), ValueError, "steps of 0"),
    (lambda x: fnp.arange(300, dtype="int8"), OverflowError, "299"),
    (lambda x: fnp.asarray([[1], [2, 3]]), ValueError, "asarray"),
    (lambda x: ft.jit(fnp.asarray)([x, x.T]), ValueError, "differ in shape"),
    (lambda x: fnp.asarray([1, None]), TypeError, "NoneType"),
    (lambda x: fnp.asarray(LOOP), ValueError, "nested"),
    (lambda x: fnp.asarray([1], copy=False), ValueError, "cannot be shared"),
    (lambda x: fnp.asarray(np.ones(1), int, copy=False), ValueError, "needs a copy"),
    (lambda x: fnp.where(x, x), ValueError, "both x and y"),
    (lambda x: fnp.pad(x, -1), ValueError, "negative"),
    (lambda x: fnp.pad(x, [1, 2, 3]), ValueError, "must broadcast"),
    (lambda x: fnp.pad(x, 1, "edge", constant_values=1), ValueError, "does not take"),
    (lambda x: fnp.pad(x[:0], 1, "wrap"), ValueError, "cannot extend"),
    (lambda x: fnp.repeat(x, -1), ValueError, "negative"),
    (lambda x: fnp.quantile(x, 0.5, method="hazen"), ValueError, "method"),
    (lambda x: fnp.vectorize(fnp.dot, signature="(n),(n)->()")(x, x.T), ValueError, "do not fit"),
    (lambda x: ft.ops.segment_sum(x, [0, 1, 2]), ValueError, "must start with"),
    (lambda x: ft.nn.glu(x), ValueError, "even size"),
    (lambda x: ft.nn.one_hot(x, 3), TypeError, "integer ids"),
]

# These depend on the values, so under jit they are checks that the compiled code makes.
DYNAMIC = [
    (lambda x: 2 ** -x.astype(int), ValueError, "negative exponent -1"),
    (lambda x: fnp.quantile(x, 2 * x[0]), ValueError, "not 2.0"),
    (lambda x: fnp.average(x, weights=x - 1), ZeroDivisionError, "sum to zero"),
    (lambda x: fnp.nanargmax(x * np.nan), ValueError, "nothing but NaN"),
    (lambda x: fnp.bincount(-x[0].astype(int), length=2), ValueError, "negative"),
    (lambda x: fnp.histogram(x / 0), ValueError, "finite"),
    (lambda x: fnp.interp(0, -x[0].cumsum(), x[0]), ValueError, "-2.0 follows -1.0"),
    (lambda x: fnp.choose(x.astype(int), [x]), ValueError, "1 is not from 0 up to 1"),
    (lambda x: ft.ops.dynamic_stitch([-x[:, 0].astype(int)], [x], size=3), IndexError, "-1"),
]

NEED_A_SIZE = [
    fnp.nonzero,
    fnp.unique,
    fnp.bincount,
    lambda x: x.repeat(x),
    lambda x: ft.ops.segment_sum(x, x),
]


@pytest.mark.parametrize(("use", "kind", "message"), STATIC)
def test_bad_arguments(use, kind, message):
    with refused(kind, message):
        use(fnp.ones((2, 3)))


@pytest.mark.parametrize(("use", "kind", "message"), DYNAMIC)
def test_bad_values(run, use, kind, message):
    with refused(kind, message):
        run(use)(fnp.ones((2, 3)))


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap])
@pytest.mark.parametrize("use", NEED_A_SIZE)
def test_a_shape_that_depends_on_traced_data(transform, use):
    with refused(ft.ConcretizationError, "pass a static"):
        transform(use)(fnp.ones((2, 3) if transform is ft.vmap else 3, int))
