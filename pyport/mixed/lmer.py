"""Linear mixed models."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyport.errors import ModelError, require_choice
from pyport.formula.design import Design, build_design
from pyport.formula.resample import with_response
from pyport.formula.specification import specify
from pyport.mixed import profiles
from pyport.mixed.fit import MixedFit
from pyport.mixed.kenward_roger import KenwardRoger
from pyport.mixed.linear import LinearDeviance, LinearModel, LinearSolution
from pyport.mixed.ranova import reduced_designs
from pyport.mixed.reinflation import residual_sampler
from pyport.mixed.satterthwaite import Satterthwaite
from pyport.mixed.structure import require_estimable
from pyport.mixed.summary import likelihood_lines, summarise
from pyport.numerics.arrays import Floats
from pyport.numerics.profiling import Profiler, Quantity
from pyport.resampling.fit import RegressionFit
from pyport.results.hypotheses import FixedDf, Reference, upper_tail
from pyport.results.term_tests import design_hypotheses, droppable_terms
from pyport.results.text import Summary

_METHODS = {
    "satterthwaite": "t-tests use Satterthwaite's method",
    "kenward-roger": "t-tests use Kenward-Roger's method",
    "asymptotic": "Tests are asymptotic",
}


@dataclass(frozen=True, eq=False, repr=False)
class LmerFit(MixedFit, RegressionFit):
    """The result of `lmer`."""

    model: LinearModel

    @classmethod
    def estimate(cls, design: Design, reml: bool) -> Self:
        response = design.response_less_offset()
        model = LinearModel.of(design, reml)
        with model.random.pattern.threading():
            return cls.of(design, model, LinearDeviance(model, response).estimate())

    @classmethod
    def of(cls, design: Design, model: LinearModel, solution: LinearSolution) -> Self:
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
        deviance = LinearDeviance(model, self.design.response_less_offset())
        deviance.chart = self.chart
        deviance.value(self.covariance)
        deviance.repair_cancellation()
        return deviance

    def _traces(self) -> list[Floats]:
        return self._deviance_function().system.traces(restricted=False)

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        with self.random.pattern.threading():
            return Satterthwaite.of(self._deviance_function(), self.parameters)

    @cached_property
    def kenward_roger(self) -> KenwardRoger:
        if not self.reml:
            raise ModelError("Kenward and Roger's method needs a REML fit. Use reml=True, or ddf='satterthwaite'.")
        with self.random.pattern.threading():
            return KenwardRoger.of(self._deviance_function(), self.parameters)

    def _reference(self, ddf: str | None = None) -> Reference:
        require_choice("ddf", ddf := str(ddf or "satterthwaite").lower(), _METHODS)
        if ddf == "asymptotic":
            return FixedDf(self.beta_covariance, math.inf)
        return self.satterthwaite if ddf == "satterthwaite" else self.kenward_roger

    def _marginal_ddf(self) -> str:
        return "kenward-roger" if self.reml else "satterthwaite"

    def _term_hypotheses(self, type: int) -> list[Floats]:
        return design_hypotheses(self.design, self.kept, type)

    def _residual_variance(self) -> float:
        return self.sigma() ** 2

    def drop1(self, ddf: str | None = None) -> pd.DataFrame:
        """Return the F test of each term that no other contains, as lmerTest does."""
        return self.anova(2, ddf).iloc[[number - 1 for number in droppable_terms(self.design.coding)]]

    def ranova(self) -> pd.DataFrame:
        """Test each random term, or each of its slopes, by the ratio of the likelihoods that were maximised."""
        smaller = dict(reduced_designs(self.design))
        table = self._reduction_table({label: self._on_design(own) for label, own in smaller.items() if own.random})
        for label in (label for label, own in smaller.items() if not own.random):
            deviance, count = self._deviance_function().value(0 * self.covariance), len(self.beta) + 1
            test = max(deviance - self.deviance(), 0.0), self.parameter_count - count
            table.loc[label] = count, -deviance / 2, deviance + 2 * count, *test, upper_tail(*test)
        return table.astype({"npar": int})

    def _fit_again(self, **arguments: Any) -> Any:
        return partial(lmer, reml=self.reml)(**arguments)

    def _on_design(self, design: Design) -> Self:
        require_estimable(design, has_residual=True)
        return self.estimate(design, self.reml)

    def _as_ml(self) -> Self:
        if not self.reml:
            return self
        model = replace(self.model, restricted=False)
        with self.random.pattern.threading():
            return self.of(self.design, model, LinearDeviance(model, self.design.response_less_offset()).estimate())

    def _refitter(self) -> Callable[[Floats], Self]:
        deviance, offset = LinearDeviance(self.model, self.design.response_less_offset()), self.design.offset

        def refit(response: Floats) -> Any:
            deviance.load(response if offset is None else response - offset)
            return self.of(with_response(self.design, response), self.model, deviance.estimate())

        return refit

    def _residual_sampler(self) -> Callable[[np.random.Generator], Floats]:
        return residual_sampler(self)

    def _observed(self) -> tuple[Floats, Floats]:
        weights = self.design.weights
        return self.design.numeric_response(), np.ones(self.nobs()) if weights is None else weights

    def _likelihood_basis(self) -> dict[str, object]:
        fixed = f"{', '.join(sorted(self.names))}; volume {np.log(np.abs(self.model.fixed.upper.diagonal())).sum():.6f}"
        restricted: dict[str, object] = {"method": "REML", "their fixed effects under REML": fixed}
        return {"family": "gaussian"} | (restricted if self.reml else {"method": "ML"})

    def _profiler(self) -> tuple[Profiler, list[Quantity]]:
        """As in lme4, it is the full likelihood that is profiled."""
        fit = self._as_ml()
        deviance = fit._deviance_function()
        slopes, weight = deviance.scale * fit.model.fixed.inverse, float(deviance.weights.sum())
        listed = profiles.quantities(fit.random, fit.chart, fit.beta, slopes, weight, fit.sigma() ** 2)
        peaks = [fit.parameters, *deviance.lower_peaks(fit.parameters)]
        optimum, *rivals = (np.pad(peak, (0, len(fit.beta) + 1)) for peak in peaks)
        return Profiler(profiles.Unprofiled(deviance), optimum, rivals), listed

    def _diagnostics(self) -> tuple[Floats, Floats]:
        return self._fitted_predictor, self._residuals(weighted=True) / self.sigma()

    def _leverages(self) -> Floats:
        deviance = self._deviance_function()
        return self._leverages_of(deviance.system, self.model.fixed.columns, deviance.weights)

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
        rows = self._rows(newdata, offset, [term.design for term in terms], allow_new_levels)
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

    def notes(self) -> list[str]:
        caution = "Weights are taken as precisions, not as survey weights. For those use svymix."
        return super().notes() + [caution] * (self.design.weights is not None)

    def summary(self, ddf: str | None = None) -> Summary:
        """Return lmerTest's summary. `ddf` is as in `anova`."""
        table = self._coefficient_table(show_df=str(ddf).lower() != "asymptotic", ddf=ddf)
        method = "REML" if self.reml else "maximum likelihood"
        title = [f"Linear mixed model fit by {method}. {_METHODS[(ddf or 'satterthwaite').lower()]}"]
        criterion = [f"REML criterion at convergence: {self.deviance():.1f}".removesuffix(".0")]
        criteria = criterion if self.reml else likelihood_lines(self)
        return summarise(self, title, criteria, self._diagnostics()[1], table)


def lmer(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> LmerFit:
    """Fit a linear mixed model, as lme4's `lmer` defines it.

    Args:
        formula: An R formula with random terms, such as `"y ~ x + (x | group)"`.
        data: A pandas, polars or Arrow frame. It is never modified.
        reml: Maximise the restricted likelihood, or else the full one.
        weights: Precisions, so that a row has variance σ² / weight. For survey weights use `svymix`.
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
    require_estimable(design, has_residual=True)
    fit = LmerFit.estimate(design, bool(reml))
    fit._warn_of_problems()
    return fit
