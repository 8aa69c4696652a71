"""oploom's primitives, and on top of them an array namespace with the Array API's names and NumPy's rules."""

from numpy import bool, e, float16, float32, float64, inf, int8, int16, int32, int64, nan, newaxis, pi, uint8, uint16, uint32, uint64

from ._plugin import oploom_register_namespace as oploom_register_namespace
from ._plugin import oploom_register_ops as oploom_register_ops
from ._contract import contract, matmul
from ._creation import arange, asarray, full, full_like, ones, ones_like, zeros, zeros_like
from ._elementwise import clip, greater, greater_equal, isfinite, isinf, isnan, logaddexp, logical_and, logical_not, logical_or, logical_xor, logistic, positive, reciprocal, round, square, trunc
from ._gather import gather, scatter, take, take_along_axis
from ._indexing import getitem
from ._manipulation import broadcast_arrays, concat, expand_dims, matrix_transpose, moveaxis, split, squeeze, stack, unstack
from ._reduce import all, any, argmax, argmin, max, mean, min, std, sum, sum_to, var
from ._scalar import abs, add, astype, bitwise_and, bitwise_invert, bitwise_or, bitwise_xor, ceil, cos, divide, equal, erf, exp, expm1, floor, floor_divide, less, less_equal, log, log1p, maximum, minimum, multiply, negative, not_equal, pow, remainder, sign, sin, sqrt, subtract, tanh, where
from ._scan import scan
from ._views import broadcast_to, flip, fold, permute_dims, reshape, windows

__all__ = ["abs", "add", "all", "any", "arange", "argmax", "argmin", "asarray", "astype", "bitwise_and", "bitwise_invert", "bitwise_or", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to", "ceil", "clip", "concat", "contract", "cos", "divide", "e", "equal", "erf", "exp", "expand_dims", "expm1", "flip", "float16", "float32", "float64", "floor", "floor_divide", "fold", "full", "full_like", "gather", "getitem", "greater", "greater_equal", "inf", "int16", "int32", "int64", "int8", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "logistic", "matmul", "matrix_transpose", "max", "maximum", "mean", "min", "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis", "not_equal", "ones", "ones_like", "permute_dims", "pi", "positive", "pow", "reciprocal", "remainder", "reshape", "round", "scan", "scatter", "sign", "sin", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "sum_to", "take", "take_along_axis", "tanh", "trunc", "uint16", "uint32", "uint64", "uint8", "unstack", "var", "where", "windows", "zeros", "zeros_like"]
