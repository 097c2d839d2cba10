"""The generalised linear mixed model's deviance, by Laplace's approximation or quadrature, with exact gradient.

    Laplace deviance = loss(η) + b' inv(G) b + log det(I + Z'WZ G)    at the mode b,

where, as in lme4, W holds the expected curvatures. The modes are carried as scores ρ with b = Gρ, so a singular
G needs no inverse. One extra solve gives the gradient's share that comes from the modes' movement.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyport.mixed.search import MixedObjective, joint_curvature, moment_step
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks.rows import add_quadratic
from pyport.numerics.blocks.system import BlockSystem
from pyport.numerics.families import Family, Response
from pyport.numerics.irls import alpha_derivatives
from pyport.numerics.optimiser import REJECTED, Point
from pyport.numerics.quadrature import Quadrature
from pyport.numerics.rank import Basis, weighted_products
from pyport.numerics.row_likelihood import EXPECTED, EXPECTED_SLOPE, MEAN, OBSERVED, SCORE

_MODE_ITERATIONS = 100
_MODE_TOLERANCE = 1e-15
_RELATIVE_TOLERANCE = 1e-6  # Of the squared distance that the predictor has moved since the last mode.


@dataclass(frozen=True, slots=True, eq=False)
class GeneralisedModel:
    """Rows are in the solver's order. The fixed coefficients are those of `fixed`, added to `base`."""

    random: RandomStructure
    fixed: Basis
    base: Floats  # The offset plus a starting Xβ.
    response: Response
    family: Family

    @property
    def has_alpha(self) -> bool:
        return self.family.kind == "negbin"


@dataclass(frozen=True, slots=True, eq=False)
class Mode:
    covariance: Floats
    coefficients: Floats
    scores: Floats
    predictor: Floats


class GeneralisedDeviance(MixedObjective):
    """A workspace. Its parameters are the chart's, then the fixed coefficients, then √α if there is one.

    With `profiled`, which is lme4's `nAGQ = 0`, the coefficients are found with the modes and are no parameters.
    Without `curved` it gives no curvature, and so need not load X.
    """

    def __init__(
        self,
        model: GeneralisedModel,
        mode: Mode,
        quadrature: Quadrature | None = None,
        profiled: bool = False,
        curved: bool = True,
    ) -> None:
        super().__init__(model.random)
        self.model, self.mode, self.quadrature, self.profiled = model, mode, quadrature, profiled
        self.family, self.columns = model.family, model.fixed.columns
        count, rows = len(self.columns) * (curved or profiled), len(model.base)
        self.dense, self.dense_products = np.zeros((count + 1, rows)), np.zeros((count + 1, count + 1))
        self.dense[:count] = self.columns[:count]
        self.system = BlockSystem(model.random.pattern, count + 1, model.random.multipliers)
        # The response's column is unused. X gets a trace of a prior, so that separation cannot break the factor.
        self.system.prior[self.system.random_columns :] = 1e-9
        self.terms = np.empty((6, rows))
        self.factored = False  # Whether `terms` and `system` belong to `mode`.
        self.loss = self.volume = math.nan  # The penalised loss and the log-determinant there.
        self.leftover: tuple[Floats, Floats] | None = None  # The last Newton step, in β and b, left untaken.

    def _factor(self, weights: Floats, covariance: Floats) -> float:
        if len(self.dense) > 1:
            self.dense_products[:-1, :-1] = weighted_products(self.columns, weights)
        self.system.load(self.random.columns, self.dense, weights, self.dense_products)
        return self.system.factor(covariance)

    def _penalised_loss(self, predictor: Floats, scores: Floats, effects: Floats) -> float:
        response = self.model.response
        return self.family.evaluate(predictor, response.values, response.weights, self.terms) + float(
            np.vdot(scores, effects)
        )

    def _newton_step(
        self, covariance: Floats, by_row: Floats, by_level: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Solve for the gradient Z' by_row + by_level; return it, and the steps in β, the scores and the effects."""
        gradient = self.random.collect(by_row)
        gradient += by_level
        fixed, step = self.system.newton_step(covariance, gradient, self.columns.dot(by_row) if self.profiled else None)
        return gradient, fixed, step, covariance.dot(step)

    def _predictor(self, coefficients: Floats, effects: Floats, base: Floats | float) -> Floats:
        predictor = coefficients.dot(self.columns)
        predictor += base
        return self.random.add_predictor(effects, predictor)

    def _predict_mode(self, covariance: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
        """Solve the last mode's quadratic approximation at the new parameters."""
        last = self.mode
        if not self.factored or (covariance is not self.covariance and math.isnan(self.system.factor(covariance))):
            return coefficients, last.scores
        shift = self._predictor(coefficients, covariance.dot(last.scores), self.model.base - last.predictor)
        _, fixed, step, _ = self._newton_step(
            covariance, self.terms[SCORE] - self.terms[OBSERVED] * shift, -last.scores
        )
        return coefficients + fixed if self.profiled else coefficients, last.scores + step

    def find_mode(self, covariance: Floats, coefficients: Floats, near: bool = False) -> bool:
        """Leave `mode`, `terms` and `system` at the mode, and the Laplace deviance's parts in attributes.

        `near` says that the parameters have moved so little that the predicted mode needs no check.
        """
        coefficients, scores = self._predict_mode(covariance, coefficients)
        self.factored, self.covariance, effects = False, covariance, covariance.dot(scores)
        predictor = self._predictor(coefficients, effects, self.model.base)
        loss = self._penalised_loss(predictor, scores, effects)
        tolerance = math.nan
        for iteration in range(_MODE_ITERATIONS):
            if not loss < math.inf or math.isnan(volume := self._factor(self.terms[OBSERVED], covariance)):
                if iteration or not scores.any():
                    return False
                self.mode = replace(self.mode, scores=0 * scores)  # The prediction overshot.
                return self.find_mode(covariance, coefficients)
            self.loss, self.volume, self.leftover = loss, volume, None
            if near:
                break
            gradient, fixed, step, move = self._newton_step(covariance, self.terms[SCORE], -scores)
            decrement = float(np.vdot(gradient, move))
            if self.profiled:
                decrement += float(self.columns.dot(self.terms[SCORE]).dot(fixed))
            if not iteration:
                moved = predictor - self.mode.predictor
                tolerance = min(_RELATIVE_TOLERANCE * float(np.vdot(moved * moved, self.terms[OBSERVED])), 1e-4)
            if decrement <= tolerance + _MODE_TOLERANCE:
                self.leftover = fixed, move
                break
            for _ in range(50):
                trial = (
                    self._predictor(fixed, move, predictor)
                    if self.profiled
                    else self.random.add_predictor(move, predictor.copy())
                )
                if (reached := self._penalised_loss(trial, scores + step, effects + move)) <= loss + 1e-11 * abs(loss):
                    break
                fixed, step, move = fixed / 2, step / 2, move / 2
            predictor, scores, effects, loss = trial, scores + step, effects + move, reached
            coefficients = coefficients + fixed if self.profiled else coefficients
        else:
            return False
        self.mode, self.factored = Mode(covariance, coefficients, scores, predictor), True
        return True

    def factor_expected(self) -> BlockSystem:
        """Refactor with the expected curvatures, which lme4 uses for conditional variances."""
        self.factored = False
        self._factor(self.terms[EXPECTED], self.covariance)
        return self.system

    def _laplace(self) -> tuple[float, Floats, Floats]:
        """Return log det, its slope in the covariance, and its slope in each row's expected curvature."""
        volume = self.volume if self.family.is_canonical else self._factor(self.terms[EXPECTED], self.covariance)
        traces = self.system.traces(restricted=False)
        leverages = self.system.leverages(self.covariance, traces[0], self.random.columns, self.dense[:0])
        if not self.family.is_canonical:
            self._factor(self.terms[OBSERVED], self.covariance)
        return volume, self.random.summed(traces), leverages

    def derivatives(self) -> tuple[float, Floats, Floats, float]:
        """Return the deviance at the mode, and its slopes in the covariance, the coefficients and α."""
        terms, mode, response = self.terms, self.mode, self.model.response
        if self.quadrature is None:
            value, by_covariance, by_weight = self._laplace()
            value, by_covariance = value + self.loss, by_covariance - mode.scores.dot(mode.scores.T)
            by_row, by_mode = by_weight * terms[EXPECTED_SLOPE] - 2 * terms[SCORE], 2 * mode.scores
        else:
            value, by_row, by_mode, by_covariance, matrices, by_alpha = self.quadrature(
                self.family, self.covariance, mode.scores, mode.predictor, terms[EXPECTED]
            )
            add_quadratic(self.random.columns, self.random.pattern.levels, matrices, by_weight := np.zeros(len(by_row)))
            by_row += by_weight * terms[EXPECTED_SLOPE]
        gradient, fixed, adjoint, move = self._newton_step(self.covariance, by_row, by_mode)
        if self.leftover:
            value += float(np.vdot(gradient, self.leftover[1]))
            value += float(self.columns.dot(by_row).dot(self.leftover[0])) if self.profiled else 0.0
        moved = (
            self._predictor(fixed, move, 0.0)
            if self.profiled
            else self.random.add_predictor(move, np.zeros(len(by_row)))
        )
        through_modes = adjoint.dot(mode.scores.T)
        by_covariance += 0.5 * (through_modes + through_modes.T)
        by_coefficients = self.columns.dot(by_row - terms[OBSERVED] * moved)
        if not self.model.has_alpha:
            return value, by_covariance, by_coefficients, 0.0
        constant, constant_slope = self.family.alpha_constant(response)
        direct = (
            by_alpha + constant_slope if self.quadrature else alpha_derivatives(self.family, response, terms[MEAN])[0]
        )
        indirect = (by_weight * terms[EXPECTED] + moved * terms[SCORE]) @ (terms[EXPECTED] / response.weights)
        return value + constant, by_covariance, by_coefficients, direct - float(indirect)

    def move_to(self, parameters: Floats, covariance: Floats, near: bool = False) -> bool:
        count = self.chart.count
        if self.model.has_alpha:
            self.family = replace(self.family, alpha=float(parameters[-1] ** 2))
        coefficients = self.mode.coefficients if self.profiled else parameters[count : count + len(self.columns)]
        return self.find_mode(covariance, coefficients, near)

    def __call__(self, parameters: Floats) -> Point:
        covariance, directions = self.chart.expand(parameters)
        if not self.move_to(parameters, covariance):
            return REJECTED
        value, slope, by_coefficients, by_alpha = self.derivatives()
        count, system = self.chart.count, self.system
        gradient = np.empty(len(parameters))
        gradient[:count] = directions.reshape(count, -1).dot(slope.ravel())
        # The curvature is that of the linear model which approximates this one at the mode.
        if self.profiled:
            products, lost = system.information(directions, self.random.leaf_parameters, self.mode.scores)
            curvature = np.pad(products - lost[:-1].T.dot(lost[:-1]), (0, len(parameters) - count))
        else:
            gradient[count : count + len(self.columns)] = by_coefficients
            curvature = joint_curvature(self.random, system, directions, self.mode.scores, len(parameters))
        curvature[:count, :count] += self.chart.bend(parameters, slope)
        if self.model.has_alpha:
            information = (self.terms[EXPECTED] / self.model.response.weights) @ self.terms[EXPECTED]
            gradient[-1], curvature[-1, -1] = (
                2 * parameters[-1] * by_alpha,
                4 * self.family.alpha * information + 2 * by_alpha,
            )
        return Point(value, gradient, curvature) if math.isfinite(value) else REJECTED

    def start(self) -> Floats:
        """Return a starting covariance, and leave a mode whose coefficients suit it."""
        profiled, self.profiled = self.profiled, True
        covariance = self.mode.covariance
        if self.find_mode(covariance, self.mode.coefficients):
            expected, scores = self.random.summed(self.system.traces(restricted=False)), self.mode.scores
            covariance = moment_step(self.random, covariance, expected, scores.dot(scores.T), 0)
        self.profiled = profiled
        return covariance

    def hessian(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the Hessian in the chart's parameters and the coefficients, by differencing the gradient.

        With quadrature, also return the (parameters, outermost units) slopes of each unit's deviance.
        """
        count = self.chart.count
        reach = np.abs(self.columns).max(axis=1, initial=0.0)
        steps = np.concatenate([0.01 * self.chart.steps(parameters), np.minimum(1e-6, 0.01 / reach)])
        base = self.chart.expand(parameters)

        def gradient(at: Floats, covariance: Floats, directions: Floats) -> Floats:
            if not self.move_to(at, covariance, near=True):
                return np.full(len(steps) + (len(self.quadrature.by_unit) if self.quadrature else 0), np.nan)
            _, slope, by_coefficients, _ = self.derivatives()
            by_unit = self.quadrature.by_unit if self.quadrature else np.empty(0)
            return np.concatenate([directions.reshape(count, -1).dot(slope.ravel()), by_coefficients, by_unit])

        self.move_to(parameters, base[0])  # The differences magnify any error in this mode, so it is found twice.
        centre, rows = gradient(parameters, *base), []
        for i in reversed(range(len(steps))):
            shifted = parameters.copy()
            shifted[i] += steps[i]
            rows.append((gradient(shifted, *(base if i >= count else self.chart.expand(shifted))) - centre) / steps[i])
        hessian, by_unit = np.hsplit(np.array(rows[::-1]), [len(steps)])
        return 0.5 * (hessian + hessian.T), by_unit
