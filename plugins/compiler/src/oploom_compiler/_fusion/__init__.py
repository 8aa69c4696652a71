"""From a graph to kernels, and the buffers between them."""
