"""The loop over epochs, and `fit`."""

from ._demo import train_classifier
from ._fit import fit_program
