"""Losses, with one value for each example or element. Reduce them yourself, with `.mean()`.

Classes are on the last axis. Targets must have the shape of what they are compared with, or be
one number; they never broadcast, since [n, 1] against [n] would quietly compare all pairs.
"""

# ruff: noqa: F403
from funtensor.nn.losses.alignment import *
from funtensor.nn.losses.classification import *
from funtensor.nn.losses.margins import *
from funtensor.nn.losses.regression import *
