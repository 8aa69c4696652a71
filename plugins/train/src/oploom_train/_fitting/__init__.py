"""The loop over epochs, and `fit`."""
