"""From Python functions to blocks and programs."""
