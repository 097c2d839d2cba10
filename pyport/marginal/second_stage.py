"""The second stage of SOR, and the weighted estimators beside it. Arrays over rows are in the panel's order."""

import math
from dataclasses import dataclass

import numpy as np

from pyport.errors import ModelError
from pyport.formula.design import Design
from pyport.marginal.first_stage import FirstStage
from pyport.marginal.tilted import Support, Tilted, count_support, normal_support
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.gee import GeeSolution, by_family, solve_gee
from pyport.numerics.irls import GlmSolution, irls
from pyport.numerics.rank import Basis
from pyport.numerics.row_likelihood import MEAN, SCORE
from pyport.numerics.triangular import invert
from pyport.numerics.working_correlation import WorkingCorrelation
from pyport.results.generalised import separated_columns, separation_message

_NEGLIGIBLE = 1e-13


@dataclass(frozen=True, slots=True, eq=False)
class SecondStage:
    kept: list[int]
    beta: Floats
    influence: Floats  # (coefficients and any variance, subjects)
    solution: GeeSolution
    means: Floats  # Among those sampled.
    variances: Floats
    variance: float | None = None  # Of a normal outcome in the population.
    tilted: Tilted | None = None
    weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class Equations:
    design: Design
    family: GlmFamily
    basis: Basis
    outcomes: Floats
    offset: Floats
    correlation: WorkingCorrelation

    def _independent(self, weights: Floats, offset: Floats) -> GlmSolution:
        found = irls(self.family, self.basis, Response(self.outcomes, weights), offset)
        if separated := separated_columns(self.design, found):
            formula = self.design.specification.formula.text
            raise ModelError(f"In the second stage, {formula}: {separation_message(self.design, separated)}")
        return found

    def _alpha(self, residuals: Floats) -> Floats:
        """The authors' moment estimators: unit scale, and one degree of freedom lost for each coefficient."""
        products, pairs = (self.correlation.pair_sums(values)[:1] for values in (residuals, np.ones(len(residuals))))
        if pairs[0] <= len(self.basis.kept):
            raise ModelError(f"There are only {pairs[0]:.0f} pairs of rows within subjects. Use corstr='independence'.")
        return products / (pairs - len(self.basis.kept))

    def weighted(self, weights: Floats, first: FirstStage | None = None, slopes: Floats | None = None) -> SecondStage:
        """`slopes` are those of the log weights in the first stage's coefficients, where they depend on it."""
        scaled = weights / weights.mean()
        start = self._independent(scaled, self.offset)
        basis, response = start.basis, Response(self.outcomes, scaled)
        spread = start.loss / len(weights) if self.family.is_normal else 1.0
        linearise = by_family(self.family, response, self.offset)
        found = solve_gee(
            basis.columns, start.coefficients, linearise, self.correlation, lambda own: self._alpha(own) / spread
        )
        terms = self.family.terms(found.coefficients @ basis.columns + self.offset, response)
        scores = found.scores
        if first and slopes is not None:
            scores = scores + (basis.columns * terms[SCORE]) @ slopes @ first.influence
        beta, influence = basis.inverse @ found.coefficients, basis.inverse @ found.bread @ scores
        variances = spread * self.family.variance(terms[MEAN])
        return SecondStage(basis.kept, beta, influence, found, terms[MEAN], variances, weights=weights)

    def _support(self, first: FirstStage, predictor: Floats, variance: float, margin: float) -> Support:
        if not self.family.is_normal:
            return count_support(first, margin * math.exp(min(predictor.max(), 100)))
        sigma = math.sqrt(variance)
        return normal_support(first, predictor.min() - margin * sigma, predictor.max() + margin * sigma, sigma)

    def offsetted(self, first: FirstStage, binary: Support | None, sigma_known: bool) -> SecondStage:
        """`binary` is the support of a binary outcome, whose tilt is just an offset."""
        offset = self.offset + (np.diff(np.log(first.chances_at(binary.factors)[0]))[:, 0] if binary else 0.0)
        ones = np.ones(len(offset))
        start = self._independent(ones, offset)
        basis, is_normal = start.basis, self.family.is_normal
        variance = start.loss / len(offset) if is_normal else 1.0
        if not variance > 1e-26 * np.mean(self.outcomes**2):
            raise ModelError("The outcome is constant, or the covariates fit it exactly: nothing is left to model.")
        for margin in (1.5, 6.0, 24.0):
            tilted = Tilted(first, binary or self._support(first, start.predictor, variance, margin), is_normal)
            model = _TiltedModel(self, tilted, variance)
            linearise = by_family(self.family, Response(self.outcomes, ones), offset) if binary else model
            found = solve_gee(basis.columns, start.coefficients, linearise, self.correlation, self._alpha)
            predictor = found.coefficients @ basis.columns + self.offset
            slopes = np.empty((2, len(offset), len(first.kept)))
            moments = tilted.moments(predictor, model.variance, slopes)
            if binary or moments[5].max() < _NEGLIGIBLE:
                break
        else:
            raise ModelError("The sampled distribution keeps reaching past its range. Check ratio= and aux=.")
        influence = model.influence(basis, found, predictor, moments, slopes, sigma_known)
        influence[: len(basis.kept)] = basis.inverse @ influence[: len(basis.kept)]
        beta = basis.inverse @ found.coefficients
        if is_normal:
            return SecondStage(
                basis.kept, beta, influence, found, moments[0] + predictor, moments[2], model.variance, tilted
            )
        return SecondStage(basis.kept, beta, influence, found, moments[0], moments[2], tilted=tilted)


class _TiltedModel:
    """Linearises the tilted mean. For a normal outcome it first solves for the variance at that predictor."""

    def __init__(self, equations: Equations, tilted: Tilted, variance: float) -> None:
        self.equations, self.tilted, self.variance = equations, tilted, variance

    def __call__(self, predictor: Floats) -> tuple[Floats, Floats]:
        predictor = predictor + self.equations.offset
        deviations = self.equations.outcomes - predictor if self.tilted.is_normal else self.equations.outcomes
        for _ in range(50):
            moments = self.tilted.moments(predictor, self.variance)
            if not self.tilted.is_normal:
                break
            step = 2 * self.variance * (deviations @ deviations - moments[1].sum()) / moments[4].sum()
            if not abs(step) > 1e-11:
                break
            self.variance *= math.exp(min(max(step, -1.0), 1.0))
        spread = np.sqrt(np.maximum(moments[2], 1e-300))
        return spread / self.variance, (deviations - moments[0]) / spread

    def influence(
        self, basis: Basis, found: GeeSolution, predictor: Floats, moments: Floats, slopes: Floats, sigma_known: bool
    ) -> Floats:
        """Each subject's effect on the estimates, its effect through the first stage included. α is held fixed."""
        correlation, variance = self.equations.correlation, self.variance
        spread = np.sqrt(np.maximum(moments[2], 1e-300))
        whitened = correlation.whiten(found.alpha, np.vstack([slopes[0].T, moments[3] / (2 * variance**2)]) / spread)
        through = found.slopes @ whitened.T
        scores = found.scores - through[:, :-1] @ self.tilted.first.influence
        if not self.tilted.is_normal or sigma_known:
            return found.bread @ scores
        own = correlation.by_subject((self.equations.outcomes - predictor) ** 2 - moments[1])
        own = own - slopes[1].sum(axis=0) @ self.tilted.first.influence
        by_beta = basis.columns @ (moments[3] / variance + 2 * spread * found.residuals)
        last = np.append(by_beta, moments[4].sum() / (2 * variance**2)) / variance**2
        jacobian = np.vstack([np.column_stack([invert(found.bread), through[:, -1]]), last])
        return invert(jacobian) @ np.vstack([scores, own / variance**2])
