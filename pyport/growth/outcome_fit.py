"""The result of `growth_outcome`."""

from typing import Any

import numpy as np
import pandas as pd

from pyport.fit.fit import Fit
from pyport.growth.outcome_solution import OutcomeSolution
from pyport.inference.coefficients import likelihood_lines, summary_table
from pyport.inference.random_effects import Modes
from pyport.inference.simulation import room_to_simulate
from pyport.results import text
from pyport.results.parts import require
from pyport.results.table import Table
from pyport.results.wald import coefficient_table

_TITLES = {
    "simple": "first measurement and change to the last",
    "ols": "each subject's own regression",
    "mlm": "multilevel model",
    "mlm_inflated": "multilevel model, re-inflated",
    "bivariate": "bivariate model, re-inflated",
    "sem": "structural equation model",
}


class GrowthOutcomeFit(Fit[OutcomeSolution]):
    """The result of `growth_outcome`. `fixef`, `fitted`, `anova` and `refit` are about the growth formula."""

    def effects(self, level: float = 0.95) -> Table:
        """Return the effects of growth on the outcome, with their tests, and Wald intervals of coverage `level`."""
        return self._solution.effects(level)

    def ranef(self, condvar: bool = False) -> Modes:
        """Return each subject's level and slope as the method estimates them, as deviations from the mean.

        Args:
            condvar: The methods give no conditional covariances, so True is refused.
        """
        solution, subjects = self._solution, self._solution.cohort.subjects
        if condvar:
            require(solution.random_effects, "condvar=True")
        values = solution.growth.summaries.T[subjects.order]
        names = list(solution.cohort.trajectory.coding.names)
        return Modes({subjects.name: pd.DataFrame(values, index=subjects.levels, columns=names)})

    def simulate(self, nsim: int = 1, seed: Any = None, *, re_form: Any = "NA", use_u: bool = False) -> pd.DataFrame:
        """Return new measurements and outcomes for the fitted rows, from the joint model. Columns are (draw, response).

        Args:
            nsim: The number of draws.
            seed: A number or a numpy Generator.
            re_form: Every subject is drawn anew, so only the default is allowed, as for `use_u`.
        """
        solution, cohort = self._solution, self._solution.cohort
        if use_u or not (isinstance(re_form, str) and re_form == "NA"):
            require(solution.random_effects, "use_u=" if use_u else "re_form=")
        with room_to_simulate(nsim, 2 * solution.nobs):
            draws = solution.simulation.draw(nsim, np.random.default_rng(seed))
            outcomes = np.full((nsim, cohort.subjects.count), np.nan)
            outcomes[:, cohort.assessed] = draws[:, solution.nobs :]
            both = np.stack([draws[:, : solution.nobs], outcomes[:, cohort.measured]], axis=1).reshape(2 * nsim, -1)
            columns = pd.MultiIndex.from_product([[f"sim_{i + 1}" for i in range(nsim)], solution.responses])
            return solution.design.by_row(both.T, columns=columns)

    def summary(self) -> text.Summary:
        """Return the growth model and the outcome's equation, whose table is in `coefficients`."""
        solution = self._solution
        cohort, equation = solution.cohort, solution.equation
        call = [
            f"Growth and a later outcome: {_TITLES[solution.method]}",
            *solution.call_lines(),
            f"Outcome: {cohort.outcome.specification.formula.text}",
            f"Measurements: {solution.nobs}, subjects: {cohort.subjects.count}, outcomes used: {equation.subjects}",
        ]
        sections = [call, likelihood_lines(solution)] if solution.is_joint else [call]
        title = "Growth, by pooled least squares with errors clustered by subject:"
        if solution.growth.covariance is not None:
            title = "Growth:"
            sections.append(solution.growth_variances.lines())
        if len(solution.fixed):
            sections.append([title, *text.coefficient_lines(summary_table(solution), legend=False)])
        terms = [own.term for own in solution.interval_parameters()]
        table = coefficient_table(terms, equation.estimates, equation.errors, equation.df)
        spread = f"Residual standard deviation: {text.format_number(equation.sigma)}"
        sections.append([f"Effects on {cohort.outcome_name}:", *text.coefficient_lines(table), spread])
        age = cohort.trajectory.coding.names[1]
        reading = f"The level is that at {age} = 0. level_total is its effect when growth is not held fixed."
        return text.Summary.of([*sections, [reading, *solution.notes()]], table)
