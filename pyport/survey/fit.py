"""The results of `svymix`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, DataWarning, ModelError, SeparationWarning, require_choice
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.model_formula import read_formula
from pyport.formula.resample import ClusterSampler
from pyport.formula.response import read_response
from pyport.formula.values import Numeric
from pyport.mixed.effects import VARCORR_COLUMNS, VarianceRow, tidy_with_errors
from pyport.mixed.fit import LinkedMixedFit, MixedFit
from pyport.mixed.structure import arrange, require_estimable
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily, Response
from pyport.resampling.fit import RefittingFit
from pyport.results.generalised import link_scale, separation_message
from pyport.results.hypotheses import FixedDf, Reference
from pyport.results.scales import Scale
from pyport.results.text import Summary
from pyport.results.wald import interval_frame, wald_limits
from pyport.survey.cluster_weights import LEVEL_OPTION, level_names
from pyport.survey.generalised import QUASI_METHODS, fit_generalised
from pyport.survey.linear import fit_linear
from pyport.survey.sample import Sample
from pyport.survey.single_level import fit_single_level
from pyport.survey.solution import Solution
from pyport.survey.summary import summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNSETTLED = 0.01  # Standard errors.


@dataclass(frozen=True, slots=True)
class Settings:
    family: GlmFamily
    method: str
    nagq: int | None
    errors: str
    scale: str | None  # As asked for. The sample has the one in use.


def estimate(sample: Sample, settings: Settings) -> "SurveyFit":
    design, family, multipliers = sample.design, settings.family, sample.multipliers
    response = read_response(design, family)
    weighted, units = replace(response, weights=response.weights * multipliers[0]), sample.units
    if design.random:
        require_estimable(design, has_residual=family.is_normal)
        random = arrange(design, None, list(multipliers[1:]))
        with random.pattern.threading():
            if family.is_normal:
                solution = fit_linear(design, random, weighted.weights)
            else:
                solution = fit_generalised(design, random, family, weighted, settings.method, settings.nagq)
        units = np.empty(random.groupings[-1].count, dtype=np.int64)
        units[random.groupings[-1].codes] = sample.units
    else:
        solution = fit_single_level(design, family, weighted)
    is_linear = family.is_normal or settings.method in QUASI_METHODS
    covariances = solution.covariances(units, sample.strata, settings.errors, is_linear)
    log_likelihood = -solution.deviance * sample.normaliser / 2
    shared = design, solution.kept, solution.beta, covariances[0], log_likelihood, solution.convergence
    own: dict[str, Any] = {
        "sample": sample,
        "settings": settings,
        "solution": solution,
        "response": response,
        "variance_covariance": covariances[1],
    }
    if part := solution.part:
        return SurveyMixedFit(
            *shared, part.random, part.chart, part.parameters, part.covariance, part.modes, solution.residual_sd, **own
        )
    return SurveyRegressionFit(*shared, **own)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurveyFit(RefittingFit):
    sample: Sample
    settings: Settings
    solution: Solution
    response: Response  # Without the design weights.
    variance_covariance: Floats  # Of the rows of `varcorr`.

    @property
    def family(self) -> GlmFamily:
        return self.settings.family

    @property
    def parameter_count(self) -> int:
        return len(self.solution.hessian)

    def sigma(self) -> float:
        """Return the residual standard deviation, or 1."""
        return self.solution.residual_sd or 1.0

    def weights(self) -> pd.DataFrame:
        """Return the conditional weights in use: each row's after scaling, and those of the levels around it."""
        cluster = self.design.specification.row_options.get("cluster")
        return self.design.by_row(
            self.sample.weights.T, columns=["row", *self.design.groupings, *([cluster.text] if cluster else [])]
        )

    def deviance(self) -> float:
        """Return -2 pseudo-log-likelihood, or NaN for MQL and PQL."""
        return -2 * self.log_likelihood

    def df_residual(self) -> int:
        """Return the df of tests: as in `svyglm`, the design's plus 1 less the coefficients, if that leaves any."""
        return self.sample.design_df if self._has_too_few_units else self.sample.design_df + 1 - len(self.beta)

    @property
    def _has_too_few_units(self) -> bool:
        return self.sample.design_df < len(self.beta)

    def _degrees(self, ddf: str | None) -> float:
        choices = {"residual": self.df_residual(), "design": self.sample.design_df, "asymptotic": math.inf}
        require_choice("For this model, ddf", ddf or "residual", choices)
        return choices[ddf or "residual"]

    def _reference(self, ddf: str | None = None) -> Reference:
        return FixedDf(self.beta_covariance, self._degrees(ddf))

    def _wald_limits(self, level: float, ddf: str | None = None) -> Floats:
        return wald_limits(self.beta, np.sqrt(self.beta_covariance.diagonal()), self._degrees(ddf), level)

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = 0.95,
        method: str | None = None,
        *,
        ddf: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Return "wald" intervals on the "residual", "design" or "asymptotic" `ddf`, or "boot" intervals."""
        if ddf is None:
            return super().confint(parm, level, method, **options)
        if options or str(method or "wald").lower() != "wald":
            raise ModelError("ddf= applies to Wald intervals only, and those take no options of the bootstrap.")
        limits = interval_frame(self._wald_limits(level, ddf), self.names, level)
        return limits.reindex(self._interval_parameters().index[self._chosen_parameters(parm)])

    def _require_likelihood(self, action: str) -> NoReturn:
        raise ModelError(
            f"{action} is not valid with design weights, since a pseudo-likelihood is not a likelihood. Use the Wald "
            "tests of fit.anova() or fit.contest(); or, without weights, lmer or glmer."
        )

    def aic(self) -> float:
        self._require_likelihood("AIC")

    def bic(self) -> float:
        self._require_likelihood("BIC")

    def _criteria(self) -> dict[str, float]:
        return {"df_residual": self.df_residual()}

    def _other_measures(self) -> dict[str, Any]:
        settings = {"scale": self.sample.scale, "errors": self.settings.errors, "method": self.settings.method}
        return super()._other_measures() | settings | {"units": len(self.sample.strata), "nagq": self.solution.nodes}

    def _varcorr_rows(self) -> list[VarianceRow]:
        return [] if self.solution.residual_sd is None else [("Residual", None, None, self.sigma() ** 2, self.sigma())]

    def _variance_errors(self) -> Floats:
        return np.sqrt(np.maximum(self.variance_covariance.diagonal(), 0.0))

    def varcorr(self) -> pd.DataFrame:
        """Return R's `as.data.frame(VarCorr(m))`, with the `std_error` of each variance; NaN on a boundary."""
        return pd.DataFrame(self._varcorr_rows(), columns=VARCORR_COLUMNS).assign(std_error=self._variance_errors())

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return tidy_with_errors(self._varcorr_rows(), self.variance_covariance, self._variance_errors())

    @cached_property
    def quadrature_change(self) -> float | None:
        """The largest change, in standard errors, since the rule with fewer nodes; None if none was tried."""
        if not self.solution.cruder:
            return None
        changes = self.solution.cruder[1] - np.append(self.solution.variances(), 0 * self.beta)
        errors = np.append(self._variance_errors(), np.sqrt(self.beta_covariance.diagonal()))
        return float(np.max(np.abs(changes[errors > 0] / errors[errors > 0]), initial=0.0))

    def _problems(self) -> list[tuple[str, Any]]:
        problems, solution = super()._problems(), self.solution
        if solution.separated:
            problems = [problem for problem in problems if problem[1] is not ConvergenceWarning]
            problems.append((separation_message(self.design, solution.separated), SeparationWarning))
        elif (
            solution.nodes
            and not self.settings.nagq
            and not (solution.cruder and (self.quadrature_change or 0) < _UNSETTLED)
        ):
            problems.append(
                (
                    f"The estimates had not settled at {solution.nodes} quadrature nodes, the most that the limits "
                    "allow.",
                    ConvergenceWarning,
                )
            )
        if self.sample.is_oversized:
            problems.append(
                ("Unscaled row weights bias the variances, above all in small clusters. Use scale='A'.", DataWarning)
            )
        return problems

    def notes(self) -> list[str]:
        notes, sample = [], self.sample
        if count := sample.unweighed_rows:
            rows = "row has" if count == 1 else "rows have"
            notes.append(f"{count} {rows} a missing weight, and took no part in the scaling.")
        notes += [
            f"Every {name} is declared to have had the same chance, so scaling evened out their mean weights."
            for name in sample.levelled
        ]
        if not sample.design_df:
            notes.append("The rows used lie in one sampling unit per stratum, which leaves no df for tests.")
        elif self._has_too_few_units:
            notes.append(
                f"The {len(self.beta)} coefficients leave no residual df, so tests use the design's "
                f"{sample.design_df}. A joint test of more coefficients than that is not valid."
            )
        return notes + super().notes()

    def summary(self, ddf: str | None = None) -> Summary:
        """Return the summary, with tests on the "residual", "design" or "asymptotic" `ddf`."""
        return summarise(self, ddf)

    def _scale(self) -> Scale | None:
        return link_scale(self.family.link) or super()._scale()

    def _predictor(self) -> Floats:
        return self._fixed_predictor(self.design)

    def fitted(self) -> pd.Series:
        """Return the fitted means, random effects included."""
        return self.design.by_row(self.family.mean(self._predictor()))

    def _residuals(self, type: str) -> Floats:
        require_choice("type", type, ("response", "pearson"))
        mean = self.family.mean(self._predictor())
        return (self.response.values - mean) / (
            1.0 if type == "response" else np.sqrt(self.family.variance(mean) / self.response.weights)
        )

    def residuals(self, type: str = "response") -> pd.Series:
        """Return the "response" or "pearson" residuals, which carry no design weights."""
        return self.design.by_row(self._residuals(type))

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return {"coefficients": self._coefficient_plot} | super()._plots()

    def _draw_responses(self, predictors: Floats, generator: np.random.Generator) -> Floats:
        return self.family.draw(self.family.mean(predictors), self.response, self.sigma() ** 2, generator)

    def _as_given(self, responses: Floats) -> Floats:
        return self.response.as_given(responses)

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.survey.svymix import svymix

        levels = {
            option.removeprefix(LEVEL_OPTION): arguments.pop(option)
            for option in list(arguments)
            if option.startswith(LEVEL_OPTION)
        }
        remaining = level_names(read_formula(arguments["formula"], ()), arguments.get("cluster"))
        levels |= {name: 1 for name in self.sample.equal_chances if name in remaining}
        options: dict[str, Any] = {
            "family": self.family.name,
            "scale": self.settings.scale,
            "errors": self.settings.errors,
            "cluster_weights": levels or None,
        }
        return partial(svymix, method=self.settings.method, nagq=self.settings.nagq, **options)(**arguments)

    def _on_design(self, design: Design) -> Any:
        return estimate(replace(self.sample, design=design), self.settings)

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        sample = self.sample
        if name not in (None, sample.unit_name):
            raise ModelError(f"This survey is resampled by {sample.unit_name}, not by {name}.")
        if required and sample.strata.any():
            raise ModelError("Resampling would ignore the strata. Use the sandwich errors, which respect them.")
        return self.design.groupings.get(sample.unit_name) or Grouping.of(
            sample.unit_name, [Numeric(sample.units, "integer")]
        )

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        sampler = ClusterSampler(self.design, clusters)

        def refit(chosen: Ints) -> Any:
            units, weights = (
                np.arange(len(chosen)).repeat(sampler.sizes[chosen]),
                self.sample.weights[:, sampler.rows(chosen)],
            )
            return estimate(
                replace(self.sample, design=sampler(chosen), weights=weights, units=units, strata=0 * chosen),
                self.settings,
            )

        return refit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurveyRegressionFit(SurveyFit):
    """The result of `svymix` without random terms."""

    def coef(self) -> pd.Series:
        return self._coefficients()

    def predict(self, newdata: Any = None, *, type: str = "link", offset: Any = None) -> pd.Series:
        """Predict on the scale of the "link" or the "response"."""
        rows = self._rows(newdata, offset)
        return rows.by_row(self.family.on_scale(self._fixed_predictor(rows), type))

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        return self._draw_responses(np.tile(self._predictor(), (count, 1)), generator)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurveyMixedFit(SurveyFit, LinkedMixedFit):
    """The result of `svymix`."""

    def _traces(self) -> list[Floats]:
        assert self.solution.part
        return self.solution.part.traces

    def _varcorr_rows(self) -> list[VarianceRow]:
        return MixedFit._varcorr_rows(self)

    def _variance_errors(self) -> Floats:
        on_boundary = [term.term.text in self._singular_terms for term in self.term_covariances() for _ in term.rows()]
        return np.where(on_boundary + [False] * (self.residual_sd is not None), np.nan, super()._variance_errors())

    def _design_weights(self) -> Floats:
        return self.sample.multipliers[0]

    def _predictor(self) -> Floats:
        return self._fitted_predictor
