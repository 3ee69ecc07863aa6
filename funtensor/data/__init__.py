"""Datasets of arrays, splits, and batches in a keyed order."""

from funtensor.data.dataset import Dataset, split
from funtensor.data.loader import Loader

__all__ = ["Dataset", "Loader", "split"]
