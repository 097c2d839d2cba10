"""What `svymix` hands to R."""

from pyport.fit.declaration import Declaration, Quantity, common_quantities, joined
from pyport.fit.fit import solution_of
from pyport.survey.fit import SvymixFit


def declare(fit: SvymixFit) -> Declaration:
    solution, variances = solution_of(fit), fit.varcorr()
    labels = joined(variances[["grp", "var1", "var2"]])
    groups = (fit.ngrps() if solution.effects else {}) | {"sampling units": int(fit.glance().units[0])}
    quantities = common_quantities(fit) | {
        "groups": Quantity.of(list(groups.values()), groups),
        "weights": Quantity.of(fit.weights().row.dropna()),
        "variance": Quantity.of(variances.vcov, labels),
        "variance_error": Quantity.of(variances.std_error, labels),
    }
    options = {
        "family": solution.family.name,
        "scale": solution.sample.scale,
        "errors": solution.settings.errors,
        "method": solution.settings.method,
        "nodes": solution.optimum.nodes or 1,
    }
    covariances = [term.covariance for term in solution.variances.terms]
    hints = {"covariances": covariances, "beta": solution.fixed.values, "variance": fit.sigma() ** 2}
    t_tests, z_tests = (fit.tidy(ddf).query("effect == 'fixed'") for ddf in (None, "asymptotic"))
    return Declaration(
        options,
        quantities | {"df": Quantity.of(t_tests.df, t_tests.term)},
        hints,
        earlier=quantities | {"p_value": Quantity.of(z_tests.p_value, z_tests.term)},
    )
