"""Factorisations, which ONNX lacks, as loops over columns."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp

from .._use import Converter, ExportedOp


def _eliminated(a: ol.Var, b: ol.Var) -> tuple[ol.Var, ol.Var]:
    """Gauss-Jordan with partial pivoting. Returns the solution, and pivots whose product is the determinant."""
    n, batch = a.shape[-1], ol.dims.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = xp.arange(n)

    def step(matrix: ol.Var, k: ol.Var) -> tuple[ol.Var, ol.Var]:
        best = xp.argmax(xp.where(rows < k, -1, abs(xp.take(matrix, k, axis=-1))), axis=-1, keepdims=True)
        swapped = xp.where(rows == k, best, xp.where(rows == best, k, rows))
        matrix = xp.take_along_axis(matrix, xp.broadcast_to(swapped[..., None], matrix.shape), axis=-2)
        row = xp.take(matrix, k[None], axis=-2)
        pivot = xp.take(row, k[None], axis=-1)
        row = row / xp.where(pivot == 0, 1, pivot)
        matrix = xp.where((rows == k)[:, None], row, matrix - xp.take(matrix, k[None], axis=-1) * row)
        return matrix, xp.where(best == k, pivot[..., 0], -pivot[..., 0])[..., 0]

    sides = [xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]
    matrix, pivots = xp.scan(step, xp.concat(sides, axis=-1), rows)
    solution = xp.take(matrix, n + xp.arange(b.shape[-1]), axis=-1)
    return xp.where(xp.any(pivots == 0, axis=0)[..., None, None], np.nan, solution), pivots


def _identity(x: ol.Var) -> ol.Var:
    return xp.eye(x.shape[-1], dtype=x.dtype)


def _pivots(x: ol.Var) -> ol.Var:
    return _eliminated(x, xp.zeros((x.shape[-1], 1), dtype=x.dtype))[1]


def _slogdet(op: ExportedOp, x: ol.Var) -> tuple[ol.Var, ol.Var]:
    pivots = _pivots(x)
    return xp.prod(xp.sign(pivots), axis=0), xp.sum(xp.log(abs(pivots)), axis=0)


def _cofactors(op: ExportedOp, x: ol.Var) -> Any:
    def by_minors() -> ol.Var:
        """Cofactor `[i, j]` is the determinant with row `i` replaced by the unit vector `j`."""
        unit = _identity(x)
        return xp.linalg.det(xp.where(unit[:, None, :, None] == 1, unit[:, None, :], x[..., None, None, :, :]))

    inverse, pivots = _eliminated(x, _identity(x))
    return xp.cond(xp.any(pivots == 0), by_minors, lambda: xp.prod(pivots, axis=0)[..., None, None] * inverse.mT)


def _cholesky(op: ExportedOp, x: ol.Var) -> ol.Var:
    rows = xp.arange(x.shape[-1])

    def step(rest: ol.Var, k: ol.Var) -> tuple[ol.Var, ol.Var]:
        column = xp.take(rest, k, axis=-1)
        column = xp.where(rows < k, 0, column / xp.sqrt(xp.take(column, k[None], axis=-1)))
        return rest - column[..., :, None] * column[..., None, :], column

    return xp.moveaxis(xp.scan(step, (x + x.mT) / 2, rows)[1], 0, -1)


def _triangular(op: ExportedOp, a: ol.Var, b: ol.Var, *, lower: bool, unit_diagonal: bool) -> ol.Var:
    triangle = xp.tril(a) if lower else xp.triu(a)
    return _eliminated(xp.where(_identity(a) == 1, 1, triangle) if unit_diagonal else triangle, b)[0]


CONVERTERS: dict[str, Converter] = {
    "math.solve_triangular": _triangular,
    "math.solve": lambda op, a, b: _eliminated(a, b)[0],
    "math.inv": lambda op, x: _eliminated(x, _identity(x))[0],
    "math.det": lambda op, x: xp.prod(_pivots(x), axis=0),
    "math.slogdet": _slogdet,
    "math.cofactors": _cofactors,
    "math.cholesky": _cholesky,
}
