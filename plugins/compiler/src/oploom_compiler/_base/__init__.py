"""Layouts, costs and subscripts: the arithmetic that every stage shares."""

from ._costs import function_cost
from ._layout import Layout, loop_nest, permutation, row_major
from ._subscripts import split_subscripts
