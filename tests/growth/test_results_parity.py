"""The results of the four growth models, audited live."""

import numpy as np
import pytest

import pyport as pp
from pyport.growth.methods import METHODS
from pyport.parity.comparison import OWN_CODE
from tests.centiles.test_gamlss_parity import ABDOM, weighted
from tests.growth.test_growth_outcome_parity import BOY_GROWTH, BOYS, CHICK_GROWTH, CHICKS
from tests.support import load, quietly
from tests.support.growth import LINEAR, screened

pytestmark = pytest.mark.r


@pytest.fixture(autouse=True)
def _without_warnings():
    with quietly():
        yield


def passed(*subjects):
    report = pp.audit(*subjects)
    assert report.passed, report
    return report


def known_differences(report):
    return " ".join({row.note for row in report.rows if row.verdict == "known-difference"})


def results_of(fit, ages, new, at=None):
    tables = fit.centiles(ages, at=at), fit.lms_table(ages, at=at), fit.edf(), fit.smooths()
    return *tables, fit.zscores(new), fit.predict(new), fit.fitted("sigma")


def test_gamlss_with_incomplete_and_extreme_new_rows():
    fit = pp.gamlss("y ~ pb(x)", load(ABDOM)[::3], sigma_formula="~ pb(x)")
    new = {"x": [20, np.nan, 31], "y": [150, 1, 420]}
    report = passed(fit, *results_of(fit, [15, 30.5], new), fit.q_stats(), fit.worm(3))
    assert "rounds to 1" in known_differences(report)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.__setitem__(97, table[97] * 1.001),
        lambda table: table.rename(columns={3: 97, 97: 3}, inplace=True),
        lambda table: table.drop(index=20.0, inplace=True),
    ],
    ids=["cell", "labels", "row"],
)
def test_a_changed_table_of_centiles_fails(change):
    table = pp.gamlss("y ~ poly(x, 2)", load(ABDOM)[::4]).centiles([20, 30])
    passed(table)
    change(table)
    assert pp.audit(table).outcome == "failed"


@pytest.mark.full
def test_gamlss_with_covariates_an_offset_and_missing_values():
    air = load("datasets::airquality").assign(half=lambda own: np.where(own.Day % 2, "odd", "even"))
    formula = "Ozone ~ pb(Temp) + poly(Wind, 2) + offset(Month / 100)"
    fit = pp.gamlss(formula, air, sigma_formula="~ Solar.R + half", family="BCCGo", contrasts={"half": "sum"})
    passed(fit, *results_of(fit, [70, 80], air[:7], {"Wind": 9, "Month": 6, "half": "odd", "Solar.R": 100}))


@pytest.mark.full
def test_default_gamlss_takes_the_weights_as_given():
    frame = weighted(load(ABDOM)[::3])
    fit = pp.gamlss("y ~ pb(x)", frame, weights="u", subset="x > 14")
    report = passed(fit, fit.centile_errors([20], n=5, seed=1))
    assert "takes weights as they come" in known_differences(report)
    assert any("bootstrap errors" in sentence for sentence in report.not_audited)
    with pytest.raises(pp.ModelError, match="sampling weights"):
        pp.audit(fit.worm())
    counted = pp.gamlss("y ~ poly(x, 2)", frame, sigma_formula="~ x", weights="w", weight_type="frequency")
    passed(counted, counted.q_stats(), counted.worm(), counted.predict(frame[:3], se_fit=True, interval="confidence"))


@pytest.mark.full
@pytest.mark.parametrize(
    "options", [{}, {"families": ["NO", "BCCGo"], "power": "search"}, {"families": "NO", "power": 0, "k": 4}], ids=str
)
def test_r_makes_the_choices_of_lms_itself(options):
    fit = pp.lms("y ~ x", load(ABDOM)[::3], **options)
    assert passed(fit, fit.centiles([15, 30])).compared >= {"family", "age_power", "candidate_gaic"}


def test_norms_have_no_default_run():
    frame = screened(children=100)
    fit = pp.growth_norms(LINEAR, frame, aux="score", boxcox=0.5)
    velocities = fit.velocity_norms([0]), fit.velocity_norms([0], interval=6)
    report = passed(fit, fit.centiles([0, 10]), fit.zscores(frame[:9]), fit.children(3), fit.fitted(), *velocities)
    assert all(np.isnan(row.r_default) for row in report.rows)
    assert {row.reference for row in report.rows if row.quantity == "estimate"} == {OWN_CODE}


@pytest.mark.full
def test_norms_say_that_r_was_fitted_at_pyports_power():
    fit = pp.growth_norms("y ~ age + sex + (age | id)", screened(children=100), weights="~ score", boxcox="ml")
    report = passed(fit, fit.children(at={"sex": "m"}), fit.degree_tests(2))
    assert all("restarted at pyport's" in row.reference for row in report.rows if row.quantity == "estimate")


@pytest.mark.parametrize("method", METHODS)
def test_effects_on_an_outcome(method):
    fit = pp.growth_outcome(BOY_GROWTH, BOYS(load("nlme::Oxboys")), outcome="final ~ 1", method=method)
    passed(fit.effects(0.9), fit.ranef())


@pytest.mark.full
def test_openmx_leaves_a_covariance_indefinite():
    fit = pp.growth_outcome(CHICK_GROWTH, CHICKS(load("datasets::ChickWeight")), outcome="final ~ 1")
    assert "indefinite" in known_differences(passed(fit, fit.effects()))
