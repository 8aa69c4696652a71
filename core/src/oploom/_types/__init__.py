"""What is known of a value before it is computed: its dtype, its sizes, and whether it can change."""

from ._assumptions import Assumptions, plain_name, size_class
from ._deciding import decision_key
from ._dtypes import (
    ROWS,
    DType,
    as_dtype,
    computed_in,
    fits,
    is_complex,
    is_float,
    is_inexact,
    is_integer,
    kind_of,
    limits_of,
    part_of,
    promoted,
)
from ._frozen import (
    check_copy,
    chosen,
    frozen,
    frozen_together,
    is_chosen,
    is_frozen,
    is_superseded,
    read_frozen,
    supersede,
)
from ._shape_signature import ShapeSignature
from ._shape_text import parse_dim
from ._shapes import Shape
from ._spec import UNKNOWN, Array, Spec, as_array, check_spec, from_producer, is_remote
from ._spilling import let_go, pieces
from ._symbol import Dim, Symbol, data_size, is_data_size, is_known, is_stand_in, traced_at
