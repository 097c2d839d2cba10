"""The results of twin fits, against OpenMx and JAGS."""

import numpy as np
import pytest

import pyport as pp
from tests.support import assert_close, load, quietly, r_numbers
from tests.support.twin import FREE, PAIRS, USUAL, WIDE, WOMEN, categorical, simulated

pytestmark = pytest.mark.r
SAMPLING = {"seed": 1, "progress": False, "chains": 2, "draws": 1500}
CLASSES = "cut(bmi, c(0, 21, 22, 50), ordered_result = TRUE) ~ age"


def australians():
    return WIDE(load("OpenMx::twinData")[::4])


def full(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("data", "formula", "options"),
    [
        pytest.param(australians, "bmi ~ 1", WOMEN | {"model": "ADE"}, id="dominance"),
        full(australians, "bmi ~ age", WOMEN | USUAL | FREE, name="free"),
        full(australians, "I(bmi > 22) ~ age", WOMEN | USUAL, name="binary"),
        full(australians, CLASSES, WOMEN | USUAL | {"model": "AE"}, name="ordinal"),
        full(lambda: simulated(pairs=120), "y ~ x1 + sex", PAIRS, name="incomplete-covariate"),
    ],
)
def test_results_match_openmx(data, formula, options):
    with quietly():
        fit = pp.ace(formula, data(), **options)
        intervals = fit.heritability(0.9, kind="narrow"), fit.confint("E"), fit.confint(method="wald", level=0.8)
        report = pp.audit(fit, *intervals, fit.components(), fit.correlations(0.9), fit.saturated(), fit.compare())
    assert report.passed, report
    assert not [row for row in report.rows if row.verdict == "not-compared"]


def test_tests_on_a_bound_show_the_plain_chi_square_of_openmx():
    with quietly():
        report = pp.audit(pp.ace("bmi ~ 1", australians(), **WOMEN).compare())
    [row] = [row for row in report.rows if (row.quantity, row.term) == ("compare: p_value", "CE against ACE")]
    assert row.verdict == "known-difference"
    assert_close(row.r_default, 2 * row.pyport, 1e-3)


def test_the_saturated_model_is_the_reference_model_of_openmx():
    wide = load("OpenMx::twinData")[::4].query("zyg in (1, 3)")[["zyg", "bmi1", "bmi2"]]
    code = """library(OpenMx)
        sum(sapply(split(d[-1], d$zyg), function(own) mxRefModels(own, run = TRUE)$Saturated$output$fit))"""
    with quietly():
        ours = pp.ace("bmi ~ 1", WIDE(wide), **WOMEN).saturated().loglik["saturated"]
    assert_close(-2 * ours, r_numbers(code, wide)[0], 0, 1e-5)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ((1e5, 2.5), {100000: "identical", 2.5: "dz"}),
        ((1, 2), {1.0: "MZ", "2": "DZ"}),
        ((True, False), {True: "MZ", False: "DZ"}),
        (("DZ", "MZ"), {"DZ": "MZ", "MZ": "DZ"}),
    ],
)
def test_r_reads_the_codes_as_they_were_typed(values, codes):
    frame = simulated(pairs=60).assign(zygosity=lambda own: np.where(own.zygosity == "MZ", *values))
    with quietly():
        report = pp.audit(pp.ace("y ~ 1", frame, **PAIRS, codes=codes, model="AE"))
    assert report.passed, report


def test_posterior_results_match_jags_and_name_it_as_pyports_own_code():
    fit = pp.ace_bayes("y ~ x1", simulated(pairs=100), **PAIRS | SAMPLING, model="ADE")
    intervals = fit.heritability(0.9, kind="narrow"), fit.confint("beta_", 0.8)
    report = pp.audit(fit, *intervals, fit.components(), fit.posterior(0.5), fit.tidy(), fit.predict(se_fit=True))
    assert report.passed, report
    assert all(np.isnan(row.r_default) for row in report.rows)
    assert {row.reference for row in report.rows if row.quantity == "estimate"} == {"pyport's own R code"}
    assert ("posterior_mean", "DZ: cor__x1", "match") in {(row.quantity, row.term, row.verdict) for row in report.rows}


def test_few_draws_are_inconclusive_and_earn_no_wider_tolerance():
    reports = []
    for draws in (20, 100):
        with quietly():
            fit = pp.ace_bayes("y ~ sex", categorical(), **PAIRS | SAMPLING | {"draws": draws})
        reports.append(pp.audit(fit))
        assert reports[-1].outcome == "inconclusive"
        assert any("effective draws" in doubt for doubt in reports[-1].doubts)
    fewer, more = ([row.tolerance for row in report.rows if row.quantity == "estimate"] for report in reports)
    assert fewer == more


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x1 + age + sex + offset(pair / 100)",
        full("I(y > 1) ~ sex", name="binary"),
        full("cut(y, c(-9, 0.3, 1.5, 9), ordered_result = TRUE) ~ sex", name="ordinal"),
    ],
)
def test_results_by_row_and_by_term_match(formula):
    frame = simulated(pairs=100)
    with quietly():
        fit = pp.ace(formula, frame, **PAIRS)
        options = {"type": "response", "se_fit": True, "interval": "confidence"}
        rows = fit.predict(**options), fit.predict(frame[:9], **options), fit.model_matrix()
        report = pp.audit(fit, *rows, fit.tidy(), fit.anova(2))
    assert report.passed, report


@pytest.mark.parametrize("column", ["npar", "loglik", "aic", "bic", "against", "statistic", "df", "p_value"])
def test_a_changed_cell_of_a_comparison_fails(column):
    with quietly():
        table = pp.ace("I(y > 1) ~ 1", simulated(pairs=60), **PAIRS).saturated()
    row = table.index[1]
    table.loc[row, column] = table.index[2] if column == "against" else table.loc[row, column] + 1
    assert pp.audit(table).outcome == "failed"


def test_means_and_type_three_tests_keep_the_rows_that_have_gaps():
    with quietly():
        fit = pp.ace("y ~ x1 + age + sex", simulated(pairs=100), **PAIRS, contrasts={"sex": "sum"}, na_action="exclude")
        report = pp.audit(fit, pp.emmeans(fit, "sex"), fit.anova())
    assert report.passed, report
