"""From a block of primitives to a graph."""

from ._lower import lower
from ._target import Refine, Target
