"""gamlss's fixed point: each parameter's penalised scores vanish, and each λ obeys its rule.

The cycles start as R's do, since the path can decide between fixed points. Anderson's extrapolation then speeds them.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from pyport.centiles.distributions import GamlssFamily
from pyport.centiles.smoother import Smoother
from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.optimiser import Convergence
from pyport.numerics.rank import Basis
from pyport.numerics.triangular import solve_positive

MAX_CYCLES = 300
_TOLERANCE = 1e-11  # On a cycle's squared move, in standard errors.
_EXTRAPOLATE_BELOW = 0.3
_MEMORY = 6
_SETTLED = 1.0
_MOST_REPEATS = 10


class Predictor:
    """One parameter's columns: an orthonormal basis of its ordinary ones, then each smoother's bends."""

    def __init__(self, basis: Basis, smoothers: list[Smoother], offset: Floats | None) -> None:
        self.basis, self.smoothers = basis, smoothers
        self.offset = 0.0 if offset is None else offset
        self.splines = np.vstack([basis.columns, *(smoother.basis for smoother in smoothers)])
        self.to_splines = np.eye(len(basis.kept))
        if smoothers:
            self.to_splines = block_diag(self.to_splines, *(smoother.bends for smoother in smoothers))
        ends = np.cumsum([len(basis.kept), *(len(smoother.basis) for smoother in smoothers)]).tolist()
        # Each smoother's place among the splines, and among the coefficients.
        self.places = [(slice(a, b), slice(a - 2 * i, b - 2 * i - 2)) for i, (a, b) in enumerate(pairwise(ends))]
        self.coefficients = np.zeros(self.to_splines.shape[1])
        self.lambdas = [10.0] * len(smoothers)
        self.edf = [2.0] * len(smoothers)

    def values(self) -> Floats:
        return self.to_splines @ self.coefficients @ self.splines + self.offset

    def penalty(self) -> Floats:
        penalty = np.zeros(len(self.coefficients))
        for (_, place), lam in zip(self.places, self.lambdas, strict=True):
            penalty[place] = lam
        return penalty

    def step(self, residuals: Floats, weights: Floats, updates: int) -> Floats:
        """Return the scoring step for working residuals about the present values, updating each λ on the way."""
        weighted = self.splines * weights
        products = weighted @ self.splines.T
        crossed = weighted @ residuals
        total = float(weights @ (residuals * residuals))
        self.information = self.to_splines.T @ products @ self.to_splines
        pull = crossed @ self.to_splines

        def solved() -> Floats:
            penalty = self.penalty()
            step = solve_positive(self.information + np.diag(penalty), pull - penalty * self.coefficients)
            if step is None:
                raise ModelError("The equations are singular. Simplify the formulas, or try another family.")
            return step

        for i, (smoother, (place, _)) in enumerate(zip(self.smoothers, self.places, strict=True)):
            step = solved()
            others = self.to_splines @ step
            others[place] -= (self.to_splines @ (self.coefficients + step))[place]
            fitted = products @ others
            partial = products[place, place], (crossed - fitted)[place], total - others @ (2 * crossed - fitted)
            self.lambdas[i], self.edf[i] = smoother.update(self.lambdas[i], *partial, updates)
        return solved() if len(pull) else pull


@dataclass
class _Cycles:
    family: GamlssFamily
    y: Floats
    weights: Floats
    predictors: list[Predictor]
    values: Floats  # (parameters, rows)

    def deviance(self) -> float:
        if self.family.restricts_predictor and self.values[0].min() <= 0:
            return math.inf
        return -2 * float(self.weights @ self.family.at(self.values).logpdf(self.y))

    def _step(self, number: int, guarded: bool) -> float:
        """Return the squared length of the step. A `guarded` one is halved until the penalised deviance falls."""
        predictor = self.predictors[number]
        start = predictor.coefficients
        score, weight = self.family.working(number, self.values, self.y)
        weight = np.clip(weight, 1e-10, 1e10)
        gap = 0.0 if start.any() else self.values[number] - predictor.offset  # Starting values need not be in the span.
        step = predictor.step(gap + score / weight, self.weights * weight, 50 if guarded else 500)
        penalty = predictor.penalty()
        must_fall = guarded and start.any()
        before = self.deviance() if must_fall else math.inf
        length = float(step @ predictor.information @ step + penalty @ step**2) if start.any() else math.inf
        for halving in range(15):
            predictor.coefficients = start + step / 2**halving
            self.values[number] = predictor.values()
            if not must_fall or self.deviance() + penalty @ (predictor.coefficients**2 - start**2) <= before + 1e-7:
                break
        return length if len(step) else 0.0

    def _centre_scale(self) -> None:
        """From too small a σ a scoring step overshoots by orders of magnitude, and may not find its way back."""
        squares = 1 + np.average(self.family.working(1, self.values, self.y)[0], weights=self.weights)
        self.values[1] += 0.5 * math.log(max(squares, 1e-12))

    def cycle(self, repeats: int, guarded: bool) -> float:
        """As in R, each parameter settles before the next moves. Near the solution one step does that."""
        total = 0.0
        for number, predictor in enumerate(self.predictors):
            if number == 1 and len(predictor.coefficients) and not predictor.coefficients.any():
                self._centre_scale()
            length = self._step(number, guarded)
            total += length
            for _ in range(repeats):
                if not length > _SETTLED:
                    break
                length = self._step(number, guarded)
        return total

    def state(self) -> Floats:
        return np.concatenate([predictor.coefficients for predictor in self.predictors])

    def move_to(self, state: Floats) -> None:
        for number, predictor in enumerate(self.predictors):
            predictor.coefficients, state = state[: len(predictor.coefficients)], state[len(predictor.coefficients) :]
            self.values[number] = predictor.values()


def solve(
    family: GamlssFamily, y: Floats, weights: Floats, predictors: list[Predictor]
) -> tuple[Floats, float, Convergence]:
    """Return the (parameters, rows) predictors and the deviance. The `predictors` are left at the solution."""
    cycles = _Cycles(family, y, weights, predictors, family.start(y))
    history: list[tuple[Floats, Floats]] = []  # Recent states, with the moves that led to them.
    fallback = None  # The state and the λs before an extrapolation.
    length = math.inf
    with np.errstate(all="ignore"):
        for count in range(1, MAX_CYCLES + 1):
            before = cycles.state()
            previous = length
            near = previous < _EXTRAPOLATE_BELOW
            try:
                length = cycles.cycle(_MOST_REPEATS if count <= 8 and not near else 0, guarded=not near)
            except ModelError:
                if fallback is None:
                    raise
                length = math.nan
            if length < _TOLERANCE or (math.isnan(length) and fallback is None):
                break
            if fallback is not None and not length < 10 * previous:  # The extrapolation misled.
                cycles.move_to(fallback[0])
                for predictor, lambdas in zip(predictors, fallback[1], strict=True):
                    predictor.lambdas = lambdas
                history.clear()
                length = math.inf
                fallback = None
                continue
            history = [*history[-_MEMORY:], (cycles.state(), cycles.state() - before)] if near else []
            fallback = None
            if len(history) > 1:
                fallback = history[-1][0], [list(predictor.lambdas) for predictor in predictors]
                cycles.move_to(_extrapolated(history, predictors))
        deviance = cycles.deviance()
    if not math.isfinite(deviance):
        advice = "Simplify the formulas."
        if family.restricts_predictor:
            advice = f"Try family='{family.name}o', whose median stays positive."
        raise ModelError(f"The {family.name} fit diverged. {advice}")
    return cycles.values, deviance, Convergence(length < 1e4 * _TOLERANCE, True, length, count)


def _extrapolated(history: list[tuple[Floats, Floats]], predictors: list[Predictor]) -> Floats:
    """The mixture of recent results whose moves, in standard errors, most nearly cancel."""
    states, moves = np.array(history).transpose(1, 0, 2)
    metric = block_diag(*(own.information + np.diag(own.penalty()) for own in predictors if len(own.coefficients)))
    changes = moves[:-1] - moves[-1]
    products = changes @ metric @ changes.T
    shares = solve_positive(products + 1e-10 * np.diag(products.diagonal()), -changes @ metric @ moves[-1])
    if shares is None:
        return states[-1]
    shift = shares @ (states[:-1] - states[-1])
    # Where the cycles run away, as τ does towards a normal tail, the mixture points back to where they came from.
    return states[-1] + shift if (shift + moves[-1]) @ metric @ moves[-1] > 0 else states[-1]
