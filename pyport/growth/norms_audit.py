"""What `growth_norms` hands to R."""

import numpy as np

from pyport.fit.declaration import Declaration, Quantity, common_quantities, declare, joined
from pyport.growth.norms_fit import GrowthNormsFit
from pyport.parity.transfer import describe_call
from pyport.results.fit import parameter_label


@declare.register
def _growth_norms(fit: GrowthNormsFit) -> Declaration:
    sample, choices, variances = fit.sample, fit.choices, fit.varcorr()
    table, labels = fit.tidy().query("effect in ('fixed', 'aux')"), joined(variances[["grp", "var1", "var2"]])
    terms = list(map(parameter_label, table.group, table.term))
    quantities = common_quantities(fit, fit.fixef(), criteria=sample.weights is None) | {
        "groups": Quantity.of([sample.everyone.count, sample.sampled.sum()], ["children", "sampled"]),
        "estimate": Quantity.of(table.estimate, terms),
        "std_error": Quantity.of(table.std_error, terms),
        "variance": Quantity.of(variances.vcov, labels),
        "variance_error": Quantity.of(variances.std_error, labels),
        "ranef": Quantity.of(np.ravel(fit.found.effects[:, sample.everyone.order])),
        "zscores": Quantity.of(fit.zscores()),
    }
    if choices.boxcox == "ml":
        quantities["boxcox"] = Quantity.of(fit.boxcox)
    designs = [own.source for own in (*sample.scores, sample.weights) if own]
    equations = list(map(describe_call, designs))
    options = {name: getattr(choices, name) for name in ("zero_skew", "missingness", "corrected", "boxcox")}
    options |= {"families": list(choices.families), "estimates_weights": sample.estimates_weights}
    options |= {"equations": [own["formula"] for own in equations]}
    options |= {"equation_contrasts": [own["contrasts"] for own in equations]}
    return Declaration("growth_norms", options, quantities, {"power": fit.boxcox}, designs)
