"""What a sandwich needs of a linear mixed model, in the parameters of `Unprofiled`."""

import numpy as np

from pyport.mixed.linear import LinearDeviance
from pyport.mixed.profiles import Unprofiled
from pyport.numerics.arrays import Floats


def unit_scores(deviance: LinearDeviance, parameters: Floats, traces: list[Floats]) -> Floats:
    """Split the deviance's gradient by outermost group. `deviance` must be solved at its optimum."""
    random = deviance.random
    pattern = deviance.random.pattern
    covariance, directions = deviance.chart.expand(parameters)
    precision, modes = deviance.model.degrees / deviance.system.pivots[-1], covariance @ deviance.scores
    residuals = deviance.dense[-1] - random.add_predictor(modes, deviance.coefficients @ deviance.dense[:-1])
    top = pattern.levels[-1]
    weighted = precision * deviance.weights * residuals
    by_row = [*(-2 * weighted * column for column in deviance.dense[:-1]), deviance.weights - weighted * residuals]
    scores = np.array([np.zeros(pattern.counts[-1])] * len(directions) + [np.bincount(top, row) for row in by_row])
    for place, trace in zip(pattern.effects, traces, strict=True):
        top_of = np.empty(trace.shape[2], dtype=np.int64)
        own = deviance.scores[place, : trace.shape[2]]
        top_of[pattern.levels[place.start]] = top
        by_level = np.tensordot(directions[:, place, place], trace - precision * own * own[:, None])
        scores[: len(directions)] += [np.bincount(top_of, row) for row in by_level]
        scores[-1] -= precision * np.bincount(top_of, (own * modes[place, : trace.shape[2]]).sum(axis=0))
    return scores


def observed_hessian(deviance: LinearDeviance, parameters: Floats) -> Floats:
    """The curvature is exact in β and log σ², so only the chart's parameters need differences."""
    evaluate = Unprofiled(deviance)
    count = len(parameters)
    optimum = np.pad(parameters, (0, len(deviance.dense)))
    hessian = evaluate(optimum).curvature
    for i, size in enumerate(deviance.chart.steps(parameters)):
        step = size * np.eye(len(optimum))[i]
        hessian[i] = (evaluate(optimum + step).gradient - evaluate(optimum - step).gradient) / (2 * size)
    hessian[count:, :count] = hessian[:count, count:].T
    return 0.5 * (hessian + hessian.T)
