"""Images as arrays `[height, width, channels]`: reading, writing and resizing."""

from funtensor.image.files import load, save
from funtensor.image.resizing import ResizeMethod, resize

__all__ = ["ResizeMethod", "load", "resize", "save"]
