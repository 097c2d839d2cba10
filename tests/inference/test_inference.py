"""The algebra and the guards of what follows a fit. No R."""

import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyport as pp
from pyport.fit.fit import solution_of
from tests.support import assert_close, quietly, simulate_groups

SLEEP = "Reaction ~ Days + (Days | Subject)"
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
seeds = st.integers(0, 10_000)


@pytest.fixture
def fit(sleep):
    return pp.lmer(SLEEP, sleep)


@given(seeds)
@settings(max_examples=15)
def test_kenward_roger_covariance_equals_the_dense_formula(seed):
    frame = simulate_groups(seed, (12, 5), 90)
    with quietly():
        fit = pp.lmer("y ~ x + z + (x | g0) + (1 | g1)", frame, weights="w")
    x, same = fit.model_matrix().to_numpy(), [frame[g].to_numpy()[:, None] == frame[g].to_numpy() for g in ("g0", "g1")]
    slope = frame.x.to_numpy()
    parts = [
        same[0],
        same[0] * np.outer(slope, slope),
        same[0] * np.add.outer(slope, slope),
        same[1],
        np.diag(1 / frame.w),
    ]
    precision = np.linalg.inv(np.tensordot(fit.varcorr().vcov, parts, 1))
    phi = np.linalg.inv(x.T @ precision @ x)
    projector = precision - precision @ x @ phi @ x.T @ precision
    weights = np.linalg.inv([[np.trace(projector @ a @ projector @ b) / 2 for a in parts] for b in parts])
    pulls = [part @ precision @ x for part in parts]
    excess = sum(weights[i, j] * pulls[i].T @ projector @ pulls[j] for i in range(5) for j in range(5))
    assert_close(fit.tidy("kenward-roger").std_error[:3], np.sqrt(np.diag(phi + 2 * phi @ excess @ phi)), 1e-6)


@given(seeds)
@settings(max_examples=15)
def test_a_profile_limit_raises_the_deviance_by_the_quantile(seed):
    frame = simulate_groups(seed, (15,), 150)
    with quietly():
        for fitter, response, options in ((pp.lmer, "y", {"reml": False}), (pp.glmer, "count", {"family": "poisson"})):
            fit = fitter(f"{response} ~ x + z + (1 | g0)", frame, **options)
            for limit in fit.confint("x").iloc[0]:
                assert 2 * (fit.loglik() - fit.update("~ . - x", offset=limit * frame.x).loglik()) == pytest.approx(
                    3.84146, abs=1e-3
                )


@pytest.mark.parametrize("term", ["(x | g0)", "(x || g0)", "cs(x + z | g0)", "ar1(x + z | g0)", "(x + z | g0)"])
@pytest.mark.parametrize("seed", range(3))
def test_profile_limits_surround_the_estimates_on_and_off_boundaries(term, seed):
    with quietly():
        fit = pp.lmer(f"y ~ x + {term}", simulate_groups(seed, (12,), 120, slope_sd=0.25 * seed), reml=False)
    limits = fit.confint()
    estimates = np.nan_to_num([*(own.estimate for own in solution_of(fit).interval_parameters()), *fit.fixef()])
    assert (limits.iloc[:, 0] <= estimates + 1e-6).all()
    assert (limits.iloc[:, 1] >= estimates - 1e-6).all()


@given(seeds)
@settings(max_examples=10)
def test_type_three_tests_do_not_depend_on_the_contrasts(seed):
    frame = simulate_groups(seed).assign(a=lambda own: pd.cut(own.z, [-9, -0.5, 0.2, 9]), b=lambda own: own.w > 1)
    tables = [
        pp.lmer("y ~ a * b + (1 | g0)", frame, contrasts={"a": name}).anova()
        for name in ("treatment", "sum", "helmert")
    ]
    assert_close(tables[1], tables[0], 1e-5)
    assert_close(tables[2], tables[0], 1e-5)


def test_a_bare_fit_does_no_testing(fit):
    fit.fixef(), fit.vcov()
    assert not {"_satterthwaite", "_kenward_roger"} & set(vars(solution_of(fit)))


def test_update(sleep):
    sleep["noise"], sleep["w"] = np.cos(np.arange(180)), 1 + sleep.Days
    fit = pp.lmer(SLEEP, sleep, reml=False, weights=sleep.w.to_numpy(), subset="Days > 0")
    direct = pp.lmer("log(Reaction) ~ noise + (1 | Subject)", sleep, reml=False, weights="w", subset="Days > 0")
    assert fit.update("log(.) ~ . - Days + noise - (Days | Subject) + (1 | Subject)").loglik() == direct.loglik()
    assert fit.update(reml=True).glance().reml[0]
    assert fit.update(subset=None).nobs() == 180
    assert pickle.loads(pickle.dumps(fit)).update("~ . - Days").nobs() == 162
    with pytest.raises(pp.FormulaError, match="Did you mean 'Days'"):
        fit.update("~ . - days")
    sleep["Reaction"] = 0.0
    assert fit.update().loglik() == fit.loglik()
    with pytest.raises(pp.DataError, match="gone or changed"):
        fit.update("~ . + noise")


def test_update_of_a_family_or_of_errors():
    frame = simulate_groups(1)
    assert "( log )" in str(
        pp.glm("binary ~ x", frame, family="binomial", link="probit").update(family="poisson").summary()
    )
    probit = pp.glmer("binary ~ x + (1 | g0)", frame, family="binomial", link="probit")
    assert "( probit )" in str(probit.update(nagq=3).summary())
    clustered = pp.lm("y ~ x + z", frame, cluster="g0")
    assert_close(clustered.update("~ x").vcov(), pp.lm("y ~ x", frame, cluster="g0").vcov(), 1e-12)
    assert_close(clustered.update(cluster=None).vcov(), pp.lm("y ~ x + z", frame).vcov(), 1e-12)


def test_comparisons_that_would_mislead_are_refused(fit, sleep):
    gappy = sleep.assign(extra=np.where(sleep.index == 3, np.nan, np.cos(sleep.index)))
    for other, cause in [
        (fit.update("~ . + extra", gappy), "different rows"),
        (fit.update("log(.) ~ ."), "different responses"),
        (fit.update(weights="Days + 1"), "different weights"),
        (pp.lm("Reaction ~ Days", sleep, cluster="Subject"), "robust errors"),
        (pp.glm("Reaction ~ Days", sleep, family="Gamma"), "family"),
        (3, "takes a pyport fit"),
    ]:
        with pytest.raises(pp.ModelError, match=cause):
            pp.anova(fit, other)
    with pytest.raises(pp.ModelError, match="fixed effects under REML"):
        pp.anova(fit, fit.update("~ . - Days"), refit=False)
    assert pp.anova(fit, fit.update("~ Days + (1 | Subject)"), refit=False).loglik.iloc[1] == fit.loglik()


def test_reductions_keep_the_rows_of_the_full_model():
    frame = simulate_groups(2)
    frame.loc[:20, "x"] = np.nan
    complete = frame.dropna()
    for make in (
        lambda data: pp.lmer("y ~ z + (x | g0)", data).ranova(),
        lambda data: pp.lm("y ~ x + z", data).drop1(),
    ):
        assert_close(make(frame), make(complete), 1e-9)


def test_refit_takes_simulated_responses():
    herds = pp.dataset("cbpp")
    fit = pp.glmer(HERDS, herds, family="binomial")
    drawn = fit.simulate(seed=1).sim_1
    assert fit.refit(drawn).loglik() == pytest.approx(fit.update(data=herds.assign(incidence=drawn)).loglik())
    with pytest.raises(pp.ModelError, match="resampled or simulated"):
        pp.audit(fit.refit(drawn))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.anova(4), "type must be"),
        (lambda fit: fit.anova(ddf="kr"), "kenward-roger"),
        (lambda fit: fit.update(reml=False).summary("kenward-roger"), "needs a REML fit"),
        (lambda fit: fit.contest([1, 2, 3]), "each of the 2 coefficients"),
        (lambda fit: fit.contest({"days": 1}), "Did you mean 'Days'"),
        (lambda fit: fit.confint("sigma"), "Did you mean '.sigma'"),
        (lambda fit: fit.confint(level=95), "between 0 and 1"),
        (lambda fit: fit.plot("qq"), "'residuals'"),
        (lambda fit: pp.emmeans(fit, "Subject"), "not a fixed predictor"),
        (lambda fit: pp.emmeans(fit, "Days").pairs(), "only one mean"),
        (lambda fit: pp.emmeans(fit.update("I(1 / .) ~ ."), "Days", type="response"), "cannot be transformed back"),
    ],
)
def test_bad_requests_name_their_cause(fit, call, cause):
    with pytest.raises(pp.ModelError, match=cause):
        call(fit)


@pytest.mark.parametrize(
    "fitter",
    [
        lambda terms, data, **own: pp.lm(f"y ~ {terms}", data, **own),
        lambda terms, data, **own: pp.glm(f"count ~ {terms}", data, family="poisson", cluster="g0", **own),
        lambda terms, data, **own: pp.glmer(f"binary ~ {terms} + (1 | g0)", data, family="binomial", **own),
        lambda terms, data, **own: pp.geeglm(f"y ~ {terms}", data, id="g0", corstr="exchangeable", **own),
        lambda terms, data, **own: pp.svymix(f"y ~ {terms} + (1 | g0)", data, **own),
        lambda terms, data, **own: pp.gamlss(f"y ~ {terms}", data, family="NO", **own),
        lambda terms, data, **own: pp.ace(f"y ~ {terms}", data, pair="pair", zygosity="zygosity", **own),
    ],
    ids=["lm", "glm", "glmer", "geeglm", "svymix", "gamlss", "ace"],
)
@pytest.mark.parametrize("terms", ["a * b + a * x", "a + b + a:x + b:z"])
def test_type_3_does_not_depend_on_the_contrasts(fitter, terms):
    frame, rng = simulate_groups(1), np.random.default_rng(1)
    frame = frame.assign(a=rng.choice(list("pqr"), 300), b=rng.choice(list("uv"), 300), pair=np.arange(300) // 2)
    frame["zygosity"] = np.where(frame.pair % 2, "MZ", "DZ")
    with quietly():
        default, summed = (fitter(terms, frame, contrasts=own) for own in (None, {"a": "sum", "b": "helmert"}))
    assert_close(default.anova(3).statistic, summed.anova(3).statistic, 1e-4)


def test_anova_of_lm_and_glm_is_sequential(sleep):
    phased = sleep.assign(phase=pd.Categorical(np.minimum(sleep.Days // 3, 2)))
    assert_close(pp.lm("Reaction ~ Days + phase", phased).anova().statistic, [70.68058221, 0.02382730283], 1e-8)
    herds = pp.glm("cbind(incidence, size - incidence) ~ herd + period", pp.dataset("cbpp"), family="binomial")
    assert_close(pp.anova(herds).statistic, [65.47096262, 20.52055334], 1e-7)


@pytest.mark.parametrize(
    ("value", "family"),
    [(0, "gaussian"), (0.1, "gaussian"), (0, "poisson"), (1, "binomial"), (3, "quasipoisson"), (3, "Gamma")],
)
def test_a_constant_response_has_a_summary_but_no_tests(sleep, value, family):
    with quietly():
        fit = pp.glm("y ~ Days", sleep.assign(y=value), family=family)
        null = fit.update("~ 1")
    assert any("perfect" in note for note in fit.notes())
    assert fit.notes()[-1] in str(fit.summary())
    for call in (fit.drop1, fit.anova, lambda: fit.anova(2), fit.confint, fit.plot, lambda: pp.anova(null, fit)):
        with pytest.raises(pp.ModelError, match="response y is"):
            call()


def test_a_summary_names_the_level_that_counts_as_success():
    frame = simulate_groups(1).assign(y=lambda own: np.where(own.binary, "ill", "well"))
    for fit in (
        pp.glm("y ~ x", frame, family="quasibinomial"),
        pp.glmer("y ~ x + (1 | g0)", frame, family="binomial"),
        pp.geeglm("y ~ x", frame, id="g0", family="binomial"),
        pp.svymix("y ~ x + (1 | g0)", frame, family="binomial"),
    ):
        assert "Success is y = 'well'" in str(fit.summary())
    three = pp.glm("cut(z, c(-9, 0, 1, 9), labels = c('a', 'b', 'c')) ~ x", frame, family="binomial")
    assert three.notes()[0].endswith("= 'a', and every other level counts as success: 'b', 'c'.")


def test_a_summary_notes_a_response_of_few_values_fitted_as_continuous():
    frame = simulate_groups(1).assign(pair=np.arange(300) // 2, zygosity=np.tile(["MZ", "MZ", "DZ", "DZ"], 75))
    with quietly():
        for fit in (
            pp.lm("binary ~ x", frame),
            pp.lmer("binary ~ x + (1 | g0)", frame),
            pp.geeglm("binary ~ x", frame, id="g0"),
            pp.svymix("binary ~ x + (1 | g0)", frame),
        ):
            assert "takes only the values 0 and 1" in str(fit.summary())
        assert "only 4 distinct values" in str(pp.glm("pmin(count, 3) ~ x", frame).summary())
        for fit in (
            pp.lm("y ~ x", frame),
            pp.glm("binary ~ x", frame, family="binomial"),
            pp.ace("binary ~ x", frame, pair="pair", zygosity="zygosity"),
        ):
            assert "continuous" not in " ".join(fit.notes())


def test_means_undo_the_link_and_the_transformation_or_refuse(sleep):
    phased = sleep.assign(phase=pd.Categorical(np.minimum(sleep.Days // 3, 2)))
    means = pp.emmeans(pp.glm("sqrt(Reaction) ~ phase", phased, family="Gamma"), "phase", type="response")
    assert_close(means.tidy().estimate, [261.2328360, 291.6744539, 326.7528750], 1e-7)
    marginal = pp.geeglm("sqrt(Reaction) ~ phase", phased, id="Subject", family="Gamma")
    assert_close(pp.emmeans(marginal, "phase", type="response").tidy().estimate, means.tidy().estimate, 1e-7)
    with pytest.raises(pp.ModelError, match="cannot be transformed back"):
        pp.emmeans(pp.glm("2 * sqrt(Reaction) ~ phase", phased, family="Gamma"), "phase", type="response")


def test_means_of_nested_factors():
    rng, product, block = np.random.default_rng(3), np.tile(np.arange(5), 12), np.repeat(np.arange(12), 5)
    y = (np.array([0, 1, 0, 1, 2])[product] + rng.normal(size=12)[block] + rng.normal(size=60)).round(3)
    labels = {"maker": np.array(list("AABBB"))[product], "product": np.array(list("pqrst"))[product]}
    with quietly():
        fit = pp.lmer("y ~ maker/product + (1 | block)", {"block": block, "y": y, **labels})
    assert_close(pp.emmeans(fit, "maker").tidy().estimate, [0.329, 0.791], 0, 1e-3)
    within = pp.emmeans(fit, "product | maker")
    assert "product is nested in maker" in repr(within)
    assert within.pairs().tidy().contrast.tolist() == ["p - q", "r - s", "r - t", "s - t"]
    with pytest.raises(pp.ModelError, match="different levels"):
        within.contrast({"first": [1, -1]})


def test_many_means_are_compared_without_a_square_matrix(sleep):
    fit = pp.lm("Reaction ~ Days", sleep)
    means = pp.emmeans(fit, "Days", at={"Days": np.arange(20_000)})
    with pytest.raises(pp.LimitError, match="199,990,000 contrasts"):
        means.pairs()
    tracemalloc.start()
    steps = means.contrast("consec")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert_close(steps.tidy().estimate, np.full(19_999, fit.coef().Days), 1e-8)


def test_too_many_simulations_are_refused(fit, sleep):
    for own in (fit, pp.lm("Reaction ~ Days", sleep), pp.gamlss("Reaction ~ Days", sleep, family="NO")):
        with pytest.raises(pp.LimitError, match="in batches"):
            own.simulate(5_000_000)


def test_plots_draw_the_fit(fit):
    points = {kind: fit.plot(kind).axes[0].lines for kind in ("residuals", "ranef", "coefficients", "profile")}
    assert_close(points["residuals"][0].get_xdata(), fit.fitted())
    assert_close(np.sort(points["ranef"][-1].get_xdata()), np.sort(fit.ranef()["Subject"]["(Intercept)"]))
    assert_close(points["coefficients"][-1].get_xdata(), fit.fixef()[1:])
    assert_close(points["profile"][-1].get_ydata(), np.linspace(-3, 3, 25), atol=1e-12)
    means = pp.emmeans(fit, "Days", at={"Days": [0, 9]})
    assert_close(means.plot().axes[0].lines[-1].get_xdata(), means.tidy().estimate)
    plt.close("all")
