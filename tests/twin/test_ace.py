"""The algebra and the guards of twin models. No R."""

import pickle
from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.numerics.bivariate_normal import FAR, rectangle
from pyport.studies.twin_covariates import draw_twins
from tests.support import assert_close, quietly
from tests.support.twin import FREE, PAIRS, USUAL, dominant_twins, simulated

seeds = st.integers(0, 10_000)
few = settings(max_examples=10)
MIXED = "y ~ sex + x1 + age + score"
ORDINAL = "cut(y, c(-99, 0.5, 1.5, 99), ordered_result = TRUE) ~ sex"
formulas = pytest.mark.parametrize("formula", ["y ~ sex", MIXED, ORDINAL])


def fit(frame, formula=MIXED, **options):
    with quietly():
        return pp.ace(formula, frame, **PAIRS | options)


def numbers(result):
    return result.tidy()[["estimate", "std_error"]]


@formulas
@given(seed=seeds, bounded=st.booleans())
@few
def test_derivatives_are_those_of_the_deviance(formula, seed, bounded):
    optimum = solution_of(fit(simulated(seed, 150), formula, bounded=bounded)).optimum
    rng = np.random.default_rng(seed)
    at = optimum.parameters + 0.01 * rng.random(len(optimum.parameters))
    direction = rng.normal(size=len(at))
    centre, above, below = (optimum.deviance.point(at + step * direction, expected=False) for step in (0, 1e-6, -1e-6))
    assert centre.gradient @ direction == pytest.approx((above.value - below.value) / 2e-6, rel=1e-5, abs=1e-4)
    assert_close(centre.curvature @ direction, (above.gradient - below.gradient) / 2e-6, 1e-5, 1e-3)


@given(st.lists(st.sampled_from([-FAR, -4, -1, 0, 0.3, 2.5, FAR]), min_size=4, max_size=4), st.floats(-0.99, 0.99))
def test_rectangles(limits, rho):
    limits = np.sort(np.reshape(limits, (2, 2)))
    expected = multivariate_normal.cdf(limits[:, 1], cov=[[1, rho], [rho, 1]], lower_limit=limits[:, 0])
    assert rectangle(limits.reshape(4, 1), np.array([rho]))[0][0] == pytest.approx(expected, abs=1e-10)


@formulas
@given(seed=seeds)
@few
def test_order_and_empty_rows_do_not_matter(formula, seed):
    frame = simulated(seed)
    empty = pd.DataFrame({"pair": [900, 900, 901], "zygosity": "MZ"})
    shuffled = pd.concat([frame, empty]).sample(frac=1, random_state=seed).astype({"pair": str})
    assert_close(numbers(fit(shuffled, formula)), numbers(fit(frame, formula)), 1e-5, 1e-7)


@formulas
@given(seed=seeds)
@few
def test_doubling_the_pairs(formula, seed):
    once, twice = (
        fit(frame := simulated(seed), formula),
        fit(pd.concat([frame, frame.assign(pair=frame.pair + 1000)]), formula),
    )
    assert twice.loglik() == pytest.approx(2 * once.loglik())
    assert_close(numbers(twice) * [1, 2**0.5], numbers(once), 1e-4, 1e-6)


@given(seeds, st.floats(1e-6, 1e6), st.floats(1e-6, 1e9))
@few
def test_changes_of_units(seed, a, b):
    first = fit(frame := simulated(seed))
    second = fit(frame.assign(y=a * (frame.y + 50), x1=b * (frame.x1 - 2000)))
    assert_close(second.components() / [a**2, a**2, 1, 1], first.components(), 1e-5, 1e-8)
    assert second.coef()["x1"] * b / a == pytest.approx(first.coef()["x1"], rel=1e-6)
    assert second.deviance() - first.deviance() == pytest.approx(
        2 * frame.y.count() * np.log(a) + 2 * frame.x1.count() * np.log(b), abs=1e-5
    )


@given(seeds)
@few
def test_complete_covariates_need_no_model(seed):
    frame = simulated(seed).fillna({"x1": 0.0})
    assert_close(numbers(fit(frame, "y ~ sex * x1")), numbers(fit(frame, "y ~ sex * x1", **USUAL)), 1e-12)


@formulas
@given(seed=seeds)
@few
def test_the_order_of_the_models(formula, seed):
    free, dominant = (fit(simulated(seed), formula, model=model, **FREE) for model in ("ACE", "ADE"))
    (a, c, e), deviances = free.components().variance, -2 * fit(simulated(seed), formula).compare().loglik
    assert_close(dominant.components().variance, [a + 3 * c, -2 * c, e], atol=1e-5)
    assert np.diff([deviances["saturated"], free.deviance(), *deviances[["ACE", "AE", "E"]]]).min() > -1e-7
    assert min(deviances[["ACE", "ADE"]]) >= free.deviance() - 1e-7
    assert_close(free.correlations().estimate, np.array([a + c, a / 2 + c]) / (a + c + e), atol=1e-5)


def null_twins(rng, a):
    pair = np.arange(300).repeat(2)
    shared = a * np.where(pair < 120, 1, 0.5)
    phenotype = shared**0.5 * rng.normal(size=300)[pair] + (1 - shared) ** 0.5 * rng.normal(size=600)
    return pd.DataFrame({"pair": pair, "zygosity": np.where(pair < 120, "MZ", "DZ"), "y": phenotype})


@pytest.mark.parametrize(("a", "model"), [(0.5, "AE"), (0.0, "E")])
def test_boundary_tests_have_their_size(a, model):
    rng = np.random.default_rng(1)
    p_values = np.array([fit(null_twins(rng, a), "y ~ 1").compare().p_value[model] for _ in range(400)])
    assert (p_values < 0.2).mean() == pytest.approx(0.2, abs=0.05)  # A plain chi-square gives 0.1 or less.


def test_pooling_biases_a_heritable_covariate():
    rng, pair = np.random.default_rng(1), np.arange(100_000).repeat(2)

    def resembling(monozygotic, dizygotic):
        shared = np.where(pair >= 28_000, dizygotic, monozygotic)
        return shared**0.5 * rng.normal(size=100_000)[pair] + (1 - shared) ** 0.5 * rng.normal(size=len(pair))

    x = resembling(0.9, 0.45)
    frame = pd.DataFrame(
        {"pair": pair, "zygosity": np.where(pair >= 28_000, "DZ", "MZ"), "y": 0.8 * x + resembling(0.8, 0.55)}
    )
    frame["x"] = np.where(rng.random(len(x)) < 0.3, np.nan, x)
    assert_close(
        [fit(frame, "y ~ x", pooled=pooled).components().variance["A"] for pooled in (False, True)],
        [0.5, 0.577],
        atol=0.025,
    )


def test_zygosity_labels():
    frame = simulated()
    labels = np.where(
        frame.zygosity == "MZ",
        np.array(["MZFF", "mz", "Identical", "MZ_M"])[frame.pair % 4],
        np.array(["DZF", "dz", "DZ-mm", "fraternal"])[frame.pair % 4],
    )
    assert (
        fit(frame.assign(zygosity=pd.Series(labels, frame.index).where(~frame.pair.duplicated()))).loglik()
        == fit(frame).loglik()
    )
    coded = frame.assign(zygosity=np.where(frame.pair < 5, 9.0, 1 + (frame.zygosity == "DZ")))
    assert fit(coded, codes={1: "MZ", 2: "dz", 9: None}).loglik() == pytest.approx(
        fit(frame, subset="pair >= 5").loglik()
    )


@pytest.mark.parametrize("function", [pp.ace, pp.ace_bayes])
@pytest.mark.parametrize(
    "label", ["DZOS", "os", "DOS", "DZFM", "dz_mf", "opposite sex", "DZ (opposite-sex)", "OSDZ", "DZO"]
)
def test_opposite_sex_pairs_are_not_pooled_unasked(function, label):
    frame = simulated().assign(zygosity=lambda own: np.where(own.pair % 5, own.zygosity, label))
    with pytest.raises(pp.DataError, match="opposite-sex") as caught:
        function("y ~ 1", frame, **PAIRS)
    assert f"codes={ {label: None} }" in str(caught.value)
    assert f"codes={ {label: 'DZ'} }" in str(caught.value)


def test_codes_place_opposite_sex_pairs():
    frame = simulated().assign(zygosity=lambda own: np.where(own.pair % 5, own.zygosity, "DZOS"))
    pooled, left_out = (fit(frame, "y ~ sex", codes={"DZOS": place}).loglik() for place in ("DZ", None))
    assert pooled == fit(frame.replace("DZOS", "DZ"), "y ~ sex").loglik()
    assert left_out == pytest.approx(fit(frame, "y ~ sex", subset="zygosity != 'DZOS'").loglik())
    with pytest.raises(pp.ModelError, match="codes= must map"):
        fit(frame, codes={"DZOS": "OS"})


@pytest.mark.parametrize("formula", ["y ~ 1", "I(y > 0) ~ 1"])
def test_heritability_under_ade_counts_dominance(formula):
    result = fit(dominant_twins(), formula, model="ADE")
    broad, narrow, shares = result.heritability(), result.heritability(kind="narrow"), result.components().share
    assert broad.estimate == pytest.approx(0.8, abs=0.04)
    assert_close([broad.estimate, result.glance().h2[0], narrow.estimate], [shares.A + shares.D] * 2 + [shares.A])
    assert_close(broad[["upper", "lower"]], 1 - result.confint("e2").iloc[0], 1e-5)
    assert_close(result.confint(["h2", "a2"]), [broad[2:], narrow[2:]])
    assert "A + D" in broad.name
    assert broad.name in str(result.summary())
    assert result.plot().axes[0].patches[-1].get_height() == pytest.approx(broad.estimate)
    plt.close("all")


def test_an_aic_says_when_it_includes_covariates():
    joint, plain = fit(simulated(), "y ~ x1 + sex"), fit(simulated(), "y ~ sex")
    for criterion in (joint.aic, joint.bic):
        with pytest.warns(pp.DataWarning, match="densities of the incomplete covariates: x1"):
            criterion()
    assert "densities" in str(joint.summary())
    assert "densities" not in str(plain.summary())
    assert [own.glance().likelihood_of[0] for own in (joint, plain)] == ["y, x1", "y"]
    assert "likelihood of y, x1" in str(joint.compare())
    with pytest.raises(pp.ModelError):
        pp.anova(joint, plain)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x1", "I(y > 0) ~ 1"])
@pytest.mark.parametrize("method", ["simulate", "compare", "correlations", "saturated", "heritability", "summary"])
@pytest.mark.parametrize("kinds", [["MZ"], ["MZ", "DZ"]])
def test_identical_cotwins_never_raise_numpys_errors(formula, method, kinds):
    frame = simulated(pairs=60)
    frame["y"] = frame.y.mask(frame.zygosity.isin(kinds), frame.groupby("pair").y.transform("first"))
    with quietly(), suppress(pp.PyportError):
        result = getattr(fit(frame, formula), method)()
        assert method != "simulate" or result.notna().any().all()


def test_the_wide_layout():
    wide = pd.DataFrame(
        {"zyg": ["MZ", "DZ"], "bmi_T1": [1.0, 2], "bmi_T2": [3, np.nan], "wave1": 5, "wave2": 6}, index=[7, 7]
    )
    expected = pd.DataFrame(
        {
            "zyg": ["MZ", "MZ", "DZ", "DZ"],
            "wave1": 5,
            "wave2": 6,
            "pair": [0, 0, 1, 1],
            "twin": [1, 2] * 2,
            "bmi": [1, 3, 2, np.nan],
        }
    )
    pd.testing.assert_frame_equal(pp.twins_from_wide(wide), expected)
    with pytest.raises(pp.DataError, match="suffixes="):
        pp.twins_from_wide(wide[["zyg"]])


def test_methods_of_the_fit():
    before = (frame := simulated()).copy()
    result = pickle.loads(pickle.dumps(fit(frame)))
    pd.testing.assert_frame_equal(frame, before)
    complete = frame.dropna(subset=["y", "x1", "age", "score"])
    both = complete.pair.duplicated(keep=False).sum()
    counts = f"fiml keeps {frame.y.count()}, twinwise keeps {len(complete)}, pairwise keeps {both}"
    for phrase in (counts, "age is shared by MZ and DZ twins", "score is shared by MZ twins"):
        assert phrase in str(result.summary())
    assert result.heritability().tolist() == [*result.components().loc["A"][2:], *result.confint("h2").iloc[0]]
    assert result.update(model="AE").loglik() == pytest.approx(result.compare().loglik["AE"])
    assert_close((result.fitted() + result.residuals())[complete.index], complete.y)
    assert_close(result.predict(complete), result.fitted()[complete.index])
    assert_close([bar.get_height() for bar in result.plot().axes[0].patches], result.components().share)
    assert len(result.plot("pairs").axes) == len(fit(frame, ORDINAL).plot("pairs").axes) == 2
    plt.close("all")


@pytest.mark.parametrize("formula", ["y ~ sex + x1 + offset(pair / 100)", "z ~ sex"])
def test_refit_uses_the_new_phenotype(formula):
    frame = simulated().dropna(subset="y").assign(z=lambda own: 1 + (own.y > 1))
    first = fit(frame, formula)
    new = first.simulate(seed=1).sim_1
    with quietly():
        again = first.refit(new)
    assert again.loglik() != pytest.approx(first.loglik())
    assert_close(numbers(again), numbers(fit(frame.assign(**{formula[0]: new}), formula)), 1e-8)


def test_refit_takes_padded_draws_with_missing_phenotypes():
    padded, plain = (fit(simulated(), "y ~ x1", na_action=action) for action in ("exclude", "omit"))
    with quietly():
        assert (
            padded.refit(padded.simulate(seed=1).sim_1).loglik() == plain.refit(plain.simulate(seed=1).sim_1).loglik()
        )


def test_a_liability_predicts_chances_and_keeps_its_categories():
    frame = simulated().dropna(subset="y")
    result = fit(frame, "I(y > 1) ~ 1")
    assert_close(result.predict(type="response"), (frame.y > 1).mean(), atol=0.02)
    with pytest.raises(pp.DataError, match="must be among 0, 1"):
        result.refit(frame.y)


@pytest.mark.parametrize("kind", ["parametric", "cluster"])
@pytest.mark.parametrize("formula", ["y ~ x1 + age", ORDINAL])
def test_resampling_agrees_with_the_standard_errors(kind, formula):
    result = fit(simulated(3, 2000), formula, **FREE)
    table = pp.bootstrap(result, n=150, kind=kind, seed=1, progress=False).tidy()
    assert_close(table.std_error, result.tidy().std_error, 0.25)
    assert (table.bias.abs() < 0.4 * table.std_error).all()


def test_boundaries_and_failures_are_not_silent():
    frame = draw_twins(np.random.default_rng(1), "MCAR", 1, 0, 200)
    frame["y"] = np.where(frame.zygosity == "MZ", frame.y, frame.y.sample(frac=1, random_state=1))
    with pytest.warns(pp.SingularFitWarning, match="C estimated at zero"):
        assert pp.ace("y ~ 1", frame, **PAIRS).confint("C").iloc[0, 0] == 0
    same = frame.assign(y=frame.y.where(frame.zygosity == "DZ", frame.y.groupby(frame.pair).transform("first")))
    for formula, data in (
        ("y ~ 1", same),
        ("I(y > 0) ~ 1", same),
        ("I(x1 > 0) ~ x1", frame),
        ("I(x1 > 0) ~ I(x1 > 1)", frame),
    ):
        with pytest.warns(pp.PyportWarning) as caught:
            pp.ace(formula, data, **PAIRS)
        assert any(own.category is pp.ConvergenceWarning for own in caught), formula


@pytest.mark.parametrize(
    ("formula", "options", "error", "cause"),
    [
        ("y ~ x1 * sex", {}, pp.FormulaError, "x1:sex is a product, power or second function of x1"),
        ("y ~ I(x1^2)", {}, pp.FormulaError, "product, power"),
        ("y ~ age + log(age)", {}, pp.FormulaError, "second function of age"),
        ("y ~ ns(x1, 3)", {}, pp.FormulaError, "product, power"),
        ("y ~ I(x1 > 0)", {}, pp.DataError, "categorical.*ace_bayes"),
        ("y ~ as.numeric(x1 > 0)", {}, pp.DataError, "categorical.*ace_bayes"),
        ("I(y > 0) ~ x1", {}, pp.DataError, "needs complete covariates"),
        ("cut(y, 3) ~ 1", {}, pp.DataError, "unordered levels"),
        ("y ~ sex + I(sex == 'm')", {}, pp.DataError, "collinear"),
        ("y ~ x1 + x2 + twice", {}, pp.DataError, "collinear"),
        ("y ~ nothing", {}, pp.DataError, "nothing is never observed"),
        ("y ~ (1 | pair)", {}, pp.FormulaError, "no random terms"),
        ("y ~ 1", {"subset": "zygosity == 'MZ'"}, pp.DataError, "complete pairs of both kinds"),
        ("y ~ 1", {"zygosity": "as.numeric(zygosity)"}, pp.DataError, "holds '1'.*codes="),
        ("y ~ 1", {"zygosity": "ifelse(sex == 'f', 'MZ', 'DZ')"}, pp.DataError, "constant within pair"),
        ("y ~ 1", {"pair": "pair %/% 2"}, pp.DataError, "at most two rows"),
        ("y ~ 1", {"pair": "row"}, pp.DataError, "twins_from_wide"),
        ("y ~ 1", {"codes": {1: "twin"}}, pp.ModelError, "codes= must map"),
        ("y ~ 1", {"model": "ACDE"}, pp.ModelError, "'ADE'"),
    ],
)
def test_bad_input_names_its_cause(formula, options, error, cause):
    frame = simulated().assign(nothing=np.nan, twice=lambda own: 2 * own.x1, row=lambda own: own.index)
    with pytest.raises(error, match=cause):
        fit(frame, formula, **options)
