"""What `lmer` and `glmer` share in an audit."""

import numpy as np

from pyport.fit.declaration import Quantity, common_quantities, joined
from pyport.fit.fit import Fit
from pyport.mixed.effects import FittedEffects
from pyport.numerics.arrays import Floats


def mixed_quantities(fit: Fit) -> dict[str, Quantity]:
    variances, effects = fit.varcorr(), fit.ranef().to_frame()
    effect_names = joined(effects[["grpvar", "term", "grp"]])
    return common_quantities(fit) | {
        "groups": Quantity.of(list(fit.ngrps().values()), fit.ngrps()),
        "variance": Quantity.of(variances.vcov, joined(variances[["grp", "var1", "var2"]])),
        "ranef": Quantity.of(effects.condval, effect_names),
        "condvar": Quantity.of(effects.condsd**2, effect_names),
    }


def lme4_parameters(effects: FittedEffects) -> Floats:
    """Return lme4's `par`, at which R can check its own objective."""
    terms = effects.term_covariances()
    return np.concatenate([term.structure.lme4_parameters(term.covariance, effects.sigma) for term in terms])
