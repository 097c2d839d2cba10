"""The printed summary of a mixed model, in lme4's layout."""

import pandas as pd

from pyport.mixed.effects import TermCovariance, VarianceRow
from pyport.mixed.fit import MixedFit
from pyport.numerics.arrays import Floats
from pyport.results import text
from pyport.results.fit import Fit

_MOST_CORRELATED_EFFECTS = 12


def variance_lines(terms: list[TermCovariance], residual_sd: float | None) -> list[str]:
    rows = [
        ("" if i else term.group, term.names[i], term.covariance[i, i], cells)
        for term in terms
        for i, cells in enumerate(term.structure.correlation_cells(term.covariance))
    ]
    if residual_sd is not None:
        rows.append(("Residual", "", residual_sd**2, []))
    groups, names, variances, correlations = zip(*rows, strict=True)

    def justified(cells: list[str]) -> list[str]:
        return [cell.rjust(max(map(len, cells))) for cell in cells]

    numbers = text.format_numbers(variances), text.format_numbers(variance**0.5 for variance in variances)
    widest = max(map(len, correlations))
    padded = [[*cells, *[""] * (widest - len(cells))] for cells in correlations]
    columns = [
        groups,
        names,
        *map(justified, numbers),
        *(justified(list(cells)) for cells in zip(*padded, strict=True)),
    ]
    header = ["Groups", "Name", "Variance", "Std.Dev.", *["Corr", *[""] * widest][:widest]]
    return [" " + line for line in text.align([header, *zip(*columns, strict=True)], left=range(len(header)))]


def variance_error_lines(rows: list[VarianceRow], errors: Floats) -> list[str]:
    """For fits whose variances have standard errors."""
    groups, firsts, seconds, variances, deviations = zip(*rows, strict=True)
    names = [", ".join(filter(None, pair)) for pair in zip(firsts, seconds, strict=True)]
    numbers = map(text.format_numbers, (variances, errors.tolist(), deviations))
    table = [
        ["Groups", "Name", "(Co)variance", "Std. Error", "Std.Dev./Corr"],
        *zip(groups, names, *numbers, strict=True),
    ]
    return ["Variances:", *(" " + line for line in text.align(table, left=(0, 1)))]


def likelihood_lines(fit: Fit) -> list[str]:
    values = [round(value, 1) for value in (fit.aic(), fit.bic(), fit.loglik(), -2 * fit.loglik())]
    cells = [*text.format_numbers(values, digits=12), str(fit.df_residual())]
    return text.named_values(["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"], cells)


def summarise(
    fit: MixedFit, title: list[str], criteria: list[str], scaled_residuals: Floats, table: pd.DataFrame
) -> text.Summary:
    groups = "; ".join(f"{name}, {count}" for name, count in fit.ngrps().items())
    sections = [
        [*title, *fit._call_lines()],
        criteria,
        ["Scaled residuals:", *text.quartile_lines(scaled_residuals)],
        [
            "Random effects:",
            *variance_lines(fit.term_covariances(), fit.residual_sd),
            f"Number of obs: {fit.nobs()}, groups:  {groups}",
        ],
        ["Fixed effects:", *text.coefficient_lines(table)] if len(table) else ["No fixed effect coefficients"],
    ]
    if 1 < len(table) <= _MOST_CORRELATED_EFFECTS:
        sections.append(
            ["Correlation of Fixed Effects:", *text.correlation_lines(fit.names.tolist(), fit.beta_covariance)]
        )
    return text.Summary.of([*sections, fit.notes()], table)
