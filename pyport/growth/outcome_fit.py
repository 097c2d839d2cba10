"""The result of `growth_outcome`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, ModelError, RankWarning, SingularFitWarning
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.growth.cohort import Cohort
from pyport.growth.two_stage import OutcomeEquation
from pyport.inference.simulation import room_to_simulate
from pyport.mixed.effects import VARCORR_COLUMNS, TermCovariance, VarianceRow, tidy_variances
from pyport.mixed.summary import likelihood_lines, variance_lines
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.triangular import pivoted_root
from pyport.resampling.fit import RefittingFit
from pyport.results import text
from pyport.results.fit import TIDY_COLUMNS, parameter_label
from pyport.results.response_notes import few_values_notes
from pyport.results.wald import coefficient_table, two_sided_p, wald_limits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyport.growth.methods import Analysis

_TITLES = {
    "simple": "first measurement and change to the last",
    "ols": "each subject's own regression",
    "mlm": "multilevel model",
    "mlm_inflated": "multilevel model, re-inflated",
    "bivariate": "bivariate model, re-inflated",
    "sem": "structural equation model",
}
_CAUTIONS = {
    "bivariate": "These plain errors are too small, because they take the re-inflated effects for data. "
    "Use confint(method='boot'), which resamples subjects, or method='sem'.",
    "sem": "",
}
_TWO_STAGE_CAUTION = "Two-stage estimates are biased by measurement error. method='sem' is not."


@dataclass(frozen=True, eq=False, repr=False)
class GrowthOutcomeFit(RefittingFit):
    analysis: "Analysis"
    method: str
    equation: OutcomeEquation
    summaries: Floats  # (effects, subjects), as deviations; NaN where the method has none.
    covariance: Floats | None = None  # Of the subjects' effects, where the method has a model for them.
    residual_sd: float | None = None
    singular: bool = False

    @property
    def cohort(self) -> Cohort:
        return self.analysis.cohort

    @property
    def is_joint(self) -> bool:
        return self.method in ("bivariate", "sem")

    @property
    def outcome_formula(self) -> str:
        return self.cohort.outcome.specification.formula.text

    @property
    def _outcome_name(self) -> str:
        return self.cohort.outcome.specification.formula.response.text

    @property
    def parameter_count(self) -> int:
        size = len(self.summaries)
        variances = 0 if self.covariance is None else size * (size + 1) // 2 + 1
        return len(self.beta) + variances + len(self.equation.estimates)

    def fixef(self) -> pd.Series:
        """Return the coefficients of the growth formula."""
        return self._coefficients()

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return the effects of growth on the outcome, with their tests and Wald intervals."""
        names = self.cohort.effect_names
        table = pd.DataFrame([row[2:] for row in self._outcome_rows()[: len(names)]], columns=TIDY_COLUMNS[2:])
        table[["lower", "upper"]] = self._wald_limits(level)[: len(names)]
        return table.set_index("term")

    def ranef(self) -> dict[str, pd.DataFrame]:
        """Return each subject's level and slope as the method estimates them, as deviations from the mean."""
        subjects = self.cohort.subjects
        names = list(self.cohort.trajectory.coding.names)
        return {subjects.name: pd.DataFrame(self.summaries.T[subjects.order], index=subjects.levels, columns=names)}

    def fitted(self) -> pd.Series:
        """Return the measurements on each subject's predicted curve."""
        if self.method not in ("mlm", "bivariate", "sem"):
            raise ModelError(f"method={self.method!r} predicts no measurements. Use 'mlm' or 'sem'.")
        own = (self.cohort.trajectory.matrix.T * self.summaries[:, self.cohort.measured]).sum(axis=0)
        return self.design.by_row(self._fixed_predictor(self.design) + own)

    def residuals(self) -> pd.Series:
        return self.design.by_row(self.design.numeric_response()) - self.fitted().to_numpy()

    def is_singular(self) -> bool:
        return self.singular

    def deviance(self) -> float:
        """Return the joint -2 log-likelihood, or NaN for a two-stage method."""
        return -2 * self.log_likelihood

    def bic(self) -> float:
        """As in OpenMx, the sample size is the number of subjects."""
        return math.log(self.cohort.subjects.count) * self.parameter_count + self.deviance()

    def df_residual(self) -> int:
        return self.nobs() + self.equation.subjects - self.parameter_count

    def _term_covariances(self) -> list[TermCovariance]:
        own = self.cohort.trajectory
        return (
            []
            if self.covariance is None
            else [TermCovariance(own.term, own.grouping.name, own.coding.names, self.covariance)]
        )

    def _varcorr_rows(self) -> list[VarianceRow]:
        rows = [row for term in self._term_covariances() for row in term.rows()]
        deviations = [("Residual", self.residual_sd), (self._outcome_name, self.equation.sigma)]
        return rows + [(name, None, None, value**2, value) for name, value in deviations if value is not None]

    def varcorr(self) -> pd.DataFrame:
        """Return the variances of the growth model, if the method has one, and the outcome's residual variance."""
        return pd.DataFrame(self._varcorr_rows(), columns=VARCORR_COLUMNS)

    def _outcome_rows(self) -> list[tuple[Any, ...]]:
        kept, estimates, errors, df, *_ = self.equation
        labels: list[tuple[str | None, str]] = [(None, name) for name in self.cohort.effect_names]
        labels += [(self._outcome_name, self.cohort.outcome.coding.names[column]) for column in kept]
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates / errors
        numbers = np.array([estimates, errors, statistics, df, two_sided_p(statistics, df)]).T.tolist()
        return [("outcome", *label, *row) for label, row in zip(labels, numbers, strict=True)]

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return self._outcome_rows() + tidy_variances(self._varcorr_rows())

    def _other_measures(self) -> dict[str, Any]:
        counts = {"subjects": self.cohort.subjects.count, "outcomes": self.equation.subjects}
        return {"method": self.method, **counts, "singular": self.singular} | (
            {"likelihood_of": self._likelihood_of} if self.is_joint else {}
        )

    def _interval_parameters(self) -> pd.Series:
        labels = [parameter_label(*row[1:3]) for row in self._outcome_rows()]
        return pd.Series(np.concatenate([self.equation.estimates, self.beta]), index=[*labels, *self.names])

    def _wald_limits(self, level: float) -> Floats:
        return np.vstack([wald_limits(*self.equation[1:4], level), super()._wald_limits(level)])

    def _problems(self) -> list[tuple[str, Any]]:
        problems, names = super()._problems(), self.cohort.outcome.coding.names
        if aliased := [name for column, name in enumerate(names) if column not in self.equation.kept]:
            problems.append(
                (f"The outcome's columns are rank deficient, so these were dropped: {', '.join(aliased)}.", RankWarning)
            )
        lost = [
            name
            for name, value in zip(self.cohort.effect_names, self.equation.estimates, strict=False)
            if math.isnan(value)
        ]
        if lost:
            message = (
                f"Boundary (singular) fit: {' and '.join(lost)} cannot be estimated, "
                "as the subjects' effects do not vary separately."
            )
            problems.append((message, SingularFitWarning))
        elif self.singular:
            message = (
                "Boundary (singular) fit: growth is estimated to determine the outcome exactly. The data can hardly "
                "tell the effects apart, and their standard errors do not hold."
            )
            problems.append((message, SingularFitWarning))
        elif self.converged and not self.convergence.identified:
            problems.append(("The variances are not identified: other values fit equally well.", ConvergenceWarning))
        return problems

    @property
    def _likelihood_of(self) -> str:
        return f"{self.design.specification.formula.response.text}, {self._outcome_name}"

    def notes(self) -> list[str]:
        subjects, outcomes = self.cohort.subjects.count, len(self.cohort.outcome)
        counts = {
            "no outcome, or an incomplete outcome equation": subjects - outcomes,
            "too few measurements at distinct ages for this method, and were left out": outcomes
            - self.equation.subjects,
        }
        lines = [f"{count} of {subjects} subjects had {reason}." for reason, count in counts.items() if count]
        if self.is_joint:
            lines.append(
                f"The log-likelihood, AIC and BIC include the outcome's density: they are of {self._likelihood_of}. "
                "Compare them only between joint fits of the same variables."
            )
        lines += few_values_notes(self._outcome_name, self.cohort.outcome.numeric_response())
        return [*lines, *super().notes(), *filter(None, [_CAUTIONS.get(self.method, _TWO_STAGE_CAUTION)])]

    def summary(self) -> text.Summary:
        labels = [row[2] for row in self._outcome_rows()]
        table = coefficient_table(labels, *self.equation[1:4])
        counts = f"Measurements: {self.nobs()}, subjects: {self.cohort.subjects.count}, "
        counts += f"outcomes used: {self.equation.subjects}"
        growth = (
            "Growth:"
            if self.covariance is not None
            else "Growth, by pooled least squares with errors clustered by subject:"
        )
        sections = [
            [
                f"Growth and a later outcome: {_TITLES[self.method]}",
                *self._call_lines(),
                f"Outcome: {self.outcome_formula}",
                counts,
            ],
            likelihood_lines(self) if self.is_joint else [],
            ["Random effects:", *variance_lines(self._term_covariances(), self.residual_sd)]
            if self.residual_sd
            else [],
            [growth, *text.coefficient_lines(self._coefficient_table(), legend=False)] if len(self.beta) else [],
            [
                f"Effects on {self._outcome_name}:",
                *text.coefficient_lines(table),
                f"Residual standard deviation: {text.format_number(self.equation.sigma)}",
            ],
            [
                f"The level is that at {self.cohort.trajectory.coding.names[1]} = 0. level_total is its effect when "
                "growth is not held fixed.",
                *self.notes(),
            ],
        ]
        return text.Summary.of(sections, table)

    def _plots(self) -> dict[str, Any]:
        return {"effects": self._effect_plot} | super()._plots()

    def _effect_plot(self) -> "Figure":
        from pyport.plots.intervals import interval_panels

        return interval_panels({"": self.effects()}, f"Effect on {self._outcome_name}, with 95% interval", 0.0)

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.growth.outcome import growth_outcome

        outcome = self.cohort.outcome.specification
        arguments["contrasts"] = (outcome.contrasts if "outcome" not in arguments else {}) | dict(
            arguments["contrasts"] or {}
        )
        return partial(growth_outcome, outcome=outcome.formula.source, method=self.method)(**arguments)

    def _on_cohort(self, cohort: Cohort) -> Any:
        return type(self.analysis)(cohort).fit(self.method)

    def _on_design(self, design: Design) -> Self:
        return self._on_cohort(Cohort(design, self.cohort.outcome, self.cohort.subjects))

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        if name not in (None, self.cohort.subjects.name):
            raise ModelError(f"Growth fits are resampled by {self.cohort.subjects.name}, not by {name}.")
        return self.cohort.subjects

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        sample = self.cohort.sampler()
        return lambda chosen: self._on_cohort(sample(chosen))

    def _refitter(self) -> Callable[[Floats], Any]:
        return lambda stacked: self.analysis.with_responses(stacked).fit(self.method)

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        """The measurements, then the outcomes. Only the joint model says how they arise, so every method uses it."""
        cohort, joint, width = self.cohort, self.analysis.joint, self.design.matrix.shape[1]
        coefficients = np.zeros(width + cohort.outcome.matrix.shape[1])
        coefficients[joint.kept] = joint.coefficients
        means = [
            design.matrix @ own + (0.0 if design.offset is None else design.offset)
            for design, own in zip((cohort.growth, cohort.outcome), np.split(coefficients, [width]), strict=True)
        ]
        root = pivoted_root(joint.covariance)[0]
        effects = generator.standard_normal((count, cohort.subjects.count, len(root))) @ root.T
        measurements = means[0] + (effects[:, cohort.measured, :-1] * cohort.trajectory.matrix).sum(axis=2)
        measurements += joint.sigma * generator.standard_normal(measurements.shape)
        return np.hstack([measurements, means[1] + effects[:, cohort.assessed, -1]])

    def simulate(self, nsim: int = 1, seed: Any = None) -> pd.DataFrame:
        """Draw measurements and outcomes from the joint model, on the fitted rows. Columns are (draw, response)."""
        with room_to_simulate(nsim, 2 * self.nobs()):
            draws, outcomes = (
                self._simulate(nsim, np.random.default_rng(seed)),
                np.full((nsim, self.cohort.subjects.count), np.nan),
            )
            outcomes[:, self.cohort.assessed] = draws[:, self.nobs() :]
            both = np.stack([draws[:, : self.nobs()], outcomes[:, self.cohort.measured]], axis=1).reshape(2 * nsim, -1)
            names = [
                [f"sim_{i + 1}" for i in range(nsim)],
                [self.design.specification.formula.response.text, self._outcome_name],
            ]
            return self.design.by_row(both.T, columns=pd.MultiIndex.from_product(names))
