"""Writing any program as a standard ONNX model."""
