"""Twin variance components by maximum likelihood."""

from typing import Annotated, Any

import pandas as pd

from pyport.errors import DataError
from pyport.fit.fit import Fit
from pyport.fit.model import model
from pyport.fit.options import About, Contrasts, NaAction, Subset
from pyport.formula.specification import specify
from pyport.inference.coefficients import criteria, summary_table
from pyport.results import text
from pyport.results.table import Table
from pyport.twin import comparisons
from pyport.twin.ace_solution import AceSolution
from pyport.twin.audit import ACE_ASKERS, declare_ace
from pyport.twin.description import pair_lines
from pyport.twin.options import Codes, ModelName, Pair, Pooled, Zygosity
from pyport.twin.pairs import Reading, Twins
from pyport.twin.reading import MISSING, read_twins
from pyport.twin.zygosity import read_codes


class AceFit(Fit[AceSolution]):
    """The result of `ace`. For a binary or ordinal phenotype, coefficients and fitted values are of its liability."""

    def summary(self) -> text.Summary:
        """Return the pairs used, the components and the coefficients."""
        solution = self._solution
        twins, table = solution.twins, summary_table(solution)
        kind = "liability-threshold model" if twins.categories else "model"
        method = "full-information maximum likelihood" if twins.modelled else "maximum likelihood"
        title = f"{solution.model} {kind} by {method}, components {'bounded at zero' if solution.bounded else 'free'}"
        measures = [f"{value:.2f}" for value in (*criteria(solution).values(), solution.deviance)]
        shown = solution.components.table().loc[list(solution.model)].to_numpy()
        rows = zip(solution.model, *map(text.format_numbers, shown.T), strict=True)
        components = text.align([["", "Variance", "Std. Error", "Share", "Std. Error"], *rows])
        cuts = [
            [own.term, text.format_number(own.estimate), f"({text.format_number(own.std_error)})"]
            for own in solution.thresholds()
        ]
        sections = [
            [title, *solution.call_lines(), *pair_lines(twins)],
            text.named_values(["AIC", "BIC", "-2*log(L)", "df"], [*measures, str(solution.df_residual)]),
            ["Components:", *components, *solution.components.heritability_lines()],
            ["Thresholds:", *text.align(cuts)] if cuts else [],
            ["Coefficients:", *text.coefficient_lines(table)],
            solution.notes(),
        ]
        return text.Summary.of(sections, table)

    def components(self) -> Table:
        """Return each variance, and its share of what the covariates leave. One on its bound has no standard error."""
        return self._solution.components.table()

    def heritability(self, level: float = 0.95, *, kind: str = "broad") -> pd.Series:
        """Return the genetic share of the variance that the covariates leave, with its profile interval.

        Args:
            level: The interval's coverage.
            kind: Under ADE, `"broad"` for the share of A plus D, or `"narrow"` for that of A.
        """
        return self._solution.components.heritability(kind, level, self.confint)

    def correlations(self, level: float = 0.95) -> Table:
        """Return the MZ and DZ correlations of the phenotype or its liability, under equal means and variances.

        Args:
            level: The intervals' coverage.
        """
        return comparisons.correlation_table(self._solution.prepared, level)

    def saturated(self) -> Table:
        """Return the saturated model, and tests that means and variances are equal across twin order and zygosity."""
        return comparisons.assumption_table(self._solution.prepared)

    def compare(self) -> Table:
        """Return every model, each tested against a larger one. Tests of bounded components use chi-square mixtures."""
        return comparisons.submodel_table(self._solution.prepared, self._solution.model, self._solution.bounded)


def _require_normal_covariates(twins: Twins) -> None:
    for covariate in twins.modelled:
        if twins.categories:
            raise DataError(
                f"The liability model needs complete covariates, but {covariate.name} has missing values. "
                "Use missing='twinwise'."
            )
        if covariate.levels is not None:
            raise DataError(
                f"{covariate.name} is categorical and has missing values, but full information takes incomplete "
                "covariates as normal. Use ace_bayes, which models it through a liability, or missing='twinwise'."
            )


@model(AceFit, script="ace", declare=declare_ace, askers=ACE_ASKERS)
def ace(
    formula: str,
    data: Any,
    *,
    pair: Pair,
    zygosity: Zygosity,
    model: ModelName = "ACE",
    missing: Annotated[str, About(MISSING)] = "fiml",
    pooled: Pooled = False,
    bounded: Annotated[bool, About(flag="--bounded/--free")] = True,
    codes: Codes = None,
    liability: Annotated[bool | None, About(flag="--liability/--continuous")] = None,
    subset: Subset = None,
    contrasts: Contrasts = None,
    na_action: NaAction = "omit",
) -> AceSolution:
    """Split a phenotype's variance into additive genetic, shared or dominant, and unique parts.

    Args:
        formula: The phenotype and its covariates, such as `"bmi ~ age"`.
        data: One row per twin; see `twins_from_wide`. Single twins and missing phenotypes are used.
        missing: `"fiml"` models incomplete covariates with the phenotype; `"twinwise"` leaves out a twin who lacks
            one, and `"pairwise"` the whole pair.
        bounded: Keep the components from being negative.
        liability: Use the liability-threshold model. By default, for an ordered phenotype or one with two values.

    Returns:
        The fit.

    Example:
        >>> from pyport.studies.twin_covariates import draw_twins
        >>> twins = draw_twins(np.random.default_rng(1), "MAR", covariates=2, percent=10, pairs=400)
        >>> shares = pp.ace("y ~ x1 + x2", twins, pair="pair", zygosity="zygosity").components()
    """
    rows = {"pair": pair, "zygosity": zygosity, "subset": subset}
    specification = specify(formula, data, contrasts=contrasts, na_action=na_action, **rows)
    twins = read_twins(specification, Reading(read_codes(codes), missing, liability), pooled)
    _require_normal_covariates(twins)
    return AceSolution.of(twins, model, bounded)
