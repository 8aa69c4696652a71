"""Open, fine-tune, write back and export ONNX models with oploom."""

OPLOOM_API = 1
