"""The parts of a mixed model's variance, after Nakagawa, Johnson and Schielzeth (2017)."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyport.numerics.arrays import Floats

if TYPE_CHECKING:
    from pyport.mixed.fit import MixedFit


class VarianceParts(NamedTuple):
    fixed: float
    random: dict[str, float]  # By grouping factor.
    residual: float

    @property
    def unexplained(self) -> float:
        """What the fixed effects leave."""
        return sum(self.random.values()) + self.residual


def random_variances(fit: "MixedFit", weights: Floats | None = None) -> dict[str, float]:
    """Return each grouping factor's variance, averaged over the rows."""
    variances = dict.fromkeys(fit.ngrps(), 0.0)
    for placed, term in zip(fit.random.terms, fit.term_covariances(), strict=True):
        matrix = placed.design.matrix
        variances[placed.design.grouping.name] += float(
            np.average((matrix @ term.covariance * matrix).sum(axis=1), weights=weights)
        )
    return variances


def variance_parts(fit: "MixedFit", weights: Floats | None = None) -> VarianceParts:
    """A factor with a level per row models overdispersion, so it counts as residual."""
    random = random_variances(fit, weights)
    per_row = sum(random.pop(name) for name, count in fit.ngrps().items() if count == fit.nobs())
    fixed = float(np.cov(fit.design.matrix @ fit.padded_beta(), aweights=weights))
    return VarianceParts(fixed, random, per_row + fit._latent_variance())
