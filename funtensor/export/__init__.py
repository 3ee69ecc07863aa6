"""Functions that leave the process: as a file of their program, or as an ONNX model."""

from funtensor.export.onnx_graph import to_onnx
from funtensor.export.reading import load
from funtensor.export.writing import save

__all__ = ["load", "save", "to_onnx"]
