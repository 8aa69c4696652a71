"""From a block of primitives to a graph."""

from ._dims import Dims, check_axes
from ._lower import lower
from ._target import Refine, Target
