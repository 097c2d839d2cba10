"""The results of `geeglm` and `sor`."""

import numpy as np
import pandas as pd

from pyport.errors import require_choice
from pyport.fit.fit import Fit
from pyport.inference.coefficients import summary_table, tested
from pyport.marginal.gee_solution import ERRORS, GeeSolution
from pyport.marginal.sampling_checks import AUX, Sampling
from pyport.marginal.sor_solution import METHODS, SorSolution
from pyport.numerics.arrays import Floats
from pyport.results import text
from pyport.results.table import Table


def _heading(title: str, solution: GeeSolution | SorSolution) -> list[str]:
    family = solution.distribution[0]
    return [title, f" Family: {family.name}  ( {family.link} )", *solution.call_lines()]


class GeeFit(Fit[GeeSolution]):
    """The result of `geeglm`."""

    def summary(self) -> text.Summary:
        solution = self._solution
        table = summary_table(solution).set_axis(["Estimate", "Std.err", "Wald", "Pr(>|W|)"], axis=1)
        table["Wald"] **= 2
        heading = [*_heading("Generalized estimating equations", solution), f" Errors: {solution.errors}"]
        coefficients = ["Coefficients:", *text.coefficient_lines(table)] if len(table) else ["No Coefficients"]
        spread = [f"Estimated scale: {text.format_number(self.dispersion)}", *solution.working.lines()]
        return text.Summary.of([heading, coefficients, spread, self.notes()], table)

    @property
    def dispersion(self) -> float:
        """The scale, which is estimated for every family."""
        return self._solution.dispersion

    @property
    def alpha(self) -> Floats:
        """The working correlation's parameters."""
        return self._solution.working.alpha.copy()

    def working_correlation(self) -> pd.DataFrame:
        """Return the working correlation of the waves, numbered from 1."""
        return self._solution.working.matrix()

    def vcov(self, equation: str | None = None, *, errors: str | None = None) -> pd.DataFrame:
        """Return the covariance of the coefficients.

        Args:
            equation: There is only one, so the first argument may name the errors instead, as in `vcov("naive")`.
            errors: `"robust"` or `"naive"`. By default the fit's own.
        """
        if errors is None and equation != self._solution.estimates.main:
            equation, errors = None, equation
        errors = errors or self._solution.errors
        require_choice("errors", errors, ERRORS)
        return self._solution.coefficients(equation).labelled(self._solution.covariances[errors])

    def qic(self) -> pd.Series:
        """Return Pan's (2001) criterion and its relatives, as geepack's `QIC` names them."""
        return pd.Series(self._solution.qic())


class SorFit(Fit[SorSolution]):
    """The result of `sor`. `predict` is for the population, and `fitted` for the rows as they were sampled."""

    def summary(self) -> text.Summary:
        solution, table = self._solution, summary_table(self._solution)
        ratios = Sampling.of(solution.design, solution.working.panel.subjects).ratios
        heading = [
            *_heading(METHODS[solution.settings.method], solution),
            f"    Aux: {solution.design.equations[AUX].specification.formula.text}",
            f"  Ratio: {' to '.join(dict.fromkeys(f'{ratio:.4g}' for ratio in (ratios.min(), ratios.max())))}",
        ]
        first, title = [], "Coefficients, with robust errors:"
        if solution.first:
            lines = text.coefficient_lines(self.first_stage().set_axis(table.columns, axis=1), legend=False)
            first, title = ["First stage:", *lines], "Coefficients, with robust errors that allow for the first stage:"
        spread = solution.working.lines()
        if solution.settings.family.is_normal:
            spread.insert(0, f"Residual standard deviation: {text.format_number(self.sigma())}")
        return text.Summary.of([heading, first, [title, *text.coefficient_lines(table)], spread, self.notes()], table)

    @property
    def alpha(self) -> Floats:
        """The working correlation's parameters."""
        return self._solution.working.alpha.copy()

    def working_correlation(self) -> pd.DataFrame:
        """Return the working correlation of a subject's rows, numbered from 1."""
        return self._solution.working.matrix()

    def first_stage(self) -> Table:
        """Return the coefficients of the auxiliary variable's logistic model in the population, with robust tests."""
        formula = self._solution.require_first().design.specification.formula.text
        table = tested(self._solution.first_parameters()).set_index("term").rename_axis(None)
        heading = [f"First stage, {formula}: z tests with robust errors"]
        return Table(table[["estimate", "std_error", "statistic", "p_value"]], heading=heading)

    def joint_vcov(self) -> pd.DataFrame:
        """Return the covariance of both stages: the first's coefficients, the second's, and any stacked variance."""
        return self._solution.joint_covariance()

    def offsets(self) -> pd.Series:
        """Return what sampling adds to each row's log odds."""
        return self._solution.design.by_row(self._solution.offsets())

    def weights(self) -> pd.Series:
        """Return each row's weight, which is 1 under SOR."""
        solution, weights = self._solution, self._solution.second.weights
        return solution.design.by_row(
            np.ones(self.nobs()) if weights is None else solution.working.panel.unsort(weights)
        )
