"""Marginal means and their contrasts, against emmeans."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from tests.support import assert_close, load, quietly, r_numbers, r_table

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


@pytest.mark.parametrize(
    ("response", "link"),
    [("sqrt(Hwt)", "inverse"), ("sqrt(Hwt)", "log"), ("log(Hwt)", "log"), ("log10(Hwt)", "inverse")],
)
def test_both_the_link_and_the_transformation_are_undone(response, link):
    frame, formula = load("MASS::cats"), f"{response} ~ Bwt + Sex"
    means = pp.emmeans(pp.glm(formula, frame, family="Gamma", link=link), "Sex", type="response")
    code = f"emmeans(glm({formula}, Gamma('{link}'), d, epsilon = 1e-13), ~ Sex, type = 'response')"
    assert_same(means, code, frame)
    if (response, link) == ("sqrt(Hwt)", "log"):
        assert_same(means.pairs(), f"pairs({code})", frame)


def test_estimating_equations_use_the_residual_degrees_of_freedom():
    frame = load("MASS::epil")
    fit = pp.geeglm("y ~ trt + lbase", frame, id="subject", family="poisson", corstr="exchangeable")
    model = (
        "geepack::geeglm(y ~ trt + lbase, poisson, d, id = subject, corstr = 'exchangeable', "
        "control = geepack::geese.control(1e-10))"
    )
    assert_same(pp.emmeans(fit, "trt", type="response"), f"emmeans({model}, ~ trt, type = 'response')", frame)


def nested():
    """`b` and `c` reuse their labels in each nest, and `ab` does not. The nests differ in size."""
    frame = pd.DataFrame(product("AB", "xyz", "uvw", "pq", range(2)), columns=list("abctr"))
    frame = frame.query("a + b != 'Az' and a + b + c != 'Bxu' and a + c != 'Aw'", engine="python")
    rng = np.random.default_rng(1)
    return frame.assign(ab=frame.b + frame.a, x=rng.normal(size=len(frame)), y=rng.normal(size=len(frame)))[1:]


@pytest.mark.parametrize(
    ("terms", "specs"),
    [
        ("a/b/c", "a"),
        ("a/b/c", "c"),
        ("a/b/c + t", "t | c"),
        ("a/b/c + t", "c | a"),
        ("a/b/c + t", "c | b"),
        ("t + a/b", "t"),
        ("t + a/b", "t * b"),
        ("t + a/b", "t | b"),
        ("t + a/b", "b | a"),
        ("(a * b)/c", "b"),
        ("ab + a * t + x", "a | t"),
        ("ab + a * t + x", "ab | a"),
        ("a:t", "a"),
    ],
)
def test_nested_factors(terms, specs):
    with quietly():
        means = pp.emmeans(pp.lm(f"y ~ {terms}", frame := nested()), specs)
    code = f"emmeans(lm(y ~ {terms}, d), ~ {specs})"
    assert_same(means, code, frame)
    assert_same(means.pairs(), f"pairs({code})", frame)


def test_tukeys_family_holds_only_the_nested_means_that_exist():
    """R counts 20 here, for the 5 means of each group."""
    with quietly():
        means = pp.emmeans(pp.lm("y ~ ab + a * t", frame := nested()), "ab | t")
    assert_same(means.pairs("none"), "pairs(emmeans(lm(y ~ ab + a * t, d), ~ ab | t), adjust = 'none')", frame)
    table = means.pairs().tidy()
    expected = r_numbers("ptukey(abs(d$statistic) * sqrt(2), 5, d$df, lower.tail = FALSE)", table[["statistic", "df"]])
    assert_close(table.p_value, expected)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"nesting": None}, "nesting = NULL"),
        ({"nesting": "b %in% a"}, "nesting = 'b %in% a'"),
        ({"at": {"b": ["x", "z"]}}, "at = list(b = c('x', 'z'))"),
    ],
)
def test_nesting_can_be_declared_or_narrowed(options, code):
    with quietly():
        means = pp.emmeans(pp.lm("y ~ a/b", frame := nested()), "a", **options)
    assert_same(means, f"emmeans(lm(y ~ a/b, d), ~ a, {code})", frame)
