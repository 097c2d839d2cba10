"""What twin models hand to R."""

import warnings
from typing import Any

from pyport.errors import DataWarning
from pyport.fit.declaration import Declaration, Quantity, common_quantities, declare
from pyport.twin.ace import AceFit
from pyport.twin.bayes import BayesFit
from pyport.twin.fit import TwinFit


def _quantities(fit: TwinFit) -> dict[str, Quantity]:
    table, counts = fit.tidy().query("effect != 'covariate'"), fit.glance().iloc[0]
    return {name: Quantity.of(table[name], table.term) for name in ("estimate", "std_error")} | {
        "nobs": Quantity.of(fit.nobs()),
        "rows": Quantity.of(fit.design.positions + 1),
        "groups": Quantity.of([counts.mz_pairs, counts.dz_pairs], ["MZ", "DZ"]),
    }


def _options(fit: TwinFit, *names: str) -> dict[str, Any]:
    return {"components": fit.model} | {name: fit.options[name] for name in ("pooled", "codes", *names)}


@declare.register
def _ace(fit: AceFit) -> Declaration:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # R's AIC is of the same variables.
        quantities = common_quantities(fit, fit.coef()) | _quantities(fit)
    hints = {"errors": quantities["std_error"].values, "estimates": quantities["estimate"].values}
    return Declaration("ace", _options(fit, "missing", "bounded", "liability"), quantities, hints)


@declare.register
def _ace_bayes(fit: BayesFit) -> Declaration:
    size = fit.posterior().ess[[*fit.names, *fit.model]].min()
    return Declaration("ace_bayes", _options(fit), _quantities(fit), {"effective_size": size})
