"""Format 1: the primitives that a file may name, and what each of their parameters may be.

A type rule trusts the library to give it well-formed parameters and the right number of operands.
A file is not trusted, so those are checked here. Names may be added, but none may change meaning.
"""

import importlib
import math
import re
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from funtensor.core import dtypes
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.numpy.linalg import systems
from funtensor.primitives.contraction import spec_of, terms
from funtensor.primitives.linalg import decompositions
from funtensor.primitives.windows import Sliding

LARGEST = 2**40  # any integer, and the bytes of any array: sums of offsets then fit in 64 bits
MOST_AXES = 32
DEEPEST = 24  # loops and branches inside each other, and likewise containers

_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|bfloat16|float(16|32|64)|complex(64|128)")
_FORMAT = re.compile(r"(.?[<>=^])?[-+ ]?z?#?\d{0,3}[,_]?(\.\d{1,3})?[a-zA-Z%]?", re.ASCII)


def expect(holds: bool, what: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"expected {what}, not {ascii(value)[:60]}")


def listed(value: Any, length: int | None = None) -> list[Any]:
    fits = type(value) is list and length in (None, len(value))
    expect(fits, "a list" if length is None else f"a list of {length}", value)
    return list(value)


def text(value: Any) -> str:
    expect(type(value) is str, "text", value)
    return str(value)


def integer(value: Any, least: int = 0, most: int = LARGEST) -> int:
    expect(
        type(value) is int and least <= value <= most, f"an integer from {least} to {most}", value
    )
    return int(value)


def flag(value: Any) -> bool:
    expect(type(value) is bool, "true or false", value)
    return bool(value)


def _dtype(value: Any) -> dtypes.DType:
    expect(bool(_DTYPES.fullmatch(text(value))), "a dtype", value)
    return dtypes.canonical(value)


def _each(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    def read_each(value: Any) -> tuple[Any, ...]:
        expect(len(listed(value)) <= MOST_AXES, f"at most {MOST_AXES} axes", value)
        return tuple(map(read, value))

    return read_each


def bounded(type: ArrayType) -> ArrayType:
    nbytes = math.prod(n or 1 for n in type.shape) * type.dtype.itemsize
    fits = nbytes <= LARGEST and type.ndim <= MOST_AXES
    expect(fits, f"an array of at most {LARGEST} bytes and {MOST_AXES} axes", type)
    return type


def read_type(value: Any) -> ArrayType:
    dtype, shape, weak = listed(value, 3)
    return bounded(ArrayType(_each(integer)(shape), _dtype(dtype), flag(weak)))


def write_type(type: ArrayType) -> list[Any]:
    return [type.dtype.name, list(type.shape), type.weak]


def _range(value: Any) -> range:
    found = range(*[integer(n, -LARGEST) for n in listed(value, 3)])
    return found if len(found) > 1 else range(found.start, found.start + 1) if found else range(0)


def _spec(value: Any) -> str:
    term = f"[^,>-]{{0,{MOST_AXES}}}"
    expect(bool(re.fullmatch(f"{term},{term}->{term}", text(value))), "a contraction", value)
    left, right, result = terms(value)
    expect(set(result) <= set(left + right), "labels that the operands have", value)
    return spec_of(left, right, result)


def require_plain_fields(message: str, count: int) -> None:
    """`str.format` could otherwise reach through attributes, or pad to any length."""
    fields = [parts[1:] for parts in string.Formatter().parse(message) if parts[1] is not None]
    for field, spec, conversion in fields:
        known = field in ("", *map(str, range(min(count, 100))))
        plain = known and conversion in (None, "r", "s") and _FORMAT.fullmatch(spec or "")
        expect(bool(plain), f"a message with plain fields for {count} values", message)
    automatic = [field for field, _, _ in fields].count("")
    expect(automatic in (0, len(fields)) and automatic <= count, "fields of one kind", message)


def lost_rule(primals: Any, tangents: Any) -> NoReturn:
    raise located(TypeError, "this function was saved without its custom derivative rule")


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


class Parameter(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = _plain


def _one_of(*names: Any, **named: Any) -> Parameter:
    choices = {name: name for name in names} | named

    def read(value: Any) -> Any:
        expect(type(value) in (str, int) and value in choices, f"one of {list(choices)}", value)
        return choices[value]

    return Parameter(read, lambda value: next((k for k, v in choices.items() if v == value), None))


# The library's own derivative rules, of `attach`.
RULES = {
    "det": systems._det_tangent,
    "slogdet_phase": systems._phase_tangent,
    "slogdet_size": systems._size_tangent,
    "eigh_vectors": decompositions._steady_eigenvectors,
    "svd_vectors": decompositions._steady_right_vectors,
}
_ERRORS = AssertionError, IndexError, ValueError, ZeroDivisionError
_FLAGS = "weak unique reverse inverse lower unit transposed full vectors delayed one_by_one"

# By name, or by "primitive.name" where one differs. Programs and arrays are not among these.
PARAMETERS = {
    **dict.fromkeys(_FLAGS.split(), Parameter(flag, bool)),
    **dict.fromkeys(["axis", "batch", "size", "consts", "carries"], Parameter(integer, int)),
    **dict.fromkeys(
        ["axes", "shape", "sizes"], Parameter(_each(integer), lambda ns: [*map(int, ns)])
    ),
    "length": Parameter(lambda n: integer(n, 1), int),
    "exponent": Parameter(lambda n: integer(n, 2), int),
    "order": Parameter(lambda n: integer(n, 1, 100)),
    "bessel.order": _one_of(0, 1),
    "bessel.count": Parameter(lambda n: integer(n, 0, 20)),
    "bessel.scaled": Parameter(flag, bool),
    "real_size": Parameter(lambda n: None if n is None else integer(n, 1), lambda n: n and int(n)),
    "dtype": Parameter(_dtype, lambda dtype: dtype.name),
    "window": Parameter(_each(_range)),
    "windows": Parameter(lambda windows: tuple(map(_each(_range), listed(windows)))),
    "sliding": Parameter(_each(lambda s: Sliding(*[integer(n, 1, 2**31) for n in listed(s, 3)]))),
    "spec": Parameter(_spec),
    "message": Parameter(text),
    "sign": _one_of(-1, 1),
    "norm": _one_of("backward", "ortho", "forward"),
    "error": _one_of(**{error.__name__: error for error in _ERRORS}),
    "scatter.combine": _one_of("set", "add", "multiply", "min", "max"),
    "cumulative.combine": _one_of("add", "multiply", "min", "max"),
    "attach.rule": _one_of(**RULES),
    "custom.rule": _one_of(lost=lost_rule),
}


def parameter(primitive: str, name: str) -> Parameter:
    return PARAMETERS.get(f"{primitive}.{name}") or PARAMETERS[name]


# For each module of `primitives`: "names / operands / parameters", where "2+" is two or more.
_TABLE = {
    "arithmetic": [
        "negative floor ceil trunc rint sign imag conj abs / 1",
        "subtract multiply divide floor_divide remainder fmod maximum minimum / 2",
        "copysign nextafter complex / 2",
        "integer_power / 1 / exponent",
    ],
    "bessel": ["bessel / 1 / order count scaled"],
    "binary": ["count_ones exponent / 1", "ldexp / 2"],
    "checks": ["check / 1+ / error message"],
    "constants": ["constant / 0 / held"],
    "contraction": ["contract / 2 / spec"],
    "control": [
        "checkpoint / 0+ / body delayed",
        "custom / 0+ / body rule",
        "scan / 0+ / body length reverse consts carries",
        "while / 0+ / test body consts",
        "cond / 1+ / branches one_by_one",
    ],
    "cumulative": ["cumulative / 1 / axis combine reverse"],
    "dynamic": ["dynamic_slice / 1+ / sizes", "dynamic_update_slice / 2+"],
    "elementary": [
        "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan / 1",
        "sinh cosh tanh arcsinh arccosh arctanh sech_squared logistic logistic_slope / 1",
        "arctan2 gap logaddexp hypot power / 2",
        "direction / 3",
        "inverse_quadratic / 1 / sign",
    ],
    "elementwise": ["stop_gradient / 1", "add scale / 2", "select / 3", "convert / 1 / dtype weak"],
    "fourier": ["fourier / 1 / axes inverse norm real_size"],
    "incomplete_gamma": ["gammainc gammaincc / 2"],
    "indexing": ["gather / 2+ / batch", "scatter / 3+ / batch combine unique"],
    "lengths": ["length / 1 / axes"],
    "linalg.cofactors": ["cofactors / 1"],
    "linalg.decompositions": ["qr / 1 / full", "eigh eig / 1 / vectors", "svd / 1 / vectors full"],
    "linalg.matrices": ["attach / 2+ / rule"],
    "linalg.solving": [
        "lu cholesky / 1",
        "row_order / 1 / size",
        "substitute / 2 / lower unit",
        "solve / 4 / transposed",
    ],
    "logic": [
        "isfinite signbit not / 1",
        "equal not_equal less less_equal and or xor left_shift right_shift / 2",
        "bitcast / 1 / dtype",
    ],
    "ordering": ["argsort / 1+", "sort / 1"],
    "reductions": ["prod max min / 1 / axes", "argmax argmin / 1 / axis"],
    "shapes": [
        "broadcast / 1 / shape axes",
        "sum transpose / 1 / axes",
        "reshape / 1 / shape",
        "iota / 0 / size",
    ],
    "slicing": [
        "slice / 1 / window",
        "update_slice / 2 / window",
        "embed / 1+ / shape windows",
        "concatenate / 1+ / axis",
    ],
    "softmax": ["softmax log_softmax log_softmax_parts logsumexp logsumexp_parts / 1 / axes"],
    "special": [
        "erf erfc erfcx erf_inv ndtr ndtri log_ndtr log_ndtr_slope gammaln digamma gamma / 1",
        "polygamma / 2",
        "betainc / 3",
        "erfcx_excess / 1 / order",
    ],
    "threefry": ["threefry / 2"],
    "windows": ["unfold / 1 / axis sliding", "fold / 1 / axis sliding shape"],
}


class Signature(NamedTuple):
    primitive: Builtin
    operands: int
    or_more: bool
    parameters: Sequence[str]


def _signatures() -> dict[str, Signature]:
    found = {}
    for name, rows in _TABLE.items():
        module = importlib.import_module(f"funtensor.primitives.{name}")
        defined = {x.name: x for x in vars(module).values() if isinstance(x, Builtin)}
        for row in rows:
            names, count, parameters = [*row.split(" / "), ""][:3]
            for key in names.split():
                found[key] = Signature(
                    defined[key], int(count[0]), "+" in count, parameters.split()
                )
    return found


SIGNATURES = _signatures()
