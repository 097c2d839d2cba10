"""A Gibbs sampler for the twin model with incomplete covariates of any kind.

A continuous covariate is its own normal latent. A categorical one has a latent for each level but the first, and takes
the level of the largest, or the first if all are negative. A pair's latents are held as their means and half their
differences, which are independent. Missing phenotypes are integrated out rather than drawn.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import log_ndtr, ndtr, ndtri

from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.triangular import identity, invert, upper_triangle
from pyport.twin.structure import RESEMBLANCE

_PROPOSALS, _PROPOSAL_DF = 24, 8


@dataclass(frozen=True, slots=True)
class Prior:
    """On standardised data. Covariances of latents are inverse Wishart about the identity."""

    coefficient_variance: float = 100.0
    largest_component: float = 5.0  # Components are uniform from zero.
    latent_mean_variance: float = 10.0
    extra_df: int = 1


class Latents(NamedTuple):
    """One covariate."""

    columns: slice  # Of the modelled columns, and of the latents.
    levels: Floats | None  # (levels, columns), standardised.
    shared: tuple[bool, bool]


def _normal(precision: Floats, linear: Floats, rng: np.random.Generator) -> Floats:
    upper = lapack.dpotrf(precision)[0]
    return lapack.dtrtrs(upper, lapack.dtrtrs(upper, linear, trans=1)[0] + rng.standard_normal(len(linear)))[0]


def _wishart(deviations: Floats, extra_df: int, rng: np.random.Generator) -> Floats:
    """Draw the precision of (size, count) deviations from its posterior, by Bartlett's decomposition."""
    size, count = deviations.shape
    if not size:
        return np.empty((0, 0))
    factor = upper_triangle(rng.standard_normal((size, size))).T
    factor.flat[:: size + 1] = np.sqrt(rng.chisquare(count + size + extra_df - np.arange(size)))
    root = lapack.dtrtrs(lapack.dpotrf(identity(size) + deviations @ deviations.T)[0], factor)[0]
    return root @ root.T


class _Block:
    """The pairs that share one distribution of latents. Arrays are (twin, column, pair)."""

    def __init__(self, chain: "Chain", pairs: slice, covariates: list[Latents], zygosity: int) -> None:
        self.chain, self.pairs, self.covariates, self.zygosity = chain, pairs, covariates, zygosity
        width = chain.width
        self.columns, conditioned = chain.columns[:, width:, pairs], chain.columns[:, :width, pairs]
        self.own = np.array(
            [i for own in covariates for i in range(own.columns.start, own.columns.stop) if not own.shared[zygosity]],
            dtype=np.int64,
        )
        self.given = (conditioned[0] + conditioned[1]) / 2, (conditioned[0] - conditioned[1]) / 2
        self.products = [part @ part.T for part in self.given]
        for covariate in covariates:
            if covariate.shared[zygosity]:
                self.columns[:, covariate.columns] = np.fmax(*self.columns[:, covariate.columns])
        self.missing = [
            [np.flatnonzero(np.isnan(self.columns[twin, own.columns.start])) for twin in (0, 1)] for own in covariates
        ]
        np.nan_to_num(self.columns, copy=False)
        self.latents, self.categories = self.columns.copy(), {}
        for number, (place, levels, _) in enumerate(covariates):
            if levels is not None:
                self.categories[number] = chosen = (
                    np.abs(self.columns[:, None, place] - levels[:, :, None]).sum(axis=2).argmin(axis=1)
                )
                self.columns[:, place] = levels[chosen].transpose(0, 2, 1)
                self.latents[:, place] = np.where(chosen[:, None] == np.arange(1, len(levels))[:, None], 0.5, -0.5)
        self.coefficients = np.zeros((self.latents.shape[1], width))

    def _draw_distribution(self, rng: np.random.Generator) -> None:
        prior, own, (size, width) = self.chain.prior, self.own, self.coefficients.shape
        parts = (self.latents[0] + self.latents[1]) / 2, (self.latents[0] - self.latents[1]) / 2
        means, differences = (part - self.coefficients @ given for part, given in zip(parts, self.given, strict=True))
        self.precisions = _wishart(means, prior.extra_df, rng), np.zeros((size, size))
        self.precisions[1][own[:, None], own] = _wishart(differences[own], prior.extra_df, rng)
        precision, linear = identity(size * width) / prior.latent_mean_variance, np.zeros((size, width))
        for weights, products, part, given in zip(self.precisions, self.products, parts, self.given, strict=True):
            precision = precision + (weights[:, None, :, None] * products[:, None]).reshape(precision.shape)
            linear += weights @ (part @ given.T)
        self.coefficients = _normal(precision, linear.ravel(), rng).reshape(size, width)
        self.deviations = [part - self.coefficients @ given for part, given in zip(parts, self.given, strict=True)]

    def _law(self, latent: int, twin: int | None, rows: Ints | slice) -> tuple[Floats, float]:
        """The mean and precision of one twin's latent, or of a shared one, given all the pair's others."""
        (between, within), (means, differences) = self.precisions, self.deviations
        pull, precision = between[latent] @ means[:, rows], between[latent, latent]
        if twin is not None:
            pull, precision = (
                (pull + (1 - 2 * twin) * within[latent] @ differences[:, rows]) / 2,
                (precision + within[latent, latent]) / 4,
            )
        return self.latents[twin or 0, latent, rows] - pull / precision, precision

    def _move(self, latent: int, twin: int | None, rows: Ints | slice, values: Floats) -> None:
        change = values - self.latents[twin or 0, latent, rows]
        self.latents[np.s_[:] if twin is None else twin, latent, rows] = values
        self.deviations[0][latent, rows] += change if twin is None else change / 2
        if twin is not None:
            self.deviations[1][latent, rows] += (0.5 - twin) * change

    def _draw_continuous(self, latent: int, twin: int | None, rows: Ints, rng: np.random.Generator) -> None:
        chain, (mean, precision) = self.chain, self._law(latent, twin, rows)
        slope, current = chain.coefficients[chain.width + latent], self.latents[twin or 0, latent, rows]
        pull, stiffness = chain.evidence(twin, pairs := self.pairs.start + rows)
        total = precision + slope**2 * stiffness
        values = (
            current
            + (precision * (mean - current) + slope * pull) / total
            + rng.standard_normal(len(rows)) / np.sqrt(total)
        )
        chain.shift(twin, pairs, slope * (values - current))
        self._move(latent, twin, rows, values)
        self.columns[:, latent, rows] = self.latents[:, latent, rows]

    def _draw_categorical(self, number: int, level: int, twin: int | None, rng: np.random.Generator) -> None:
        chain, (place, levels, _), rows = self.chain, self.covariates[number], self.missing[number][twin or 0]
        assert levels is not None
        latent, categories = place.start + level - 1, self.categories[number][twin or 0]
        rivals = np.vstack([np.zeros(len(categories)), self.latents[twin or 0, place]])
        rivals[level] = -np.inf
        bar, (mean, precision) = rivals.max(axis=0), self._law(latent, twin, np.s_[:])
        margin = (mean - bar) * math.sqrt(precision)
        if len(rows):
            effects, other = levels @ chain.coefficients[chain.width :][place], rivals[:, rows].argmax(axis=0)
            pull, stiffness = chain.evidence(twin, pairs := self.pairs.start + rows)
            to_own, to_other = effects[level] - effects[categories[rows]], effects[other] - effects[categories[rows]]
            odds = (
                log_ndtr(margin[rows])
                - log_ndtr(-margin[rows])
                + (to_own - to_other) * (pull - 0.5 * stiffness * (to_own + to_other))
            )
            taken = rng.logistic(size=len(rows)) < odds
            categories[rows] = np.where(taken, level, other)
            chain.shift(twin, pairs, np.where(taken, to_own, to_other))
            for own in (0, 1) if twin is None else (twin,):
                self.columns[own][place, rows] = levels[categories[rows]].T
        side = np.where(categories == level, 1.0, -1.0)
        room = np.maximum(side * margin, -30.0)  # Beyond that the tail's probability underflows.
        excess = room - ndtri(ndtr(room) * (1 - rng.random(len(side))) * (1 - 1e-16))
        self._move(latent, twin, np.s_[:], bar + side * excess / math.sqrt(precision))

    def sweep(self, rng: np.random.Generator) -> None:
        self._draw_distribution(rng)
        for number, (place, levels, shared) in enumerate(self.covariates):
            for twin in (None,) if shared[self.zygosity] else (0, 1):
                if levels is None:
                    self._draw_continuous(place.start, twin, self.missing[number][twin or 0], rng)
                for level in range(1, 0 if levels is None else len(levels)):
                    self._draw_categorical(number, level, twin, rng)

    def correlations(self) -> Floats:
        """Between co-twins, for each latent. Nothing else about a categorical one's is identified."""
        between, within = invert(self.precisions[0]).diagonal(), np.zeros(len(self.coefficients))
        within[self.own] = invert(self.precisions[1][self.own[:, None], self.own]).diagonal()
        return (between - within) / (between + within)


class Chain:
    """Takes (pairs, 2, ...) arrays in which the first `monozygotic` pairs are MZ."""

    def __init__(
        self,
        phenotype: Floats,
        conditioned: Floats,
        modelled: Floats,
        monozygotic: int,
        covariates: list[Latents],
        model: str,
        pooled: bool,
        prior: Prior,
    ) -> None:
        self.prior, self.width, count = prior, conditioned.shape[2], len(phenotype)
        self.columns = np.ascontiguousarray(np.concatenate([conditioned, modelled], axis=2).transpose(1, 2, 0))
        self.known, self.phenotype = ~np.isnan(phenotype.T), np.nan_to_num(phenotype.T)
        self.zygosity, both = (np.arange(count) >= monozygotic).astype(np.int64), self.known.all(axis=0)
        # The five independent groups: sums and differences of MZ pairs, those of DZ pairs, and single twins.
        self.groups = np.where(both, 2 * self.zygosity + [[0], [1]], [[4], [5]]).ravel()
        self.rotation = np.where(
            both, np.array([[1, 1], [1, -1]])[..., None] / math.sqrt(2), np.array([[1], [0]])[..., None] * self.known
        )
        self.groups[:count][~self.known.any(axis=0)] = 5
        self.sizes = np.bincount(self.groups, minlength=6)[:5]
        self.resemblance = np.array([RESEMBLANCE[letter] for letter in model]).T
        self.loadings = np.vstack(
            [1 + np.repeat(self.resemblance, 2, axis=0) * [[1], [-1], [1], [-1]], np.ones(len(model))]
        )
        spans = [(np.s_[0:count], 0)] if pooled else [(np.s_[0:monozygotic], 0), (np.s_[monozygotic:count], 1)]
        self.components: Floats = np.ones(len(model))
        self.blocks = [
            _Block(self, pairs, covariates, zygosity)
            for pairs, zygosity in spans
            if covariates and pairs.stop > pairs.start
        ]

    def evidence(self, twin: int | None, pairs: Ints) -> tuple[Floats, Floats]:
        """The slope and curvature of the phenotypes' log density in a shift of one twin's mean, or of both."""
        weights = self.weights[:, :, pairs].sum(axis=0) if twin is None else self.weights[twin][:, pairs]
        return (weights * self.residuals[:, pairs]).sum(axis=0), weights.sum(axis=0) if twin is None else weights[twin]

    def shift(self, twin: int | None, pairs: Ints, change: Floats) -> None:
        self.residuals[np.s_[:] if twin is None else twin, pairs] -= change

    def _heights(self, components: Floats, squares: Floats) -> Floats:
        """The log posterior of (components, count) values."""
        inside = ((components > 0) & (components < self.prior.largest_component)).all(axis=0)
        variances = self.loadings.dot(np.where(inside, components, 1.0))
        return np.where(inside, -0.5 * (self.sizes.dot(np.log(variances)) + squares.dot(1 / variances)), -np.inf)

    def _draw_components(self, squares: Any, rng: np.random.Generator) -> None:
        """Metropolis-Hastings steps from a t distribution about the estimates that these residuals imply.

        Those draws are nearly independent. A random-walk step comes first, for when the estimates are out of bounds.
        """
        observed, size, flatness = (
            (squares + 1) / (self.sizes + 1),
            len(self.components),
            12 / self.prior.largest_component**2,
        )
        weighted = self.loadings.T * (self.sizes / (2 * observed**2))
        upper = lapack.dpotrf(weighted @ self.loadings + flatness * identity(size))[0]
        centre = np.maximum(lapack.dpotrs(upper, weighted @ observed)[0], 0.0)[:, None]
        noise = rng.standard_normal((size, _PROPOSALS + 2))
        noise[:, 2:] /= np.sqrt(rng.chisquare(_PROPOSAL_DF, _PROPOSALS) / _PROPOSAL_DF)
        points = lapack.dtrtrs(upper, noise)[0] + centre
        points[:, 1] += self.components - centre[:, 0]
        points[:, 0] = self.components
        heights, slack = self._heights(points, squares), rng.standard_exponential(_PROPOSALS + 2).tolist()
        distances = ((upper @ (points - centre)) ** 2).sum(axis=0)
        ratios = (heights + (_PROPOSAL_DF + size) / 2 * np.log1p(distances / _PROPOSAL_DF)).tolist()
        current = int(heights[1] > heights[0] - slack[1])
        for proposed in range(2, len(ratios)):
            current = proposed if ratios[proposed] > ratios[current] - slack[proposed] else current
        self.components = points[:, current]

    def _sweep(self, rng: np.random.Generator) -> None:
        rotated = (
            (self.rotation[:, 0, None] * self.columns[0] + self.rotation[:, 1, None] * self.columns[1])
            .transpose(1, 0, 2)
            .reshape(self.columns.shape[1], -1)
        )
        weighted = rotated * np.append(1 / (self.loadings @ self.components), 0.0)[self.groups]
        self.coefficients = _normal(
            weighted @ rotated.T + identity(len(rotated)) / self.prior.coefficient_variance,
            weighted @ self.response,
            rng,
        )
        self._draw_components(np.bincount(self.groups, (self.response - self.coefficients @ rotated) ** 2, 6)[:5], rng)
        if self.blocks:
            precisions = np.append(1 / (self.loadings @ self.components), 0.0)[self.groups].reshape(2, 1, 1, -1)
            self.weights = (self.outer * precisions).sum(axis=0)
            self.residuals = self.phenotype - self.coefficients @ self.columns
            for block in self.blocks:
                block.sweep(rng)

    def run(self, warmup: int, draws: int, rng: np.random.Generator) -> Floats:
        """Return a row per draw: the coefficients, the components, and each block's correlations."""
        self.response, self.outer = (
            (self.rotation * self.phenotype).sum(axis=1).ravel(),
            self.rotation[:, :, None] * self.rotation[:, None],
        )
        self.components, rows = (
            rng.uniform(0.05, 1.0, self.loadings.shape[1]) * min(self.prior.largest_component, 1.0),
            [],
        )
        for sweep in range(warmup + draws):
            self._sweep(rng)
            if sweep >= warmup:
                rows.append(
                    np.concatenate(
                        [self.coefficients, self.components, *(block.correlations() for block in self.blocks)]
                    )
                )
        return np.array(rows)
