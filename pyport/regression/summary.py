"""The printed summaries of `lm` and `glm`, in R's layout."""

from typing import TYPE_CHECKING

from pyport.results import text

if TYPE_CHECKING:
    from pyport.regression.fit import GlmFit, LmFit


def _summary(fit: "GlmFit", title: str, before: list[str], *after: list[str]) -> text.Summary:
    table, aliased = fit._coefficient_table(), len(fit.aliased)
    heading = f"Coefficients: ({aliased} not defined because of singularities)" if aliased else "Coefficients:"
    shown = table.set_axis(fit.kept).reindex(range(len(fit.design.coding.names))).set_axis(fit.design.coding.names)
    clustered = "cluster" in fit.design.specification.row_options
    errors = [f" Errors: {'clustered' if clustered else 'robust'}, {fit.robust}"] if fit.robust else []
    coefficients = [heading, *text.coefficient_lines(shown)] if len(table) else ["No Coefficients"]
    return text.Summary.of([[title, *fit._call_lines(), *errors], before, coefficients, *after, fit.notes()], table)


def linear(fit: "LmFit") -> text.Summary:
    heading = "Residuals:" if fit.design.weights is None else "Weighted Residuals:"
    closing = [
        f"Residual standard error: {text.format_number(float(f'{fit.sigma():.4g}'))} on {fit.df_residual()} degrees "
        "of freedom"
    ]
    statistic, count, df, p_value = fit.f_test()
    if count:
        closing += [
            f"Multiple R-squared:  {fit.r_squared():.4g},\tAdjusted R-squared:  {fit.r_squared(adjusted=True):.4g}",
            f"F-statistic: {statistic:.4g} on {count} and {df} DF,  p-value: {text.format_p_values([p_value], 4)[0]}",
        ]
    return _summary(fit, "Linear model", [heading, *text.quartile_lines(fit._residuals("pearson"))], closing)


def generalised(fit: "GlmFit") -> text.Summary:
    deviances = text.format_numbers([fit.null_deviance(), fit.deviance()], 5)
    rows = zip(("Null", "Residual"), deviances, (fit.df_null(), fit.df_residual()), strict=True)
    cells = [[f"{name} deviance:", value, " on", str(df), " degrees of freedom"] for name, value, df in rows]
    theta = []
    if fit.theta is not None:
        theta = [f"Theta: {text.format_number(fit.theta)}", f"Std. Err.: {text.format_number(fit.theta_std_error, 3)}"]
    return _summary(
        fit,
        f"Generalized linear model\n Family: {fit.family.title}  ( {fit.family.link} )",
        [],
        [f"(Dispersion parameter for {fit.family.title} family taken to be {text.format_number(fit.dispersion, 7)})"],
        [*text.align(cells, left=()), f"AIC: {text.format_number(fit.aic(), 5)}"],
        theta,
    )
