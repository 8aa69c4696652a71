"""From a block of primitives to a graph."""
