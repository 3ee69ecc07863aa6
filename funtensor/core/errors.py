"""The user's line, and errors that name it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple, TypeVar

E = TypeVar("E", bound=Exception)

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
GENERATED = "<funtensor>"  # the file name of Python code that the library writes
_NOT_THE_USER = (_PACKAGE, GENERATED)


class ShapeError(ValueError, TypeError):
    """Shapes do not fit. NumPy raises ValueError for this and JAX TypeError; it is both."""


class ConcretizationError(TypeError):
    """Python asked for the contents of a traced value."""


class LeakedTracerError(RuntimeError):
    """A traced value was used outside the transform that made it."""


class Source(NamedTuple):
    """A place in the user's code. Finding the line is slow, so it waits until it is shown."""

    code: CodeType
    instruction: int
    scopes: tuple[str, ...] = ()  # of `named_scope`, outermost first
    backward: bool = False  # it is the transpose of what was done there

    @property
    def line(self) -> int:
        lines = self.code.co_lines()
        found = next((n for start, end, n in lines if start <= self.instruction < end), None)
        return found or self.code.co_firstlineno

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line} in {self.code.co_name}"


# Set while recorded equations are replayed, so that what they give rise to keeps their line.
replayed_source: ContextVar[Source | None] = ContextVar("replayed_source", default=None)
named_scopes: ContextVar[tuple[str, ...]] = ContextVar("named_scopes", default=())


def user_source() -> Source:
    """The line of the user's code on whose behalf the library is running."""
    source, scopes = replayed_source.get(), named_scopes.get()
    if source is not None:
        inside = source.scopes[: len(scopes)] == scopes
        return source if inside else source._replace(scopes=scopes + source.scopes)
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USER):
        frame = frame.f_back
    return Source(frame.f_code, frame.f_lasti, scopes)


@contextmanager
def within(scopes: tuple[str, ...]) -> Iterator[None]:
    token = named_scopes.set(scopes)
    try:
        yield
    finally:
        named_scopes.reset(token)


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Name what is traced in a `with` block or a decorated function, for pictures and profiles."""
    if not isinstance(name, str):
        raise TypeError(f"named_scope takes a string, not {type(name).__name__}")
    with within((*named_scopes.get(), name)):
        yield


def located(kind: type[E], message: str, source: Source | None = None) -> E:
    """An exception whose message ends with the user's function and line."""
    return kind(f"{message}\n  at {source or user_source()}")
