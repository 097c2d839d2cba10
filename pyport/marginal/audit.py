"""What `geeglm` and `sor` hand to R."""

import numpy as np
import pandas as pd

from pyport.fit.declaration import (
    Declaration,
    Quantity,
    common_quantities,
    covariance_quantities,
    describe_contrasts,
    statistic_quantities,
)
from pyport.fit.fit import solution_of
from pyport.marginal.fits import GeeFit, SorFit
from pyport.marginal.sampling_checks import AUX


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
