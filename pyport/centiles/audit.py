"""What `gamlss` and `lms` hand to R."""

import numpy as np

from pyport.centiles.fit import GamlssFit
from pyport.fit.declaration import Declaration, Quantity, describe_contrasts
from pyport.fit.fit import solution_of
from pyport.results.estimates import parameter_label

_PROBABILITIES = np.array([0.004, 0.03, 0.5, 0.97, 0.996])


def declare(fit: GamlssFit) -> Declaration:
    solution, table = solution_of(fit), fit.tidy()
    table.index = list(map(parameter_label, table.group, table.term))
    is_ordinary = [
        not (term.startswith("pb(") or (solution.curves[name] and term == "(Intercept)"))
        for name, own in solution.estimates.equations.items()
        for term in own.names
    ]
    quantities = {
        "nobs": Quantity.of(fit.nobs()),
        "rows": Quantity.of(solution.design.positions + 1),
        "deviance": Quantity.of(fit.deviance()),
        "aic": Quantity.of(fit.gaic()),
        "edf": Quantity.of(fit.edf(), solution.family.parameters),
        "estimate": Quantity.of(table.estimate[is_ordinary], table.index[is_ordinary]),
        "std_error": Quantity.of(table.std_error, table.index),
        "centiles": Quantity.of(fit.distribution().ppf(_PROBABILITIES[:, None]).ravel()),
        "zscores": Quantity.of(fit.zscores().dropna()),
    }
    options = {
        "family": solution.family.name,
        "weight_type": solution.weight_type,
        "formulas": [own.specification.formula.source for own in solution.designs.values()],
        "all_contrasts": [describe_contrasts(own) for own in solution.designs.values()],
    }
    hints = {
        "deviance": fit.deviance(),
        "fitted": {name: own.to_numpy() for name, own in fit.predict().dropna().items()},
        "lambdas": [[curve.lam for curve in curves] for curves in solution.curves.values()],
    }
    return Declaration(options, quantities, hints, list(solution.design.equations.values()))
