"""What each estimator of a weighted model returns, and the sandwich errors that follow from it."""

from dataclasses import dataclass

import numpy as np

from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.covariance import BlockCovariance
from pyport.numerics.optimiser import Convergence
from pyport.numerics.sandwich import sandwich
from pyport.numerics.triangular import pseudo_inverse

ERRORS = {
    "wemix": "sandwich, WeMix's convention",
    "full": "sandwich, from the full Hessian",
    "stata": "sandwich, Stata's convention",
    "model": "model-based",
}


@dataclass(frozen=True, slots=True, eq=False)
class RandomPart:
    random: RandomStructure
    chart: BlockCovariance
    parameters: Floats
    covariance: Floats
    modes: Floats
    traces: list[Floats]

    @classmethod
    def of(
        cls, random: RandomStructure, chart: BlockCovariance, parameters: Floats, modes: Floats, traces: list[Floats]
    ) -> "RandomPart":
        """From the solver's modes and traces, which carry the multipliers."""
        assert random.multipliers
        unweighted = [trace / own for trace, own in zip(traces, random.multipliers, strict=True)]
        return cls(random, chart, parameters, chart.expand(parameters)[0], random.unweighted(modes), unweighted)


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """The parameters are the chart's, then coefficients that `to_beta` maps to β, then log σ² if it is estimated."""

    kept: list[int]
    beta: Floats
    to_beta: Floats
    residual_sd: float | None
    deviance: float
    convergence: Convergence
    hessian: Floats
    scores: Floats  # (parameters, outermost groups or rows), slopes of the deviance.
    part: RandomPart | None = None
    separated: tuple[int, ...] = ()
    nodes: int | None = None
    cruder: tuple[int, Floats] | None = None  # The rule before the last: its nodes, and its variances followed by β.

    def variances(self) -> Floats:
        """In the order of `varcorr`."""
        own = self.part.random.listed(self.part.covariance) if self.part else np.empty(0)
        return own if self.residual_sd is None else self.residual_sd**2 * np.append(own, 1.0)

    def covariances(self, units: Ints, strata: Ints, errors: str, is_linear: bool) -> tuple[Floats, Floats]:
        """Return the covariance of β, and that of `variances`. `units` gives each score's sampling unit.

        For linear models WeMix and Stata leave out the Hessian's block between β and the variances, in different ways.
        """
        count, hessian = self.part.chart.count if self.part else 0, self.hessian
        fixed = np.zeros(len(hessian), dtype=bool)
        fixed[count : count + len(self.beta)] = True
        bread = np.full(hessian.shape, np.nan)
        if len(hessian) and np.isfinite(hessian).all():
            bread = pseudo_inverse(hessian, 1e-10)
            if is_linear and errors != "full":
                alike = fixed == fixed[:, None]
                separate = pseudo_inverse(hessian * alike, 1e-10)
                bread = separate if errors == "wemix" else np.where(fixed & fixed[:, None], separate, bread * alike)
        covariance = 2 * bread if errors == "model" else sandwich(bread, self.scores, units, strata)
        slopes = np.zeros((len(hessian) - len(self.beta), len(self.variances())))
        if self.part:
            changes = np.array(list(map(self.part.random.listed, self.part.chart.expand(self.part.parameters)[1])))
            slopes[:count, : changes.shape[1]] = (self.residual_sd or 1.0) ** 2 * changes
        slopes[count:] = self.variances()
        return self.to_beta @ covariance[np.ix_(fixed, fixed)] @ self.to_beta.T, slopes.T @ covariance[
            np.ix_(~fixed, ~fixed)
        ] @ slopes
