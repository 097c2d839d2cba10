"""The one table of tolerances, and the one list of R's known faults. The manual gives the reasons."""

from typing import NamedTuple


class Rule(NamedTuple):
    tolerance: float  # In units that R's script supplies with each number, such as its standard error.
    long: bool = False  # Reported by its worst element.
    personal: bool = False  # Its terms name subjects, so a report gives their position instead.


RULES = {
    "nobs": Rule(0.0),
    "rows": Rule(0.0, long=True),
    "groups": Rule(0.0),
    "weights": Rule(1e-10, long=True),
    "loglik": Rule(1e-6),
    "aic": Rule(1e-6),
    "bic": Rule(1e-6),
    "deviance": Rule(1e-6),
    "null_deviance": Rule(1e-6),
    "r_squared": Rule(1e-6),
    "estimate": Rule(1e-4),
    "std_error": Rule(1e-4),
    "naive_error": Rule(1e-4),
    "df": Rule(1e-3),
    "p_value": Rule(1e-3),
    "correlation": Rule(1e-4, long=True),
    "variance": Rule(1e-4),
    "variance_error": Rule(1e-4),
    "dispersion": Rule(1e-4),
    "overdispersion": Rule(1e-4),
    "alpha": Rule(1e-5),
    "qic": Rule(1e-4),
    "offsets": Rule(1e-4, long=True),
    "ranef": Rule(1e-4, long=True, personal=True),
    "condvar": Rule(1e-4, long=True, personal=True),
    "fitted": Rule(1e-4, long=True),
    "edf": Rule(1e-2),
    "centiles": Rule(1e-4, long=True),
    "zscores": Rule(1e-3, long=True),
    "boxcox": Rule(1e-4),
    "statistic": Rule(1e-3),
    "lower": Rule(1e-3),
    "upper": Rule(1e-3),
    "f_test": Rule(1e-3),
    "df_residual": Rule(0.0),
    "theta_error": Rule(1e-3),
    "twin_counts": Rule(0.0),
    "posterior_mean": Rule(5.0),
    "posterior_sd": Rule(5.0),
    "posterior_lower": Rule(5.0),
    "posterior_upper": Rule(5.0),
    "posterior_width": Rule(5.0),
    "prediction": Rule(1e-4, long=True),
    "prediction_error": Rule(1e-3, long=True),
    "prediction_limits": Rule(1e-3, long=True),
    "residuals": Rule(1e-4, long=True),
    "misprint": Rule(0.0, long=True),
    # For one model only.
    "gamlss.deviance": Rule(1e-2),
    "gamlss.aic": Rule(1e-2),
    "gamlss.estimate": Rule(1e-2),
    "gamlss.std_error": Rule(1e-2),
    "ace_bayes.estimate": Rule(5.0),
    "ace_bayes.std_error": Rule(5.0),
    "glmer.deviance": Rule(1e-4),
    "glmer.std_error": Rule(1e-3),
    "glmer.p_value": Rule(1e-2),
    "glmer.correlation": Rule(1e-3, long=True),
    "ace_bayes.correlation": Rule(5.0, long=True),
}

KNOWN_FAULTS = {
    "binomial-rounds-weights": "R's binomial log-likelihood rounds weights that are not whole",
    "geepack-quasi-likelihood": "geepack's quasi-likelihood ignores weights and trials, and is wrong for Gamma",
    "gamlss-upper-tail": "gamlss takes z-scores from a probability that rounds to 1 far above the median",
    "glm-clamps-probabilities": "glm rounds probabilities near 0 and 1, which misjudges a gross outlier",
    "lm-offset-r-squared": "summary.lm counts an offset as explained variation",
    "lmertest-derivatives": "lmerTest's numerical derivatives fail for badly scaled, singular or structured terms",
    "openmx-ordinal-integral": "OpenMx's bivariate normal probabilities can be off in the sixth digit",
    "wemix-boundary": "WeMix reports a standard error for a variance on its boundary",
    "wemix-empty-clusters": "WeMix does not count the clusters that a subpopulation leaves empty",
    "wemix-hessian": "WeMix's logistic and Poisson errors come from a Hessian taken off the optimum, or are NaN",
    "wemix-instability": "WeMix's errors lose their digits on badly scaled data",
    "wemix-level-by-level": "WeMix takes each level's variance errors with the other level's held fixed",
    "zero-weights-kept": "R keeps rows of zero weight among those used, which can change counts and likelihoods",
    "openmx-boundary-test": "mxCompare takes a plain chi-square for components that are tested on their bound",
}
