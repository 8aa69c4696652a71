"""Ops that make arrays or rearrange their elements."""

from ._creation import arange, asarray, eye, full, tril, zeros, zeros_like
from ._manipulation import concat, expand_dims, moveaxis, slice_axis
from ._slicing import pad_op, slice_op
from ._views import broadcast_to, flip, permute_dims, reshape
