"""Assertions that two trees of arrays agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from funtensor import tree
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.testing.rounding import (
    arrays_of,
    distance,
    epsilon,
    is_inexact,
    magnitude,
    spread,
    tiniest,
    widened,
)

ULPS = 8  # each of two evaluations may be 4 off
HALF_ULPS = 4  # halves are summed in float32, so only a few roundings are theirs
MATCHES = ("bits", "equal", "ulps", "terms", "measured")


def _pairs(found: Any, wanted: Any, what: str) -> list[tuple[NDArray, NDArray]]:
    ours, theirs = arrays_of(found), arrays_of(wanted)
    if [(x.dtype, x.shape) for x in ours] != [(x.dtype, x.shape) for x in theirs]:
        types = [", ".join(f"{x.dtype}{list(x.shape)}" for x in xs) for xs in (ours, theirs)]
        raise AssertionError(f"{what} has the types ({types[0]}), not ({types[1]})")
    return list(zip(ours, theirs))


def _require(good: NDArray, ours: NDArray, theirs: NDArray, what: str, operands: Any = ()) -> None:
    if not good.all():
        at = tuple(np.argwhere(~good)[0].tolist())
        given = [str(x[at]) for x in arrays_of(operands) if x.shape == ours.shape]
        raise AssertionError(
            f"{what} is {ours[at]!s}, not {theirs[at]!s}"
            + f", at {list(at)} ({np.sum(~good)} of {good.size} differ)" * (good.size > 1)
            + f", where the operands hold {', '.join(given)}" * bool(given)
        )


@dataclass(frozen=True)
class Tolerance:
    """How near two evaluations must come. Integers and booleans are equal, away from ties.

    Args:
        match: "bits": exactly, signs of zeros too. "equal": exactly, but for those signs. "ulps":
            each element to a few ulps of itself. "terms": to rounding errors of the largest
            operand or result. "measured": to what rounding is seen to do to each element.
        slack: Multiplies the bound.
    """

    match: str = "measured"
    slack: float = 1

    def __post_init__(self) -> None:
        if self.match not in MATCHES:
            raise located(ValueError, f"Tolerance: match is one of {MATCHES}, not {self.match!r}")

    def _bound(self, wanted: NDArray, operands: Any) -> Any:
        if self.match in ("bits", "equal") or not is_inexact(wanted):
            return 0.0
        is_half = wanted.itemsize == 2
        if self.match == "terms":
            given = arrays_of(operands)
            terms = math.sqrt(max([1, *[x.size for x in given]]))
            size: Any = magnitude([wanted, *given])
            ulps = HALF_ULPS if is_half else ULPS * (1 + terms)
        else:
            size = np.nan_to_num(np.abs(widened(wanted)), posinf=0)
            ulps = 1 if is_half else ULPS
        return self.slack * ulps * (epsilon(wanted) * size + tiniest(wanted))

    def check(
        self,
        found: Any,
        wanted: Any,
        what: str,
        operands: Any = (),
        again: Sequence[Callable[[], Any]] = (),
    ) -> None:
        """Assert that the leaves agree. Each of `again` computes one of the two sides anew."""
        measured = None
        for i, (ours, theirs) in enumerate(pairs := _pairs(found, wanted, what)):
            if ours.tobytes() == theirs.tobytes():
                continue
            with np.errstate(all="ignore"):
                gap, bound = distance(ours, theirs), self._bound(theirs, operands)
                good = gap <= bound
                if self.match in ("bits", "ulps") and ours.dtype.kind != "c":
                    a, b = widened(ours), widened(theirs)
                    good &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b))
                if self.match == "measured" and not good.all():
                    measured = measured or [spread(compute) for compute in again]
                    error = sum(bounds[i] for bounds in measured)
                    # An integer that a tie moves at all may have gone anywhere.
                    error = error if is_inexact(ours) else np.where(error, np.inf, 0)
                    good = gap <= bound + self.slack * error
            _require(good, ours, theirs, what + f" (result {i})" * (len(pairs) > 1), operands)


def assert_trees_close(
    found: Any, wanted: Any, *, rtol: float | None = None, atol: float = 0.0
) -> None:
    """Assert one structure, shapes and dtypes, and `|found - wanted| <= atol + rtol * |wanted|`.

    By default `rtol` asks for half of the digits of each leaf's dtype. NaN equals NaN, and
    integers, booleans and text must be equal.

    >>> assert_trees_close({"w": [1.0, 2.0]}, {"w": [1.0, 2.5]})
    Traceback (most recent call last):
    AssertionError: tree['w'][1] is 2.0, not 2.5
    """
    if not (atol >= 0 and (rtol is None or rtol >= 0)):
        raise located(ValueError, f"assert_trees_close: {rtol=} and {atol=} must be 0 or more")
    (leaves, structure), (others, expected) = tree.flatten_with_path(found), tree.flatten(wanted)
    if structure != expected:
        raise AssertionError(f"the tree is {structure}, not {expected}")
    for (path, leaf), other in zip(leaves, others):
        what = f"tree{tree.keystr(path)}"
        if isinstance(leaf, str | bytes) or isinstance(other, str | bytes):
            if type(leaf) is not type(other) or leaf != other:
                raise AssertionError(f"{what} is {leaf!r}, not {other!r}")
            continue
        ((ours, theirs),) = _pairs(leaf, other, what)
        bound: Any = 0
        if is_inexact(theirs):
            size = np.nan_to_num(np.abs(widened(theirs)), posinf=0)
            bound = atol + size * (epsilon(theirs) ** 0.5 if rtol is None else rtol)
        _require(distance(ours, theirs) <= bound, ours, theirs, what)


def assert_trees_equal(found: Any, wanted: Any) -> None:
    """Assert one structure, and leaves of equal shapes, dtypes and values. NaN equals NaN."""
    assert_trees_close(found, wanted, rtol=0)


def assert_tree_finite(values: Any) -> None:
    """Assert that no leaf holds an infinity or a NaN."""
    for path, leaf in tree.leaves_with_path(values):
        if not (finite := np.isfinite(x := np.asarray(leaf))).all():
            at = np.argwhere(~finite)[0].tolist()
            raise AssertionError(f"tree{tree.keystr(path)} is {x[*at]!s}" + f" at {at}" * bool(at))
