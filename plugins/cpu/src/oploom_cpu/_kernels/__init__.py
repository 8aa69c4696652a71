"""The code of each kind of kernel."""
