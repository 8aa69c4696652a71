"""Writing any program as a standard ONNX model."""

from ._model import export
from ._use import ExportedOp

__all__ = ["ExportedOp", "export"]
