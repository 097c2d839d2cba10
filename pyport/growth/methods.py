"""The six estimators of Sayers et al. (2017), sharing the fits that they have in common."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from pyport.errors import ModelError
from pyport.growth.cohort import Cohort
from pyport.growth.joint import JointSolution, fit_joint, stacked_design
from pyport.growth.outcome_fit import GrowthOutcomeFit
from pyport.growth.two_stage import (
    OutcomeEquation,
    PooledFit,
    complete_subjects,
    first_and_last,
    fit_pooled,
    own_curves,
    regress_outcome,
)
from pyport.mixed.linear import LinearDeviance, LinearModel
from pyport.mixed.lmer import LmerFit
from pyport.mixed.reinflation import reinflated_effects
from pyport.numerics.arrays import Floats
from pyport.numerics.optimiser import Convergence
from pyport.numerics.triangular import invert

METHODS = ("simple", "ols", "mlm", "mlm_inflated", "bivariate", "sem")


class Analysis:
    def __init__(self, cohort: Cohort, models: dict[str, LinearModel] | None = None) -> None:
        self.cohort, self._models = cohort, {} if models is None else models

    def with_responses(self, stacked: Floats) -> "Analysis":
        """Return the analysis of other measurements and outcomes, which reuses all that depends on the design only."""
        return Analysis(self.cohort.with_responses(stacked), self._models)

    @cached_property
    def pooled(self) -> PooledFit:
        return fit_pooled(self.cohort)

    @cached_property
    def mixed(self) -> LmerFit:
        design, model = self.cohort.growth, self._model("mixed")
        return LmerFit.of(design, model, LinearDeviance(model, design.response_less_offset()).estimate())

    @cached_property
    def joint(self) -> JointSolution:
        return fit_joint(self.cohort, self._model("joint"))

    def _model(self, name: str) -> LinearModel:
        if name not in self._models:
            self._require_separable_error()
            design = self.cohort.growth if name == "mixed" else stacked_design(self.cohort)
            self._models[name] = LinearModel.of(design, restricted=False)
        return self._models[name]

    def _require_separable_error(self) -> None:
        ages, size = self.cohort.trajectory.matrix[:, 1], self.cohort.trajectory.matrix.shape[1]
        if np.bincount(self.cohort.measured).max() <= size and len(np.unique(ages)) <= size:
            raise ModelError(
                f"With only {len(np.unique(ages))} distinct ages, measurement error cannot be told from growth. "
                "Use method='simple' or 'ols'."
            )

    def fit(self, method: str) -> GrowthOutcomeFit:
        parts = (
            self._descriptive if method in METHODS[:2] else self._multilevel if method in METHODS[2:4] else self._joint
        )
        return GrowthOutcomeFit(design=self.cohort.growth, analysis=self, method=method, **parts(method))

    def _descriptive(self, method: str) -> dict[str, Any]:
        pooled = self.pooled
        summaries = (first_and_last if method == "simple" else own_curves)(self.cohort, pooled.adjusted)
        summaries = summaries - summaries[:, self.cohort.assessed[complete_subjects(self.cohort, summaries)]].mean(
            axis=1, keepdims=True
        )
        return {
            "kept": pooled.kept,
            "beta": pooled.beta,
            "beta_covariance": pooled.covariance,
            "log_likelihood": math.nan,
            "convergence": Convergence(True, True, 0.0, 0),
            "equation": regress_outcome(self.cohort, summaries),
            "summaries": summaries,
        }

    def _multilevel(self, method: str) -> dict[str, Any]:
        fit, cohort = self.mixed, self.cohort
        effects = (
            fit.random.term_values(fit.random.terms[0], fit.modes) if method == "mlm" else reinflated_effects(fit, 0)
        )
        subject_of = np.empty(effects.shape[1], dtype=np.int64)
        subject_of[cohort.trajectory.grouping.codes] = cohort.measured
        summaries = np.full((len(effects), cohort.subjects.count), np.nan)
        summaries[:, subject_of] = effects
        equation = regress_outcome(cohort, summaries)
        if fit.is_singular():
            equation.estimates[1 : len(effects) + 1] = equation.errors[1 : len(effects) + 1] = np.nan
        return {
            "kept": fit.kept,
            "beta": fit.beta,
            "beta_covariance": fit.beta_covariance,
            "log_likelihood": math.nan,
            "convergence": fit.convergence,
            "equation": equation,
            "summaries": summaries,
            "covariance": fit.term_covariances()[0].covariance,
            "residual_sd": fit.sigma(),
            "singular": fit.is_singular(),
        }

    def _joint(self, method: str) -> dict[str, Any]:
        cohort, measured = self.cohort, np.bincount(self.cohort.measured, minlength=self.cohort.subjects.count) > 0
        complete = len(
            complete_subjects(cohort, np.where(measured, np.zeros((cohort.trajectory.matrix.shape[1], 1)), np.nan))
        )
        joint, width = self.joint, cohort.growth.matrix.shape[1]
        kept = [column for column in joint.kept if column < width]
        explained = joint.effects[1:] @ joint.covariance[:-1, -1]
        estimates = np.concatenate([joint.effects, joint.coefficients[len(kept) :]])
        equation = OutcomeEquation(
            [column - width for column in joint.kept[len(kept) :]],
            estimates,
            np.concatenate([joint.effect_errors, np.sqrt(joint.coefficient_covariance.diagonal()[len(kept) :])]),
            np.full(len(estimates), np.inf),
            math.sqrt(max(joint.covariance[-1, -1] - explained, 0.0)),
            len(cohort.outcome),
        )
        return {
            "kept": kept,
            "beta": joint.coefficients[: len(kept)],
            "beta_covariance": joint.coefficient_covariance[: len(kept), : len(kept)],
            "log_likelihood": joint.log_likelihood,
            "convergence": joint.convergence,
            "equation": equation if method == "sem" else _with_plain_errors(equation, joint.covariance, complete),
            "summaries": joint.modes[:-1],
            "covariance": joint.covariance[:-1, :-1],
            "residual_sd": joint.sigma,
            "singular": joint.singular,
        }


def _with_plain_errors(equation: OutcomeEquation, covariance: Floats, subjects: int) -> OutcomeEquation:
    """Re-inflated effects have exactly the fitted covariance, so the regressions on them follow from that alone."""
    size, errors, df = len(covariance), equation.errors.copy(), equation.df.copy()
    df[0], df[1:size] = subjects - 2, subjects - size
    if np.isfinite(total := equation.estimates[0]):
        errors[0] = math.sqrt(max(covariance[-1, -1] / covariance[0, 0] - total**2, 0.0) / df[0])
    if np.isfinite(equation.sigma):
        errors[1:size] = equation.sigma * np.sqrt(invert(covariance[:-1, :-1]).diagonal() / df[1])
    errors[errors < 1e-4 * equation.errors] = np.nan  # On the boundary the regression fits exactly.
    return equation._replace(errors=errors, df=df)
