"""The algebra and the guards of `growth_outcome`. No R."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.formula.resample import ClusterSampler
from pyport.growth.methods import METHODS
from pyport.studies.growth_outcome import BASELINE, FORMULA, draw_ages, draw_cohort
from tests.support import assert_close, quietly

seeds = st.integers(0, 10_000)
few = settings(max_examples=10)


def cohort(seed=1, subjects=120, ages=None, **changes):
    ages = draw_ages(subjects) if ages is None else np.tile(ages, (subjects, 1))
    return draw_cohort(np.random.default_rng(seed), ages, **BASELINE | {"sd_error": 1.0} | changes)


def fit(frame, method="sem", formula=FORMULA, outcome="bp ~ 1", **options):
    return pp.growth_outcome(formula, frame, outcome=outcome, method=method, **options)


def effects(frame, column="estimate"):
    return (
        pp.compare_growth_methods(FORMULA, frame, outcome="bp ~ 1")
        .tidy()
        .pivot(index="method", columns="term", values=column)
    )


@given(seeds)
@few
def test_the_likelihood_is_the_normal_density_of_each_subject(seed):
    frame = cohort(seed, 60).sample(frac=0.6, random_state=seed)
    frame.loc[frame.id % 7 == 0, "bp"], frame.loc[frame.id == 3, "height"] = np.nan, np.nan
    with quietly():
        result = fit(frame)
    joint, total = solution_of(result).analysis.joint, 0.0
    for _, own in frame.groupby("id"):
        rows, outcome = own.dropna(subset="height"), own.bp.dropna()[:1]
        design = np.array([[1, age, 0] for age in rows.age] + [[0, 0, 1]] * len(outcome)).reshape(-1, 3)
        covariance = design @ joint.covariance @ design.T + np.diag(joint.sigma**2 * design[:, 0])
        total += multivariate_normal.logpdf([*rows.height, *outcome], design @ joint.coefficients, covariance)
    assert result.loglik() == pytest.approx(total, abs=1e-7)


@given(seeds)
@few
def test_methods_that_share_estimates_or_tests(seed):
    estimates, statistics = effects(frame := cohort(seed)), effects(frame, "statistic")
    assert_close(estimates.loc["bivariate"], estimates.loc["sem"], 1e-12)
    assert_close(
        statistics.loc["mlm", ["level_total", "slope"]], statistics.loc["mlm_inflated", ["level_total", "slope"]], 1e-8
    )
    inflated = fit(frame, "mlm_inflated")
    assert_close(np.cov(inflated.ranef()["id"].T, ddof=0), solution_of(inflated).growth.covariance, 1e-9)


@given(seeds)
@few
def test_shared_ages(seed):
    estimates = effects(cohort(seed, ages=[0, 2, 5, 9.0]))
    assert estimates.slope["mlm"] == pytest.approx(estimates.slope["sem"], abs=1e-5)
    two = cohort(seed).groupby("id").head(2)
    assert_close(fit(two, "simple").ranef()["id"].age, fit(two, "ols").ranef()["id"].age, 1e-8, 1e-10)


@given(seeds, st.floats(-2000, 2000), st.floats(1e-3, 1e3), st.floats(1e-5, 1e5))
@few
def test_changes_of_origin_and_units(seed, shift, days, unit):
    before = effects(frame := cohort(seed))
    shifted, exact = effects(frame.assign(age=frame.age + shift)), ["ols", "mlm", "bivariate", "sem"]
    assert_close(shifted.level[exact], before.level[exact], atol=1e-5)
    assert_close(shifted.slope[exact], (before.slope + shift * before.level)[exact], atol=1e-5 * (1 + abs(shift)))
    assert_close(shifted.loc["simple"], before.loc["simple"], 1e-7)
    scaled = effects(frame.assign(age=frame.age * days, bp=frame.bp * unit, height=frame.height / unit))
    assert_close(scaled / unit**2 / [1, 1, days], before, atol=1e-5)


@given(seeds)
@few
def test_row_order_and_labels_do_not_matter(seed):
    frame = cohort(seed)
    shuffled = frame.assign(id="child " + (frame.id * 7 % 120).astype(str), bp=frame.bp.where(frame.age < 1)).sample(
        frac=1, random_state=seed
    )
    assert_close(effects(shuffled, "std_error"), effects(frame, "std_error"), 1e-5)


def test_without_error_all_methods_agree():
    estimates = effects(cohort(ages=[0, 3, 6, 9.0], sd_error=1e-3))
    assert_close(estimates, np.tile(estimates.loc["sem"], (6, 1)), atol=2e-3)


def test_tidy_and_summary():
    frame = (
        cohort()
        .query("not (id < 5 and age > 1)")
        .assign(sex=lambda own: own.id % 2, bp=lambda own: own.bp.where(own.id != 9))
    )
    before = frame.copy()
    for method in METHODS:
        result = pickle.loads(pickle.dumps(fit(frame, method, outcome="bp ~ sex")))
        assert result.tidy().term.value_counts()[["level_total", "level", "slope"]].tolist() == [1, 1, 1]
        assert list(result.fixef().index) == list(result.vcov().index) == ["(Intercept)", "age"]
        assert_close(result.confint("slope").iloc[0], result.effects().loc["slope", ["lower", "upper"]])
        text = str(result.summary())
        assert "1 of 120 subjects had no outcome" in text
        assert ("5 of 120 subjects had too few measurements" in text) == (method in ("simple", "ols"))
        assert ("errors are too small" in text) == (method == "bivariate")
    pd.testing.assert_frame_equal(frame, before)
    assert "Outcome: bp ~ sex" in str(result.update(method="mlm").summary())
    assert_close(result.fitted() + result.residuals(), frame.height)


@pytest.mark.parametrize("kind", [None, "parametric"])
def test_the_bootstrap_repairs_the_bivariate_errors(kind):
    frame = cohort(subjects=500, sd_error=2.0).sample(frac=0.9, random_state=1)
    frame.loc[frame.id % 11 == 0, "bp"] = np.nan
    resampled = pp.bootstrap(fit(frame, "bivariate"), n=400, kind=kind, seed=1, progress=False).tidy().set_index("term")
    plain, right = (fit(frame, method).effects().std_error for method in ("bivariate", "sem"))
    assert (plain < 0.87 * right).all()
    assert_close(resampled.std_error[right.index], right, 0.12)


def test_deleting_a_subject_equals_leaving_it_out():
    frame = cohort(subjects=40)
    frame.loc[frame.id == 2, "height"], frame.loc[frame.id == 3, "bp"] = np.nan, np.nan
    whole = fit(frame)
    for subject in (2, 3):
        without = solution_of(whole).resampling.refitter()(np.delete(np.arange(40), subject))
        assert_close(without.effects(0.95), fit(frame[frame.id != subject]).effects(), 1e-5)


def test_other_measurements_keep_their_subjects_outcomes():
    frame = cohort(subjects=60).sample(frac=1, random_state=1)
    frame.loc[frame.id == 20, "height"], frame.loc[frame.id == 30, "bp"] = np.nan, np.nan
    whole = fit(frame)
    assert_close(whole.refit(2 * frame.height.dropna()).effects().estimate, whole.effects().estimate / 2, 1e-5)
    solution = solution_of(whole)
    subjects = solution.design.random[0].grouping
    fewer = solution.again(ClusterSampler(solution.design, subjects)(subjects.order[:4:-1]))
    assert_close(fewer.effects(0.95), fit(frame.query("id > 4")).effects(), 1e-4)


def test_compared_fits_remember_their_calls():
    six = pp.compare_growth_methods(FORMULA, cohort(), outcome="bp ~ 1", subset="id > 9")
    for own in six.fits.values():
        assert_close(own.update().effects(), own.effects(), 1e-9)
    with pytest.raises(pp.OptionError, match="Did you mean 'subset'"):
        pp.compare_growth_methods(FORMULA, cohort(), outcome="bp ~ 1", subsets="id > 9")


@pytest.mark.parametrize(
    ("method", "ask", "advice"),
    [
        ("sem", lambda own: own.predict(), "Use fitted"),
        ("sem", lambda own: own.ranef(condvar=True), "with lmer"),
        ("sem", lambda own: own.simulate(use_u=True), "with lmer"),
        ("mlm", lambda own: own.loglik(), "Only the joint methods"),
        ("ols", lambda own: own.residuals(), "method='mlm'"),
    ],
)
def test_what_a_method_lacks_is_refused(method, ask, advice):
    with pytest.raises(pp.MissingPartError, match=advice):
        ask(fit(cohort(), method))


def test_slopes_that_do_not_vary_have_no_effect_of_their_own():
    frame = cohort(2, sd_slope=0.0)
    with pytest.warns(pp.SingularFitWarning, match="level and slope cannot be estimated"):
        table = fit(frame, "mlm").effects()
    assert table.estimate.isna().tolist() == [False, True, True]
    with pytest.warns(pp.SingularFitWarning, match="Boundary"):
        assert fit(frame).is_singular()


@pytest.mark.parametrize(
    ("change", "options", "error", "cause"),
    [
        (lambda d: d.assign(bp=d.bp + (d.index == 7)), {}, pp.DataError, r"bp must be constant within id.*first: 1,"),
        (lambda d: d, {"outcome": "bp ~ age"}, pp.DataError, "age must be constant within id"),
        (lambda d: d.assign(bp=1.0), {}, pp.DataError, "same for every subject"),
        (lambda d: d.assign(bp=np.nan), {}, pp.DataError, "bp is missing"),
        (lambda d: d.assign(bp=d.bp.where(d.id < 3)), {}, pp.ModelError, "Only 3 subjects"),
        (lambda d: d.assign(bp="high"), {}, pp.DataError, "must be numeric"),
        (lambda d: d.assign(age=d.age.round(-1)).groupby(["id", "age"]).head(1), {}, pp.ModelError, "2 distinct ages"),
        (lambda d: d, {"outcome": "bp"}, pp.FormulaError, "not a model formula"),
        (lambda d: d, {"outcome": "BP ~ 1"}, pp.FormulaError, "Did you mean 'bp'"),
        (lambda d: d, {"formula": "height ~ age + (1 | id)"}, pp.FormulaError, "a slope on age"),
        (lambda d: d, {"formula": "height ~ age + (age || id)"}, pp.FormulaError, "exactly one random term"),
        (
            lambda d: d,
            {"formula": "height ~ age + (age + I(age^2) | id)", "method": "simple"},
            pp.ModelError,
            "a level and a slope only",
        ),
        (lambda d: d, {"method": "joint"}, pp.ModelError, "'sem'"),
    ],
)
def test_bad_input_names_its_cause(change, options, error, cause):
    with pytest.raises(error, match=cause):
        fit(change(cohort()), **options)


def test_growth_models_limit_simulations_note_a_binary_outcome_and_undo_their_power():
    from pyport.parity.validation.suite import cohort, screened

    growth = "height ~ age + (age | child)"
    with quietly():
        linked = pp.growth_outcome(growth, cohort(), outcome="referred ~ sex")
        norms = pp.growth_norms(growth, screened(), aux="score", boxcox=0.5)
    assert "referred takes only the values 0 and 1" in str(linked.summary())
    with pytest.raises(pp.LimitError, match="in batches"):
        linked.simulate(10**8)
    transformed, natural = (pp.emmeans(norms, "age", type=type).tidy().estimate for type in ("link", "response"))
    assert_close(natural, (1 + transformed / 2) ** 2, 1e-12)


def test_intervals_tell_a_growth_term_from_its_effect_of_the_same_name():
    from pyport.parity.validation.suite import cohort

    with quietly():
        fit = pp.growth_outcome(
            "mass ~ age + I(age^2) + (age + I(age^2) | child)", cohort(), outcome="later ~ 1", method="ols"
        )
    assert fit.confint("beta_").mean(axis=1).tolist() == pytest.approx(fit.fixef().tolist())
    with pytest.raises(pp.ModelError, match="Two parameters"):
        fit.confint("I(age^2)")
