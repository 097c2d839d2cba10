"""Linear mixed models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ModelError, require_choice
from pyport.formula.design import Design, build_design
from pyport.formula.specification import specify
from pyport.mixed.fit import MixedFit
from pyport.mixed.linear import LinearDeviance, LinearModel, LinearSolution
from pyport.mixed.satterthwaite import Satterthwaite
from pyport.mixed.summary import likelihood_lines, summarise
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks.system import BlockSystem
from pyport.results.text import Summary


def _less_offset(design: Design) -> Floats:
    response = design.numeric_response()
    return response if design.offset is None else response - design.offset


@dataclass(frozen=True, eq=False, repr=False)
class LmerFit(MixedFit):
    """The result of `lmer`."""

    model: LinearModel

    @classmethod
    def of(cls, design: Design, model: LinearModel, solution: LinearSolution) -> "LmerFit":
        return cls(
            design=design,
            kept=model.fixed.kept,
            beta=solution.beta,
            beta_covariance=solution.beta_covariance,
            log_likelihood=-solution.deviance / 2,
            convergence=solution.convergence,
            random=model.random,
            chart=solution.chart,
            parameters=solution.parameters,
            covariance=solution.covariance,
            modes=solution.modes,
            residual_sd=solution.sigma,
            model=model,
        )

    @property
    def reml(self) -> bool:
        return self.model.restricted

    def _deviance_function(self, restricted: bool | None = None) -> LinearDeviance:
        """A new workspace, at the fit's chart and precision."""
        model = self.model if restricted is None else replace(self.model, restricted=restricted)
        deviance = LinearDeviance(model, _less_offset(self.design))
        deviance.chart = self.chart
        deviance.value(self.covariance)
        deviance.repair_cancellation()
        return deviance

    def _factored_system(self) -> BlockSystem:
        return self._deviance_function().system

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        with self.random.pattern.threading():
            return Satterthwaite.of(self._deviance_function(), self.parameters)

    def coefficient_df(self) -> Floats:
        return self.satterthwaite.df(np.eye(len(self.beta)))

    def loglik(self, reml: bool | None = None) -> float:
        """Return the log-likelihood that was maximised, or with `reml` the chosen one at the same estimates."""
        if reml is None or reml == self.reml:
            return self.log_likelihood
        return -self._deviance_function(reml).value(self.covariance) / 2

    def deviance(self) -> float:
        """Return -2 log-likelihood, which for a REML fit is the REML criterion."""
        return -2 * self.log_likelihood

    def _other_measures(self) -> dict[str, Any]:
        return super()._other_measures() | {"reml": self.reml}

    def predict(
        self, newdata: Any = None, *, re_form: Any = None, allow_new_levels: bool = False, offset: Any = None
    ) -> pd.Series:
        """Predict the fitted rows or new ones.

        `re_form` is None for all random effects, "NA" for none, or a formula of the terms to keep. With
        `allow_new_levels`, an unseen group has a random effect of zero. `offset` replaces the fit's `offset=`.
        """
        terms = self._chosen_terms(re_form)
        rows = self._rows(newdata, terms, allow_new_levels, offset)
        return rows.by_row(self._linear_predictor(rows, terms))

    def fitted(self) -> pd.Series:
        """Return the fitted values, random effects included."""
        return self.design.by_row(self._fitted_predictor)

    def _residuals(self, weighted: bool) -> Floats:
        residuals = self.design.numeric_response() - self._fitted_predictor
        return residuals * np.sqrt(self.design.weights) if weighted and self.design.weights is not None else residuals

    def residuals(self, type: str = "response", scaled: bool = False) -> pd.Series:
        """Return the residuals. Pearson and deviance ones carry the root of the weight; `scaled` divides by σ."""
        require_choice("type", type, ("response", "working", "pearson", "deviance"))
        residuals = self._residuals(weighted=type in ("pearson", "deviance"))
        return self.design.by_row(residuals / self.sigma() if scaled else residuals)

    def _draw_responses(self, predictors: Floats, generator: np.random.Generator) -> Floats:
        spread = self.sigma() if self.design.weights is None else self.sigma() / np.sqrt(self.design.weights)
        return predictors + spread * generator.standard_normal(predictors.shape)

    def summary(self) -> Summary:
        method = "REML" if self.reml else "maximum likelihood"
        title = [f"Linear mixed model fit by {method}. t-tests use Satterthwaite's method"]
        criterion = [f"REML criterion at convergence: {self.deviance():.1f}".removesuffix(".0")]
        criteria = criterion if self.reml else likelihood_lines(self)
        scaled = self._residuals(weighted=True) / self.sigma()
        return summarise(self, title, criteria, scaled, self._coefficient_table(show_df=True))


def lmer(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> LmerFit:
    """Fit a linear mixed model, as lme4's `lmer` defines it.

    Args:
        formula: An R formula with random terms, such as `"y ~ x + (x | group)"`.
        data: A pandas, polars or Arrow frame. It is never modified.
        reml: Maximise the restricted likelihood, or else the full one.
        weights: Precisions, so that a row has variance σ² / weight. They are not counts or survey weights.
            Like `offset` and `subset`, a column name, an R expression or an array.
        offset: Added to the linear predictor.
        contrasts: For fixed factors, such as `{"dose": "contr.sum"}`, or a matrix with a row per level.
        subset: Which rows to use, such as `"age > 18"`.
        na_action: `"omit"` drops incomplete rows; `"exclude"` also keeps their place in fitted values and
            residuals; `"fail"` refuses them.
    """
    if not isinstance(reml, bool | np.bool_):
        raise ModelError(f"reml must be True or False, not {reml!r}.")
    options = {"weights": weights, "offset": offset, "subset": subset}
    design = build_design(specify(formula, data, contrasts=contrasts, na_action=na_action, **options))
    response = _less_offset(design)
    model = LinearModel.of(design, bool(reml))
    with model.random.pattern.threading():
        fit = LmerFit.of(design, model, LinearDeviance(model, response).estimate())
    fit._warn_of_problems()
    return fit
