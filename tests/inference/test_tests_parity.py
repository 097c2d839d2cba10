"""Tests of terms and comparisons of fits, against lmerTest, pbkrtest, car and stats."""

import numpy as np
import pytest

import pyport as pp
from tests.support import assert_close, load, quietly, r_numbers, r_table

pytestmark = pytest.mark.r


def thinned(name, step=7):
    """Unbalanced, so that the types and the methods of degrees of freedom differ."""
    frame = load(name)
    return frame[np.arange(len(frame)) % step > 0].reset_index(drop=True)


def without_a_cell():
    return thinned("lme4::cake").query("not (recipe == 'B' and temp == 185)").reset_index(drop=True)


MODELS = {
    "sleep": (lambda: thinned("sleepstudy"), "Reaction ~ poly(Days, 2) + (Days | Subject)"),
    "cake": (lambda: thinned("lme4::cake"), "angle ~ recipe * temperature + (1 | recipe:replicate)"),
    "covariate": (lambda: thinned("lme4::cake"), "angle ~ recipe * temp + (1 | recipe:replicate) + (1 | replicate)"),
    "empty-cell": (without_a_cell, "angle ~ recipe * factor(temp) + (1 | recipe:replicate)"),
    "ham": (
        lambda: thinned("lmerTest::ham"),
        "Informed.liking ~ Product * Information * Gender + Age + (1 | Consumer) + (1 | Consumer:Product)",
    ),
    "nested-fixed": (lambda: thinned("nlme::Oats"), "yield ~ Variety / nitro + (1 | Block/Variety)"),
    "no-intercept": (lambda: thinned("nlme::Machines"), "score ~ 0 + Machine + (1 | Worker) + (1 | Worker:Machine)"),
    "uncorrelated": (lambda: thinned("nlme::Orthodont"), "distance ~ I(age - 11) * Sex + (I(age - 11) || Subject)"),
}


def both(name, **options):
    make, formula = MODELS[name]
    with quietly():
        return pp.lmer(formula, frame := make(), **options), frame, f"m <- tight_lmer({formula}, d);"


@pytest.mark.parametrize("ddf", ["Satterthwaite", "Kenward-Roger"])
@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_anova_matches_lmertest(name, type, ddf):
    fit, frame, start = both(name)
    ours, theirs = fit.anova(type, ddf), r_table(f"{start} anova(m, type = {type}, ddf = '{ddf}')", frame)
    assert list(ours.index) == list(theirs.index)
    assert_close(ours[["sum_sq", "mean_sq", "num_df", "statistic"]], theirs[["Sum Sq", "Mean Sq", "NumDF", "F value"]])
    assert_close(ours.den_df, theirs.DenDF, 1e-3)
    assert_close(np.log(ours.p_value), np.log(theirs["Pr(>F)"]), 1e-3, 1e-4)


@pytest.mark.parametrize("name", ["sleep", "covariate", "uncorrelated"])
def test_kenward_roger_summary(name):
    fit, frame, start = both(name)
    theirs = r_table(f"{start} coef(summary(m, ddf = 'Kenward-Roger'))", frame)
    assert_close(fit.summary(ddf="kenward-roger").coefficients.iloc[:, :4], theirs.iloc[:, :4])


def test_kenward_roger_with_weights_equals_the_rescaled_model():
    frame = thinned("sleepstudy").eval("w = 1 / (1 + Days)").eval("r = w ** 0.5")
    weighted = pp.lmer("Reaction ~ Days + (1 | Subject)", frame, weights="w").tidy("kenward-roger")[:2]
    theirs = r_table(
        "coef(summary(tight_lmer(I(Reaction * r) ~ 0 + r + I(Days * r) + (0 + r | Subject), d), ddf = "
        "'Kenward-Roger'))",
        frame,
    )
    assert_close(weighted[["estimate", "std_error", "df"]], theirs.iloc[:, :3])


def test_contrast_matrix():
    fit, frame, start = both("covariate")
    matrix, code = (
        [[0, 1, -1, 0, 200, -200], [0, 1, 0, 0, 0, 0]],
        "rbind(c(0, 1, -1, 0, 200, -200), c(0, 1, 0, 0, 0, 0))",
    )
    joint = r_table(f"{start} lmerTest::contest(m, {code}, rhs = 1)", frame)
    assert_close(fit.contest(matrix, 1)[["num_df", "den_df", "statistic", "p_value"]], joint.iloc[:, 2:], 1e-3)
    single = r_table(f"{start} lmerTest::contest(m, {code}, joint = FALSE)", frame)
    columns = ["estimate", "std_error", "df", "statistic", "lower", "upper", "p_value"]
    assert_close(fit.contest(matrix, joint=False)[columns], single, 1e-3)


@pytest.mark.parametrize("name", ["sleep", "ham", "covariate"])
def test_drop1_and_ranova(name):
    fit, frame, start = both(name)
    theirs = r_table(f"{start} drop1(m)", frame)
    assert list(fit.drop1().index) == list(theirs.index)
    assert_close(fit.drop1()[["num_df", "den_df", "statistic"]], theirs[["NumDF", "DenDF", "F value"]], 1e-3)
    theirs = r_table(f"{start} lmerTest::ranova(m)", frame)
    assert list(fit.ranova().index) == list(theirs.index)
    assert_close(fit.ranova(), theirs, atol=1e-6)


def test_ranova_of_the_only_term():
    fit, frame, start = both("cake")
    assert_close(fit.ranova(), r_table(f"{start} lmerTest::ranova(m)", frame))


def test_comparison_refits_by_ml(sleep):
    large = pp.lmer("Reaction ~ Days + (Days | Subject)", sleep)
    fits = large, large.update(". ~ . - Days"), pp.lm("Reaction ~ 1", sleep)
    code = (
        "m <- tight_lmer(Reaction ~ Days + (Days | Subject), d); anova(m, update(m, . ~ . - Days), lm(Reaction ~ 1, d))"
    )
    assert_close(pp.anova(*fits), r_table(code, sleep))


@pytest.mark.parametrize("type", [2, 3])
def test_wald_tables_match_car(type):
    frame, sums = load("lme4::grouseticks"), "contrasts = list(YEAR = 'contr.sum')"
    options = {"family": "poisson", "contrasts": {"YEAR": "contr.sum"}}
    for fit, code, rtol in [
        (
            pp.glm("TICKS ~ YEAR * cHEIGHT", frame, **options),
            f"glm(TICKS ~ YEAR * cHEIGHT, poisson, d, {sums}, epsilon = 1e-13), test = 'Wald'",
            1e-4,
        ),
        (
            pp.glmer("TICKS ~ YEAR * scale(HEIGHT) + (1 | BROOD)", frame, **options),
            f"tight_glmer(TICKS ~ YEAR * scale(HEIGHT) + (1 | BROOD), d, family = poisson, {sums})",
            2e-3,
        ),
    ]:
        theirs = r_table(f"car::Anova({code}, type = {type})", frame).loc[fit.anova(type).index]
        assert_close(fit.anova(type)[["statistic", "num_df"]], theirs[["Chisq", "Df"]], rtol)


def test_linear_model_tables():
    frame, formula = load("MASS::Cars93"), "Price ~ Origin * DriveTrain + Weight"
    fit, columns = pp.lm(formula, frame), ["sum_sq", "num_df", "statistic", "p_value"]
    for type, code in ((1, "anova(m)"), (2, "car::Anova(m)")):
        theirs = r_table(f"m <- lm({formula}, d); {code}", frame)[:-1]
        assert_close(fit.anova(type)[columns], theirs[["Sum Sq", "Df", "F value", "Pr(>F)"]], 1e-8)
    theirs = r_table(f"drop1(lm({formula}, d), test = 'F')", frame)
    assert_close(fit.drop1()[["df", "statistic", "p_value"]], theirs[["Df", "F value", "Pr(>F)"]], 1e-8)
    theirs = r_table(f"anova(lm(Price ~ 1, d), lm(Price ~ Weight, d), lm({formula}, d))", frame)
    ours = pp.anova(fit, fit.update("~ 1"), fit.update("~ Weight"))
    assert_close(ours[["deviance", "df", "statistic", "p_value"]], theirs[["RSS", "Df", "F", "Pr(>F)"]], 1e-8)


def test_generalised_drop1():
    frame = load("MASS::bacteria")
    for fit, code in [
        (pp.glm("y ~ trt + week", frame, family="binomial"), "glm(y ~ trt + week, binomial, d)"),
        (
            pp.glmer("y ~ trt + week + (1 | ID)", frame, family="binomial"),
            "tight_glmer(y ~ trt + week + (1 | ID), d, family = binomial)",
        ),
    ]:
        theirs = r_table(f"drop1({code}, test = 'Chisq')", frame)
        assert_close(
            fit.drop1()[["aic", "statistic", "p_value"]],
            theirs[["AIC", "LRT", "Pr(>Chi)" if "Df" in theirs else "Pr(Chi)"]],
        )


def test_quasi_fits_are_compared_by_f():
    frame = load("MASS::quine")
    large = pp.glm("Days ~ Eth + Age", frame, family="quasipoisson")
    code = "m <- glm(Days ~ Eth + Age, quasipoisson, d, epsilon = 1e-13); anova(update(m, ~ Eth), m)[2, 5:6]"
    assert_close(pp.anova(large.update("~ Eth"), large).iloc[1][["statistic", "p_value"]], r_numbers(code, frame))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("Days ~ Eth * Age + Sex", "poisson"),
        ("Days ~ 0 + Eth + Age + offset(as.numeric(Lrn))", "poisson"),
        ("Days ~ Eth + I(Eth == 'A') + Age * Lrn", "quasipoisson"),
        ("Days ~ Eth + Age", "gaussian"),
        ("I(Days + 1) ~ Eth + Age", "Gamma"),
        ("cbind(Days, 90 - Days) ~ Eth + Age", "binomial"),
        ("Days ~ Eth + Age", "negbin"),
    ],
)
def test_analysis_of_deviance(formula, family):
    frame = load("MASS::quine")
    with quietly():
        ours = pp.glm(formula, frame, family=family).anova()
    model = f"MASS::glm.nb({formula}, d" if family == "negbin" else f"glm({formula}, {family}, d"
    theirs = r_table(f"anova({model}, epsilon = 1e-10))", frame)[1:].astype(float)
    assert_close(ours[["num_df", "deviance", "residual_df", "residual_deviance"]], theirs.iloc[:, :4], 1e-6, 1e-9)
    tested = ours.num_df.to_numpy() > 0
    assert_close(ours.statistic[tested], theirs.get("F", theirs.Deviance)[tested], 1e-4)
    assert_close(np.log(ours.p_value + 1e-300), np.log(theirs.iloc[:, -1] + 1e-300), 1e-4)


@pytest.mark.parametrize("corstr", ["independence", "ar1"])
def test_geeglm_tests_a_sequence_of_refits(corstr):
    frame, formula = load("geepack::dietox"), "Weight ~ Time * Cu + Evit"
    code = f"""library(geepack); assign('d', d, globalenv())
        anova(geeglm({formula}, data = d, id = Pig, corstr = '{corstr}', control = geese.control(1e-10, 500)))"""
    ours = pp.geeglm(formula, frame, id="Pig", corstr=corstr).anova()
    assert_close(ours[["num_df", "statistic", "p_value"]], r_table(code, frame), 1e-4, 1e-12)


def test_robust_fits_test_a_sequence_of_refits():
    frame = load("MASS::Cars93")
    ours = pp.lm("Price ~ DriveTrain + Weight", frame, robust=True).anova()
    for row, terms in enumerate(["DriveTrain", "DriveTrain + Weight"]):
        theirs = r_table(f"car::Anova(lm(Price ~ {terms}, d), white.adjust = 'hc3')", frame).iloc[row]
        assert_close(ours.iloc[row][["num_df", "statistic", "p_value"]], theirs, 1e-8)


@pytest.mark.parametrize("terms", ["Eth * Age * Sex", "Eth / Age", "Age * scale(as.numeric(Lrn)) + Sex"])
def test_type_3_is_that_of_car_under_sum_contrasts(terms):
    frame, formula = load("MASS::quine").query("Age != 'F3'"), f"Days ~ {terms}"
    code = f"""old <- options(contrasts = c('contr.sum', 'contr.poly')); m <- lm({formula}, d); options(old)
        car::Anova(m, type = 3)"""
    assert_close(pp.lm(formula, frame).anova(3).statistic, r_table(code, frame)["F value"][1:-1], 1e-8)


def test_lmertest_tests_a_nesting_factor_at_the_first_nested_level():
    """pyport's type 3 is the one that lmerTest gives when the same model is written with `*`."""
    frame, random = thinned("lme4::cake"), "(1 | replicate)"
    fit = pp.lmer(f"angle ~ recipe / factor(temp) + {random}", frame)
    at_baseline = fit.contest(np.eye(len(fit.fixef()))[1:3]).statistic

    def lmertest(sign, type):
        model = f"tight_lmer(angle ~ recipe {sign} factor(temp) + {random}, d)"
        return r_numbers(f"anova({model}, type = {type})[1, 5]", frame)

    assert_close([at_baseline, at_baseline], [lmertest("/", 2), lmertest("/", 3)])
    assert_close(fit.anova(3).statistic[:1], lmertest("*", 3))
    assert_close(fit.anova(2).statistic[:1], lmertest("/", 1))


def test_a_scaled_covariate_is_tested_as_a_column_of_its_values():
    frame = thinned("lme4::cake")
    fit = pp.lmer(formula := "angle ~ scale(temp) * recipe + (1 | replicate)", frame)
    without_interaction = r_numbers(f"anova(tight_lmer({formula}, d), type = 2)[2, 5]", frame)
    assert_close(fit.anova(1).statistic[["recipe"]], without_interaction, 1e-5)
    ours = fit.anova(2)
    code = "d$x <- c(scale(d$temp)); anova(tight_lmer(angle ~ x * recipe + (1 | replicate), d), type = 2)[, 5]"
    assert_close(ours.statistic, r_numbers(code, frame))


def test_glmer_has_the_sequential_table_of_lme4():
    frame = load("cbpp")
    formula = "cbind(incidence, size - incidence) ~ period + log(size) + (1 | herd)"
    ours = pp.glmer(formula, frame, family="binomial").anova()
    theirs = r_table(f"anova(tight_glmer({formula}, d, family = binomial))", frame)
    assert_close(ours[["num_df", "sum_sq", "mean_sq"]], theirs[["npar", "Sum Sq", "F value"]])
