"""oploom's CUDA device, on CuPy."""

OPLOOM_API = 1
