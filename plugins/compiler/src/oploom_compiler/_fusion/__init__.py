"""From a graph to kernels, and the buffers between them."""

from ._buffers import assign_buffers
