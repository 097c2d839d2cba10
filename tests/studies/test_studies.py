"""The published designs reach what theory says they should."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from pyport.marginal.designs import relative_variances
from pyport.studies import auxiliary_sampling, growth_outcome, survey_weights, twin_covariates


def growth_limits(ages, sd_level, sd_slope, sd_error, correlation, sd_outcome):
    """Each two-stage method's large-sample bias and coverage, from its summaries' covariances."""
    omega = np.outer(deviations := [sd_level, sd_slope], deviations) * [[1, correlation], [correlation, 1]]
    alpha, z = np.array([0.5, 2]), np.stack([np.ones_like(ages), ages], axis=2)
    noise, span = sd_error**2 * np.linalg.inv(z.transpose(0, 2, 1) @ z), np.ptp(ages, axis=1)
    simple = sd_error**2 * np.array([[1, -(1 / span).mean()], [-(1 / span).mean(), 2 * (span**-2).mean()]])
    simple[0, 0] += ages[:, 0].var() * (81 + omega[1, 1])
    shrunk = omega @ np.linalg.inv(omega + noise).mean(axis=0) @ omega
    moments = {
        "simple": (omega + simple, omega @ alpha),
        "ols": (omega + noise.mean(axis=0), omega @ alpha),
        "mlm": (shrunk, shrunk @ alpha),
        "mlm_inflated": (omega, np.linalg.cholesky(omega) @ np.linalg.cholesky(shrunk).T @ alpha),
    }
    total = alpha @ omega @ alpha + sd_outcome**2
    for method, (m, q) in moments.items():
        for term, count, truth in (("level_total", 1, omega[0] @ alpha / omega[0, 0]), ("slope", 2, 2)):
            precision = np.linalg.inv(m[:count, :count])
            bias = (precision @ q[:count])[-1] - truth
            shift = bias / np.sqrt((total - q[:count] @ precision @ q[:count]) * precision[-1, -1] / len(ages))
            yield method, term, "bias", bias
            yield method, term, "coverage", ndtr(1.96 - shift) - ndtr(-1.96 - shift)


def test_growth_outcome_baseline_meets_its_closed_forms():
    limits = list(growth_limits(growth_outcome.draw_ages(), **growth_outcome.BASELINE))
    limits += [("sem", term, *pair) for term in ("level_total", "slope") for pair in (("bias", 0), ("coverage", 0.95))]
    found = growth_outcome.run(replicates=1000, seed=1, progress=False).measures()
    table = pd.DataFrame(limits, columns=["method", "term", "measure", "limit"]).merge(found)
    assert len(table) == 20
    assert ((table.estimate - table.limit).abs() < 3 * table.mcse).all(), table
    assert (found.query("method == 'bivariate' and measure == 'coverage'").estimate < 0.93).all()


@pytest.mark.full
def test_the_bootstrap_repairs_the_bivariate_coverage():
    found = growth_outcome.run(bootstrap=100, replicates=300, seed=1, progress=False).measures()
    errors = found.query("method == 'bivariate_normal' and measure == 'relative_se_error'")
    coverage = found.query("method == 'bivariate_normal' and measure == 'coverage'")
    assert (errors.estimate.abs() < 2.5 * errors.mcse).all()
    assert ((coverage.estimate - 0.95).abs() < 2.5 * (0.95 * 0.05 / 300) ** 0.5).all()


def test_scaled_weights_lose_their_bias_as_clusters_grow():
    table = (
        survey_weights.run("informative", replicates=25, seed=1, progress=False).measures().query("measure == 'bias'")
    )
    bias = table.set_index(["scenario", "method", "term"]).estimate.unstack("method")
    for family in survey_weights.FAMILIES:
        large = bias.loc[f"{family}, clusters of 100"]
        assert large.unweighted["(Intercept)"] < -0.7
        assert (large[["raw", "A", "B"]].abs() < 0.1).all(axis=None)
    small = bias.loc["gaussian, clusters of 5"].loc["cluster: sd__(Intercept)"]
    assert small.raw > max(small.A, small.B, 0.05)


def test_the_six_models_fit_both_outcomes():
    table = survey_weights.run("children", replicates=1, seed=1, progress=False).replicates
    assert table.scenario.nunique() == 12
    assert table.converged.all()
    weighted = table.query("method == 'A'").dropna(subset="std_error")
    assert ((weighted.estimate - weighted.truth).abs() < 4.5 * weighted.std_error).all()


# At 10% missing, from samples of a million pairs: A, C and E, then their standard errors.
TWIN_TARGETS = {
    (2, "MCAR"): ([0.499, 0.300, 0.200, 0.071, 0.066, 0.021], [0.498, 0.300, 0.201, 0.062, 0.058, 0.019]),
    (2, "MAR"): ([0.475, 0.251, 0.198, 0.067, 0.062, 0.020], [0.500, 0.300, 0.200, 0.062, 0.058, 0.019]),
    (2, "MNAR"): ([0.500, 0.299, 0.200, 0.070, 0.066, 0.021], [0.505, 0.300, 0.208, 0.063, 0.059, 0.019]),
    (5, "MCAR"): ([0.500, 0.301, 0.200, 0.097, 0.088, 0.028], [0.501, 0.301, 0.199, 0.061, 0.057, 0.018]),
    (5, "MAR"): ([0.429, 0.185, 0.195, 0.076, 0.067, 0.023], [0.500, 0.299, 0.201, 0.061, 0.057, 0.018]),
    (5, "MNAR"): ([0.497, 0.300, 0.202, 0.090, 0.083, 0.027], [0.502, 0.298, 0.207, 0.062, 0.058, 0.019]),
}


@pytest.mark.parametrize(("covariates", "mechanism"), TWIN_TARGETS)
def test_twin_covariates_meet_their_targets(covariates, mechanism):
    table = twin_covariates.run([mechanism], [covariates], [10], replicates=120, seed=1, progress=False).replicates
    for method, targets in zip(("twinwise", "fiml"), TWIN_TARGETS[covariates, mechanism], strict=True):
        own = table[(table.method == method) & table.term.isin(list("ACE"))].groupby("term")
        assert ((own.estimate.mean() - targets[:3]).abs() < 3 * own.estimate.sem() + 0.003).all()
        assert own.std_error.mean().tolist() == pytest.approx(targets[3:], abs=0.002)


def test_auxiliary_sampling_shows_the_papers_patterns():
    result = auxiliary_sampling.run(["severe"], replicates=12, seed=1, progress=False)
    table = relative_variances(result).assign(feature=lambda own: own.scenario.str.split("=").str[-1])
    gains = table.query("term != 'year'").groupby(["method", "feature"]).relative_variance.median()
    assert 1.5 < gains["sor", "baseline"] < 2.1
    assert 0.7 < gains["ipw", "baseline"] < 1.15
    assert 4.5 < gains["full", "baseline"] < 6
    assert (
        gains["sor", "rare"]
        > gains["sor", "baseline"]
        > gains["sor"][["weak-link", "weak-dependence", "saturated"]].max()
    )
    assert table.query("method == 'sor' and feature == 'strata' and term == 'asthma'").relative_variance.item() > 3
    assert "random sampling over" in auxiliary_sampling.report(result)
