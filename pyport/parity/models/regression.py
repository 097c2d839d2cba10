"""What `lm`, `glm`, `lmer` and `glmer` hand to R."""

import numpy as np

from pyport.mixed.fit import MixedFit
from pyport.mixed.glmer import GlmerFit
from pyport.mixed.lmer import LmerFit
from pyport.numerics.arrays import Floats
from pyport.parity.quantities import Declaration, Quantity, common_quantities, declare, joined
from pyport.regression.fit import GlmFit, LmFit
from pyport.results.generalised import GeneralisedFit


def _mixed_quantities(fit: MixedFit) -> dict[str, Quantity]:
    variances, effects = fit.varcorr(), fit.ranef().to_frame()
    effect_names = joined(effects[["grpvar", "term", "grp"]])
    return common_quantities(fit, fit.fixef()) | {
        "groups": Quantity.of(list(fit.ngrps().values()), fit.ngrps()),
        "variance": Quantity.of(variances.vcov, joined(variances[["grp", "var1", "var2"]])),
        "ranef": Quantity.of(effects.condval, effect_names),
        "condvar": Quantity.of(effects.condsd**2, effect_names),
    }


def _covariance_hint(fit: MixedFit) -> Floats:
    terms = fit.term_covariances()
    return np.concatenate([term.structure.lme4_parameters(term.covariance, fit.sigma()) for term in terms])


@declare.register
def _lmer(fit: LmerFit) -> Declaration:
    tests = fit.tidy().query("effect == 'fixed'")
    own = {"df": Quantity.of(tests.df, tests.term), "fitted": Quantity.of(fit.fitted().dropna())}
    hints = {"estimates": _covariance_hint(fit), "df": own["df"].values, "flat": not fit.convergence.identified}
    return Declaration("lmer", {"reml": fit.reml}, _mixed_quantities(fit) | own, hints)


def _family_quantities(fit: GeneralisedFit) -> dict[str, Quantity]:
    shared = {"deviance": Quantity.of(fit.deviance()), "fitted": Quantity.of(fit.fitted().dropna())}
    return shared if fit.theta is None else shared | {"overdispersion": Quantity.of(1 / fit.theta)}


@declare.register
def _glmer(fit: GlmerFit) -> Declaration:
    hints = {"estimates": _covariance_hint(fit), "beta": fit.beta, "theta": min(fit.theta or 1.0, 1e300)}
    hints["separated"] = bool(fit.separated)
    quantities = _mixed_quantities(fit) | _family_quantities(fit)
    return Declaration("glmer", fit._family_options() | {"nagq": fit.nagq}, quantities, hints)


@declare.register
def _glm(fit: GlmFit) -> Declaration:
    quantities = common_quantities(fit, fit.coef()) | _family_quantities(fit)
    quantities["dispersion"] = Quantity.of(fit.dispersion)
    linear = isinstance(fit, LmFit)
    if isinstance(fit, LmFit):
        quantities["r_squared"] = Quantity.of([fit.r_squared(), fit.r_squared(adjusted=True)], ["plain", "adjusted"])
    else:
        quantities["null_deviance"] = Quantity.of(fit.null_deviance())
    options = fit._family_options() | {"variance": fit.family.variance_name, "linear": linear, "robust": fit.robust}
    hints = {"beta": fit.padded_beta(), "deviance": fit.deviance(), "separated": bool(fit.separated)}
    return Declaration("glm", options, quantities, hints)
