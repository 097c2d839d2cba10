"""What `gamlss` and `lms` hand to R."""

import numpy as np

from pyport.centiles.fit import GamlssFit
from pyport.fit.declaration import Declaration, Quantity, declare
from pyport.parity.transfer import describe_call
from pyport.results.fit import parameter_label

_PROBABILITIES = np.array([0.004, 0.03, 0.5, 0.97, 0.996])


@declare.register
def _gamlss(fit: GamlssFit) -> Declaration:
    table, calls = fit.tidy(), [describe_call(equation.design) for equation in fit.equations]
    table.index = list(map(parameter_label, table.group, table.term))
    ordinary = [
        not (name.startswith("pb(") or (own.smoothers and name == "(Intercept)"))
        for own in fit.equations
        for name in own.names
    ]
    quantities = {
        "nobs": Quantity.of(fit.nobs()),
        "rows": Quantity.of(fit.design.positions + 1),
        "deviance": Quantity.of(fit.deviance()),
        "aic": Quantity.of(fit.gaic()),
        "edf": Quantity.of(fit.edf(), fit.parameters),
        "estimate": Quantity.of(table.estimate[ordinary], table.index[ordinary]),
        "std_error": Quantity.of(table.std_error, table.index),
        "centiles": Quantity.of(fit.distribution().ppf(_PROBABILITIES[:, None]).ravel()),
        "zscores": Quantity.of(fit.zscores().dropna()),
    }
    options = {
        "family": fit.family.name,
        "weight_type": fit.weight_type,
        "formulas": [call["formula"] for call in calls],
    }
    options["all_contrasts"] = [call["contrasts"] for call in calls]
    hints = {
        "deviance": fit.deviance(),
        "fitted": {name: own.to_numpy() for name, own in fit.predict().dropna().items()},
    }
    hints["lambdas"] = [own.lambdas for own in fit.equations]
    return Declaration("gamlss", options, quantities, hints, [own.design for own in fit.equations[1:]])
