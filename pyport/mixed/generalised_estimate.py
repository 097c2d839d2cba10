"""From a design to the estimates of a generalised linear mixed model, with their covariance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyport.errors import ModelError
from pyport.mixed.generalised import GeneralisedDeviance, GeneralisedModel, Mode
from pyport.mixed.structure import RandomStructure
from pyport.numerics.arrays import Floats
from pyport.numerics.covariance import BlockCovariance
from pyport.numerics.families import Response
from pyport.numerics.irls import GlmSolution, is_poisson, moment_alpha
from pyport.numerics.optimiser import Convergence, minimise
from pyport.numerics.quadrature import Quadrature, nesting
from pyport.numerics.row_likelihood import EXPECTED, MEAN
from pyport.numerics.triangular import invert, pseudo_inverse, solve_positive

# Without more to go on, a random effect is taken to move the predictor by about this much.
_STARTING_VARIANCE = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class GeneralisedSolution:
    model: GeneralisedModel  # With the estimated α.
    chart: BlockCovariance
    parameters: Floats
    mode: Mode
    coefficient_covariance: Floats
    deviance: float
    convergence: Convergence


def build_model(random: RandomStructure, response: Response, marginal: GlmSolution) -> GeneralisedModel:
    """Centre the fixed coefficients on the fit without random effects, in units that move the predictor by one."""
    sort = random.pattern.sort
    root = marginal.root() * math.sqrt(marginal.terms[EXPECTED].sum())
    basis = marginal.basis.rotated(invert(root), root)
    trials = None if response.trials is None else sort(response.trials)
    family = marginal.family
    if family.kind == "negbin":
        family = replace(family, alpha=0.5 * moment_alpha(response, marginal.terms[MEAN]))
    ordered = Response(sort(response.values), sort(response.weights), trials)
    return GeneralisedModel(
        random, replace(basis, columns=sort(basis.columns)), sort(marginal.predictor), ordered, family
    )


def make_quadrature(model: GeneralisedModel, nagq: int) -> Quadrature | None:
    if nagq <= 1:
        return None
    random = model.random
    if (parents := nesting(random.pattern)) is None:
        names = " and ".join(grouping.name for grouping in random.groupings)
        raise ModelError(f"nagq={nagq} needs nested grouping factors, but {names} are crossed. Use nagq=1.")
    return Quadrature(random.pattern, parents, random.columns, model.response, nagq)


def _coefficient_covariance(hessian: Floats, count: int) -> Floats | None:
    """Invert the Hessian of a deviance past the first `count` parameters, leaving out their flat directions."""
    if not np.isfinite(hessian).all():
        return None
    cross = hessian[count:, :count]
    information = hessian[count:, count:] - cross @ pseudo_inverse(hessian[:count, :count], 1e-5) @ cross.T
    return solve_positive(information, 2 * np.eye(len(cross))) if len(cross) else information


def estimate(model: GeneralisedModel, nagq: int) -> GeneralisedSolution:
    random, quadrature = model.random, make_quadrature(model, nagq)
    size, fixed = len(random.columns), len(model.fixed.kept)
    start = Mode(
        _STARTING_VARIANCE * np.eye(size), np.zeros(fixed), np.zeros((size, random.pattern.counts[0])), model.base
    )
    deviance = GeneralisedDeviance(model, start, profiled=nagq == 0)
    covariance = deviance.start()
    others = np.append(deviance.mode.coefficients[: fixed * (nagq > 0)], [model.family.alpha**0.5] * model.has_alpha)
    parameters, point, convergence = deviance.search_widely(covariance, others)
    if quadrature and math.isfinite(point.value):  # Laplace's optimum is near, and far cheaper to find.
        deviance.quadrature, spent = quadrature, convergence.evaluations
        parameters, point, convergence = minimise(deviance, parameters, deviance.rechart)
        convergence = replace(convergence, evaluations=spent + convergence.evaluations)
    if not math.isfinite(point.value):
        raise ModelError(
            "The likelihood cannot be computed near any starting values. Check for extreme offsets or counts."
        )
    parameters, covariance = deviance.snapped(parameters)
    if model.has_alpha and is_poisson(deviance.family.alpha, deviance.terms[MEAN]):
        parameters[-1] = 0.0
    model = replace(model, family=replace(model.family, alpha=float(parameters[-1] ** 2))) if model.has_alpha else model

    mode, full = deviance.mode, None
    if nagq:
        differences = GeneralisedDeviance(model, mode, quadrature, curved=False)
        differences.chart = deviance.chart
        full = _coefficient_covariance(differences.hessian(parameters), deviance.chart.count)
        convergence = convergence if full is not None else replace(convergence, converged=False)
    if full is None:
        root = deviance.factor_expected().fixed_root()
        full = root @ root.T
    mode = replace(mode, covariance=covariance)
    return GeneralisedSolution(model, deviance.chart, parameters, mode, full, point.value, convergence)
