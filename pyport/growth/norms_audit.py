"""What `growth_norms` hands to R."""

import numpy as np

from pyport.fit.declaration import Declaration, Quantity, common_quantities, describe_contrasts, joined
from pyport.fit.fit import solution_of
from pyport.growth.norms_fit import GrowthNormsFit
from pyport.results.estimates import parameter_label


def declare(fit: GrowthNormsFit) -> Declaration:
    solution, variances = solution_of(fit), fit.varcorr()
    sample, choices = solution.sample, solution.choices
    table = fit.tidy().query("effect in ('fixed', 'aux')")
    terms = list(map(parameter_label, table.group, table.term))
    labels = joined(variances[["grp", "var1", "var2"]])
    quantities = common_quantities(fit) | {
        "groups": Quantity.of([sample.everyone.count, sample.sampled.sum()], ["children", "sampled"]),
        "estimate": Quantity.of(table.estimate, terms),
        "std_error": Quantity.of(table.std_error, terms),
        "variance": Quantity.of(variances.vcov, labels),
        "variance_error": Quantity.of(variances.std_error, labels),
        "ranef": Quantity.of(np.ravel(solution.found.effects[:, sample.everyone.order])),
        "zscores": Quantity.of(fit.zscores()),
    }
    if sample.weights:
        del quantities["aic"], quantities["bic"]
    if choices.boxcox == "ml":
        quantities["boxcox"] = Quantity.of(fit.boxcox)
    designs = [own.source for own in (*sample.scores, sample.weights) if own]
    options = {
        **{name: getattr(choices, name) for name in ("zero_skew", "missingness", "corrected", "boxcox")},
        "families": list(choices.families),
        "estimates_weights": sample.estimates_weights,
        "equations": [own.specification.formula.source for own in designs],
        "equation_contrasts": list(map(describe_contrasts, designs)),
    }
    return Declaration(options, quantities, {"power": fit.boxcox}, designs)
