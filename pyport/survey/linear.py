"""The weighted linear mixed model, in closed form on the solver of `lmer`."""

from dataclasses import replace

import numpy as np

from pyport.formula.design import Design
from pyport.mixed.linear import LinearDeviance, LinearModel
from pyport.mixed.profiles import unprofiled
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.survey.solution import RandomPart, Solution


def _unit_scores(deviance: LinearDeviance, parameters: Floats, traces: list[Floats]) -> Floats:
    """Split the deviance's gradient by outermost group. `deviance` must be solved at its optimum."""
    random, pattern, (covariance, directions) = (
        deviance.random,
        deviance.random.pattern,
        deviance.chart.expand(parameters),
    )
    precision, modes = deviance.model.degrees / deviance.system.pivots[-1], covariance @ deviance.scores
    residuals = deviance.dense[-1] - random.add_predictor(modes, deviance.coefficients @ deviance.dense[:-1])
    top, weighted = pattern.levels[-1], precision * deviance.weights * residuals
    by_row = [*(-2 * weighted * column for column in deviance.dense[:-1]), deviance.weights - weighted * residuals]
    scores = np.array([np.zeros(pattern.counts[-1])] * len(directions) + [np.bincount(top, row) for row in by_row])
    for place, trace in zip(pattern.effects, traces, strict=True):
        top_of, own = np.empty(trace.shape[2], dtype=np.int64), deviance.scores[place, : trace.shape[2]]
        top_of[pattern.levels[place.start]] = top
        by_level = np.tensordot(directions[:, place, place], trace - precision * own * own[:, None])
        scores[: len(directions)] += [np.bincount(top_of, row) for row in by_level]
        scores[-1] -= precision * np.bincount(top_of, (own * modes[place, : trace.shape[2]]).sum(axis=0))
    return scores


def _hessian(deviance: LinearDeviance, parameters: Floats) -> Floats:
    """The curvature is exact in β and log σ², so only the chart's parameters need differences."""
    evaluate, count = unprofiled(deviance), len(parameters)
    optimum = np.pad(parameters, (0, len(deviance.dense)))
    hessian = evaluate(optimum).curvature
    for i, size in enumerate(deviance.chart.steps(parameters)):
        step = size * np.eye(len(optimum))[i]
        hessian[i] = (evaluate(optimum + step).gradient - evaluate(optimum - step).gradient) / (2 * size)
    hessian[count:, :count] = hessian[:count, count:].T
    return 0.5 * (hessian + hessian.T)


def fit_linear(design: Design, random: RandomStructure, weights: Floats) -> Solution:
    model = LinearModel.of(replace(design, weights=weights), restricted=False, random=random)
    deviance = LinearDeviance(model, design.response_less_offset())
    found = deviance.estimate()
    traces = deviance.system.traces(restricted=False)
    scores = _unit_scores(deviance, found.parameters, traces)
    return Solution(
        model.fixed.kept,
        found.beta,
        deviance.scale * model.fixed.inverse,
        found.sigma,
        found.deviance,
        found.convergence,
        _hessian(deviance, found.parameters),
        scores,
        RandomPart.of(random, found.chart, found.parameters, found.modes, traces),
    )
