"""Differentially private training. docs/privacy.md states the guarantee, and what it leaves out."""

from funtensor.privacy.accounting import calibrate_noise, epsilon
from funtensor.privacy.dpsgd import DPSGD

__all__ = ["DPSGD", "calibrate_noise", "epsilon"]
