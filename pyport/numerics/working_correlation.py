"""Working correlations of estimating equations. Rows are sorted by subject, and within a subject by wave."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from pyport.errors import LimitError, ModelError
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.compiled import kernel

STRUCTURES = ("independence", "exchangeable", "ar1", "unstructured")
MAX_WAVES = 200
MAX_PAIRS = 2_000_000_000


@kernel
def _add_pair_products(values: Floats, waves: Ints, starts: Ints, stride: int, out: Floats) -> None:
    """Sum within-subject products at `later wave + stride * earlier wave`: by lag for a stride of -1."""
    for subject in range(len(starts) - 1):
        for i in range(starts[subject], starts[subject + 1]):
            for j in range(i + 1, starts[subject + 1]):
                out[waves[j] + stride * waves[i]] += values[i] * values[j]


@dataclass(frozen=True, eq=False)
class WorkingCorrelation:
    structure: str
    starts: Ints  # Of each subject's rows, followed by their total.
    waves: Ints  # Numbered from 0.

    def __post_init__(self) -> None:
        if self.structure == "unstructured" and self.wave_count > MAX_WAVES:
            raise LimitError(f"An unstructured correlation may have {MAX_WAVES} waves, not {self.wave_count:,}.")
        if self.structure in ("ar1", "unstructured") and self.sizes @ self.sizes > 2 * MAX_PAIRS:
            raise LimitError(f"The subjects have more than {MAX_PAIRS:,} pairs of rows. Use corstr='exchangeable'.")
        if self.structure != "independence" and self.sizes.max() < 2:
            raise ModelError(
                f"No subject has two rows, so corstr={self.structure!r} has nothing to estimate. Check id=."
            )

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def wave_count(self) -> int:
        return int(self.waves.max()) + 1

    def by_subject(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def pair_sums(self, values: Floats) -> Floats:
        """Sum the products of a subject's rows: in all, by lag, or by pair of waves, as the structure needs."""
        if self.structure == "exchangeable":
            return np.array([(self.by_subject(values) ** 2).sum() - values @ values]) / 2
        count = self.wave_count
        sums = np.zeros(count if self.structure == "ar1" else count * count)
        _add_pair_products(values, self.waves, self.starts, -1 if self.structure == "ar1" else count, sums)
        return sums[1:] if self.structure == "ar1" else sums.reshape(count, count)[np.triu_indices(count, 1)]

    def least_squares(self, products: Floats, weights: Floats) -> Floats:
        """Fit the parameters to the `pair_sums` of weighted residuals and of the weights. A pair never seen is NaN."""
        if self.structure != "ar1":
            return products / np.where(weights > 0, weights, np.nan)
        lags = np.flatnonzero(weights) + 1
        products, weights, grid = products[lags - 1], weights[lags - 1], np.linspace(-0.99, 0.99, 100)[::-1, None]
        best = float(grid[np.argmin((grid ** (2 * lags) @ weights - 2 * grid**lags @ products).round(9)), 0])
        alpha = 0.0 if lags[0] == 1 else best  # There can be two minima, and geepack descends from zero.
        limit, moved = 0.02, 0.0
        for _ in range(200):
            slopes, misfit = lags * alpha ** (lags - 1), products - weights * alpha**lags
            curvature = slopes**2 @ weights - (lags * (lags - 1) * alpha ** np.maximum(lags - 2, 0)) @ misfit
            step = float(slopes @ misfit / (curvature if curvature > 0 else 1e-9 * slopes**2 @ weights))
            if step * moved < 0:  # The last move crossed the minimum.
                limit = abs(moved) / 2
            alpha += (moved := min(max(step, -limit), limit))
            if not abs(moved) > 1e-14 or abs(alpha) >= 1:
                break
        return np.array([alpha])

    def matrix(self, alpha: Floats) -> Floats:
        """Return the correlation of all waves."""
        count = self.wave_count
        if self.structure == "unstructured":
            upper = np.zeros((count, count))
            upper[np.triu_indices(count, 1)] = alpha
            return upper + upper.T + np.eye(count)
        lags = np.abs(np.arange(count) - np.arange(count)[:, None])
        return np.append(alpha, 0.0)[0] ** (lags if self.structure == "ar1" else np.minimum(lags, 1))

    @cached_property
    def _lags(self) -> Ints:
        """From each row to the one before, or 0 for a subject's first."""
        lags = np.diff(self.waves, prepend=0)
        lags[self.starts[:-1]] = 0
        return lags

    @cached_property
    def _patterns(self) -> list[Ints]:
        """For each set of waves, the (waves, subjects) rows of those who have it."""
        present = np.zeros((len(self.sizes), self.wave_count), dtype=bool)
        present[np.arange(len(self.sizes)).repeat(self.sizes), self.waves] = True
        keys = np.packbits(present, axis=1)
        order = np.lexsort(keys.T)
        groups = np.split(order, np.flatnonzero((np.diff(keys[order], axis=0) != 0).any(axis=1)) + 1)
        return [self.starts[own] + np.arange(self.sizes[own[0]])[:, None] for own in groups]

    def whiten(self, alpha: Floats, values: Floats) -> Floats | None:
        """Return (columns, rows) values whose products are those under inv(R), or None if R is no correlation."""
        if self.structure == "independence":
            return values
        if self.structure == "unstructured":
            matrix, whitened = self.matrix(alpha), np.empty_like(values)
            for rows in self._patterns:
                lower, status = lapack.dpotrf(matrix[self.waves[rows[:, :1]], self.waves[rows[:, 0]]], lower=True)
                if status:
                    return None
                whitened[:, rows] = lapack.dtrtri(lower, lower=True)[0] @ values.take(rows, axis=1)
            return whitened
        if not -1 / (self.sizes.max() - 1 if self.structure == "exchangeable" else 1) < (rho := float(alpha[0])) < 1:
            return None
        if self.structure == "exchangeable":
            shares = (1 - np.sqrt((1 - rho) / (1 + (self.sizes - 1) * rho))) / self.sizes
            return (values - (self.by_subject(values) * shares).repeat(self.sizes, axis=1)) / (1 - rho) ** 0.5
        carried = np.append(0.0, rho ** np.arange(1, self.wave_count))
        whitened = values.copy()
        whitened[:, 1:] -= carried[self._lags[1:]] * values[:, :-1]
        whitened *= ((1 - carried**2) ** -0.5)[self._lags]
        return whitened
