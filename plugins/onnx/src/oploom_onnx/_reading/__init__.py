"""An ONNX model in the plain form that converters work from."""
