"""Printing, checking and stopping inside transformed and compiled code.

Each is an effect: it happens in program order, once for each turn of a loop and each example of a
`vmap`, not for a branch that was not taken, and not again when reverse mode recomputes.
"""

import builtins
import contextlib
import re
import string
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor import tree
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import NDArray, as_array
from funtensor.core.errors import located
from funtensor.core.masks import chosen, merged, rejected
from funtensor.core.primitive import Primitive
from funtensor.core.trace import Tracer
from funtensor.primitives.checks import ensure
from funtensor.transforms.boundary import require_callable
from funtensor.transforms.scan_rules import one_at_a_time


def _effect(name: str) -> Primitive:
    def run(*values: NDArray, function: Callable[..., object]) -> None:
        function(*values)

    effect: Primitive = Primitive(
        name,
        lambda *types, function: [],
        run,
        jvp=lambda primals, tangents, **params: (effect.bind(primals, params), []),
        batch=lambda operands, mapped, **params: one_at_a_time(
            lambda *xs: effect.bind(xs, params), operands, mapped
        ),
        multiple_results=True,
        effectful=True,
    )
    effect.on_host = True
    return effect


_CALLBACK, _PRINT, _BREAKPOINT = map(_effect, ("debug.callback", "debug.print", "debug.breakpoint"))


def _later(effect: Primitive, function: Callable[..., object], args: Any, kwargs: Any) -> None:
    """Call the function once the arrays among its arguments are known. The rest pass unchanged."""
    leaves, structure = tree.flatten((args, list(kwargs.values())))
    is_array = [isinstance(x, Array | np.ndarray) for x in leaves]
    others, names = rejected(leaves, is_array), list(kwargs)

    def call(*values: NDArray) -> None:
        positional, named = structure.unflatten(merged(is_array, values, others))
        function(*positional, **dict(zip(names, named)))

    effect(*chosen(leaves, is_array), function=call)


def callback(
    function: Callable[..., object], /, *args: Any, ordered: bool = True, **kwargs: Any
) -> None:
    """Call `function(*args, **kwargs)` when the program runs, with read-only NumPy arrays.

    Effects are always in order, whatever `ordered` allows.
    """
    require_callable(function, "debug.callback")
    _later(_CALLBACK, function, args, kwargs)


def print(fmt: str, /, *args: Any, ordered: bool = True, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` when the program runs.

    >>> import funtensor as ft
    >>> _ = ft.jit(ft.grad(lambda x: ft.debug.print("x is {:.1f}", x) or x * x))(3.0)
    x is 3.0
    """
    fields = _fields("debug.print", fmt, args, kwargs)
    for _, key, part, style in fields:
        if key is not None and not part:
            _require_style("debug.print", args[key] if isinstance(key, int) else kwargs[key], style)
    used = {key for _, key, _, _ in fields}
    if unused := [key for key in (*range(len(args)), *kwargs) if key not in used]:
        raise located(ValueError, f"debug.print: {fmt!r} has no field for argument {unused[0]!r}")

    def show(*args: Any, **kwargs: Any) -> None:
        builtins.print(fmt.format(*args, **kwargs), flush=True)

    _later(_PRINT, show, args, kwargs)


def _fields(
    name: str, template: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[tuple[str, int | str | None, str, str]]:
    """For each field: the text before it, its argument, what is taken of that, and its format."""
    if not isinstance(template, str):
        raise located(TypeError, f"{name} takes a format string, not {type(template).__name__}")
    found: list[tuple[str, int | str | None, str, str]] = []
    automatic = 0
    for text, field, spec, conversion in string.Formatter().parse(template):
        if field is None:
            found.append((text, None, "", ""))
            continue
        if spec and "{" in spec:
            problem = f"{template!r} has a field inside a format, which is not supported"
            raise located(ValueError, f"{name}: {problem}. Write the width or precision itself.")
        head = field.split(".")[0].split("[")[0]
        key = int(head) if head.isdecimal() else head or automatic
        automatic += not head
        if key not in (*range(len(args)), *kwargs):
            raise located(ValueError, f"{name}: {template!r} has no argument for field {key!r}")
        style = (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "")
        found.append((text, key, field[len(head) :], style))
    return found


def _require_style(name: str, value: Any, style: str) -> None:
    """A format that does not fit an array fails now, and not once the program runs."""
    if isinstance(value, Array):
        try:
            f"{{{style}}}".format(np.zeros((1,) * value.ndim, value.dtype)[()])
        except (TypeError, ValueError):
            problem = f"{{{style}}} cannot format a {value.type}; write a plain {{}}"
            raise located(ValueError, f"{name}: {problem}") from None


class _Gap:
    """Marks the place of an array in the text of a tree."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"\0{self.number}\0"


def _field(value: Any, style: str, payload: list[Array]) -> str:
    """A piece of a check's template. The arrays that it shows are added to the payload."""

    def gap(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        payload.append(leaf)
        return _Gap(len(payload) - 1)

    _require_style("debug.check", value, style)
    if isinstance(value, Array):
        return f"{{{gap(value).number}{style}}}"
    if not any(isinstance(leaf, Tracer) for leaf in tree.leaves(value)):
        return _as_text(f"{{{style}}}".format(value))
    return re.sub(r"\0(\d+)\0", r"{\1}", _as_text(f"{{{style}}}".format(tree.map(gap, value))))


def check(condition: ArrayLike, message: str, /, *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError, naming this line, unless all of `condition` is true when it runs.

    With more arguments, the message is formatted with them. A check that passes stays in
    machine code, and it is kept by `export`.

    >>> import funtensor as ft
    >>> ft.jit(lambda x: ft.debug.check(x > 0, "x is {}", x))(-2)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: x is -2...
    """
    ok = as_array(condition, "debug.check's condition")
    if ok.type.kind != "b":
        raise located(TypeError, f"debug.check takes a boolean condition, not {ok.type}")
    template, payload = "", list[Array]()
    is_plain = isinstance(message, str) and not (args or kwargs)
    fields = _fields("debug.check", _as_text(message) if is_plain else message, args, kwargs)
    for text, key, part, style in fields:
        template += _as_text(text)
        if key is not None:
            whole = args[key] if isinstance(key, int) else kwargs[key]
            value, _ = string.Formatter().get_field(f"0{part}", [whole], {})
            template += _field(value, style, payload)
    ensure(ok.all() if ok.ndim else ok, AssertionError, template, *payload)


def _as_text(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def breakpoint() -> None:
    """Enter the debugger when the program gets here, with the caller's variables as they are then.

    It is Python's own `breakpoint()`, so PYTHONBREAKPOINT chooses the debugger or turns it off.
    """
    frame = sys._getframe(1)
    names, traced = dict(frame.f_locals), {}
    for name, value in names.items():
        with contextlib.suppress(TypeError, RecursionError):  # it is no tree, and stays as it is
            tracers = [x for x in tree.leaves(value) if isinstance(x, Tracer)]
            if tracers and all(x.owner.alive for x in tracers):
                traced[name] = value
    text = "\n" * (frame.f_lineno - 1) + "__breakpoint__()"
    code = compile(text, frame.f_code.co_filename, "exec").replace(co_name=frame.f_code.co_name)
    scope = frame.f_globals | {"__breakpoint__": builtins.breakpoint}
    _later(_BREAKPOINT, lambda known: exec(code, scope | names | known), [traced], {})
