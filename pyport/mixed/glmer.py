"""Generalised linear mixed models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import DataError, ModelError, require_choice
from pyport.formula.design import Design, build_design
from pyport.formula.response import read_response
from pyport.formula.specification import specify
from pyport.mixed.fit import MixedFit
from pyport.mixed.generalised import GeneralisedDeviance, GeneralisedModel, Mode
from pyport.mixed.generalised_estimate import build_model, estimate
from pyport.mixed.structure import RandomStructure, arrange
from pyport.mixed.summary import likelihood_lines, summarise
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks.system import BlockSystem
from pyport.numerics.families import Family, Response
from pyport.numerics.irls import irls
from pyport.numerics.quadrature import MAX_NODES
from pyport.numerics.rank import Basis
from pyport.results.generalised import GeneralisedFit, separated_columns, separation_message
from pyport.results.text import Summary

_LINKS = {"binomial": ("logit", "probit", "cloglog"), "poisson": ("log",), "negbin": ("log",)}


@dataclass(frozen=True, eq=False, repr=False)
class GlmerFit(MixedFit, GeneralisedFit):
    """The result of `glmer`."""

    model: GeneralisedModel
    mode: Mode
    nagq: int

    @classmethod
    def of(cls, design: Design, random: RandomStructure, family: Family, response: Response, nagq: int) -> "GlmerFit":
        if (family.kind == "binomial" and response.values.min() == response.values.max()) or not response.values.any():
            raise DataError(f"The response {design.specification.formula.response.text} is the same in every row used.")
        marginal = irls(family, Basis.of(design.matrix, response.weights), response, design.offset)
        separated = separated_columns(design, marginal)
        if separated and family.deviances(marginal.terms, response).sum() < 1e-6:
            raise ModelError(f"{separation_message(design, separated)} No variation is left for the random effects.")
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
        return super().parameter_count + self.model.has_alpha

    def _factored_system(self) -> BlockSystem:
        deviance = GeneralisedDeviance(self.model, self.mode)
        deviance.find_mode(self.covariance, self.mode.coefficients)
        return deviance.factor_expected()

    def coefficient_df(self) -> Floats:
        return np.full(len(self.beta), np.inf)

    def predict(
        self,
        newdata: Any = None,
        *,
        type: str = "link",
        re_form: Any = None,
        allow_new_levels: bool = False,
        offset: Any = None,
    ) -> pd.Series:
        """Predict on the scale of the "link" or the "response". The other options are those of `lmer` fits."""
        terms = self._chosen_terms(re_form)
        rows = self._rows(newdata, terms, allow_new_levels, offset)
        return rows.by_row(self._on_scale(self._linear_predictor(rows, terms), type))

    def summary(self) -> Summary:
        method = "Laplace Approximation" if self.nagq == 1 else f"Adaptive Gauss-Hermite Quadrature, nAGQ = {self.nagq}"
        title = [
            f"Generalized linear mixed model fit by maximum likelihood ({method})",
            f" Family: {self._family_text()}  ( {self.family.link} )",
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
    contrasts: Mapping[str, Any] | None = None,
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
        weights: Multipliers of the rows' log-likelihoods. They are not survey weights.

    The other arguments are those of `lmer`.
    """
    chosen = Family.named(family, link)
    if chosen.name not in _LINKS:
        advice = "Use lmer." if chosen.name == "gaussian" else "Use 'binomial', 'poisson' or 'negbin'."
        raise ModelError(f"glmer does not fit families with a dispersion parameter, such as {family!r}. {advice}")
    require_choice(f"In glmer with family={family!r}, link", chosen.link, _LINKS[chosen.name])
    if not isinstance(nagq, int | np.integer) or not 0 <= nagq <= MAX_NODES:
        raise ModelError(f"nagq must be a whole number from 0 to {MAX_NODES}, not {nagq!r}.")
    options = {"weights": weights, "offset": offset, "subset": subset}
    specification = specify(formula, data, contrasts=contrasts, na_action=na_action, **options)
    design = build_design(specification, counts_trials=chosen.kind == "binomial")
    response = read_response(design, chosen)
    fit = GlmerFit.of(design, arrange(design, None, has_residual=False), chosen, response, int(nagq))
    fit._warn_of_problems()
    return fit
