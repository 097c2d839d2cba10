"""The outcome's distribution among those sampled: the population's, tilted by the chance ρ(y) of being sampled.

The population is Bernoulli, Poisson or normal, so its density is exp(yθ) times a function of y, with θ linear in η.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import gammaln

from pyport.errors import LimitError
from pyport.marginal.first_stage import FirstStage
from pyport.numerics.arrays import Floats

MAX_SUPPORT = 20_000
_CHUNK_CELLS = 100_000
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


@dataclass(frozen=True, slots=True, eq=False)
class Support:
    outcomes: Floats
    log_weights: Floats
    factors: Floats  # The first stage's functions of the outcome.
    jumps: tuple[float, ...] = ()  # Where those are not continuous.


def _require_size(count: float) -> int:
    if not count <= MAX_SUPPORT:
        raise LimitError(
            f"The outcome's range needs {count:,.0f} points, past the limit of {MAX_SUPPORT:,}. For large counts "
            "use family='gaussian'."
        )
    return math.ceil(count)


def count_support(first: FirstStage, largest_mean: float) -> Support:
    outcomes = np.arange(float(_require_size(largest_mean + 10 * math.sqrt(largest_mean) + 25)))
    return Support(outcomes, -gammaln(outcomes + 1), first.factors_at(outcomes))


def _jumps(first: FirstStage, grid: Floats, changes: Floats) -> list[float]:
    """Find by bisection where a function of the outcome, such as I(y > 2), jumps."""
    neighbours = np.pad(changes, ((1, 1), (0, 0)), "edge")
    smooth = 20 * np.minimum(neighbours[2:], neighbours[:-2]) + 1e-9 * changes.max(axis=0)
    suspects = np.flatnonzero((changes > smooth).any(axis=1))
    if not len(suspects):
        return []
    lower, upper = grid[suspects], grid[suspects + 1]
    for _ in range(45):
        left, middle, right = np.split(first.factors_at(np.concatenate([lower, (lower + upper) / 2, upper])), 3)
        before = np.abs(middle - left).sum(axis=1) > np.abs(right - middle).sum(axis=1)
        lower, upper = np.where(before, lower, (lower + upper) / 2), np.where(before, (lower + upper) / 2, upper)
    return list(upper.tolist())


def normal_support(first: FirstStage, lowest: float, highest: float, sigma: float) -> Support:
    """Gauss-Legendre panels, narrow enough for the density and for the first stage, and split at its jumps."""
    count = 4 * _require_size(8 * ((highest - lowest) / sigma + 20))
    grid = np.linspace(lowest - 10 * sigma, highest + 10 * sigma, count)
    changes = np.abs(np.diff(first.factors_at(grid), axis=0))
    steepness = np.median(changes @ (np.abs(first.gamma) * np.abs(first.row_factors).max(axis=0))) / (grid[1] - grid[0])
    width = sigma / min(max(1.0, steepness * sigma / 2), 8.0)
    jumps = _jumps(first, grid, changes)
    spans = [
        np.linspace(a, b, _require_size(8 * (b - a) / width) // 8 + 1, endpoint=False)
        for a, b in pairwise([grid[0], *jumps, grid[-1]])
    ]
    edges = np.append(np.concatenate(spans), grid[-1])
    halves = np.diff(edges)[:, None] / 2
    outcomes = (edges[:-1, None] + halves * (1 + _NODES)).ravel()
    log_weights = np.log(np.maximum(halves * _WEIGHTS, 1e-300)).ravel()
    return Support(outcomes, log_weights, first.factors_at(outcomes), tuple(jumps))


@dataclass(frozen=True, slots=True, eq=False)
class Tilted:
    first: FirstStage
    support: Support
    is_normal: bool

    def _chunks(self, predictor: Floats, variance: float) -> Iterator[tuple[slice, Floats, Floats, Floats, Floats]]:
        """Yield rows with their (rows, outcomes) deviations, population probabilities, ρ and its log's slopes."""
        support = self.support
        step = _CHUNK_CELLS // len(support.outcomes) + 1
        for rows in (np.s_[start : start + step] for start in range(0, len(predictor), step)):
            own = predictor[rows, None]
            deviations = support.outcomes - (own if self.is_normal else np.zeros_like(own))
            heights = support.log_weights + (deviations**2 / (-2 * variance) if self.is_normal else deviations * own)
            shares = np.exp(heights - heights.max(axis=1, keepdims=True))
            shares /= shares.sum(axis=1, keepdims=True)
            yield rows, deviations, shares, *self.first.chances_at(support.factors, rows)

    def mean_chances(self, predictor: Floats, variance: float) -> Floats:
        """Return each row's mean of ρ in the population."""
        chunks = self._chunks(predictor, variance)
        return np.concatenate([(shares * chances).sum(axis=1) for _, _, shares, chances, _ in chunks])

    def moments(self, predictor: Floats, variance: float, slopes: Floats | None = None) -> Floats:
        """Return by row the means of y and of its square, their (co)variances, and the probability at the far ends.

        A normal y is measured from η. `slopes`, (2, rows, coefficients), is filled with both means' slopes in γ.
        """
        moments = np.empty((6, len(predictor)))
        for rows, deviations, shares, chances, changes in self._chunks(predictor, variance):
            shares *= chances
            shares /= shares.sum(axis=1, keepdims=True)
            powers = np.array([deviations, deviations**2])
            moments[:2, rows] = np.einsum("ij,aij->ai", shares, powers)
            powers -= moments[:2, rows, None]
            weighted = shares * powers
            moments[2:5, rows] = [np.einsum("ij,ij->i", weighted[a], powers[b]) for a, b in ((0, 0), (0, 1), (1, 1))]
            moments[5, rows] = shares[:, -1] + shares[:, 0] if self.is_normal else shares[:, -1]
            if slopes is not None:
                slopes[:, rows] = (weighted * changes) @ self.support.factors * self.first.row_factors[rows]
        return moments
