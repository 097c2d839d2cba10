"""Small dense factorisations, through LAPACK directly because numpy's checks cost more than they do."""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from pyport.numerics.arrays import Floats, Ints, Mask
from pyport.numerics.compiled import kernel


@kernel
def _pivoted_root(matrix: Floats, floor: float, root: Floats, order: Ints) -> None:
    size = len(matrix)
    for step in range(size):
        best = step
        for i in range(step, size):
            if matrix[order[i], order[i]] > matrix[order[best], order[best]]:
                best = i
        order[step], order[best] = order[best], order[step]
        pivot = order[step]
        largest = np.sqrt(max(matrix[pivot, pivot], floor))
        root[pivot, step] = largest
        for i in range(step + 1, size):  # No entry exceeds its pivot, except by rounding.
            if largest > 0.0:
                root[order[i], step] = min(max(matrix[order[i], pivot] / largest, -largest), largest)
            for j in range(step + 1, i + 1):
                matrix[order[i], order[j]] -= root[order[i], step] * root[order[j], step]
                matrix[order[j], order[i]] = matrix[order[i], order[j]]


def pivoted_root(matrix: Floats, floor: float = 0.0) -> tuple[Floats, Ints]:
    """Return R with R @ R.T = `matrix`, which may be singular, and the row order that makes R lower triangular.

    Pivots under `floor` are raised to it. Columns fall in size, so R is well conditioned once they are scaled.
    """
    root = np.zeros(matrix.shape)
    order = np.arange(len(matrix))
    _pivoted_root(matrix.copy(), floor, root, order)
    return root, order


@lru_cache(maxsize=16)
def _upper_mask(size: int) -> Mask:
    return np.tri(size, dtype=bool).T


def upper_triangle(matrix: Floats) -> Floats:
    return np.where(_upper_mask(len(matrix)), matrix, 0.0)


def upper_inverse(upper: Floats) -> Floats:
    """Invert a matrix's upper triangle."""
    return upper_triangle(lapack.dtrtri(upper)[0]) if len(upper) else upper


@lru_cache(maxsize=16)
def identity(size: int) -> Floats:
    matrix = np.eye(size)
    matrix.flags.writeable = False
    return matrix


def eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a symmetric matrix's ascending eigenvalues, and its eigenvectors as columns."""
    return lapack.dsyevd(matrix)[:2]


def invert(matrix: Floats) -> Floats:
    return lapack.dgesv(matrix, identity(len(matrix)))[2] if len(matrix) else matrix


def solve_positive(matrix: Floats, right: Floats) -> Floats | None:
    """Solve a symmetric system, or return None if it is not positive definite."""
    _, solution, status = lapack.dposv(matrix, right)
    return None if status else solution


def pseudo_inverse(matrix: Floats, tolerance: float = 1e-7) -> Floats:
    """Invert a symmetric matrix along the directions in which it is clearly positive, whatever their units."""
    scale = 1 / np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-300))
    values, vectors = eigen(matrix * scale * scale[:, None])
    directions = (vectors * scale[:, None])[:, values > tolerance]
    return directions / values[values > tolerance] @ directions.T
