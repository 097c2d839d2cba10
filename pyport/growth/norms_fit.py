"""The result of `growth_norms`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyport.fit.fit import Fit
from pyport.growth.degrees import degree_tests
from pyport.growth.norms_solution import NormsSolution
from pyport.growth.screening import Score
from pyport.growth.velocities import child_table, velocity_table
from pyport.inference.centiles import CENTILES, Covariates
from pyport.inference.coefficients import likelihood_lines, summary_table
from pyport.results import text
from pyport.results.table import Table
from pyport.results.wald import coefficient_table


def _score_lines(solution: NormsSolution, score: Score) -> list[str]:
    rows = [own for own in solution.score_parameters() if own.group == score.name]
    lines = [f"{score.name}, {score.family.name}:"]
    if score.spread_names:
        spread = rows.pop()
        lines.append(f"{spread.term}: {spread.estimate:.4g} (standard error {spread.std_error:.4g})")
    table = coefficient_table([own.term for own in rows], *np.array([own[3:] for own in rows]).T)
    return lines + text.coefficient_lines(table, legend=score is solution.found.scores[-1])


class GrowthNormsFit(Fit[NormsSolution]):
    """The result of `growth_norms`. Its coefficients, variances, fitted values and velocities are on the Box-Cox scale.

    Each score has an equation of its own name, as in `fixef("score")`.
    """

    @property
    def boxcox(self) -> float | None:
        """The power λ, if the measurements are transformed."""
        return self._solution.found.power

    def aic(self) -> float:
        """Return Akaike's criterion, or NaN for a weighted fit."""
        return math.nan if self._solution.sample.weights else super().aic()

    def bic(self) -> float:
        """Return Schwarz's criterion, which counts the children in the likelihood; or NaN for a weighted fit."""
        return math.nan if self._solution.sample.weights else super().bic()

    def children(self, age: float = 0.0, *, at: Covariates = None) -> Table:
        """Return each child's expected level, as a deviation from the mean, and velocity.

        Args:
            age: At which to take them.
            at: As in `centiles`.
        """
        return child_table(self._solution, age, at)

    def velocity_norms(
        self, ages: Any, cent: Sequence[float] = CENTILES, *, interval: float | None = None, at: Covariates = None
    ) -> Table:
        """Return centiles of true velocity. Near a measurement y, multiply by y ** (1 - λ) for raw units.

        Args:
            ages: As in `centiles`, like `cent` and `at`.
            interval: Give instead the change between two measurements this far apart, the first at each age.
        """
        return velocity_table(self._solution, ages, cent, interval, at)

    def degree_tests(self, highest: int = 4) -> Table:
        """Test each degree of a polynomial mean in age, up to `highest`, against the one below.

        The test is by likelihood ratio, or for a weighted fit by Wald's statistic. λ is held fixed.
        """
        return degree_tests(self, highest)

    def summary(self) -> text.Summary:
        """Return the variances, each score's equation and the mean curve, whose table is in `coefficients`."""
        solution, table = self._solution, summary_table(self._solution)
        sample, scores = solution.sample, solution.found.scores
        kind = "weighted" if sample.weights else "with auxiliary variables" if scores else "plain"
        counts = f"Children: {sample.everyone.count}, sampled: {sample.sampled.sum()}, measurements: {solution.nobs}"
        sections = [
            [f"Growth norms, {kind}", *solution.call_lines(), counts],
            [] if sample.weights else likelihood_lines(solution),
            solution.variances.lines(),
            ["Mean curve:", *text.coefficient_lines(table, legend=not scores)],
            *(_score_lines(solution, score) for score in scores),
            solution.notes(),
        ]
        return text.Summary.of(sections, table)
