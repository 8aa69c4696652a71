"""The commands `train` and `demo`."""
