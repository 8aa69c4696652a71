"""Data files, and matching their arrays to a model's inputs."""
