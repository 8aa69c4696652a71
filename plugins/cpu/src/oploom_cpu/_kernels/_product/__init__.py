"""Matrix products."""

from ._blocked import BlockedProduct, Blocking, Packing
from ._blocking import block
from ._packing import packing_function
from ._product import product_function
