"""The user's line, and errors that name it."""

import os
import sys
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

    def __str__(self) -> str:
        lines = self.code.co_lines()
        line = next((n for start, end, n in lines if start <= self.instruction < end), "?")
        return f"{self.code.co_filename}:{line} in {self.code.co_name}"


# Set while recorded equations are replayed, so that what they give rise to keeps their line.
replayed_source: ContextVar[Source | None] = ContextVar("replayed_source", default=None)


def user_source() -> Source:
    """The line of the user's code on whose behalf the library is running."""
    source = replayed_source.get()
    if source is not None:
        return source
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USER):
        frame = frame.f_back
    return Source(frame.f_code, frame.f_lasti)


def located(kind: type[E], message: str, source: Source | None = None) -> E:
    """An exception whose message ends with the user's function and line."""
    return kind(f"{message}\n  at {source or user_source()}")
