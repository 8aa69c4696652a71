"""Turning the ops for one example into those for a batch of them."""

from ._batch import Batch
from ._mapped import mapped_gradient, mapped_values
