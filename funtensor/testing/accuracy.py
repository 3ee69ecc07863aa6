"""A function's rounding error, set against the error that its problem makes unavoidable."""

from typing import Any, NamedTuple

import numpy as np

from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.staging import stage
from funtensor.testing.functions import Function, as_arrays
from funtensor.testing.laws import Values
from funtensor.testing.precise import Precise, each
from funtensor.testing.rounding import epsilon, is_inexact, limits, tiniest

GUARD_BITS = 128  # beyond those that 1 plus the smallest float needs
PROBES = 2, 24  # of the conditioning: always, and before an error is called too large


class Accuracy(NamedTuple):
    """The element whose error is largest for its conditioning."""

    ulps: float  # its error, in units of the true value times the dtype's epsilon
    condition: float  # the ulps by which the true value moves when each input moves by one

    @property
    def excess(self) -> float:
        return self.ulps / (1 + self.condition)


def measure(function: Function, values: Values, limit: float) -> Accuracy:
    """Raise AssertionError if an element's error is more than `limit * (1 + condition)` ulps."""
    arrays, rng = as_arrays(values), np.random.default_rng(0)
    program, captured = stage(function, [x.type for x in arrays], "check_accuracy")
    results = [np.asarray(x) for x in function(*arrays)]
    kept = [i for i, x in enumerate(results) if is_inexact(x) and x.size]
    if not kept:
        return Accuracy(0.0, 0.0)
    bits = GUARD_BITS - min(int(np.log2(tiniest(x))) for x in [*values, *results] if is_inexact(x))
    trace = Precise(bits)
    m = trace.m

    def evaluated(nudge: int) -> NDArray:
        def moved(x: Any) -> Any:
            if not is_inexact(x):
                return x
            signs = rng.choice([-nudge, nudge], x.shape).astype(object)
            return Concrete(
                each(lambda v, s: v + v * s * epsilon(x), trace.exact(x._value), signs), x.type
            )

        with trace:
            outputs: Any = program(*captured, *map(moved, arrays))
        return np.concatenate([trace.exact(outputs[i]._value).ravel() for i in kept])

    def per_element(of: Any) -> NDArray:
        return np.concatenate([np.full(results[i].size, float(of(results[i]))) for i in kept])

    true, found = evaluated(0), np.concatenate([trace.exact(results[i]).ravel() for i in kept])
    unit = each(abs, true) * per_element(epsilon) + per_element(tiniest)
    # A true value that the dtype cannot hold has no right answer to compare with.
    judged = each(abs, true) <= per_element(lambda x: limits(x).max)

    def ulps(other: NDArray) -> NDArray:
        gaps = each(
            lambda a, b, u: float(abs(a - b) / u) if m.isfinite(a - b) else np.inf,
            other,
            true,
            unit,
        )
        return np.where(judged, gaps.astype(float), 0)

    errors, conditions = ulps(found), np.zeros(len(true))
    for probe in range(PROBES[1]):
        conditions = np.maximum(conditions, ulps(evaluated(1)))
        with np.errstate(all="ignore"):
            excess = np.where(np.isinf(conditions), 0, errors / (1 + conditions))
        at = int(excess.argmax())
        if probe + 1 >= PROBES[0] and excess[at] <= limit:
            return (
                Accuracy(float(errors[at]), float(conditions[at]))
                if excess[at]
                else Accuracy(0.0, 0.0)
            )
    raise AssertionError(
        f"it gives {m.nstr(found[at], 17)} where the true value is {m.nstr(true[at], 17)}: "
        f"an error of {errors[at]:.3g} ulps, though the condition number is {conditions[at]:.3g}"
    )
