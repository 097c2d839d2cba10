"""The multivariate normal likelihood of rows with missing values, from cross-products by pattern."""

from itertools import pairwise

import numpy as np

from pyport.numerics.arrays import Floats, dense_codes, starts_of
from pyport.numerics.optimiser import REJECTED, Point
from pyport.numerics.triangular import identity, solve_positive

_CHUNK_CELLS = 500_000


class IncompleteNormal:
    """Rows of `values` have the mean `given @ coefficients`. NaN marks what was not observed."""

    def __init__(self, given: Floats, values: Floats) -> None:
        known = ~np.isnan(values)
        codes, count = dense_codes(known @ (1 << np.arange(values.shape[1])))
        order, sizes = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable"), np.bincount(codes)
        rows, starts = (
            np.concatenate([given, np.where(known, values, 0.0)], axis=1).take(order, axis=0),
            starts_of(sizes),
        )
        self.known, self.sizes = known[order[starts[:-1]]], sizes.astype(np.float64)
        self.observed = self.sizes @ self.known
        self.products = np.empty((count, rows.shape[1], rows.shape[1]))
        for products, (start, stop) in zip(self.products, pairwise(starts.tolist()), strict=True):
            np.dot(rows[start:stop].T, rows[start:stop], out=products)

    def __call__(self, coefficients: Floats, covariance: Floats, expected: bool = False) -> Point:
        """Return -2 log-likelihood without its 2π, with derivatives in the flattened coefficients, then covariance.

        The Hessian holds for symmetric changes of the covariance. With `expected` it is the Fisher information's.
        """
        (given, size), value = coefficients.shape, 0.0
        if solve_positive(covariance * (1 - 1e-12 * identity(size)), covariance[0]) is None:
            return REJECTED
        to_residuals, width = np.concatenate([-coefficients, identity(size)]), given + size
        slopes, tensor = np.zeros((width, size)), np.zeros((size * size, width * width))
        step = max(_CHUNK_CELLS // width**2, 1)
        for part in (np.s_[start : start + step] for start in range(0, len(self.sizes), step)):
            both, sizes = self.known[part, :, None] & self.known[part, None], self.sizes[part]
            seen = np.where(both, covariance, identity(size))
            precisions = np.linalg.inv(seen) * both
            # Among the given columns and the weighted residuals, inv(Σ) e, of each pattern.
            moments, counted = self.products[part].copy(), sizes[:, None, None] * precisions
            crossed = moments @ to_residuals
            squares = precisions @ (to_residuals.T @ crossed)
            moments[:, :given, given:], moments[:, given:, given:] = (
                crossed[:, :given] @ precisions,
                squares @ precisions,
            )
            value += float(sizes @ np.linalg.slogdet(seen)[1] + np.einsum("pii->", squares))
            slopes -= moments[:, :, given:].sum(axis=0)
            slopes[given:] += counted.sum(axis=0)
            if expected:
                moments[:, :given, given:], moments[:, given:, given:] = 0.0, counted
            moments[:, given:, given:] -= 0.5 * counted
            tensor += precisions.reshape(len(sizes), -1).T @ moments.reshape(len(sizes), -1)
        slopes[:given] *= 2
        curvature = 2 * tensor.reshape(size, size, width, width).transpose(2, 0, 3, 1).reshape(width * size, -1)
        curvature[given * size :, : given * size] = curvature[: given * size, given * size :].T
        return Point(value, slopes.ravel(), curvature)
