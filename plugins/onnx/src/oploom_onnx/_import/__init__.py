"""From an ONNX model to a program."""

from ._assumptions import Assumption
from ._guesses import Guesses, first_fit
from ._node import BuiltInNode, NotConstant
from ._precision import Precision
from ._scope import Import, PastLimit, Scope
from ._table import check_supported, converts
from ._variants import Variant, with_variants
from ._weights import find_state
