"""Estimate a growth model for norms: plain, weighted or joined to scores, on a given or chosen Box-Cox scale."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import boxcox

from pyport.errors import DataError, FormulaError, ModelError
from pyport.growth.children import ChildEquation, Children
from pyport.growth.norm_likelihood import JointDeviance
from pyport.growth.screening import Score
from pyport.inference.centiles import require_positive
from pyport.mixed.linear import LinearDeviance, LinearModel
from pyport.mixed.scores import unit_scores
from pyport.mixed.structure import arrange
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.irls import irls
from pyport.numerics.optimiser import Convergence, minimise
from pyport.numerics.rank import Basis
from pyport.numerics.row_likelihood import MEAN, SCORE
from pyport.numerics.sandwich import sandwich
from pyport.numerics.triangular import pseudo_inverse

POWER_LIMIT = 3.0


@dataclass(frozen=True, slots=True)
class Choices:
    families: tuple[str, ...]
    zero_skew: bool
    missingness: bool
    corrected: bool
    boxcox: float | str | None


@dataclass(frozen=True, eq=False)
class Optimum:
    kept: list[int]
    values: Floats  # As `JointDeviance.reported`.
    covariance: Floats
    deviance: float
    convergence: Convergence
    singular: bool
    effects: Floats
    scores: list[Score]
    weights: Floats | None  # Of each child; zero for the unsampled.
    power: float | None

    @property
    def variance_place(self) -> slice:
        """Of the effects' variances and covariances, and then the residual variance."""
        return slice(len(self.kept), len(self.kept) + math.comb(len(self.effects) + 1, 2) + 1)

    @property
    def score_places(self) -> list[slice]:
        ends = accumulate([self.variance_place.stop, *(len(score.start) for score in self.scores)])
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def errors(self) -> Floats:
        """NaN where a boundary leaves them without meaning."""
        variances = self.covariance.diagonal().copy()
        if self.singular:
            variances[self.variance_place][:-1] = 0.0
        return np.sqrt(np.where(variances > 0, variances, np.nan))


def _scores(children: Children, choices: Choices) -> list[Score]:
    scores = [
        Score.of(own.name, own.source.coding.names, own, GlmFamily.named(family), choices.zero_skew)
        for own, family in zip(children.scores, choices.families, strict=True)
    ]
    if choices.missingness:
        children.require_unmeasured("missingness=True")
        if "sampled" in (children.growth.specification.formula.response.text, *(own.name for own in scores)):
            raise DataError("The name 'sampled' is that of the missingness equation. Rename the column.")
        ones = np.ones(children.everyone.count)
        own = ChildEquation(children.growth, children.sampled * ones, ones[:, None], 0 * ones, ones > 0)
        scores.append(Score.of("sampled", ("(Intercept)",), own, GlmFamily.named("binomial"), unskew=False))
    return scores


def _weights(children: Children) -> tuple[Floats | None, Floats | None]:
    """Return each child's weight, and the scores of the selection model if there is one."""
    own, sampled = children.weights, children.sampled.astype(np.float64)
    if own is None:
        return None, None
    if not children.estimates_weights:
        bad = children.sampled & (own.values <= 0)
        if bad.any():
            raise DataError(f"{children.label(int(bad.argmax()))} was measured, so it needs a positive {own.name}.")
        return own.values * sampled, None
    children.require_unmeasured("A selection model")
    if not own.known.all():
        raise DataError(f"The selection model's variables are missing for {children.label(int(own.known.argmin()))}.")
    response = Response(sampled, np.ones(len(sampled)))
    found = irls(GlmFamily.named("binomial"), Basis.of(own.matrix, None), response, own.offset)
    # A stratum that was taken whole has the weight 1, but nobody stands for one that was left out.
    unseen = found.terms[MEAN] < 1e-7
    if found.escape is not None and unseen.any():
        raise DataError(f"The selection model gives {children.label(int(unseen.argmax()))} no chance of being sampled.")
    # One more Newton step, because the log-likelihood magnifies an error in the weights.
    whitened = found.root().T @ found.basis.columns
    terms = found.family.terms(found.predictor + whitened @ found.terms[SCORE] @ whitened, response)
    return sampled / terms[MEAN], found.basis.columns * terms[SCORE]


class _Problem:
    def __init__(self, children: Children, choices: Choices) -> None:
        design = children.growth
        self.children, self.choices = children, choices
        self.scores = _scores(children, choices)
        self.weights, self.selection_scores = _weights(children)
        if self.weights is None:
            self.mean_weight = 1.0
            self.by_row = np.ones(len(design))
            self.model = LinearModel.of(design, restricted=False)
        else:
            self.mean_weight = float(self.weights[children.sampled].mean())
            self.by_row = self.weights[children.measured] / self.mean_weight
            random = arrange(design, self.by_row, [self.by_row])
            self.model = LinearModel.of(replace(design, weights=self.by_row), False, random)

    def solve(self, response: Floats) -> float:
        """Minimise and return the deviance, keeping the optimum."""
        deviance = LinearDeviance(self.model, response)
        plain = deviance.estimate()
        if self.weights is not None:
            self.slopes = unit_scores(deviance, plain.parameters, deviance.system.traces(restricted=False))
        self.joint = joint = JointDeviance(deviance, plain, self.children, self.scores)
        self.parameters, self.point = joint.start, joint(joint.start)
        self.convergence = plain.convergence
        while self.scores:
            found = minimise(joint, self.parameters)
            if not found[2].converged and joint.fineness == 1:
                found = min(found, minimise(joint, joint.mirrored_start()), key=lambda own: own[1].value)
            self.parameters, self.point, self.convergence = found
            joint.fineness *= 2
            exact = abs(joint(self.parameters).value - self.point.value) < 2e-7 + 1e-12 * abs(self.point.value)
            if exact or joint.fineness > 4:
                joint.fineness //= 2
                self.convergence = replace(self.convergence, converged=bool(self.convergence.converged and exact))
                break
        if not np.isfinite(self.point.value):
            raise ModelError("The likelihood of the scores overflows. Check them for extreme values.")
        return self.point.value

    def best_power(self, y: Floats) -> float:
        """Relative to their geometric mean the measurements stay well scaled, and the Jacobian is constant."""
        relative = y / np.exp(np.average(np.log(y), weights=self.by_row))
        found = minimize_scalar(
            lambda power: self.solve(boxcox(relative, power)),
            bounds=(-POWER_LIMIT, POWER_LIMIT),
            options={"xatol": 1e-6},
        )
        return float(found.x)

    def covariance(self) -> Floats:
        hessian = self.joint.hessian(self.parameters, self.point.curvature)
        inverse = pseudo_inverse(hessian, 1e-10)
        if self.weights is None:
            return 2 * inverse
        sampled = self.joint.measured
        slopes = np.zeros((len(hessian), len(self.weights)))
        slopes[:, sampled] = self.slopes
        if self.choices.corrected and (selection := self.selection_scores) is not None:
            slopes -= np.linalg.lstsq(selection.T, slopes.T)[0].T @ selection
        return sandwich(inverse, slopes) * len(sampled) / (len(sampled) - 1)


def estimate(children: Children, choices: Choices) -> Optimum:
    problem = _Problem(children, choices)
    design = children.growth
    y, name = design.response_less_offset(), design.specification.formula.response.text
    power, jacobian = None, 0.0
    if choices.boxcox is not None:
        if design.offset is not None or not design.coding.terms.intercept:
            raise FormulaError("With boxcox= the formula needs its intercept, and can have no offset.")
        require_positive(name, y, design.index)
        power = problem.best_power(y) if choices.boxcox == "ml" else float(choices.boxcox)
        jacobian = (power - 1) * float(problem.by_row @ np.log(y))
        y = boxcox(y, power)
        if not np.ptp(y) > 1e-8 * np.abs(y).max():
            raise DataError(f"At λ = {power:.3g}, {name} loses its digits. Divide it by a typical value.")
    deviance = problem.mean_weight * (problem.solve(y) - 2 * jacobian)
    joint, parameters = problem.joint, problem.parameters
    covariance = problem.covariance()
    steps = 1e-5 * np.eye(len(parameters))
    slopes = np.array([joint.reported(parameters + step) - joint.reported(parameters - step) for step in steps])
    for place in joint.roots if problem.scores else ():
        if parameters[place] ** 2 < 1e-6 * covariance[place, place]:
            parameters[place] = slopes[place] = 0.0
    joint(parameters)
    return Optimum(
        kept=problem.model.fixed.kept,
        values=joint.reported(parameters),
        covariance=slopes.T @ covariance @ slopes / 2e-5**2,
        deviance=deviance,
        convergence=problem.convergence,
        singular=any(joint.growth.chart.singular_blocks(joint.growth.covariance)),
        effects=joint.effects(),
        scores=problem.scores,
        weights=problem.weights,
        power=power,
    )
