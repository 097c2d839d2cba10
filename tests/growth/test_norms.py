"""The algebra of `growth_norms`, its norms, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm, poisson, skew

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.formula.resample import ClusterSampler
from pyport.studies import auxiliary_growth
from tests.support import assert_close, quietly
from tests.support.growth import LINEAR, screened

SEEDS = st.integers(0, 10_000)
FAMILIES = st.sampled_from(["negbin", "poisson", "gaussian"])


def fit(frame, formula=LINEAR, **options):
    with quietly():
        return pp.growth_norms(formula, frame, **options)


@settings(max_examples=10)
@given(SEEDS, FAMILIES, st.floats(0.01, 100))
def test_order_and_units_change_nothing(seed, family, unit):
    frame, options = screened(seed), {"aux": "score", "aux_family": family}
    first = fit(frame, **options)
    second = fit(frame.assign(y=5 + unit * frame.y, age=frame.age / 12).sample(frac=1, random_state=seed), **options)
    assert first.converged
    assert_close(second.loglik(), first.loglik() - first.nobs() * np.log(unit), 0, 1e-6)
    assert_close(second.centiles([-2, 2]), 5 + unit * first.centiles([-24, 24]), 1e-6)
    assert_close(second.vcov().iloc[0, 0], unit**2 * first.vcov().iloc[0, 0])


@settings(max_examples=10)
@given(SEEDS)
def test_whole_weights_are_copies_and_their_scale_is_irrelevant(seed):
    frame = screened(seed).assign(weight=lambda own: 1 + own.id % 2)
    weighted, scaled = (fit(frame.assign(weight=unit * frame.weight), weights="weight") for unit in (1, 1000))
    copied = fit(pd.concat([frame, frame.query("weight == 2").assign(id=lambda own: -own.id)]))
    assert_close([weighted.loglik(), *weighted.fixef()], [copied.loglik(), *copied.fixef()], 1e-7)
    assert_close(weighted.vcov(), scaled.vcov())


@settings(max_examples=10)
@given(SEEDS)
def test_nested_models_and_boxcox(seed):
    frame = screened(seed, alpha=0.1).assign(y=lambda own: own.y + 20)
    negbin, unit, best = (fit(frame, aux="score", boxcox=power) for power in (None, 1, "ml"))
    assert negbin.loglik() >= fit(frame, aux="score", aux_family="poisson").loglik() - 1e-7
    assert_close([unit.loglik(), *unit.fixef()], [negbin.loglik(), *negbin.fixef() - [1, 0]], 1e-7)
    for power in best.boxcox + np.array([-0.01, 0.01]):
        assert fit(frame, aux="score", boxcox=power).loglik() < best.loglik()
    rows = pd.DataFrame({"age": 10.0, "y": best.centiles([10], [2, 50, 90]).iloc[0]})
    assert_close(best.zscores(rows), norm.ppf([0.02, 0.5, 0.9]), 0, 1e-9)


def test_the_likelihood_is_the_literal_double_integral():
    frame = screened(1)
    found = fit(frame, aux="score", aux_family="poisson")
    level, slope, both, residual = found.varcorr().vcov
    intercept, loading = found.tidy().query("effect == 'aux'").estimate
    axes = [np.linspace(-7, 7, 141) * variance**0.5 for variance in (level, slope)]
    effects = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    prior = multivariate_normal([0, 0], [[level, both], [both, slope]]).pdf(effects)
    prior *= np.prod([axis[1] - axis[0] for axis in axes])
    total = 0.0
    for _, child in frame.groupby("id"):
        rows = child.dropna(subset="y")
        means = (found.fixef().to_numpy() + effects) @ np.vstack([np.ones(len(rows)), rows.age])
        growth = norm.pdf(rows.y.to_numpy(), means, residual**0.5).prod(axis=1)
        total += np.log(prior * growth @ poisson.pmf(child.score.iloc[0], np.exp(intercept + loading * effects[:, 0])))
    assert_close(found.loglik(), total, 0, 1e-6)


def test_a_score_that_says_nothing_leaves_lmer_and_a_poisson_sample():
    frame = pd.concat([screened(3).assign(score=1), screened(3).assign(score=3, id=lambda own: -1 - own.id)])
    with quietly():
        parts = pp.lmer(LINEAR, frame, reml=False).loglik() + frame.id.nunique() * poisson.logpmf([1, 3], 2).mean()
    assert_close(fit(frame, aux="score", aux_family="poisson").loglik(), parts, 0, 1e-6)


def test_both_corrections_recover_the_population():
    frame = auxiliary_growth.draw_children(np.random.default_rng(4), 30_000, 0.5)
    for options in ({"aux": "score"}, {"weights": "~ score"}):
        found = solution_of(fit(frame, **options)).found
        gaps = found.values[:5] - list(auxiliary_growth.TRUTH.values())
        assert (np.abs(gaps) < 3.5 * found.errors[:5]).all()
    assert fit(frame).fixef().iloc[0] > 99.5


def test_no_overdispersion_is_the_poisson_fit():
    with pytest.warns(pp.SingularFitWarning, match="not overdispersed"):
        found = pp.growth_norms(LINEAR, screened(0, 0.0), aux="score")
    poisson = fit(screened(0, 0.0), aux="score", aux_family="poisson")
    assert found.converged
    assert_close(found.tidy().iloc[:-1][["estimate", "std_error"]], poisson.tidy()[["estimate", "std_error"]])


def test_children_and_velocities():
    frame = screened()
    found = fit(frame, aux="score")
    children, (level, slope, covariance, error) = found.children(), found.varcorr().vcov
    others = children.assign(score=frame.score[::3].to_numpy()).query("not sampled").sort_values("score")
    assert others.level.is_monotonic_increasing
    assert_close(others.velocity, found.fixef().age + covariance / level * others.level, 1e-7)
    assert_close(found.velocity_norms([0], [97]), found.fixef().age + norm.ppf(0.97) * slope**0.5, 1e-7)
    change = 12 * found.fixef().age + norm.ppf(0.03) * (144 * slope + 2 * error) ** 0.5
    assert_close(found.velocity_norms([0], [3], interval=12), change, 1e-7)
    plain = pp.lmer(LINEAR, frame, reml=False)
    assert_close(fit(frame).residuals(), plain.residuals(), 0, 1e-5)


@pytest.mark.parametrize("options", [{"aux": "score ~ sex", "contrasts": {"sex": "sum"}}, {"weights": "~ score"}])
def test_degree_tests_find_a_curve(options):
    frame = screened().assign(y=lambda own: own.y + 0.01 * own.age**2)
    found = fit(frame, "y ~ age + sex + (age | id)", **options)
    table = found.degree_tests(3)
    assert table.loglik.is_monotonic_increasing
    assert_close(table.loglik[1], found.loglik(), 1e-9)
    assert table.p_value[2] < 1e-6 < 0.01 < table.p_value[3]
    assert_close(found.update().loglik(), found.loglik(), 1e-12)


def test_unsampled_children_need_one_row_and_no_age():
    frame, formula = screened(), "y ~ poly(age, 2) + (age | id)"
    short = frame[frame.y.notna() | ~frame.id.duplicated()].assign(age=lambda own: own.age.where(own.y.notna()))
    assert_close(*(solution_of(fit(own, formula, aux="score")).found.values for own in (short, frame)), 1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_transform_removes_skewness(sign):
    frame = screened().assign(score=lambda own: sign * own.score)
    direction, shift = solution_of(fit(frame, aux="score", aux_family="gaussian")).found.scores[0].transform
    assert skew(np.log(direction * frame.score - shift)) == pytest.approx(0, abs=1e-9)


def test_a_resample_estimates_the_weights_and_the_power_again():
    frame, options = screened(), {"weights": "~ score", "boxcox": "ml"}
    found, chosen = fit(frame, **options), np.random.default_rng(0).integers(300, size=300)
    copy = frame.iloc[(3 * chosen[:, None] + np.arange(3)).ravel()].assign(id=np.arange(300).repeat(3))
    units, refitter = solution_of(found).resampling
    resampled = type(found)(found.call, refitter()(units.order[chosen]))
    assert_close(resampled.centiles([0]), fit(copy, **options).centiles([0]), 1e-7)
    assert abs(resampled.boxcox - found.boxcox) > 1e-3


def test_other_measurements_keep_their_childrens_scores():
    frame = screened()
    found = fit(frame, aux="score")
    assert_close(found.refit(2 * frame.y.dropna()).fixef(), 2 * found.fixef(), 1e-6)
    solution = solution_of(found)
    children = solution.design.random[0].grouping
    fewer = solution.again(ClusterSampler(solution.design, children)(children.order[:4:-1]))
    left = frame[~frame.id.isin(frame.dropna(subset="y").id.unique()[:5])]
    assert_close(fewer.found.values, solution_of(fit(left, aux="score")).found.values, 1e-5)


def test_each_score_is_an_equation():
    frame = screened().assign(twin=lambda own: own.sex)
    with pytest.warns(pp.RankWarning, match="of score is rank deficient.*twinm"):
        found = pp.growth_norms(
            LINEAR, frame, aux=["score ~ sex + twin", "referred"], aux_family=["negbin", "binomial"]
        )
    for score in ("score", "referred"):
        rows = found.tidy().query("group == @score and term != 'alpha'")
        assert found.fixef(score).to_dict() == dict(zip(rows.term, rows.estimate, strict=True))
        assert_close(np.diag(found.vcov(score)), rows.std_error**2, 1e-12)


def test_a_weighted_fit_has_no_criteria_and_no_fit_predicts():
    found = fit(screened(), weights="weight")
    assert np.isnan([found.aic(), found.bic(), found.glance().aic[0]]).all()
    with pytest.raises(pp.MissingPartError, match=r"Use centiles\(\)"):
        found.predict()


def test_comparison():
    frame = screened()
    with quietly():
        fits = {"aux": fit(frame, aux="score"), "weighted": fit(frame, weights="weight")}
        both = pp.compare_norms(fits | {"lms": pp.lms("y ~ age", frame, families="BCCGo", weights="weight")})
        errors = both.centile_errors([0], [50], n=60, seed=1, progress=False)
    assert_close(errors.estimate, both.centiles([0], [50]).iloc[0])
    assert_close(errors.std_error[:2], [own.tidy().std_error[0] for own in fits.values()], 0.3)
    figures = [both.error_plot(errors), both.zscore_plot(), both.residual_plot(), both.level_velocity_plot()]
    assert [len(figure.axes) for figure in figures] == [1, 1, 1, 2]
    assert [text.get_text() for text in fits["aux"].chart([3, 50]).axes[0].texts] == ["3rd", "50th"]
    assert "score, negbin:" in str(fits["aux"].summary())


def test_the_study_shows_the_naive_bias():
    table = auxiliary_growth.run(8, seed=1, progress=False).replicates.query("term == 'intercept'")
    means = table.groupby("method").estimate.mean()
    assert table.converged.all()
    assert means.poisson_missingness < 96 < 97.5 < means.negbin < 98.5 < 100 < means.naive


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": lambda own: own.index}, {"aux": "score"}, "constant within id"),
        ({"score": lambda own: own.score + 0.5}, {"aux": "score"}, "must be a count"),
        ({"score": 1}, {"aux": "score"}, "same for every child"),
        ({}, {"aux": "score", "aux_family": "binomial"}, "0 or 1"),
        ({}, {"aux": ["score", "score ~ sex"]}, "twice"),
        ({"y": lambda own: own.score}, {"aux": "y"}, "names the measurement"),
        ({"sampled": lambda own: own.score}, {"aux": "sampled", "missingness": True}, "missingness equation"),
        ({"level": lambda own: own.id % 3}, {"aux": "score ~ level"}, "Rename the column"),
        ({}, {"aux": "scor"}, "score"),
        ({}, {"aux": "score", "weights": "weight"}, "separately"),
        ({}, {"weights": "weight", "corrected": True}, "selection model"),
        ({}, {"weights": np.ones(900)}, "name of a column"),
        ({"weight": lambda own: own.id % 2}, {"weights": "weight"}, "needs a positive weight"),
        ({"y": lambda own: own.complete}, {"weights": "~ score"}, "unsampled children"),
        ({"y": lambda own: own.y.where(own.sex == "f")}, {"weights": "~ sex"}, "no chance"),
        ({"y": lambda own: own.y - 90}, {"boxcox": "ml"}, "positive measurements"),
        ({}, {"boxcox": "best"}, "number or 'ml'"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(pp.PyportError, match=message):
        pp.growth_norms(LINEAR, screened().assign(**change), **options)


@pytest.mark.parametrize("options", [{"aux": "score"}, {"weights": "~ score"}, {"missingness": True}])
def test_a_correction_needs_the_unmeasured_children(options):
    with pytest.raises(pp.DataError, match=r"Add a row for each child.*weights='column'"):
        pp.growth_norms(LINEAR, screened().dropna(subset="y"), **options)


def test_unmeasured_children_without_scores_correct_nothing():
    frame = screened()
    frame["score"] = frame.score.where(frame.groupby("id").y.transform("count") > 0)
    with pytest.raises(pp.DataError, match="no child with a score and no measurement"):
        pp.growth_norms(LINEAR, frame, aux="score")


def test_an_aic_says_when_it_includes_scores():
    with quietly():
        joint, plain = (pp.growth_norms(LINEAR, screened(), aux=aux) for aux in ("score", None))
    assert ["densities" in str(own.summary()) for own in (joint, plain)] == [True, False]
    assert [own.glance().likelihood_of[0] for own in (joint, plain)] == ["y, score", "y"]
    with pytest.raises(pp.ModelError):
        pp.anova(joint, plain)
