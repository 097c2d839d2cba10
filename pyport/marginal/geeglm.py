"""Generalised estimating equations, with the conventions of R's geepack."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, ModelError, SeparationWarning, require_choice
from pyport.formula.design import Design, build_design
from pyport.formula.grouping import Grouping
from pyport.formula.response import read_response
from pyport.formula.specification import specify
from pyport.inference.term_tables import read_type, refitted_table
from pyport.marginal.fit import MarginalFit
from pyport.marginal.panel import read_panel, read_subjects
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily, ShapedFamily
from pyport.numerics.gee import by_family, solve_gee
from pyport.numerics.irls import irls
from pyport.numerics.rank import Basis, weighted_products
from pyport.numerics.row_likelihood import EXPECTED, LOSS, SCORE
from pyport.numerics.sandwich import sandwich
from pyport.numerics.working_correlation import CORRELATIONS
from pyport.results import text
from pyport.results.generalised import separated_columns, separation_message
from pyport.results.hypotheses import FixedDf, Reference


@dataclass(frozen=True, eq=False, repr=False)
class GeeFit(MarginalFit):
    """The result of `geeglm`."""

    errors: str
    dispersion: float
    robust_covariance: Floats
    naive_covariance: Floats
    independent_information: Floats  # Of β under independence, which QIC needs.
    separated: tuple[int, ...]

    @classmethod
    def of(cls, design: Design, subjects: Grouping, family: GlmFamily, corstr: str, errors: str) -> Self:
        panel, response = (read_panel(design, subjects, corstr), read_response(design, family.as_quasi()))
        ordered, offset, correlation = (
            panel.sorted_response(response),
            panel.sort(design.offset),
            panel.correlation(corstr),
        )
        basis = Basis.of(panel.sort(design.matrix.T).T, ordered.weights)
        if len(basis.kept) >= len(design):
            raise ModelError(f"The model has {len(basis.kept)} coefficients for {len(design)} rows. Simplify it.")
        start = irls(family, basis, ordered, offset)
        basis, separated, total = start.basis, separated_columns(design, start), float(ordered.weights.sum())
        if not start.terms[SCORE].any() or (
            family.is_normal and start.loss < 1e-26 * (ordered.weights @ ordered.values**2)
        ):
            raise ModelError("The response is constant, or the covariates fit it exactly: nothing is left to model.")
        if separated and correlation.has_parameters:
            raise ModelError(separation_message(design, separated))
        roots = np.sqrt(ordered.weights)
        pair_weights = correlation.pair_sums(ordered.weights)

        def estimate_alpha(residuals: Floats) -> Floats:
            return correlation.least_squares(
                correlation.pair_sums(roots * residuals) * total / (residuals @ residuals), pair_weights
            )

        found = solve_gee(
            basis.columns,
            start.coefficients,
            by_family(family, ordered, offset),
            correlation,
            estimate_alpha,
            once=bool(separated),
        )
        dispersion, bread = float(found.residuals @ found.residuals) / total, basis.inverse @ found.bread
        covariances = {"robust": sandwich(bread, found.scores), "naive": dispersion * bread @ basis.inverse.T}
        information = basis.upper.T @ weighted_products(basis.columns, start.terms[EXPECTED]) @ basis.upper
        information /= start.terms[SCORE] @ (start.terms[SCORE] / np.maximum(start.terms[EXPECTED], 1e-300)) / total
        convergence = replace(found.convergence, converged=found.convergence.converged and not separated)
        estimates = basis.kept, basis.inverse @ found.coefficients, covariances[errors], math.nan, convergence
        return cls(
            design,
            *estimates,
            family,
            response,
            panel,
            corstr,
            found.alpha,
            errors,
            dispersion,
            covariances["robust"],
            covariances["naive"],
            information,
            separated,
        )

    def vcov(self, errors: str | None = None) -> pd.DataFrame:
        """Return the covariance of the coefficients: the fit's own, or the "robust" or "naive" one."""
        require_choice("errors", errors := errors or self.errors, ("robust", "naive"))
        covariance = self.robust_covariance if errors == "robust" else self.naive_covariance
        return pd.DataFrame(covariance, index=self.names.view(), columns=self.names.view(), copy=True)

    def sigma(self) -> float:
        """Return the root of the dispersion, which is estimated for every family."""
        return math.sqrt(self.dispersion)

    def qic(self) -> pd.Series:
        """Return Pan's (2001) criterion and its relatives, as geepack's `QIC` names them."""
        quasi = -float(self.family.terms(self._fixed_predictor(self.design), self.response)[LOSS].sum()) / 2
        trace, count = (
            float(np.vdot(self.independent_information, self.robust_covariance)),
            len(self.beta) + len(self.alpha),
        )
        spare = self.panel.subjects.count - count - 1
        criteria = {"QIC": 2 * (trace - quasi), "QICu": 2 * (len(self.beta) - quasi), "Quasi Lik": quasi, "CIC": trace}
        return pd.Series(
            criteria
            | {
                "params": len(self.beta),
                "QICC": criteria["QIC"] + (2 * count * (count + 1) / spare if spare > 0 else math.nan),
            }
        )

    def anova(self, type: int | str = 1, ddf: str | None = None) -> pd.DataFrame:
        """Give each term its Wald test in the refit that ends with it, as geepack does.

        Types 2 and 3 use this fit only, and adjust a term for those that do not contain it, or for all.
        """
        return refitted_table(self, ddf) if read_type(type) == 1 else super().anova(type, ddf)

    def _reference(self, ddf: str | None = None) -> Reference:
        require_choice("For this model, ddf", ddf or "asymptotic", ("asymptotic", "residual"))
        return FixedDf(self.beta_covariance, self.df_residual() if ddf == "residual" else math.inf)

    def _marginal_ddf(self) -> str:
        return "residual"

    def _moments(self) -> tuple[Floats, Floats]:
        mean = self.family.mean(self._fixed_predictor(self.design))
        return mean, self.family.variance(mean)

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return [("dispersion", None, "scale", self.dispersion), *super()._other_parameters()]

    def _other_measures(self) -> dict[str, Any]:
        return super()._other_measures() | {"dispersion": self.dispersion, "qic": self.qic()["QIC"]}

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self.separated:
            problems = [problem for problem in problems if problem[1] is not ConvergenceWarning]
            problems.append((separation_message(self.design, self.separated), SeparationWarning))
        return problems

    def summary(self) -> text.Summary:
        table = self._coefficient_table().set_axis(["Estimate", "Std.err", "Wald", "Pr(>|W|)"], axis=1)
        table["Wald"] **= 2
        heading = [
            "Generalized estimating equations",
            f" Family: {self.family.name}  ( {self.family.link} )",
            *self._call_lines(),
            f" Errors: {self.errors}",
        ]
        coefficients = ["Coefficients:", *text.coefficient_lines(table)] if len(table) else ["No Coefficients"]
        return text.Summary.of(
            [
                heading,
                coefficients,
                [f"Estimated scale: {text.format_number(self.dispersion)}", *self._cluster_lines()],
                self.notes(),
            ],
            table,
        )

    def _fit_again(self, **arguments: Any) -> Any:
        family: dict[str, Any] = {} if "family" in arguments else self.family.options
        return partial(geeglm, corstr=self.corstr, errors=self.errors, **family)(**arguments)

    def _on_rows(self, design: Design, rows: Ints, subjects: Grouping) -> Self:
        return self.of(design, subjects, self.family, self.corstr, self.errors)


def geeglm(
    formula: str,
    data: Any,
    *,
    id: Any,
    family: str = "gaussian",
    link: str | None = None,
    corstr: str = "independence",
    waves: Any = None,
    weights: Any = None,
    errors: str = "robust",
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> GeeFit:
    """Fit a marginal model to clustered rows, as geepack's `geeglm` does.

    Args:
        id: The subject of each row, of any type. Rows may be shuffled or stacked by wave, but not in separate blocks.
        family: `"gaussian"`, `"binomial"`, `"poisson"` or `"Gamma"`.
        corstr: The working correlation: `"independence"`, `"exchangeable"`, `"ar1"` or `"unstructured"`.
        waves: The time of each row, of which only the ranks count. By default, the order of a subject's rows.
        errors: `"robust"`, or `"naive"` for those that trust the working correlation.

    The other arguments are those of `glm`.
    """
    unshaped = [name for name in GlmFamily.registered() if name not in ShapedFamily.registered()]
    require_choice("family", str(family).lower(), unshaped)
    chosen = GlmFamily.named(family, link)
    require_choice("corstr", corstr, tuple(CORRELATIONS))
    require_choice("errors", errors, ("robust", "naive"))
    options = {"id": id, "waves": waves, "weights": weights, "offset": offset, "subset": subset}
    design = build_design(
        specify(formula, data, contrasts=contrasts, na_action=na_action, **options), chosen.support.has_trials
    )
    fit = GeeFit.of(design, read_subjects(design), chosen, corstr, errors)
    fit._warn_of_problems()
    return fit
