"""The solution of `growth_norms`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import boxcox, inv_boxcox, ndtri

from pyport.errors import ConvergenceWarning, DataWarning, Problem, SingularFitWarning, warn
from pyport.formula.design import Design
from pyport.formula.new_rows import code_new_rows
from pyport.growth.children import Children
from pyport.growth.norm_estimation import POWER_LIMIT, Choices, Optimum, estimate
from pyport.inference.prediction import fixed_predictor
from pyport.numerics.arrays import Floats, Ints
from pyport.results import parts
from pyport.results.estimates import Coefficients, Estimates, Parameter
from pyport.results.parts import Lacking
from pyport.results.scales import ON_RESPONSE, Scale, exponential
from pyport.results.solution import Solution
from pyport.results.variances import TermCovariance, Variances


def _estimates(design: Design, found: Optimum) -> Estimates:
    """Each equation is named after its response: the mean curve, then each score's regression on the level."""
    layouts = {design.specification.formula.response.text: (design.coding.names, found.kept, 0)}
    for score, place in zip(found.scores, found.score_places, strict=True):
        layouts[score.name] = (*score.labels, "level"), [*score.kept, len(score.labels)], place.start
    found.values.flags.writeable = found.covariance.flags.writeable = False
    equations, used = {}, []
    for name, (columns, kept, start) in layouts.items():
        own = slice(start, start + len(kept))
        equations[name] = Coefficients(columns, kept, found.values[own], found.covariance[own, own])
        used += list(range(start, own.stop))
    covariance = found.covariance[used][:, used]
    covariance.flags.writeable = False
    return Estimates(equations, covariance, found.convergence, -found.deviance / 2, ())


@dataclass(frozen=True, eq=False, repr=False)
class NormsSolution(Solution):
    """All but the centiles is on the Box-Cox scale."""

    sample: Children
    choices: Choices
    found: Optimum
    default_plot: ClassVar[str] = "chart"
    predictor = parts.NO_PREDICTOR.because("Use centiles() for the population, and fitted() or children() for a child.")
    random_effects = parts.NO_RANDOM_EFFECTS.because("Use children() for each child's level and velocity.")
    simulation = parts.NO_SIMULATION.because("It does not say how children are sampled. Bootstrap with kind='cluster'.")

    @classmethod
    def of(cls, sample: Children, choices: Choices) -> Self:
        found = estimate(sample, choices)
        return cls(sample.growth, _estimates(sample.growth, found), sample, choices, found)

    def again(self, design: Design) -> Self:
        return self.of(self.sample.with_growth(design), self.choices)

    @property
    def parameter_count(self) -> int:
        return len(self.found.values) + (self.choices.boxcox == "ml")

    @property
    def is_singular(self) -> bool:
        return self.found.singular

    @property
    def sigma(self) -> float:
        return math.sqrt(self.found.values[self.found.variance_place][-1])

    @cached_property
    def _effect_covariance(self) -> Floats:
        listed, size = self.found.values[self.found.variance_place], len(self.found.effects)
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = listed[size:-1]
        return upper + upper.T + np.diag(listed[:size])

    @property
    def variances(self) -> Variances:
        own, place = self.design.random[0], self.found.variance_place
        term = TermCovariance(own.term, own.grouping.name, own.coding.names, self._effect_covariance)
        covariance, errors = self.found.covariance[place, place], self.found.errors[place]
        return Variances([term], [("Residual", self.sigma)], covariance, errors)

    def score_parameters(self) -> list[Parameter]:
        """Return each score's coefficients, and its α or variance, which gets no test."""
        rows = []
        for score, place in zip(self.found.scores, self.found.score_places, strict=True):
            terms = [*score.terms, "level", *score.spread_names]
            for term, value, error in zip(terms, self.found.values[place], self.found.errors[place], strict=True):
                df = math.nan if term in score.spread_names else math.inf
                rows.append(Parameter("aux", score.name, term, float(value), float(error), df))
        return rows

    def other_parameters(self) -> list[Parameter]:
        rows = super().other_parameters() + self.score_parameters()
        return rows if self.found.power is None else [*rows, Parameter("boxcox", None, "lambda", self.found.power)]

    @property
    def _likelihood_of(self) -> str:
        scores = [f"transformed {own.name}" if own.transform else own.name for own in self.found.scores]
        return ", ".join([self.estimates.main, *scores])

    def measures(self) -> dict[str, Any]:
        criteria = {"aic": math.nan, "bic": math.nan, "deviance": self.deviance} if self.sample.weights else {}
        counts = {"children": self.sample.everyone.count, "sampled": int(self.sample.sampled.sum())}
        return criteria | counts | {"likelihood_of": self._likelihood_of}

    def remarks(self) -> list[str]:
        sample, remarks = self.sample, []
        for own in sample.scores:
            if lacking := (~own.known).sum():
                remarks.append(
                    f"{own.name} or a covariate is missing for {lacking} children, whose other data are used."
                )
        for score in self.found.scores:
            if score.transform:
                sign, shift = score.transform
                remarks.append(f"{score.name} is modelled as log({'-' if sign < 0 else ''}{score.name} {-shift:+.6g}).")
        if self.found.scores:
            remarks.append(f"Scores depend on the level at {self.design.random[0].coding.names[1]} = 0.")
            remarks.append(
                f"The log-likelihood, AIC and BIC include the scores' densities: they are of {self._likelihood_of}. "
                "Compare them only between fits of the same variables."
            )
        elif sample.weights:
            remarks.append("Errors are sandwich errors.")
        elif not sample.sampled.all():
            remarks.append("Without aux= or weights=, these norms describe the measured children only.")
        if self.choices.missingness:
            remarks.append("The missingness equation biases the norms if sampling depended on a score.")
        if (power := self.found.power) is not None:
            remarks.append(f"The estimates are on the Box-Cox scale, and their errors hold λ = {power:.4g} fixed.")
        return remarks + super().remarks()

    def _boundaries(self) -> list[str]:
        found, level = self.found, self.found.variance_place.start
        reasons = [
            f"{own.group} is not overdispersed (alpha = 0), so this is the Poisson fit"
            for own in self.score_parameters()
            if own.term == "alpha" and not own.estimate
        ]
        if found.singular:
            reasons.append("the children's effects do not vary separately, so their variances have no errors")
        elif found.scores and found.values[level] < found.errors[level] / 2:
            reasons.append("the children's levels hardly vary, so a score's dependence on them is not identified")
        if self.choices.boxcox == "ml" and abs(found.power or 0) > POWER_LIMIT - 1e-4:
            reasons.append(f"λ is at the limit of its search, {found.power:.0f}")
        return reasons

    def problems(self) -> list[Problem]:
        problems = super().problems()
        if self.converged and not self.estimates.convergence.identified and not self.is_singular:
            message = "The parameters are not identified: other values fit equally well."
            problems.append(Problem(message, ConvergenceWarning))
        return problems + [Problem(f"Boundary fit: {reason}.", SingularFitWarning) for reason in self._boundaries()]

    def curves(self, rows: pd.DataFrame | None) -> tuple[Floats, Floats]:
        """Return each row's mean, and its columns of the random term. None stands for the fitted rows."""
        if rows is None:
            return fixed_predictor(self.design, self.fixed), self.design.random[0].matrix
        fixed = code_new_rows(self.design, rows)
        random = code_new_rows(replace(self.design, coding=self.design.random[0].coding), rows)
        mean = fixed_predictor(self.design, self.fixed, fixed)
        return fixed.by_row(mean).to_numpy(), random.by_row(random.matrix).to_numpy()

    def deviations(self, columns: Floats, errors: int) -> Floats:
        """Return those of each row's combination of a child's effects, plus that many errors of measurement."""
        variances = (columns @ self._effect_covariance * columns).sum(axis=1) + errors * self.sigma**2
        return np.sqrt(np.maximum(variances, 0))

    def _transformed(self, values: Floats) -> Floats:
        return values if self.found.power is None else boxcox(values, self.found.power)

    def _original(self, values: Floats) -> Floats:
        if (power := self.found.power) is None:
            return values
        undefined = power * values <= -1
        if undefined.any():
            warn(f"At λ = {power:.3g}, {undefined.sum()} of these values do not exist, and are NaN.", DataWarning)
        return np.where(undefined, np.nan, inv_boxcox(values, power))

    def _quantiles(self, rows: pd.DataFrame, probabilities: Floats) -> Floats:
        mean, columns = self.curves(rows)
        return self._original(mean[:, None] + np.outer(self.deviations(columns, errors=1), ndtri(probabilities)))

    def _zscores(self, values: Floats, rows: pd.DataFrame | None) -> Floats:
        mean, columns = self.curves(rows)
        return (self._transformed(values) - mean) / self.deviations(columns, errors=1)

    @property
    def norms(self) -> parts.Norms:
        return parts.Norms(
            age_candidates=[list(own.coding.terms.variables) for own in (self.design.random[0], self.design)],
            quantiles=self._quantiles,
            medians=lambda: self._original(self.curves(None)[0]),
            zscores=self._zscores,
            is_positive=self.found.power is not None,
        )

    @property
    def links(self) -> Mapping[str, Scale]:
        if (power := self.found.power) is None:
            return {}
        scale = Scale(
            ON_RESPONSE,
            inverse=lambda x: inv_boxcox(x, power),
            slope=lambda x: inv_boxcox(x, power) ** (1 - power),
            of_differences=None if power else exponential("ratios"),
        )
        return {self.estimates.main: scale}

    @property
    def fitted(self) -> Floats:
        mean, columns = self.curves(None)
        return mean + (columns.T * self.found.effects[:, self.sample.measured]).sum(axis=0)

    @property
    def residuals(self) -> Mapping[str, Callable[[], Floats]]:
        return {"response": lambda: self._transformed(self.design.numeric_response()) - self.fitted}

    @property
    def likelihood(self) -> parts.Likelihood | Lacking:
        if self.sample.weights:
            return parts.NO_LIKELIHOOD.because("Weights make it a pseudo-likelihood.")
        return parts.Likelihood(self.sample.everyone.count if self.found.scores else int(self.sample.sampled.sum()))

    def _unit_refitter(self) -> Callable[[Ints], Self]:
        draw = self.sample.sampler()
        return lambda chosen: self.of(draw(chosen), self.choices)

    @property
    def resampling(self) -> parts.Resampling:
        return parts.Resampling(self.sample.everyone, self._unit_refitter)
