"""Matrix products."""

import oploom as ol
import oploom_math as xp

from .._common import Node, Optional, converts, floats


@converts("Gemm")
def gemm(node: Node, a: ol.Var, b: ol.Var, c: Optional = None) -> ol.Var:
    alpha, beta = node.attrs["alpha"], node.attrs["beta"]
    out = (a.mT if node.attrs["transA"] and a.ndim > 1 else a) @ (b.mT if node.attrs["transB"] else b)
    out = out if alpha == 1 else alpha * out
    return xp.astype(out if c is None or beta == 0 else out + (c if beta == 1 else beta * c), a.dtype)


@converts("Einsum")
def einsum(node: Node, *xs: ol.Var) -> ol.Var:
    return xp.astype(xp.einsum(node.attrs["equation"].replace(" ", ""), *xs), xs[0].dtype)


@converts("Det")
def det(node: Node, x: ol.Var) -> ol.Var:
    return xp.astype(xp.linalg.det(floats(x)), x.dtype)
