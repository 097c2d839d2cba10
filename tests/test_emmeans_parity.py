"""Marginal means and their contrasts, against emmeans."""

import numpy as np
import pytest

import pyport as pp
from tests.support import assert_close, load, quietly, r_table

pytestmark = pytest.mark.r
COLUMNS = ["estimate", "std_error", "df", "lower", "upper", "statistic", "p_value"]
CAKE = "angle ~ recipe * temperature + (1 | recipe:replicate)"
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"


def cake():
    return load("lme4::cake").query("index % 7 > 0").reset_index(drop=True)


def assert_same(ours, code, frame, rtol=1e-4):
    theirs = r_table(f"assign('d', d, globalenv()); library(emmeans); summary({{{code}}}, infer = TRUE)", frame)
    table, theirs = ours.tidy(), theirs.drop(columns="null", errors="ignore")
    for name in table.columns[: -len(COLUMNS)]:
        assert table[name].tolist() == pytest.approx(theirs[name].tolist())
    expected = theirs.iloc[:, -len(COLUMNS) :].set_axis(COLUMNS, axis=1).astype(float)
    assert_close(
        table[["estimate", "std_error", "statistic"]], expected[["estimate", "std_error", "statistic"]], rtol, 1e-7
    )
    assert_close(table.df, expected.df, 1e-3)
    gaps = (table[["lower", "upper"]] - expected[["lower", "upper"]]).div(expected.upper - expected.lower, axis=0)
    assert_close(gaps.fillna(0), 0 * gaps.fillna(0), atol=rtol)
    assert_close(table.p_value, expected.p_value, 30 * rtol, 1e-8)  # R's studentised range has eight digits.


@pytest.mark.parametrize("specs", ["recipe", "recipe | temperature", "recipe * temperature"])
def test_means_and_pairs(specs):
    means, code = pp.emmeans(pp.lmer(CAKE, cake()), specs), f"emmeans(tight_lmer({CAKE}, d), ~ {specs})"
    assert_same(means, code, cake())
    assert_same(means.pairs(), f"pairs({code})", cake())


@pytest.mark.parametrize(
    ("method", "adjust"),
    [
        ("pairwise", "holm"),
        ("revpairwise", "bonferroni"),
        ("consec", "sidak"),
        ("trt.vs.ctrl", "fdr"),
        ("pairwise", "none"),
    ],
)
def test_adjustments(method, adjust):
    means = pp.emmeans(pp.lmer(CAKE, cake()), "temperature", by="recipe", ddf="satterthwaite")
    code = f"emmeans(tight_lmer({CAKE}, d), ~ temperature | recipe, lmer.df = 'satterthwaite')"
    assert_same(means.contrast(method, adjust), f"contrast({code}, '{method}', adjust = '{adjust}')", cake())


def test_covariate_values_and_custom_contrasts(sleep):
    formula = "Reaction ~ poly(Days, 2) + (Days | Subject)"
    means = pp.emmeans(pp.lmer(formula, sleep), "Days", at={"Days": [0, 2.5, 9]})
    code = f"emmeans(tight_lmer({formula}, d), ~ Days, at = list(Days = c(0, 2.5, 9)))"
    assert_same(means, code, sleep)
    assert_same(means.pairs(), f"pairs({code})", sleep)
    assert_same(means.contrast({"bend": [1, -2, 1]}), f"contrast({code}, list(bend = c(1, -2, 1)))", sleep)


def test_response_scale_of_a_glmm():
    frame = load("cbpp")
    means = pp.emmeans(pp.glmer(HERDS, frame, family="binomial"), "period", type="response")
    code = f"emmeans(tight_glmer({HERDS}, d, family = binomial), ~ period, type = 'response')"
    assert_same(means, code, frame, 1e-3)  # lme4 differences its Hessian.
    assert_same(means.pairs(), f"pairs({code})", frame, 1e-3)


@pytest.mark.parametrize(
    ("data", "formula", "family", "specs"),
    [
        ("MASS::Cars93", "log(Price) ~ Type + Origin + Weight + Luggage.room", None, "Type"),
        ("MASS::Cars93", "sqrt(Price) ~ Origin * log(Weight) + factor(Passengers)", None, "Origin"),
        ("MASS::Cars93", "Price ~ Type * Origin", None, "Type | Origin"),
        ("MASS::birthwt", "low ~ smoke + factor(race) + ht + age", "binomial", "race"),
        ("MASS::Insurance", "Claims ~ District + Age + offset(log(Holders))", "poisson", "Age"),
        ("MASS::cats", "Hwt ~ Bwt + Sex", "Gamma", "Sex"),
    ],
)
def test_regressions(data, formula, family, specs):
    with quietly():
        frame = load(data)
        fit = pp.glm(formula, frame, family=family) if family else pp.lm(formula, frame)
    model = f"glm({formula}, {family}, d, epsilon = 1e-13)" if family else f"lm({formula}, d)"
    means, code = pp.emmeans(fit, specs, type="response"), f"emmeans({model}, ~ {specs}, type = 'response')"
    assert_same(means, code, frame)
    assert np.isfinite(means.tidy().estimate).any()
    if "|" not in specs:
        assert_same(means.pairs(), f"pairs({code})", frame)
