"""From the compiler's kernels to CUDA source. Nothing here needs a card."""
