"""NVRTC, cuBLAS and the card, through CuPy."""
