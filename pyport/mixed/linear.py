"""The linear mixed model's deviance, with β and σ profiled out, and its minimum.

With ν = n, or n - p under REML, and r² = y'Py:

    deviance = log det V [+ log det X' inv(V) X] + ν (1 + log(2π r² / ν))
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyport.errors import ModelError
from pyport.formula.design import Design
from pyport.mixed.search import MixedObjective, moment_step
from pyport.mixed.structure import RandomStructure, arrange
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks.system import BlockSystem
from pyport.numerics.covariance import BlockCovariance
from pyport.numerics.optimiser import REJECTED, Convergence, Point
from pyport.numerics.rank import Basis
from pyport.numerics.triangular import identity, pseudo_inverse

# Shares of the response's variation that are left as residual.
_RECOMPUTE_BELOW = 1e-6
_NO_RESIDUAL_BELOW = 1e-13


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Everything but the response, with rows in the solver's order."""

    random: RandomStructure
    fixed: Basis
    weights: Floats | None
    restricted: bool

    @classmethod
    def of(cls, design: Design, restricted: bool, random: RandomStructure | None = None) -> "LinearModel":
        random = random or arrange(design, design.weights)
        fixed, sort = Basis.of(design.matrix, design.weights), random.pattern.sort
        if len(fixed.kept) >= len(design):
            raise ModelError(f"The model has {len(fixed.kept)} fixed effects for {len(design)} rows. Simplify it.")
        weights = None if design.weights is None else sort(design.weights)
        return cls(random, replace(fixed, columns=sort(fixed.columns)), weights, restricted)

    @cached_property
    def degrees(self) -> float:
        if self.random.multipliers and self.weights is not None:  # The weights then count rows.
            return float(self.weights.sum())
        count, rows = self.fixed.columns.shape
        return rows - count * self.restricted


@dataclass(frozen=True, slots=True, eq=False)
class LinearSolution:
    chart: BlockCovariance
    parameters: Floats
    covariance: Floats  # Of the standardised effects, relative to σ².
    modes: Floats
    beta: Floats
    beta_covariance: Floats
    sigma: float
    deviance: float
    convergence: Convergence


class LinearDeviance(MixedObjective):
    """A workspace: calling it leaves `system` factored at those parameters."""

    def __init__(self, model: LinearModel, response: Floats) -> None:
        """`response` is in the caller's row order, less any offset."""
        super().__init__(model.random)
        self.model = model
        self.system = BlockSystem(model.random.pattern, len(model.fixed.kept) + 1, model.random.multipliers)
        self.dense = np.empty((len(model.fixed.kept) + 1, len(response)))
        self.dense[:-1] = model.fixed.columns
        self.weights = np.ones(len(response)) if model.weights is None else model.weights
        self.constant = model.degrees * (1 + math.log(2 * math.pi / model.degrees))
        if model.weights is not None and not model.random.multipliers:
            self.constant -= np.log(model.weights).sum()
        if model.restricted:
            self.constant += 2 * np.log(np.abs(model.fixed.upper.diagonal())).sum()
        self.load(response)

    def _weighted(self, values: Floats) -> Floats:
        return values if self.model.weights is None else values * self.model.weights

    def load(self, response: Floats) -> None:
        """Take a new response. Its least-squares fit is removed, so that cross-products keep their digits."""
        basis, response = self.model.fixed.columns, self.random.pattern.sort(response)
        self.projection = basis @ self._weighted(response)
        residual = np.subtract(response, self.projection @ basis, out=self.dense[-1])
        self.scale = math.sqrt(self._weighted(residual) @ residual)
        if not self.scale > 1e-13 * math.sqrt(self.projection @ self.projection):
            raise ModelError("The response is constant, or the fixed effects fit it exactly: nothing is left to model.")
        residual /= self.scale
        self.system.load(self.random.columns, self.dense, self.weights, self._weighted(self.dense) @ self.dense.T)

    def value(self, covariance: Floats) -> float:
        """Factor at this covariance and return the deviance, or NaN."""
        system = self.system
        value = system.factor(covariance)
        if math.isnan(value):
            return value
        if self.model.restricted:
            value += np.log(system.pivots[system.random_columns : -1]).sum()
        self.covariance = covariance
        return value + self.model.degrees * math.log(system.pivots[-1] * self.scale**2) + self.constant

    def moments(self) -> tuple[Floats, Floats]:
        """Return the expected and the observed squares of the scores, summed over levels, in each factor's block."""
        self.coefficients, self.scores = self.system.solve()
        return self.random.summed(self.system.traces(self.model.restricted)), self.scores.dot(self.scores.T)

    def slope(self) -> Floats:
        """Return the deviance's derivative in the covariance."""
        expected, observed = self.moments()
        return expected - self.model.degrees / self.system.pivots[-1] * observed

    def __call__(self, parameters: Floats) -> Point:
        covariance, directions = self.chart.expand(parameters)
        if math.isnan(value := self.value(covariance)):
            return REJECTED
        slope = self.slope()
        products, lost = self.system.information(directions, self.random.leaf_parameters, self.scores)
        information = self.model.degrees / self.system.pivots[-1] * (products - lost.T @ lost)
        gradient = directions.reshape(len(directions), -1) @ slope.ravel()
        return Point(value, gradient, information + self.chart.bend(parameters, slope))

    def variance(self) -> float:
        """Return σ² at the last factor."""
        return float(self.system.pivots[-1]) * self.scale**2 / self.model.degrees

    def beta(self) -> Floats:
        """Return β at the last solve."""
        return self.model.fixed.inverse @ (self.projection + self.scale * self.coefficients)

    def beta_covariance(self) -> Floats:
        """Return the covariance of β at the last factor."""
        root = self.model.fixed.inverse @ self.system.fixed_root()
        return self.variance() * (root @ root.T)

    def sensitivity(self, estimates: Floats, measure: Callable[[], Floats]) -> tuple[Floats, Floats]:
        """Return the covariance of the chart's `estimates`, from the observed information, and the derivatives in
        them of what `measure` reads from the workspace. The workspace is left near the estimates, not at them."""

        def derivatives(parameters: Floats) -> tuple[Floats, Floats]:
            covariance, directions = self.chart.expand(parameters)
            self.value(covariance)
            return directions.reshape(len(directions), -1) @ self.slope().ravel(), measure()

        centre, hessian, jacobian = derivatives(estimates), [], []
        for size, step in zip(sizes := 0.01 * self.chart.steps(estimates), np.diag(sizes), strict=True):
            gradient, measured = derivatives(estimates + step)
            hessian.append((gradient - centre[0]) / size)
            jacobian.append((measured - centre[1]) / size)
        return 4 * pseudo_inverse(np.array(hessian) + np.array(hessian).T), np.array(jacobian)

    def start(self) -> Floats:
        covariance = identity(self.chart.size).copy()
        for _ in range(8):  # Repeated only while the variances turn out far larger.
            if math.isnan(self.value(covariance)):
                raise _no_residual_error()
            expected, observed = self.moments()
            squares = self.system.pivots[-1] - np.vdot(covariance, observed)
            residual_df = self.model.degrees - np.vdot(covariance, expected)
            if not (squares > 0 and residual_df > 0):
                break
            previous = covariance
            covariance = moment_step(
                self.random, previous, expected, observed * (residual_df / squares), self.model.restricted
            )
            if covariance.trace() < 8 * previous.trace():
                break
        return covariance

    def repair_cancellation(self) -> bool:
        """If y'Py is tiny, recompute it from the rows: loading subtracted nearly equal sums, leaving an error."""
        if self.system.pivots[-1] >= _RECOMPUTE_BELOW:
            return False
        self.coefficients, self.scores = self.system.solve()
        modes = self.covariance @ self.scores
        residual = self.dense[-1] - self.random.add_predictor(modes, self.coefficients @ self.dense[:-1])
        exact = self._weighted(residual) @ residual + np.vdot(modes, self.scores)
        self.system.corner(self.system.within)[-1, -1] += exact - self.system.pivots[-1]
        self.value(self.covariance)
        return True

    def estimate(self, start: Floats | None = None) -> LinearSolution:
        """Minimise, from a covariance if one is given."""
        parameters, point, convergence = self.search_widely(self.start() if start is None else start)
        if math.isfinite(point.value) and self.repair_cancellation():
            parameters, point, convergence = self.search(self.covariance)
        if not math.isfinite(point.value) or self.system.pivots[-1] < _NO_RESIDUAL_BELOW:
            raise _no_residual_error()
        parameters, covariance = self.snapped(parameters)
        return LinearSolution(
            self.chart,
            parameters,
            covariance,
            (self.scale * covariance).dot(self.scores),
            self.beta(),
            self.beta_covariance(),
            math.sqrt(self.variance()),
            point.value,
            convergence,
        )


def _no_residual_error() -> ModelError:
    return ModelError(
        "The random effects fit the response exactly, so the residual variance is zero. If the response is "
        "constant within groups, analyse one row per group."
    )
