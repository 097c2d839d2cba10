"""What `geeglm` and `sor` hand to R."""

import numpy as np
import pandas as pd

from pyport.fit.declaration import (
    Asker,
    Declaration,
    Quantity,
    Question,
    common_quantities,
    covariance_quantities,
    describe_contrasts,
    statistic_quantities,
)
from pyport.fit.fit import solution_of
from pyport.marginal.fits import GeeFit, SorFit
from pyport.marginal.sampling_checks import AUX
from pyport.results.call import MethodCall

_TESTS = ["estimate", "std_error", "statistic", "p_value"]


def _quantities(fit: GeeFit | SorFit) -> dict[str, Quantity]:
    groups = Quantity.of(fit.glance().subjects, ["subjects"])
    own = {"groups": groups, "alpha": Quantity.of(fit.alpha), "fitted": Quantity.of(fit.fitted().dropna())}
    return common_quantities(fit) | statistic_quantities(fit) | own


def declare_geeglm(fit: GeeFit) -> Declaration:
    solution = solution_of(fit)
    criteria = fit.qic()[["QIC", "QICu", "CIC"]]
    own = {"dispersion": Quantity.of(fit.dispersion), "qic": Quantity.of(criteria, criteria.index)}
    own["naive_error"] = Quantity.of(np.sqrt(np.diag(fit.vcov("naive"))), solution.fixed.names)
    options = solution.family.options | {"corstr": solution.working.corstr, "errors": solution.errors}
    separated = bool(solution.estimates.separated)
    hints = {"beta": solution.fixed.values, "alpha": fit.alpha, "scale": fit.dispersion, "separated": separated}
    return Declaration(options, _quantities(fit) | own, hints)


def declare_sor(fit: SorFit) -> Declaration:
    solution, quantities = solution_of(fit), _quantities(fit)
    settings, tilted, aux = solution.settings, solution.second.tilted, solution.design.equations[AUX]
    if solution.first:
        covariance = fit.joint_vcov()
        estimates = pd.Series([*fit.first_stage().estimate, *fit.coef(), fit.sigma() ** 2][: len(covariance)])
        quantities |= covariance_quantities(covariance) | {"estimate": Quantity.of(estimates, covariance.index)}
    if tilted and solution.support.has_trials:
        quantities["offsets"] = Quantity.of(fit.offsets().dropna())
    options = settings._asdict() | {"family": settings.family.name}
    options |= {"aux": aux.specification.formula.source, "aux_contrasts": describe_contrasts(aux)}
    return Declaration(options, quantities, {"jumps": list(tilted.support.jumps) if tilted else []}, [aux])


def _question(call: MethodCall, quantities: dict[str, Quantity], r_call: str) -> Question:
    return Question((call.subject,), call.subject.call.model, call.method, {}, quantities, r_call)


def _cells(matrix: pd.DataFrame) -> Quantity:
    return Quantity.of(matrix.to_numpy().ravel(), [f"{row}, {column}" for row in matrix.index for column in matrix])


def _qic(result: pd.Series, call: MethodCall) -> Question:
    return _question(call, {"qic": Quantity.of(result, result.index)}, "QIC(m)")


def _working_correlation(result: pd.DataFrame, call: MethodCall) -> Question:
    return _question(call, {"working_correlation": _cells(result)}, "m$geese$alpha")


def _first_stage(result: pd.DataFrame, call: MethodCall) -> Question:
    quantities = {name: Quantity.of(result[name], result.index) for name in result.columns.intersection(_TESTS)}
    return _question(call, quantities, "glm(aux, binomial, offset = log(ratio))")


def _joint_vcov(result: pd.DataFrame, call: MethodCall) -> Question:
    errors = np.sqrt(np.diag(result))
    quantities = {
        "std_error": Quantity.of(errors, result.index),
        "correlation": _cells(result / np.outer(errors, errors)),
    }
    return _question(call, quantities, "")


def _by_row(name: str) -> Asker:
    return lambda result, call: _question(call, {name: Quantity.of(result.dropna())}, "")


GEE_ASKERS: dict[str, Asker] = {"qic": _qic, "working_correlation": _working_correlation}
SOR_ASKERS: dict[str, Asker] = {
    "working_correlation": _working_correlation,
    "first_stage": _first_stage,
    "joint_vcov": _joint_vcov,
    "offsets": _by_row("offsets"),
    "weights": _by_row("modelled_weights"),
}
