"""The solution of a model with design weights, with or without random terms."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from pyport.errors import ConvergenceWarning, DataWarning, Problem
from pyport.formula.design import Design, RandomDesign
from pyport.formula.response import read_response
from pyport.inference.prediction import fixed_predictor
from pyport.mixed.effects import FittedEffects
from pyport.mixed.structure import arrange, require_estimable
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import GlmFamily, Response
from pyport.results import parts
from pyport.results.estimates import MAIN, Estimates, Parameter
from pyport.results.generalised import Modelled
from pyport.results.solution import Solution
from pyport.results.variances import Variances
from pyport.survey.generalised import QUASI_METHODS, fit_generalised
from pyport.survey.linear import fit_linear
from pyport.survey.optimum import Optimum
from pyport.survey.sample import Sample
from pyport.survey.single_level import fit_single_level

_UNSETTLED = 0.01  # Standard errors.
_PSEUDO = (
    "That is not valid with design weights, since a pseudo-likelihood is not a likelihood. Use the Wald tests of "
    "fit.anova() or fit.contest(); or, without weights, lmer or glmer."
)
_NO_CONDITIONAL_ERRORS = parts.NO_PREDICTION_ERRORS.because(
    'A design-based fit has none given its random effects. Predictions with re_form="NA" have them.'
)


class Settings(NamedTuple):
    family: GlmFamily
    method: str
    nagq: int | None
    errors: str


def _maximise(sample: Sample, settings: Settings, response: Response) -> tuple[Optimum, Ints]:
    """Also return the sampling unit of each of the optimum's scores."""
    design, family, multipliers = sample.design, settings.family, sample.multipliers
    weighted = replace(response, weights=response.weights * multipliers[0])
    if not design.random:
        return fit_single_level(design, family, weighted), sample.units
    require_estimable(design, has_residual=family.is_normal)
    random = arrange(design, None, list(multipliers[1:]))
    units = sample.units[random.groupings[-1].example_rows()]
    with random.pattern.threading():
        if family.is_normal:
            return fit_linear(design, random, weighted.weights), units
        return fit_generalised(design, random, family, weighted, method=settings.method, nagq=settings.nagq), units


@dataclass(frozen=True, eq=False, repr=False)
class SvymixSolution(Solution):
    sample: Sample
    settings: Settings
    optimum: Optimum
    response: Response  # Without the design weights.
    variance_covariance: Floats  # Of the rows of `varcorr`.
    likelihood = parts.NO_LIKELIHOOD.because(_PSEUDO)
    comparison = parts.NO_COMPARISON.because(_PSEUDO)
    profiles = parts.NO_PROFILES.because(_PSEUDO)

    @classmethod
    def of(cls, sample: Sample, settings: Settings) -> Self:
        response = read_response(sample.design, settings.family)
        optimum, units = _maximise(sample, settings, response)
        is_linear = settings.family.is_normal or settings.method in QUASI_METHODS
        of_beta, of_variances = optimum.covariances(units, sample.strata, settings.errors, is_linear)
        estimates = Estimates.of(
            {MAIN: (sample.design, optimum.kept)},
            optimum.beta,
            of_beta,
            optimum.convergence,
            log_likelihood=-optimum.deviance * sample.normaliser / 2,
            separated=optimum.separated,
        )
        return cls(sample.design, estimates, sample, settings, optimum, response, of_variances)

    def again(self, design: Design) -> Self:
        return self.of(self.sample.with_design(design), self.settings)

    @property
    def family(self) -> GlmFamily:
        return self.settings.family

    @property
    def effects(self) -> FittedEffects | None:
        return self.optimum.effects

    @property
    def distribution(self) -> tuple[GlmFamily, Response]:
        return self.family, self.response

    @property
    def parameter_count(self) -> int:
        return len(self.optimum.hessian)

    @property
    def df_residual(self) -> int:
        """As in `svyglm`, the design's plus 1 less the coefficients, if that leaves any."""
        design_df, count = self.sample.design_df, len(self.fixed)
        return design_df if design_df < count else design_df + 1 - count

    @property
    def is_singular(self) -> bool:
        return bool(self.effects and self.effects.singular_terms)

    @cached_property
    def quadrature_change(self) -> float:
        """The largest change, in standard errors, since the rule with fewer nodes; NaN if none was tried."""
        if not self.optimum.cruder:
            return math.nan
        errors = np.append(self._variance_errors(), self.fixed.errors)
        return float(np.max(np.abs(self.optimum.cruder.changes[errors > 0] / errors[errors > 0]), initial=0.0))

    def interval_parameters(self) -> list[Parameter]:
        return self.effects.interval_parameters() if self.effects else []

    def measures(self) -> dict[str, Any]:
        return (self.effects.measures() if self.effects else {}) | {
            "scale": self.sample.scale,
            "errors": self.settings.errors,
            "method": self.settings.method,
            "units": len(self.sample.strata),
            "nagq": self.optimum.nodes,
        }

    def remarks(self) -> list[str]:
        return self.sample.remarks(len(self.fixed)) + super().remarks()

    def problems(self) -> list[Problem]:
        problems, nodes = super().problems(), self.optimum.nodes
        if self.effects:
            problems += self.effects.problems(self.estimates.convergence)
        were_raised = nodes and not self.settings.nagq and not self.estimates.separated
        if were_raised and not self.quadrature_change < _UNSETTLED:
            message = f"The estimates had not settled at {nodes} quadrature nodes, the most that the limits allow."
            problems.append(Problem(message, ConvergenceWarning))
        if self.sample.is_oversized:
            message = "Unscaled row weights bias the variances, above all in small clusters. Use scale='A'."
            problems.append(Problem(message, DataWarning))
        return problems

    @property
    def degrees_of_freedom(self) -> dict[str, float]:
        return {"residual": self.df_residual, "design": self.sample.design_df, "asymptotic": math.inf}

    @property
    def references(self) -> parts.References:
        return parts.References(self.degrees_of_freedom, for_intervals="residual")

    @property
    def resampling(self) -> parts.Resampling | parts.Lacking:
        if self.sample.strata.any():
            advice = "Resampling would ignore the strata. Use the sandwich errors, which respect them."
            return parts.NO_RESAMPLING.because(advice)
        return super().resampling

    @cached_property
    def population(self) -> Floats:
        """The linear predictor without random effects."""
        return fixed_predictor(self.design, self.fixed)

    @cached_property
    def _modelled(self) -> Modelled:
        predictor = self.effects.add_to(self.population, self.design.random) if self.effects else self.population
        return Modelled(self.family, self.response, predictor)

    @property
    def fitted(self) -> Floats:
        return self._modelled.means

    @property
    def residuals(self) -> Mapping[str, Callable[[], Floats]]:
        """They carry no design weights."""
        return self._modelled.residuals("response")

    @property
    def sigma(self) -> float:
        return self.optimum.residual_sd or 1.0

    def _variance_errors(self) -> Floats:
        """NaN for a term on its boundary."""
        errors = np.sqrt(np.maximum(self.variance_covariance.diagonal(), 0.0))
        if self.effects and self.is_singular:
            singular = [placed.design.term for placed in self.effects.singular_terms]
            on_boundary = [own.term in singular for own in self.effects.term_covariances() for _ in own.rows()]
            errors[np.flatnonzero(on_boundary)] = np.nan
        return errors

    @property
    def variances(self) -> Variances:
        terms = self.effects.term_covariances() if self.effects else []
        residuals = [] if self.optimum.residual_sd is None else [("Residual", self.sigma)]
        return Variances(terms, residuals, self.variance_covariance, self._variance_errors())

    @property
    def random_effects(self) -> parts.RandomEffects | parts.Lacking:
        if not self.effects:
            return parts.NO_RANDOM_EFFECTS.because("Its formula has no random term, such as (1 | school).")
        return self.effects.part(self.optimum.unweighted_traces, _NO_CONDITIONAL_ERRORS, self.sample.multipliers[0])

    def _draw(self, count: int, generator: np.random.Generator, kept: Sequence[RandomDesign] = ()) -> Floats:
        if self.effects:
            predictors = self.effects.draw(self.population, count, generator, kept)
        else:
            predictors = np.tile(self.population, (count, 1))
        return self._modelled.draw(predictors, self.sigma**2, generator)

    @property
    def simulation(self) -> parts.Simulation:
        return parts.Simulation(self._draw, self.response.as_given, is_default=False)
