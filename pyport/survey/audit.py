"""What `svymix` hands to R."""

from pyport.fit.declaration import Declaration, Quantity, common_quantities, declare, joined
from pyport.survey.fit import SurveyFit, SurveyMixedFit


@declare.register
def _svymix(fit: SurveyFit) -> Declaration:
    variances, settings = fit.varcorr(), fit.settings
    labels = joined(variances[["grp", "var1", "var2"]])
    groups = (fit.ngrps() if isinstance(fit, SurveyMixedFit) else {}) | {"sampling units": int(fit.glance().units[0])}
    quantities = common_quantities(fit, fit._coefficients(), criteria=False) | {
        "groups": Quantity.of(list(groups.values()), groups),
        "weights": Quantity.of(fit.weights().row.dropna()),
        "variance": Quantity.of(variances.vcov, labels),
        "variance_error": Quantity.of(variances.std_error, labels),
    }
    options = {
        "family": fit.family.name,
        "scale": fit.sample.scale,
        "errors": settings.errors,
        "method": settings.method,
    }
    covariances = [term.covariance for term in fit.term_covariances()] if isinstance(fit, SurveyMixedFit) else []
    hints = {"covariances": covariances, "beta": fit.beta, "variance": fit.sigma() ** 2}
    t_tests, z_tests = (fit.tidy(ddf).query("effect == 'fixed'") for ddf in (None, "asymptotic"))
    return Declaration(
        "svymix",
        options | {"nodes": fit.solution.nodes or 1},
        quantities | {"df": Quantity.of(t_tests.df, t_tests.term)},
        hints,
        earlier=quantities | {"p_value": Quantity.of(z_tests.p_value, z_tests.term)},
    )
