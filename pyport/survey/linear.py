"""The weighted linear mixed model, in closed form on the solver of `lmer`."""

from dataclasses import replace

from pyport.formula.design import Design
from pyport.mixed.linear import LinearDeviance, LinearModel
from pyport.mixed.scores import observed_hessian, unit_scores
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.survey.solution import RandomPart, Solution


def fit_linear(design: Design, random: RandomStructure, weights: Floats) -> Solution:
    model = LinearModel.of(replace(design, weights=weights), restricted=False, random=random)
    deviance = LinearDeviance(model, design.response_less_offset())
    found = deviance.estimate()
    traces = deviance.system.traces(restricted=False)
    scores = unit_scores(deviance, found.parameters, traces)
    return Solution(
        model.fixed.kept,
        found.beta,
        deviance.scale * model.fixed.inverse,
        found.sigma,
        found.deviance,
        found.convergence,
        observed_hessian(deviance, found.parameters),
        scores,
        RandomPart.of(random, found.chart, found.parameters, found.modes, traces),
    )
