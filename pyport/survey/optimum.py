"""What each estimator of a weighted model returns, and the sandwich errors that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyport.mixed.effects import FittedEffects
from pyport.numerics.arrays import Floats, Ints, Mask
from pyport.numerics.optimiser import Convergence
from pyport.numerics.sandwich import sandwich
from pyport.numerics.triangular import pseudo_inverse

ERRORS = {
    "wemix": "sandwich, WeMix's convention",
    "full": "sandwich, from the full Hessian",
    "stata": "sandwich, Stata's convention",
    "model": "model-based",
}


class CruderRule(NamedTuple):
    """The quadrature rule before the last."""

    nodes: int
    changes: Floats  # Its variances and β, less the last rule's.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Optimum:
    """The parameters are the chart's, then coefficients that `to_beta` maps to β, then log σ² if it is estimated."""

    kept: list[int]
    beta: Floats
    to_beta: Floats
    deviance: float
    convergence: Convergence
    hessian: Floats
    scores: Floats  # (parameters, outermost groups or rows), slopes of the deviance.
    residual_sd: float | None = None
    effects: FittedEffects | None = None
    traces: Sequence[Floats] = ()  # The solver's, which carry the multipliers.
    separated: tuple[int, ...] = ()
    nodes: int | None = None
    cruder: CruderRule | None = None

    def unweighted_traces(self) -> list[Floats]:
        assert self.effects
        assert self.effects.random.multipliers
        return [trace / own for trace, own in zip(self.traces, self.effects.random.multipliers, strict=True)]

    def variances(self) -> Floats:
        """In the order of `varcorr`."""
        own = self.effects.random.listed(self.effects.covariance) if self.effects else np.empty(0)
        return own if self.residual_sd is None else self.residual_sd**2 * np.append(own, 1.0)

    def _bread(self, fixed: Mask, errors: str, is_linear: bool) -> Floats:
        """For linear models WeMix and Stata leave out the block between β and the variances, in different ways."""
        if not len(self.hessian) or not np.isfinite(self.hessian).all():
            return np.full(self.hessian.shape, np.nan)
        if not is_linear or errors == "full":
            return pseudo_inverse(self.hessian, 1e-10)
        alike = fixed == fixed[:, None]
        separate = pseudo_inverse(self.hessian * alike, 1e-10)
        if errors == "wemix":
            return separate
        return np.where(fixed & fixed[:, None], separate, pseudo_inverse(self.hessian, 1e-10) * alike)

    def covariances(self, units: Ints, strata: Ints, errors: str, is_linear: bool) -> tuple[Floats, Floats]:
        """Return the covariance of β, and that of `variances`. `units` gives each score's sampling unit."""
        effects, variances = self.effects, self.variances()
        count = effects.chart.count if effects else 0
        fixed = np.zeros(len(self.hessian), dtype=bool)
        fixed[count : count + len(self.beta)] = True
        bread = self._bread(fixed, errors, is_linear)
        covariance = 2 * bread if errors == "model" else sandwich(bread, self.scores, units, strata)
        slopes = np.zeros((len(fixed) - len(self.beta), len(variances)))
        if effects:
            changes = np.array([effects.random.listed(own) for own in effects.chart.expand(effects.parameters)[1]])
            slopes[:count, : changes.shape[1]] = effects.sigma**2 * changes
        slopes[count:] = variances
        of_beta = self.to_beta @ covariance[np.ix_(fixed, fixed)] @ self.to_beta.T
        return of_beta, slopes.T @ covariance[np.ix_(~fixed, ~fixed)] @ slopes
