"""Weighted logistic and Poisson mixed models on the solver of `glmer`: by quadrature, or by MQL and PQL."""

import math
from dataclasses import replace

import numpy as np

from pyport.errors import ModelError
from pyport.formula.design import Design
from pyport.mixed.generalised import GeneralisedDeviance, GeneralisedModel
from pyport.mixed.generalised_estimate import (
    build_model,
    fit_marginal,
    make_quadrature,
    refine,
    search_laplace,
    starting_mode,
)
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.optimiser import Convergence
from pyport.numerics.quadrature import Quadrature, is_affordable
from pyport.numerics.row_likelihood import EXPECTED, EXPECTED_SLOPE, SCORE
from pyport.survey.solution import RandomPart, Solution

QUASI_METHODS = ("mql1", "mql2", "pql1", "pql2")
SETTLED = 1e-3  # Standard errors by which the estimates may move from one rule to the next.
_NODES = (3, 5, 9, 15, 25, 41, 67, 100)
_QUASI_ITERATIONS = 300
_QUASI_TOLERANCE = 1e-7  # In the linear predictor.


def _solution(
    deviance: GeneralisedDeviance, parameters: Floats, rule: Quadrature, value: float, convergence: Convergence
) -> Solution:
    """β is that beyond the model's `base`."""
    model, mode, chart = deviance.model, deviance.mode, deviance.chart
    own, covariance = deviance.snapped(parameters[: chart.count])
    differences = GeneralisedDeviance(model, mode, rule, curved=False)
    differences.chart = chart
    hessian, scores = differences.hessian(np.concatenate([own, mode.coefficients]))
    part = RandomPart.of(model.random, chart, own, covariance @ mode.scores, deviance.system.traces(restricted=False))
    convergence = replace(convergence, converged=convergence.converged and bool(np.isfinite(hessian).all()))
    return Solution(
        model.fixed.kept,
        model.fixed.inverse @ mode.coefficients,
        model.fixed.inverse,
        None,
        value,
        convergence,
        hessian,
        scores,
        part,
    )


def _by_quadrature(model: GeneralisedModel, nagq: int | None) -> Solution:
    """Without `nagq`, add nodes until the estimates settle or the grid grows past its limit."""
    counts = [nagq] if nagq else [count for count in _NODES if is_affordable(model.random.pattern, count)] or [1]
    deviance = GeneralisedDeviance(model, starting_mode(model))
    found, previous = search_laplace(deviance), 1
    for count in counts:
        rule, cruder, chart, before, nodes_before = (
            make_quadrature(model, count),
            deviance.mode,
            deviance.chart,
            found[0],
            previous,
        )
        found, previous = refine(deviance, rule, found), count
        change = found[0] - before  # Its length in this metric bounds every estimate's change in standard errors.
        if nodes_before > 1 and chart is deviance.chart and abs(change @ found[1].curvature @ change) / 2 < SETTLED**2:
            break
    solution = replace(_solution(deviance, found[0], rule, found[1].value, found[2]), nodes=count)
    if nagq or count == 1:
        return solution
    estimates = np.concatenate(
        [model.random.listed(cruder.covariance), model.fixed.inverse @ cruder.coefficients - solution.beta]
    )
    return replace(solution, cruder=(nodes_before, estimates))


def _working_response(model: GeneralisedModel, predictor: Floats, variances: Floats | float) -> Response:
    """Linearise about the predictor. To second order, the effects' `variances` about it shift the response too."""
    terms = model.family.terms(predictor, model.response)
    weights = np.maximum(terms[EXPECTED], 1e-12 * model.response.weights)
    return Response(predictor + (terms[SCORE] - 0.5 * variances * terms[EXPECTED_SLOPE]) / weights, weights)


def _by_quasi_likelihood(model: GeneralisedModel, method: str) -> Solution:
    """Fit a linear model of unit dispersion to the working response until that is stable. As in MLwiN, MQL1 starts."""
    random, gaussian, mode = model.random, GlmFamily.named("gaussian"), starting_mode(model)
    response, evaluations, stable = _working_response(model, model.base, 0.0), 0, False
    scale = np.ones_like(random.columns)
    for place, multipliers in zip(random.pattern.effects, random.multipliers or (), strict=False):
        scale[place] = np.sqrt(multipliers)[random.pattern.levels[place.start]]
    deviance = GeneralisedDeviance(replace(model, response=response, family=gaussian), mode, profiled=True)
    parameters, point, convergence = search_laplace(deviance)
    for _ in range(_QUASI_ITERATIONS):
        mode, variances = deviance.mode, np.zeros(len(model.base))
        predictor = mode.predictor if method.startswith("p") else model.base + mode.coefficients @ model.fixed.columns
        if method == "pql2":
            variances = deviance.system.leverages(mode.covariance, random.columns, deviance.dense[:0])
        elif method == "mql2":
            variances = (mode.covariance @ (columns := scale * random.columns) * columns).sum(axis=0)
        previous, response = response, _working_response(model, predictor, variances)
        change = float(np.average((response.values - previous.values) ** 2, weights=response.weights))
        if (stable := change < _QUASI_TOLERANCE**2) or not math.isfinite(change):
            break
        deviance.take_response(response)
        evaluations += convergence.evaluations
        parameters, point, convergence = deviance.search(mode.covariance)
        if not math.isfinite(point.value):
            raise ModelError(
                f"method={method!r} diverges on these data, as it can with large variances. Use quadrature."
            )
    convergence = replace(convergence, converged=bool(convergence.converged and stable), evaluations=evaluations)
    return _solution(deviance, parameters, make_quadrature(deviance.model, 1), math.nan, convergence)


def fit_generalised(
    design: Design, random: RandomStructure, family: GlmFamily, response: Response, method: str, nagq: int | None
) -> Solution:
    marginal, separated = fit_marginal(design, family, response)
    model = build_model(random, response, marginal)
    solution = _by_quasi_likelihood(model, method) if method in QUASI_METHODS else _by_quadrature(model, nagq)
    convergence = replace(solution.convergence, converged=solution.convergence.converged and not separated)
    deviance = solution.deviance + family.constant(response)
    return replace(
        solution, beta=marginal.beta + solution.beta, deviance=deviance, convergence=convergence, separated=separated
    )
