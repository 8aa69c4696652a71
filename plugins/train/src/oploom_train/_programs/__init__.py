"""Reading and changing a model's program, to make it fit for training."""
