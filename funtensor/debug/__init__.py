"""Seeing inside a program: its values as it runs, its graph, its kernels and their times."""

from funtensor.debug.effects import breakpoint, callback, check, print
from funtensor.debug.formulas import formula
from funtensor.debug.history import retraces
from funtensor.debug.kernels import Explanation, explain
from funtensor.debug.nonfinite import nans
from funtensor.debug.pictures import draw, graphml
from funtensor.debug.timing import Profile, profile

__all__ = [
    "Explanation",
    "Profile",
    "breakpoint",
    "callback",
    "check",
    "draw",
    "explain",
    "formula",
    "graphml",
    "nans",
    "print",
    "profile",
    "retraces",
]
