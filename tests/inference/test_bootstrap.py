import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.formula.resample import ClusterSampler, find_clusters
from pyport.numerics.reinflation import reinflate
from tests.support import assert_close, quietly, simulate_groups

SLEEP = "Reaction ~ Days + (Days | Subject)"
KINDS = ["parametric", "cluster", "residual"]


@pytest.fixture
def fit(sleep):
    return pp.lmer(SLEEP, sleep)


@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_gives_the_same_numbers_on_any_number_of_workers(fit, kind):
    one, two = (pp.bootstrap(fit, n=50, kind=kind, seed=7, n_jobs=jobs, progress=False) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.replicates, two.replicates, check_exact=True)
    assert not one.replicates.equals(pp.bootstrap(fit, n=50, kind=kind, seed=8, progress=False).replicates)


@pytest.mark.parametrize("kind", KINDS)
def test_the_spread_is_the_standard_error(fit, kind):
    table = pp.bootstrap(fit, lambda own: own.fixef(), n=600, kind=kind, seed=1, progress=False).tidy()
    assert_close(table.std_error, np.sqrt(np.diag(fit.vcov())), 0.12)
    assert (table.bias.abs() < 0.15 * table.std_error).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda d: pp.lm("y ~ x", d, weights="w"),
        lambda d: pp.glm("count ~ x", d, family="negbin", offset="log(w)"),
        lambda d: pp.glmer("binary ~ x + (1 | g0)", d, family="binomial"),
        lambda d: pp.glmer("cbind(count, 2) ~ x + (1 | g0)", d, family="binomial"),
        lambda d: pp.lmer("y ~ x + offset(z) + (1 | g0) + (1 | g1)", d, weights="w"),
    ],
)
def test_parametric_replicates_of_every_model(make):
    fit = make(simulate_groups(3, (30, 10)))
    table = pp.bootstrap(fit, n=300, seed=2, progress=False).tidy()
    assert_close(table.estimate, fit.tidy().estimate, 1e-12)
    assert_close(table.std_error[:2], fit.tidy().std_error[:2], 0.2)


def test_a_cluster_drawn_twice_counts_as_two():
    frame = simulate_groups(1, (60, 12), 500, nested=True)
    fit = pp.lmer("y ~ x + (1 | g0) + (1 | g1)", frame)
    clusters, chosen = find_clusters(solution_of(fit).design, None), np.array([0, 0, 1, 2, 2, 2, 5, 7])
    copies = [
        frame[clusters.codes == code].assign(g1=i, g0=lambda own, i=i: own.g0 + 1000 * i)
        for i, code in enumerate(chosen)
    ]
    resampled = solution_of(fit).again(ClusterSampler(solution_of(fit).design, clusters)(chosen))
    with quietly():
        assert resampled.estimates.log_likelihood == pytest.approx(
            fit.update(data=pd.concat(copies)).loglik(), abs=1e-8
        )


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_reinflated_effects_have_the_fitted_covariance(seed, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, rank))
    effects = reinflate(0.3 * root @ rng.normal(size=(rank, 40)), root @ root.T)
    assert_close(np.cov(effects, ddof=0), root @ root.T, 1e-6, 1e-9)


def test_failed_replicates_are_counted_and_reported(fit):
    def fragile(own):
        return 1 / int(own.fixef()["Days"] < 11.5)

    with pytest.warns(pp.ConvergenceWarning, match="of 60 replicates failed.*ZeroDivisionError"):
        result = pp.bootstrap(fit, fragile, n=60, seed=1, progress=False)
    assert 0 < result.failed == 60 - len(result.replicates)
    assert f"{result.failed} failed" in repr(result)


def test_a_resample_that_lacks_a_level_fails_instead_of_shifting_columns():
    frame = simulate_groups(1).assign(rare=lambda own: own.g0 == 0)
    with pytest.warns(pp.ConvergenceWarning, match="other elements"):
        result = pp.bootstrap(pp.lm("y ~ rare + x", frame, cluster="g0"), n=40, kind="cluster", seed=1, progress=False)
    assert result.replicates.notna().all(axis=None)


def test_progress_and_confint(fit, capsys):
    limits = fit.confint(method="boot", nsim=200, seed=1)
    assert "Bootstrap" in capsys.readouterr().err
    assert list(limits.index) == list(fit.confint().index)
    assert_close(limits.loc["Days"], fit.confint("Days").iloc[0], 0.1)


def test_bad_requests(fit):
    with quietly():
        crossed = pp.glmer("binary ~ x + (1 | g0) + (1 | g1)", simulate_groups(1, (20, 10)), family="binomial")
    for call, cause in [
        (lambda: pp.bootstrap(crossed, kind="cluster"), "crossed"),
        (lambda: pp.bootstrap(crossed, kind="residual"), "linear model"),
        (lambda: pp.bootstrap(fit, n=0), "positive whole number"),
        (lambda: pp.bootstrap(fit, "fixef"), "function of a fit"),
    ]:
        with pytest.raises(pp.ModelError, match=cause):
            call()
