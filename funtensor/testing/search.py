"""Looking for arguments that break a law, making them small, and saying what went wrong."""

import contextlib
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from funtensor import tree
from funtensor.core.concrete import NDArray, as_array
from funtensor.core.errors import located
from funtensor.core.ir import Equation, Program, Var, prune
from funtensor.core.staging import stage
from funtensor.primitives.elementwise import converted
from funtensor.testing.functions import Function, as_arrays, flat
from funtensor.testing.laws import Law, Values
from funtensor.testing.rounding import is_inexact, widened
from funtensor.testing.strategies import Several, rounded
from funtensor.transforms.boundary import flatten_arrays, name_of, require_callable

SHRINKS = 120  # evaluations spent on making a failure smaller


class Failure(NamedTuple):
    law: str
    error: Exception


class _Text(str):
    __repr__ = str.__str__


class Call:
    """The user's function on one set of arguments, with the trees flattened away."""

    def __init__(self, f: Function, arguments: Sequence[Any], name: str) -> None:
        leaves, self.structure = flatten_arrays(tuple(arguments), f"{name}: an argument")
        self.f, self.name, self.values = f, name, [np.asarray(x) for x in leaves]
        self.weak = [x.type.weak for x in leaves]
        self.is_nan = False  # whether every result was NaN, when last tried

    def function(self, *arrays: Any) -> list[Any]:
        given = [converted(x, x.dtype, True) if weak else x for x, weak in zip(arrays, self.weak)]
        result = self.f(*self.structure.unflatten(given))
        return flatten_arrays(result, f"{self.name}: a result")[0]

    def failure(self, laws: Mapping[str, Law]) -> Failure | None:
        # If the function itself raises, no law is to blame.
        results = self.function(*as_arrays(self.values))
        has_floats = all(any(map(is_inexact, xs)) for xs in (self.values, results))
        if not results or not (has_floats or {"vmap", "jit"} & set(laws)):
            needs = "take and return floats" if results else "return an array"
            raise located(
                TypeError, f"{self.name}: {name_of(self.f)} must {needs}, or nothing is checked"
            )
        self.is_nan = any(x.size for x in results) and bool(np.isnan(flat(results)).all())
        for name, law in laws.items():
            if error := _error(law, self.function, self.values):
                if name == "accuracy" and not isinstance(error, AssertionError):
                    raise error  # it could not be measured
                return Failure(name, error)
        return None

    def source(self) -> str:
        """The arguments as Python."""

        def text(x: NDArray, weak: bool) -> _Text:
            exact = (widened(x) if is_inexact(x) else x).tolist()
            exact = re.sub(r"(inf|nan)j", r"complex(0, \1)", str(exact))
            if weak and not x.ndim:
                return _Text(exact)
            shape = f".reshape{x.shape}" * (x.size == 0 and x.ndim > 1)
            return _Text(f"asarray({exact}, {str(x.dtype)!r}){shape}")

        return repr(self.structure.unflatten(map(text, self.values, self.weak)))


def _require_a_number(calls: Sequence[Call]) -> None:
    """NaN agrees with NaN, so a function that gives nothing else would obey every law."""
    if calls and all(call.is_nan for call in calls):
        raise located(
            ValueError,
            f"{calls[0].name}: {name_of(calls[0].f)} gives only NaN, so nothing is checked. "
            "Give it arguments within its domain",
        )


def _error(law: Law, function: Function, values: Values) -> Exception | None:
    try:
        law(function, values)
    except Exception as error:  # a transform that raises has broken the law too
        return error
    return None


def _shrink_example(call: Call, fails: Callable[[], bool]) -> None:
    """Halve the axes of one size together, and then drop digits, while the failure stays."""

    def tried(values: list[NDArray]) -> bool:
        before, call.values = call.values, values
        with contextlib.suppress(Exception):  # the function may need its shapes
            if fails():
                return True
        call.values = before
        return False

    def cut(size: int, part: slice) -> list[NDArray]:
        parts = [tuple(part if n == size else slice(None) for n in x.shape) for x in call.values]
        return [np.array(x[at]) for x, at in zip(call.values, parts)]

    for size in sorted({n for x in call.values for n in x.shape}, reverse=True):
        while (half := -(-size // 2)) < size:
            if not (tried(cut(size, slice(half))) or tried(cut(size, slice(-half, None)))):
                break
            size = half
    for digits in (1, 2, 4):
        if tried([rounded(x, digits) if is_inexact(x) else x for x in call.values]):
            break


def culprit(law: Law, function: Function, values: Values) -> Equation | None:
    """An equation such that the law holds for the program before it, and fails with it."""
    try:
        program, captured = stage(function, [as_array(x).type for x in values], "a check")
    except Exception:  # it cannot be traced, and the failure has to go without a line
        return None
    equations = prune(program).equations

    def fails(count: int) -> bool:
        read = [*program.outputs, *[x for later in equations[count:] for x in later.inputs]]
        needed = {x for x in read if isinstance(x, Var)}
        live = [x for equation in equations[:count] for x in equation.outputs if x in needed]
        prefix = Program(program.inputs, equations[:count], live)
        return _error(law, lambda *xs: prefix(*captured, *xs), values) is not None

    good, bad = 0, len(equations)
    if not bad or not fails(bad):
        return None
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if fails(middle) else (middle, bad)
    return equations[bad - 1]


def search(
    name: str,
    f: Function,
    inputs: Sequence[Any],
    laws: Mapping[str, Law],
    examples: int,
    seed: int,
    repeat: Callable[[str, str], str],
) -> None:
    """Raise AssertionError if a law fails. `repeat(function, law)` is the call to print."""
    require_callable(f, name)
    if is_drawn(inputs):
        call, failure = _drawn_failure(name, f, inputs, laws, examples, seed)
    else:
        call = Call(f, inputs, name)
        if failure := call.failure(laws):
            only, kind = {failure.law: laws[failure.law]}, type(failure.error)
            _shrink_example(call, lambda: type((call.failure(only) or [None])[-1]) is kind)
            failure = call.failure(only) or failure
        else:
            _require_a_number([call])
    if call is None or failure is None:
        return
    error, is_verdict = failure.error, isinstance(failure.error, AssertionError)
    label = getattr(f, "__name__", "")
    label = label if label.isidentifier() else "f"
    said = str(error) if is_verdict else f"it raises {type(error).__name__}: {error}"
    lines = [f"{label} breaks the law {failure.law!r}: {said}"]
    if equation := culprit(laws[failure.law], call.function, call.values):
        lines.append(f"It first goes wrong in `{equation.primitive.name}`, at {equation.source}")
    lines += [
        "To reproduce:",
        "    from funtensor.numpy import asarray, inf, nan",
        f"    from funtensor.testing import {name}",
        f"    args = {call.source()}",
        f"    {repeat(label, failure.law)}",
    ]
    raise AssertionError("\n".join(lines)) from (None if is_verdict else error)


def is_drawn(inputs: Sequence[Any]) -> bool:
    return any(isinstance(leaf, st.SearchStrategy) for leaf in tree.leaves(tuple(inputs)))


def _drawn_failure(
    name: str, f: Function, inputs: Sequence[Any], laws: Mapping[str, Law], examples: int, seed: int
) -> tuple[Call | None, Failure | None]:
    leaves, structure = tree.flatten(tuple(inputs))
    seen: dict[Any, Failure | None] = {}
    tried: list[Call] = []
    left = None  # evaluations, once there is a failure to shrink

    def called(drawn: Sequence[Any]) -> Call:
        given = structure.unflatten(drawn)
        return Call(f, [x for g in given for x in (g if isinstance(g, Several) else [g])], name)

    def failure_of(call: Call) -> Failure | None:
        nonlocal laws, left
        key = call.structure, *[(x.dtype, x.shape, x.tobytes()) for x in call.values]
        if key not in seen and left != 0:
            seen[key] = failure = call.failure(laws)
            tried.append(call)
            left = left and left - 1
            if failure and left is None:
                laws, left = {failure.law: laws[failure.law]}, SHRINKS
        return seen.get(key)

    options = settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    drawn = st.tuples(*[x if isinstance(x, st.SearchStrategy) else st.just(x) for x in leaves])
    try:
        smallest = find(
            drawn,
            lambda x: bool(failure_of(called(x))),
            settings=options,
            random=random.Random(seed),
        )
    except NoSuchExample:
        pass
    else:
        return called(smallest), failure_of(called(smallest))
    _require_a_number(tried)
    return None, None
