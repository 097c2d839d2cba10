"""The published designs reach what theory says they should."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from pyport.studies import growth_outcome, survey_weights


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
    assert ((coverage.estimate - 0.95).abs() < 2.5 * coverage.mcse).all()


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
