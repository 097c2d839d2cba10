"""Generalised linear mixed models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyport.errors import ModelError, SeparationWarning, require_choice
from pyport.formula.design import Design, build_design
from pyport.formula.response import read_response
from pyport.formula.specification import specify
from pyport.mixed import profiles
from pyport.mixed.fit import LinkedMixedFit
from pyport.mixed.generalised import GeneralisedDeviance, GeneralisedModel, Mode
from pyport.mixed.generalised_estimate import build_model, estimate, fit_marginal, make_quadrature
from pyport.mixed.structure import RandomStructure, arrange, require_estimable
from pyport.mixed.summary import likelihood_lines, summarise
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.optimiser import Point
from pyport.numerics.profiling import Profiler, Quantity
from pyport.numerics.quadrature import MAX_NODES
from pyport.numerics.row_likelihood import EXPECTED, MEAN
from pyport.resampling.fit import RegressionFit
from pyport.results.generalised import GeneralisedFit
from pyport.results.term_tables import read_type, sequential_squares
from pyport.results.text import Summary

_SEPARATING_SPREAD = 20.0


def _arranged(design: Design) -> RandomStructure:
    require_estimable(design, has_residual=False)
    return arrange(design, None)


@dataclass(frozen=True, eq=False, repr=False)
class GlmerFit(LinkedMixedFit, GeneralisedFit, RegressionFit):
    """The result of `glmer`."""

    model: GeneralisedModel
    mode: Mode
    nagq: int

    @classmethod
    def of(cls, design: Design, random: RandomStructure, family: GlmFamily, response: Response, nagq: int) -> Self:
        marginal, separated = fit_marginal(design, family, response)
        with random.pattern.threading():
            solution = estimate(build_model(random, response, marginal), nagq)
        model, mode = solution.model, solution.mode
        return cls(
            design=design,
            kept=model.fixed.kept,
            beta=marginal.beta + model.fixed.inverse @ mode.coefficients,
            beta_covariance=model.fixed.inverse @ solution.coefficient_covariance @ model.fixed.inverse.T,
            log_likelihood=-(solution.deviance + family.constant(response)) / 2,
            convergence=replace(solution.convergence, converged=False) if separated else solution.convergence,
            family=model.family,
            response=response,
            separated=separated,
            random=random,
            chart=solution.chart,
            parameters=solution.parameters,
            covariance=mode.covariance,
            modes=mode.covariance @ mode.scores,
            residual_sd=None,
            model=model,
            mode=mode,
            nagq=nagq,
        )

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + self.family.parameter_count

    def _deviance_function(self) -> GeneralisedDeviance:
        """A new workspace, at the fit's mode."""
        deviance = GeneralisedDeviance(self.model, self.mode)
        deviance.chart = self.chart
        deviance.find_mode(self.covariance, self.mode.coefficients)
        return deviance

    def anova(self, type: int | str = 1, ddf: str | None = None) -> pd.DataFrame:
        """Return lme4's sequential table, with a chi-square test of each sum of squares.

        Types 2 and 3 are Wald tests that adjust a term for those that do not contain it, or for all.
        """
        if read_type(type) != 1:
            return super().anova(type, ddf)
        with self.random.pattern.threading():
            root = self.model.fixed.inverse @ self._deviance_function().factor_expected().fixed_root()
        return sequential_squares(self, root @ root.T, ddf)

    def _traces(self) -> list[Floats]:
        return self._deviance_function().factor_expected().traces(restricted=False)

    def _fit_again(self, **arguments: Any) -> Any:
        return partial(glmer, nagq=self.nagq, **self._family_options(arguments))(**arguments)

    def _on_design(self, design: Design) -> Self:
        random = self.random if design.random is self.design.random else _arranged(design)
        return self.of(design, random, self._starting_family, read_response(design, self.family), self.nagq)

    def _likelihood_basis(self) -> dict[str, object]:
        return super()._likelihood_basis() | {"nagq": self.nagq}

    def _profiler(self) -> tuple[Profiler, list[Quantity]]:
        """As in lme4, the negative binomial's dispersion is held fixed."""
        if not self.nagq:
            raise ModelError("A fit with nagq=0 does not maximise over the coefficients. Profile one with nagq=1.")
        deviance, count = self._deviance_function(), self.chart.count + len(self.beta)
        rivals = [peak[:count] for peak in deviance.lower_peaks(self.parameters)]
        deviance.quadrature = make_quadrature(self.model, self.nagq) if self.nagq > 1 else None

        def evaluate(parameters: Floats) -> Point:
            value, gradient, curvature = deviance(np.concatenate([parameters, self.parameters[count:]]))
            return Point(value, gradient[:count], curvature[:count, :count])

        slopes, weight = self.model.fixed.inverse, float(self._terms[EXPECTED].sum())
        listed = profiles.quantities(
            self.random, self.chart, self.beta - slopes @ self.mode.coefficients, slopes, weight, None
        )
        return Profiler(evaluate, self.parameters[:count], rivals), listed

    def _diagnostics(self) -> tuple[Floats, Floats]:
        return self._terms[MEAN], self._residuals("pearson")

    def _leverages(self) -> Floats:
        deviance = self._deviance_function()
        return self._leverages_of(deviance.factor_expected(), self.model.fixed.columns, deviance.terms[EXPECTED])

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        if self.family.support.has_trials and (spread := self.covariance.diagonal().max() ** 0.5) > _SEPARATING_SPREAD:
            message = (
                f"Separation: random effects with a deviation of {spread:.0f} on the link scale predict the responses "
                "almost perfectly. The approximate likelihood does not hold there, so simplify the model."
            )
            problems.append((message, SeparationWarning))
        return problems

    def notes(self) -> list[str]:
        whole = self.design.weights is None or (self.design.weights == self.design.weights.round()).all()
        return super().notes() + ["Weights multiply rows' log-likelihoods only. For survey weights use svymix."] * (
            not whole
        )

    def summary(self) -> Summary:
        method = "Laplace Approximation" if self.nagq == 1 else f"Adaptive Gauss-Hermite Quadrature, nAGQ = {self.nagq}"
        title = [
            f"Generalized linear mixed model fit by maximum likelihood ({method})",
            f" Family: {self.family.title}  ( {self.family.link} )",
        ]
        return summarise(self, title, likelihood_lines(self), self._residuals("pearson"), self._coefficient_table())


def glmer(
    formula: str,
    data: Any,
    *,
    family: str,
    link: str | None = None,
    nagq: int = 1,
    weights: Any = None,
    offset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> GlmerFit:
    """Fit a generalised linear mixed model by maximum likelihood, as lme4's `glmer` and `glmer.nb` define it.

    Args:
        formula: An R formula with random terms. A binomial response is 0/1, logical, a factor whose first level
            is failure, `cbind(successes, failures)`, or a proportion with the trials as `weights`.
        data: A pandas, polars or Arrow frame. It is never modified.
        family: `"binomial"`, `"poisson"` or `"negbin"`, whose dispersion is estimated.
        link: For the binomial family `"logit"`, `"probit"` or `"cloglog"`; otherwise `"log"`.
        nagq: Quadrature nodes per effect. 1 is Laplace's approximation; more need nested factors; 0 is cruder.
        weights: Multipliers of the rows' log-likelihoods. For survey weights use `svymix`.

    The other arguments are those of `lmer`.
    """
    chosen = GlmFamily.named(family, link)
    if chosen.estimates_dispersion:
        advice = "Use lmer." if chosen.is_normal and chosen.has_likelihood else "Use 'binomial', 'poisson' or 'negbin'."
        raise ModelError(f"glmer does not fit families with a dispersion parameter, such as {family!r}. {advice}")
    require_choice(f"In glmer with family={family!r}, link", chosen.link.name, chosen.unrestricted_links)
    if not isinstance(nagq, int | np.integer) or not 0 <= nagq <= MAX_NODES:
        raise ModelError(f"nagq must be a whole number from 0 to {MAX_NODES}, not {nagq!r}.")
    options = {"weights": weights, "offset": offset, "subset": subset}
    specification = specify(formula, data, contrasts=contrasts, na_action=na_action, **options)
    design = build_design(specification, counts_trials=chosen.support.has_trials)
    response = read_response(design, chosen)
    fit = GlmerFit.of(design, _arranged(design), chosen, response, int(nagq))
    fit._warn_of_problems()
    return fit
