"""What twin models hand to R."""

import warnings
from typing import Any

from pyport.errors import DataWarning
from pyport.fit.declaration import Declaration, Quantity, common_quantities
from pyport.fit.fit import Fit, solution_of
from pyport.twin.ace_solution import AceSolution
from pyport.twin.bayes_solution import BayesSolution


def _quantities(fit: Fit) -> dict[str, Quantity]:
    table = fit.tidy().query("effect != 'covariate'")
    counts = fit.glance().iloc[0]
    return {name: Quantity.of(table[name], table.term) for name in ("estimate", "std_error")} | {
        "nobs": Quantity.of(fit.nobs()),
        "rows": Quantity.of(solution_of(fit).design.positions + 1),
        "groups": Quantity.of([counts.mz_pairs, counts.dz_pairs], ["MZ", "DZ"]),
    }


def _options(solution: AceSolution | BayesSolution) -> dict[str, Any]:
    return {"components": solution.model, "pooled": solution.twins.pooled, "codes": solution.twins.reading.codes}


def declare_ace(fit: Fit[AceSolution]) -> Declaration:
    solution = solution_of(fit)
    reading = solution.twins.reading
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # R's AIC is of the same variables.
        quantities = common_quantities(fit) | _quantities(fit)
    own = {"missing": reading.missing, "bounded": solution.bounded, "liability": reading.liability}
    hints = {"errors": quantities["std_error"].values, "estimates": quantities["estimate"].values}
    return Declaration(_options(solution) | own, quantities, hints)


def declare_ace_bayes(fit: Fit[BayesSolution]) -> Declaration:
    solution = solution_of(fit)
    size = solution.posterior(0.95).ess[[*solution.fixed.names, *solution.model]].min()
    return Declaration(_options(solution), _quantities(fit), {"effective_size": size})
