"""What a survey's design decides: when weights may be scaled, and the degrees of freedom of tests."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import pyport as pp
from pyport.cli.models import ModelCommands
from tests.support import assert_close, load, quietly, r_numbers
from tests.support.survey import BOTH, survey, three

pytestmark = pytest.mark.filterwarnings("ignore::pyport.SingularFitWarning")
MIXED, NESTED = "y ~ t + (1 | person)", "y ~ x + (1 | g0) + (1 | g1)"


@pytest.fixture
def weighted():
    rng, person = np.random.default_rng(2), np.repeat(np.arange(80), 4)
    level = rng.normal(size=80)
    y = (level[person] + rng.normal(size=320)).round(3)
    frame = pd.DataFrame({"person": person, "t": np.tile(np.arange(4), 80), "y": y})
    return frame.assign(w=np.where(level > 0, 5.0, 1.0)[person], unit=person % 12, stratum=person % 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: pp.svymix(MIXED, frame, weights="w"),
        lambda frame: pp.svymix(MIXED, frame, weights="w / 1e6", scale="B", psu="unit"),
        lambda frame: pp.svymix("y ~ t", frame, weights="w", cluster="person", scale="A"),
        lambda frame: pp.compare_scalings(MIXED, frame, weights="w"),
        lambda frame: pp.compare_scalings("y ~ t", frame, weights="w", cluster="person"),
        lambda frame: pp.svymix(MIXED, frame).update(weights="w"),
        lambda frame: pp.svymix("y ~ t", frame, weights="w").update(MIXED),
        lambda frame: pp.svymix("y ~ t + (1 | unit)", frame, weights="w", cluster_weights=1).update(MIXED),
    ],
)
def test_scaling_does_not_cancel_a_weight(weighted, call):
    with pytest.raises(pp.DataError, match=r"cluster_weights=COLUMN.*cluster_weights=1"):
        call(weighted)


def test_both_remedies(weighted):
    assert pp.svymix(MIXED, weighted, cluster_weights="w").fixef().iloc[0] == pytest.approx(0.554, abs=1e-3)
    equal, plain = pp.svymix(MIXED, weighted, weights="w", cluster_weights=1), pp.svymix(MIXED, weighted)
    assert "Every person is declared" in str(equal.summary())
    compared = pp.compare_scalings(MIXED, weighted, weights="w", cluster_weights=1)
    for fit in (equal, equal.update(), equal.update(data=weighted), equal.update(scale="B"), *compared.fits.values()):
        assert_close(fit.fixef(), plain.fixef())
    assert pp.bootstrap(equal, n=5, seed=1, progress=False).failed == 0
    assert_close(equal.update(cluster_weights="w").fixef().iloc[0], 0.554, atol=1e-3)
    with pytest.raises(pp.ModelError, match="or 1 if all"):
        equal.update(cluster_weights=2)


def test_weights_that_say_nothing_of_clusters_need_no_declaration(weighted):
    frame = survey()
    prescaled = pp.svymix("y ~ x + (1 | g0)", frame, weights=pp.scale_weights(frame, "w", "g0").round(4))
    assert_close(prescaled.fixef(), pp.svymix("y ~ x + (1 | g0)", frame, weights="w", cluster_weights=1).fixef())
    assert not pp.svymix(MIXED, weighted, weights="w", subset="w > 1").notes()
    assert pp.svymix(MIXED, weighted, weights="7 * (t > 0 | person > 9)").nobs() == 310


def test_each_of_three_levels_needs_its_weight():
    frame = three().assign(one=1.0)

    def fixef(weights, levels):
        return pp.svymix(NESTED, frame, weights=weights, cluster_weights=levels).fixef()

    for levels, lacking in ((None, "g0"), ({"g1": "w1"}, "g0"), ({"g0": "w0"}, "g1"), ({"g0": 1}, "g1")):
        with pytest.raises(pp.DataError, match=f"from one {lacking} to another"):
            fixef("w * w0 * w1", levels)
    assert_close(fixef("w", 1), fixef("w", {"g0": "one", "g1": "one"}))
    assert_close(fixef("w", {"g0": 1, "g1": "w1"}), fixef("w", {"g0": "one", "g1": "w1"}))
    assert_close(fixef("w1", {"g1": "w1"}), fixef(None, {"g1": "w1"}))
    assert_close(fixef("w0", {"g0": "w0"}), fixef(None, {"g0": "w0"}))
    fit = pp.svymix("y ~ x + (1 | g1/g0)", frame, weights="w", cluster_weights={"g0": 1, "g1": "w1"})
    assert_close(fit.update().fixef(), fit.fixef())


@pytest.mark.parametrize("levels", [["1"], ["g0=1", "g1=1"]])
def test_equal_chances_on_the_command_line(tmp_path, levels):
    three().to_csv(file := tmp_path / "d.csv", index=False)
    fits, flags = [], [f"--cluster-weights={level}" for level in levels]
    CliRunner().invoke(ModelCommands("fit", (), fits.append), ["svymix", NESTED, str(file), "--weights=w", *flags])
    assert_close(fits[0].fit.fixef(), pp.svymix(NESTED, three(), weights="w", cluster_weights=1).fixef())


@pytest.mark.r
def test_equal_chances_in_a_plan_and_its_audit(tmp_path):
    survey().to_csv(tmp_path / "d.csv", index=False)
    audit = 'model="svymix"\nformula="y ~ x + (1 | g0)"\nweights="w"\ncluster_weights=1'
    (tmp_path / "plan.toml").write_text(f'data="d.csv"\n[[audit]]\n{audit}\n')
    assert pp.audit_plan(tmp_path / "plan.toml").passed


def test_a_single_level_fit_uses_its_weights_as_given(weighted):
    mixed = pp.svymix(MIXED, weighted, weights="w", cluster_weights=1)
    fit = pp.svymix("y ~ 1", weighted, weights="w", cluster="person")
    for own in (fit, fit.update(), mixed.update("y ~ 1")):
        assert own.coef().iloc[0] == pytest.approx(np.average(weighted.y, weights=weighted.w))
    assert fit.update(scale="A", cluster_weights=1).update().coef().iloc[0] == pytest.approx(weighted.y.mean())


@pytest.mark.parametrize("formula", ["y ~ t", MIXED])
@pytest.mark.parametrize(("ddf", "df"), [(None, 7), ("design", 8)])
def test_every_test_uses_the_design_degrees_of_freedom(weighted, formula, ddf, df):
    weights = {"cluster_weights" if formula == MIXED else "weights": "w"}
    fit = pp.svymix(formula, weighted, strata="stratum", psu="unit", **weights)
    slope = fit.tidy(ddf).iloc[1]
    p_value = 2 * stats.t.sf(abs(slope.statistic), df)
    assert (slope.df, fit.df_residual()) == (df, 7)  # 12 units - 4 strata + 1 - 2 coefficients.
    tests = fit.anova(ddf=ddf).p_value["t"], fit.contest({"t": 1}, ddf=ddf).p_value.iloc[0], slope.p_value
    assert_close(tests, p_value, 1e-10)
    assert_close(fit.confint("t", ddf=ddf).iloc[0], stats.t.interval(0.95, df, slope.estimate, slope.std_error))
    assert pp.emmeans(fit, "t", at={"t": [0, 1]}, ddf=ddf).pairs().tidy().df.tolist() == [df]
    assert f"t and F on {df} df" in str(fit.summary(ddf))


def test_scalings_are_compared_on_the_same_degrees_of_freedom():
    table = pp.compare_scalings("y ~ x + (1 | g0)", survey(), psu="g0 %% 5", **BOTH).tidy().query("effect == 'fixed'")
    assert_close((table.upper - table.estimate) / table.std_error, stats.t.ppf(0.975, 3))


def test_too_few_units(weighted):
    fit = pp.svymix("y ~ factor(t)", weighted, weights="w", psu="stratum")
    assert fit.tidy().df[:4].tolist() == [3] * 4
    assert "tests use the design's 3" in str(fit.summary())
    lonely = pp.svymix("y ~ t", weighted, weights="w", strata="stratum", psu="unit", subset="unit < 4")
    assert lonely.tidy().p_value.isna().all()
    assert lonely.confint().isna().all(axis=None)
    assert "no df for tests" in str(lonely.summary())


@pytest.mark.r
@pytest.mark.parametrize("domain", ["race > 0", "race == 4", "SDMVSTRA > 80 | SDMVPSU == 1"])
@pytest.mark.parametrize(("family", "in_r"), [("binomial", "quasibinomial"), ("gaussian", "gaussian")])
def test_nhanes_matches_the_survey_package(domain, family, in_r):
    frame, formula = load("survey::nhanes"), "HI_CHOL ~ agecat + RIAGENDR"
    with quietly():
        fit = pp.svymix(
            formula, frame, weights="WTMEC2YR", strata="SDMVSTRA", psu="SDMVPSU", subset=domain, family=family
        )
    code = f"""design <- survey::svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, data = d, nest = TRUE)
        m <- survey::svyglm({formula}, subset(design, {domain}), family = {in_r}, epsilon = 1e-13)
        df <- survey::degf(m$survey.design)
        tests <- lapply(list(NULL, df), function(df) survey::regTermTest(m, ~agecat, df = df)[c("Ftest", "ddf", "p")])
        c(coef(summary(m)), confint(m), unlist(tests))"""
    table = fit.tidy().query("effect == 'fixed'")[["estimate", "std_error", "statistic", "p_value"]]
    tests = [fit.anova(ddf=ddf).loc["agecat", ["statistic", "den_df", "p_value"]] for ddf in (None, "design")]
    ours = [*table.to_numpy().ravel("F"), *fit.confint().to_numpy().ravel("F"), *tests[0], *tests[1]]
    assert_close(ours, r_numbers(code, frame), 1e-5)


def test_cluster_weights_stay_with_their_level_in_an_update():
    fit = pp.svymix("y ~ x + (1 | g0)", three(), cluster_weights="w0")
    assert_close(fit.update(NESTED).fixef(), pp.svymix(NESTED, three(), cluster_weights={"g0": "w0"}).fixef(), 1e-10)
    assert fit.update(". ~ . + z").call.options == fit.call.options
    with pytest.raises(pp.ModelError, match="names 'g0'"):
        fit.update("y ~ x + (1 | g1)")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g0)"])
def test_influence_deletes_sampling_units_with_their_weights(formula):
    frame = survey().assign(district=lambda own: "d" + (own.g0 % 7).astype(str))
    fit = pp.svymix(formula, frame, psu="district", **({"weights": "w"} if formula == "y ~ x" else BOTH))
    without = fit.update(data=frame.query("district != 'd3'"))
    assert_close(fit.influence().dfbeta.loc["d3"], without.fixef() - fit.fixef(), atol=1e-6)
    with pytest.raises(pp.MissingPartError, match="would ignore the strata"):
        pp.bootstrap(fit.update(psu="g0", strata="stratum"), n=2)


def test_predictions_have_errors_without_the_random_effects():
    fit = pp.svymix("y ~ x + (1 | g0)", survey(), **BOTH)
    predicted = fit.predict({"x": [0]}, re_form="NA", se_fit=True, interval="confidence").iloc[0]
    assert_close(predicted[["se_fit", "lwr", "upr"]], [fit.tidy().std_error[0], *fit.confint().loc["(Intercept)"]])
    with pytest.raises(pp.MissingPartError, match='re_form="NA"'):
        fit.predict(se_fit=True)


def test_each_compared_fit_repeats_its_own_call():
    compared = pp.compare_scalings("y ~ x + (1 | g0)", survey(), **BOTH)
    for fit in compared.fits.values():
        assert_close(fit.update().fixef(), fit.fixef(), 1e-10)
    with pytest.raises(pp.PyportError, match="nagq"):
        pp.compare_scalings("y ~ x + (1 | g0)", survey(), nAGQ=3, **BOTH)
    with pytest.raises(pp.PyportError, match="Did you mean 'seed'"):
        compared.simulate(seeds=1)
