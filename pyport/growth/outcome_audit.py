"""What growth models hand to R."""

from typing import Any

import numpy as np

from pyport.fit.declaration import Declaration, Quantity, common_quantities, declare, joined
from pyport.growth.outcome_fit import GrowthOutcomeFit
from pyport.parity.transfer import describe_call
from pyport.results.fit import parameter_label


@declare.register
def _growth_outcome(fit: GrowthOutcomeFit) -> Declaration:
    table, variances, counts = fit.tidy().query("effect != 'ran_pars'"), fit.varcorr(), fit.glance().iloc[0]
    terms, [effects] = list(map(parameter_label, table.group, table.term)), fit.ranef().values()
    quantities = common_quantities(fit, fit.fixef()) | {
        name: Quantity.of(table[name], terms) for name in ("estimate", "std_error", "p_value")
    }
    quantities |= {
        "groups": Quantity.of([counts.subjects, counts.outcomes], ["subjects", "outcomes"]),
        "variance": Quantity.of(variances.vcov, joined(variances[["grp", "var1", "var2"]])),
        "ranef": Quantity.of(
            np.ravel(effects), [f"{subject}, {name}" for subject in effects.index for name in effects]
        ),
    }
    hints: dict[str, Any] = {}
    if fit.is_joint:
        joint = fit.analysis.joint
        hints["claimed"] = {"phi": joint.covariance, "beta": joint.coefficients, "error": joint.sigma**2}
    else:
        quantities = {name: value for name, value in quantities.items() if name not in ("loglik", "aic", "bic")}
        if fit.residual_sd:
            term = fit._term_covariances()[0]
            hints["estimates"] = term.structure.lme4_parameters(term.covariance, fit.residual_sd)
    outcome = describe_call(fit.cohort.outcome)
    options = {"method": fit.method, "outcome": outcome["formula"], "outcome_contrasts": outcome["contrasts"]}
    return Declaration("growth_outcome", options, quantities, hints, [fit.cohort.outcome])
