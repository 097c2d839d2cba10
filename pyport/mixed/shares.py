"""The parts of a mixed model's variance, after Nakagawa, Johnson and Schielzeth (2017)."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyport.errors import ConvergenceWarning, warn

if TYPE_CHECKING:
    from pyport.mixed.fit import LinkedMixedFit, MixedFit


class VarianceParts(NamedTuple):
    fixed: float
    by_group: dict[str, float]
    random: float  # The sum of those, but for a factor with a level per row, which counts as residual.
    unexplained: float  # All that the fixed effects leave.


def random_variances(fit: "MixedFit") -> dict[str, float]:
    """Return each grouping factor's variance, averaged over the rows."""
    variances = dict.fromkeys(fit.ngrps(), 0.0)
    for placed, term in zip(fit.random.terms, fit.term_covariances(), strict=True):
        matrix = placed.design.matrix
        variances[placed.design.grouping.name] += float(
            np.average((matrix @ term.covariance * matrix).sum(axis=1), weights=fit._design_weights())
        )
    return variances


def _between_groups(fit: "MixedFit", variances: dict[str, float]) -> float:
    """A factor with a level per row models overdispersion, so it is left out."""
    return sum(variances[name] for name, count in fit.ngrps().items() if count < fit.nobs())


def _typical_count(fit: "MixedFit") -> float:
    """The mean of the model with only an intercept and the random terms, at the mean offset."""
    design = fit.design
    intercept = np.zeros_like(design.matrix)
    intercept[:, :1] = 1.0
    null = fit._on_design(replace(design, matrix=intercept))
    if not null.converged:
        warn("The ICC and R² rest on a fit with only an intercept, which did not converge.", ConvergenceWarning)
    exposure = 0.0 if design.offset is None else np.average(design.offset, weights=fit._design_weights())
    return math.exp(null.beta.sum() + exposure + _between_groups(null, random_variances(null)) / 2)


def latent_variance(fit: "LinkedMixedFit") -> float:
    """Return a row's variance on the scale of the link."""
    trials = 1.0 if fit.response.trials is None else np.average(fit.response.trials, weights=fit._design_weights())
    return fit.family.latent_variance(lambda: _typical_count(fit), float(trials))


def variance_parts(fit: "MixedFit") -> VarianceParts:
    by_group = random_variances(fit)
    fixed = float(np.cov(fit.design.matrix @ fit.padded_beta(), aweights=fit._design_weights()))
    return VarianceParts(fixed, by_group, _between_groups(fit, by_group), sum(by_group.values()) + fit._row_variance())
