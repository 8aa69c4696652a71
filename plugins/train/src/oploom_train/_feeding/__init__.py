"""A data set as a program takes it."""
