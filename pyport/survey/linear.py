"""The weighted linear mixed model, in closed form on the solver of `lmer`."""

from dataclasses import replace

from pyport.formula.design import Design
from pyport.mixed.effects import FittedEffects
from pyport.mixed.linear import LinearDeviance, LinearModel
from pyport.mixed.scores import observed_hessian, unit_scores
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.survey.optimum import Optimum


def fit_linear(design: Design, random: RandomStructure, weights: Floats) -> Optimum:
    model = LinearModel.of(replace(design, weights=weights), restricted=False, random=random)
    deviance = LinearDeviance(model, design.response_less_offset())
    found = deviance.estimate()
    traces = deviance.system.traces(restricted=False)
    modes = random.unweighted(found.modes)
    return Optimum(
        kept=model.fixed.kept,
        beta=found.beta,
        to_beta=deviance.scale * model.fixed.inverse,
        deviance=found.deviance,
        convergence=found.convergence,
        scores=unit_scores(deviance, found.parameters, traces),
        hessian=observed_hessian(deviance, found.parameters),
        residual_sd=found.sigma,
        effects=FittedEffects(random, found.chart, found.parameters, found.covariance, modes, found.sigma),
        traces=traces,
    )
