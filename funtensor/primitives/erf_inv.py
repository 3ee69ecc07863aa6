"""The inverse error function, which turns uniform numbers into normal ones."""

import functools
import math

import numpy as np

from funtensor.core import dtypes
from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives import approximations
from funtensor.primitives.elementary import _scipy, exp
from funtensor.primitives.elementwise import Elementwise

_BULK = 5  # the w = -log(1 - x*x) at which the tails begin; 0.3% of (-1, 1) lies beyond

# erf_inv(x) / x as a polynomial in w for the bulk, and in sqrt(w) for the tails: its centre, and
# its coefficients from the highest power down. tools/fit_erf_inv.py prints this table.
_PIECES = {
    dtypes.float32: (
        (2.5, (
            -8.931925970244222e-09, 2.3335967195708108e-08, 4.6813134805534123e-07,
            -3.4639852676333717e-06, -4.9724196894547514e-06, 0.00021834938623976644,
            -0.001252726391773229, -0.004177392875203149, 0.24664027905463662, 1.501409360450329,
        )),
        (3.125, (
            -0.0001799960729399907, -9.822375932108527e-05, 0.0013180481967707003,
            -0.0026516451152377957, 0.0037792086309262783, -0.0052728797901633335,
            0.007049248256713462, 1.003717060919033, 2.958320132882782,
        )),
    ),
    dtypes.float64: (
        (2.5, (
            1.64533799430872e-19, 2.538203868845463e-18, -2.6645648809770092e-17,
            -1.0138086192836234e-16, 1.8941456297431503e-15, -3.177077584174987e-15,
            -7.610626530191807e-14, 5.3717803411669e-13, 9.114669783363668e-13,
            -3.110795974484731e-11, 1.1960729171935375e-10, 9.073147838739175e-10,
            -1.0861169521763927e-08, 1.3416788811913557e-08, 4.78725219198754e-07,
            -3.416619584862394e-06, -4.996079599279791e-06, 0.00021825026433935945,
            -0.0012527079078109066, -0.004177317724382887, 0.246640276744167, 1.501409351110792,
        )),
        (4.125, (
            1.6044992730351231e-16, -2.370810394324286e-16, -4.815320323017476e-15,
            9.529171367626148e-15, 5.442983827143601e-14, -1.3348382004740223e-13,
            -2.7482861483631445e-13, 7.289567709676986e-13, 1.1841359273404778e-12,
            -1.7872846503040296e-12, -1.2360592891431656e-11, 3.306993154398256e-11,
            8.584247607779736e-12, -2.708778333243492e-10, 9.93112355760881e-10,
            -1.7643361101368086e-09, -1.1769411167694824e-09, 1.8207892171741544e-08,
            -6.040586208882766e-08, 1.0353075867946808e-07, -4.43105007068242e-09,
            -5.976908846971354e-07, 2.2718754151484257e-06, -5.550147542608908e-06,
            1.0643495192143241e-05, -1.8203998069453278e-05, 3.405455811025377e-05,
            -8.499730638138202e-05, 0.00025840062622486335, -0.0007250047511365321,
            0.000961947706707248, 1.0097698540466093, 3.9659885168902895,
        )),
    ),
}  # fmt: skip


def _erf_inv_scalar(b: Builder, x: Scalar) -> Scalar:
    def piece(which: int, variable: Scalar) -> Scalar:
        centre, (first, *rest) = _PIECES[x.dtype][which]
        t = variable - centre
        return functools.reduce(lambda p, c: b.fma(p, t, c), rest, b.constant(first, x.dtype))

    def tails() -> Scalar:
        return b.select(w == math.inf, w, piece(1, b.intrinsic("sqrt", w)))

    w = -approximations.log(b, b.fma(-x, x, 1.0))
    return x * b.rarely(w > _BULK, tails, piece(0, w))


erf_inv = Elementwise(
    "erf_inv",
    lambda x: np.copysign(_scipy("erfinv")(x), x),  # SciPy loses the sign of zero
    dtypes.FLOATS,
    lambda y, x: math.sqrt(math.pi) / 2 * exp(y * y),
    scalar=_erf_inv_scalar,
    cost=30,
)
