"""Linear algebra on matrices in the last two axes. The factorisations are LAPACK's, called through NumPy."""

from .._products._contract import matmul
from .._products._einsum import tensordot, vecdot
from .._shapes._manipulation import matrix_transpose
from ._decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from ._determinants import det, slogdet
from ._least_squares import lstsq, matrix_rank, pinv
from ._norms import matrix_norm, norm, vector_norm
from ._simple import cross, diagonal, matrix_power, outer, trace
from ._solving import inv, solve, solve_triangular

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip
