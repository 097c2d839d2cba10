"""The printed summaries of `lm` and `glm`, in R's layout."""

from pyport.inference.coefficients import criteria, summary_table
from pyport.numerics.families import ShapedFamily
from pyport.regression.solution import RegressionSolution
from pyport.results import text


def _summary(solution: RegressionSolution, title: str, before: list[str], *after: list[str]) -> text.Summary:
    table, aliased = summary_table(solution), len(solution.fixed.aliased)
    heading = f"Coefficients: ({aliased} not defined because of singularities)" if aliased else "Coefficients:"
    shown = (
        table.set_axis(solution.fixed.kept)
        .reindex(range(len(solution.design.coding.names)))
        .set_axis(solution.design.coding.names)
    )
    clustered = "cluster" in solution.design.specification.row_options
    errors = [f" Errors: {'clustered' if clustered else 'robust'}, {solution.robust}"] if solution.robust else []
    coefficients = [heading, *text.coefficient_lines(shown)] if len(table) else ["No Coefficients"]
    return text.Summary.of(
        [[title, *solution.call_lines(), *errors], before, coefficients, *after, solution.notes()], table
    )


def linear(solution: RegressionSolution) -> text.Summary:
    heading = "Residuals:" if solution.design.weights is None else "Weighted Residuals:"
    sigma = text.format_number(float(f"{solution.sigma:.4g}"))
    closing = [f"Residual standard error: {sigma} on {solution.df_residual} degrees of freedom"]
    statistic, count, df, p_value = solution.f_test()
    if count:
        plain, adjusted = solution.r_squared(adjusted=False), solution.r_squared(adjusted=True)
        closing += [
            f"Multiple R-squared:  {plain:.4g},\tAdjusted R-squared:  {adjusted:.4g}",
            f"F-statistic: {statistic:.4g} on {count} and {df} DF,  p-value: {text.format_p_values([p_value], 4)[0]}",
        ]
    return _summary(solution, "Linear model", [heading, *text.quartile_lines(solution.residuals["pearson"]())], closing)


def generalised(solution: RegressionSolution) -> text.Summary:
    family = solution.family
    deviances = text.format_numbers([solution.null_deviance, solution.deviance], 5)
    rows = zip(("Null", "Residual"), deviances, (solution.df_null, solution.df_residual), strict=True)
    cells = [[f"{name} deviance:", value, " on", str(df), " degrees of freedom"] for name, value, df in rows]
    shape = []
    if isinstance(family, ShapedFamily):
        error = text.format_number(family.reported_error(solution.response, solution.fitted), 3)
        shape = [f"{family.reported_name.title()}: {text.format_number(family.reported()[0])}", f"Std. Err.: {error}"]
    return _summary(
        solution,
        f"Generalized linear model\n Family: {family.title}  ( {family.link} )",
        [],
        [f"(Dispersion parameter for {family.title} family taken to be {text.format_number(solution.dispersion, 7)})"],
        [*text.align(cells, left=()), f"AIC: {text.format_number(criteria(solution)['aic'], 5)}"],
        shape,
    )
