"""What `geeglm` and `sor` hand to R."""

import numpy as np
import pandas as pd

from pyport.fit.declaration import Declaration, Quantity, common_quantities, covariance_quantities, declare
from pyport.marginal.fit import MarginalFit
from pyport.marginal.geeglm import GeeFit
from pyport.marginal.sor import SorFit
from pyport.parity.transfer import describe_call


def _quantities(fit: MarginalFit) -> dict[str, Quantity]:
    shared = {
        name: value for name, value in common_quantities(fit, fit.coef(), criteria=False).items() if name != "loglik"
    }
    groups = Quantity.of(fit.glance().subjects, ["subjects"])
    return shared | {"groups": groups, "alpha": Quantity.of(fit.alpha), "fitted": Quantity.of(fit.fitted().dropna())}


@declare.register
def _geeglm(fit: GeeFit) -> Declaration:
    criteria = fit.qic()[["QIC", "QICu", "CIC"]]
    own = {"dispersion": Quantity.of(fit.dispersion), "qic": Quantity.of(criteria, criteria.index)}
    own["naive_error"] = Quantity.of(np.sqrt(np.diag(fit.vcov("naive"))), fit.names)
    options = fit.family.options | {"corstr": fit.corstr, "errors": fit.errors}
    hints = {"beta": fit.beta, "alpha": fit.alpha, "scale": fit.dispersion, "separated": bool(fit.separated)}
    return Declaration("geeglm", options, _quantities(fit) | own, hints)


@declare.register
def _sor(fit: SorFit) -> Declaration:
    quantities, tilted, aux = _quantities(fit), fit.second.tilted, describe_call(fit.aux)
    if fit.first:
        covariance = fit.joint_vcov()
        estimates = pd.Series([*fit.first_stage().estimate, *fit.coef(), fit.sigma() ** 2][: len(covariance)])
        quantities |= covariance_quantities(covariance) | {"estimate": Quantity.of(estimates, covariance.index)}
    if tilted and fit.family.support.has_trials:
        quantities["offsets"] = Quantity.of(fit.offsets().dropna())
    options = {
        "family": fit.family.name,
        "corstr": fit.corstr,
        "method": fit.method,
        "sigma_known": fit.settings.sigma_known,
    }
    options |= {"aux": aux["formula"], "aux_contrasts": aux["contrasts"]}
    return Declaration("sor", options, quantities, {"jumps": list(tilted.support.jumps) if tilted else []}, [fit.aux])
