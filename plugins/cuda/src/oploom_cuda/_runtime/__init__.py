"""A schedule as commands on a stream, and the graphs that replay them."""
