"""Loop kernels: elementwise work, reductions, gathers and scatters."""
