"""The multivariate normal likelihood of rows with missing values, from cross-products by pattern."""

from itertools import pairwise

import numpy as np

from pyport.numerics.arrays import Floats, pattern_codes, starts_of
from pyport.numerics.optimiser import REJECTED, Point
from pyport.numerics.triangular import identity, solve_positive

_CHUNK_CELLS = 500_000


class IncompleteNormal:
    """Rows of `values` have the mean `given @ coefficients`. NaN marks what was not observed."""

    def __init__(self, given: Floats, values: Floats) -> None:
        known = ~np.isnan(values)
        codes, count = pattern_codes(known)
        order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
        rows = np.concatenate([given, np.where(known, values, 0.0)], axis=1).take(order, axis=0)
        sizes = np.bincount(codes)
        starts = starts_of(sizes)
        self.known = known[order[starts[:-1]]]
        self.sizes = sizes.astype(np.float64)
        self.observed = self.sizes @ self.known
        self.products = np.empty((count, rows.shape[1], rows.shape[1]))
        for products, (start, stop) in zip(self.products, pairwise(starts.tolist()), strict=True):
            np.dot(rows[start:stop].T, rows[start:stop], out=products)

    def __call__(self, coefficients: Floats, covariance: Floats, expected: bool = False) -> Point:
        """Return -2 log-likelihood without its 2π, with derivatives in the flattened coefficients, then covariance.

        The Hessian holds for symmetric changes of the covariance. With `expected` it is the Fisher information's.
        """
        given, size = coefficients.shape
        if solve_positive(covariance * (1 - 1e-12 * identity(size)), covariance[0]) is None:
            return REJECTED
        to_residuals = np.concatenate([-coefficients, identity(size)])
        width = given + size
        value = 0.0
        slopes, tensor = np.zeros((width, size)), np.zeros((size * size, width * width))
        step = max(_CHUNK_CELLS // width**2, 1)
        for part in (np.s_[start : start + step] for start in range(0, len(self.sizes), step)):
            both = self.known[part, :, None] & self.known[part, None]
            sizes = self.sizes[part]
            seen = np.where(both, covariance, identity(size))
            precisions = np.linalg.inv(seen) * both
            # Among the given columns and the weighted residuals, inv(Σ) e, of each pattern.
            moments = self.products[part].copy()
            counted = sizes[:, None, None] * precisions
            crossed = moments @ to_residuals
            squares = precisions @ (to_residuals.T @ crossed)
            moments[:, :given, given:] = crossed[:, :given] @ precisions
            moments[:, given:, given:] = squares @ precisions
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
