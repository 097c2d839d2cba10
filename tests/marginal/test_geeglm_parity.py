"""`geeglm` against geepack, and under independence against statsmodels."""

import numpy as np
import pytest

import pyport as pp
from tests.support import Case, assert_close, load, r_numbers, recorded_and_live, simulate_groups

REQUIRED = {"nobs", "rows", "groups", "estimate", "std_error", "naive_error", "dispersion", "qic", "fitted"}
STRUCTURES = ("independence", "exchangeable", "ar1", "unstructured")


def disordered(frame):
    """Shuffled and with gaps, which geepack itself would silently get wrong."""
    return frame.sample(frac=0.85, random_state=1)


def named(frame):
    return disordered(frame.assign(id="child " + frame.id.astype(str), w=1 + frame.id % 3 + 0.5 * (frame.age > 0)))


WHEEZE = {"id": "id", "family": "binomial", "waves": "age"}
CASES = [
    *(
        Case(f"ohio-{name}", "geepack::ohio", "resp ~ age * smoke", WHEEZE | {"corstr": name}, named, True)
        for name in STRUCTURES
    ),
    *(
        Case(
            f"ohio-weighted-{name}",
            "geepack::ohio",
            "resp ~ age + smoke",
            WHEEZE | {"corstr": name, "weights": "w", "link": "probit"},
            named,
        )
        for name in STRUCTURES
    ),
    Case(
        "pigs",
        "geepack::dietox",
        "Weight ~ poly(Time, 2) + Cu + Feed",
        {"id": "Pig", "corstr": "ar1", "contrasts": {"Cu": "sum"}},
    ),
    Case(
        "pigs-gamma",
        "geepack::dietox",
        "Weight ~ Time + Evit",
        {"id": "Pig", "family": "Gamma", "link": "log", "corstr": "exchangeable"},
        disordered,
    ),
    Case(
        "pigs-inverse",
        "geepack::dietox",
        "Weight ~ log(Time) + Evit",
        {"id": "Pig", "family": "Gamma", "corstr": "ar1", "waves": "Time^2"},
        disordered,
    ),
    Case(
        "seizures",
        "MASS::epil",
        "y ~ trt + lage + offset(lbase)",
        {"id": "subject", "family": "poisson", "corstr": "unstructured", "errors": "naive"},
    ),
    Case(
        "respiratory",
        "geepack::respiratory",
        "outcome ~ treat + sex + age + baseline",
        {"id": "interaction(center, id)", "family": "binomial", "corstr": "exchangeable"},
    ),
    Case(
        "herds",
        "cbpp",
        "cbind(incidence, size - incidence) ~ period",
        {"id": "herd", "family": "binomial", "corstr": "exchangeable"},
    ),
    Case(
        "sleep",
        "sleepstudy",
        "Reaction ~ Days",
        {"id": "Subject", "corstr": "ar1", "waves": "Days", "subset": "Days != 4", "offset": "Days^2"},
        disordered,
        True,
    ),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.geeglm, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.r
def test_qic_and_wald_comparison_match_geepack_as_users_call_it():
    frame = load("MASS::epil")
    large = pp.geeglm("y ~ trt + lbase * lage", frame, id="subject", family="poisson", corstr="unstructured")
    start = """library(geepack); assign('d', d, globalenv())
        m <- geeglm(y ~ trt + lbase * lage, poisson, d, id = subject, corstr = 'unstructured',
                    control = geese.control(1e-10));"""
    assert_close(large.qic(), r_numbers(f"{start} QIC(m)", frame), 1e-6)
    ours = pp.anova(large.update("~ trt + lbase"), large).iloc[1][["df", "statistic", "p_value"]]
    assert_close(ours, r_numbers(f"{start} anova(m, update(m, ~ trt + lbase))", frame), 1e-6)


@pytest.mark.parametrize(("response", "family"), [("y", "Gaussian"), ("binary", "Binomial"), ("count", "Poisson")])
def test_statsmodels_agrees_under_independence(response, family):
    import statsmodels.api as sm

    frame = simulate_groups(1)
    theirs = sm.formula.gee(
        f"{response} ~ x + z", "g0", frame, family=getattr(sm.families, family)(), weights=frame.w
    ).fit(ctol=1e-11)
    ours = pp.geeglm(f"{response} ~ x + z", frame, id="g0", family=family, weights="w")
    assert_close(
        np.column_stack([ours.coef(), ours.vcov()]), np.column_stack([theirs.params, theirs.cov_params()]), 1e-6
    )


@pytest.mark.r
def test_default_r_is_geepack_on_the_rows_as_they_are(sleep):
    stacked = sleep.sort_values(["Days", "Subject"], ignore_index=True)
    report = pp.audit(pp.geeglm("Reaction ~ Days", stacked, id="Subject"))
    row = report.table().query("quantity == 'std_error' and term == 'Days'").iloc[0]
    [printed] = r_numbers("summary(geepack::geeglm(Reaction ~ Days, id = Subject, data = d))$coef[2, 2]", stacked)
    assert report.passed
    assert (row.verdict, row.r_default) == ("known-difference", pytest.approx(printed))
    assert abs(row.pyport / printed - 1) > 0.1
