"""Activations and other functions for neural networks."""

# ruff: noqa: F403
from funtensor.nn.activations import *
from funtensor.nn.probabilities import *
