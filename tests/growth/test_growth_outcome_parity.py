"""`growth_outcome` against OpenMx, lme4 and lm."""

import numpy as np
import pytest

import pyport as pp
from pyport.fit.fit import solution_of
from pyport.growth.methods import METHODS
from pyport.studies.growth_outcome import BASELINE, FORMULA, draw_ages, draw_cohort
from tests.support import Case, assert_close, load, quietly, recorded_and_live

REQUIRED = {"nobs", "rows", "groups", "estimate", "std_error", "p_value", "variance", "ranef"}


def split_at(subject, time, response, last_growth, later):
    """The response at the time `later` becomes the outcome `final`."""

    def prepare(frame):
        final = (
            frame[response]
            .where(frame[time].astype(int) == later)
            .groupby(frame[subject], observed=True)
            .transform("max")
        )
        return frame.assign(final=final)[frame[time].astype(int) <= last_growth]

    return prepare


def ragged():
    """With single measurements, missing outcomes and covariates, and subjects known only by their outcome."""
    rng = np.random.default_rng(3)
    frame = draw_cohort(rng, draw_ages(150), **BASELINE | {"sd_outcome": 4})
    frame["sex"], frame["income"] = (
        np.where(frame.id % 2, "F", "m"),
        np.where(frame.id % 23, 3e4 + 1e4 * np.cos(frame.id), np.nan),
    )
    frame["height"] += (frame.sex == "m") * (1 + 0.1 * frame.age)
    frame.loc[(rng.random(len(frame)) < 0.35) | (frame.id % 40 == 1), "height"] = np.nan
    frame.loc[(frame.id % 9 == 0) | (frame.age < 6), "bp"] = np.nan
    return frame.sample(frac=1, random_state=1).round(6)


BOYS = split_at("Subject", "Occasion", "height", 6, 9)
CHICKS = split_at("Chick", "Time", "weight", 10, 21)
BOY_GROWTH, CHICK_GROWTH = "height ~ I(age + 1) + (I(age + 1) | Subject)", "weight ~ Time + (Time | Chick)"
COVARIATES = {"outcome": "bp ~ sex + income", "contrasts": {"sex": "sum"}}
CASES = [
    *(
        Case(f"oxboys-{name}", "nlme::Oxboys", BOY_GROWTH, {"outcome": "final ~ 1", "method": name}, BOYS, True)
        for name in METHODS
    ),
    *(
        Case(
            f"ragged-{name}",
            ragged,
            "height ~ age * sex + (age | id)",
            COVARIATES | {"method": name},
            live=name == "sem",
        )
        for name in METHODS
    ),
    *(
        Case(
            f"quadratic-{name}",
            "nlme::Oxboys",
            "height ~ age + I(age^2) + (age + I(age^2) | Subject)",
            {"outcome": "final ~ 1", "method": name},
            split_at("Subject", "Occasion", "height", 8, 9),
        )
        for name in METHODS[1:]
    ),
    Case(
        "rats",
        "nlme::BodyWeight",
        "log(weight) ~ Time + Diet + (Time | Rat)",
        {"outcome": "log(final) ~ Diet", "subset": "Time > 1"},
        split_at("Rat", "Time", "weight", 44, 64),
    ),
    Case(
        "sleep",
        "sleepstudy",
        "Reaction ~ Days + (Days | Subject)",
        {"outcome": "final ~ 1"},
        split_at("Subject", "Days", "Reaction", 6, 9),
    ),
    Case("chicks-boundary", "datasets::ChickWeight", CHICK_GROWTH, {"outcome": "final ~ 1"}, CHICKS),
    Case("chicks-mlm", "datasets::ChickWeight", CHICK_GROWTH, {"outcome": "final ~ Diet", "method": "mlm"}, CHICKS),
    Case(
        "two-or-fewer",
        lambda: ragged().dropna(subset="height").groupby("id").head(2),
        FORMULA,
        {"outcome": "bp ~ 1", "method": "mlm"},
    ),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.growth_outcome, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.r
@pytest.mark.full
def test_the_baseline_cohort_matches_openmx():
    frame = draw_cohort(np.random.default_rng(1), draw_ages(), **BASELINE)
    assert pp.audit(pp.growth_outcome(FORMULA, frame, outcome="bp ~ 1"))


@pytest.mark.r
def test_oxboys_side_by_side():
    table = pp.compare_growth_methods(BOY_GROWTH, BOYS(load("nlme::Oxboys")), outcome="final ~ 1").tidy()
    expected = [
        [1.223664, 0.076137, 1.943354, 0.238739],
        [1.237670, 0.082517, 2.073345, 0.262704],
        [1.244907, 0.079585, 2.283688, 0.305090],
        [1.243769, 0.079512, 2.118890, 0.283074],
        [1.240194, 0.081812, 2.283652, 0.254446],
        [1.240194, 0.079448, 2.283652, 0.296798],
    ]
    assert_close(table.query("term != 'level'")[["estimate", "std_error"]].to_numpy().reshape(6, 4), expected, 1e-5)


@pytest.mark.r
def test_a_covariance_that_openmx_makes_indefinite_stays_on_its_boundary():
    frame = CHICKS(load("datasets::ChickWeight"))
    with pytest.warns(pp.SingularFitWarning, match="Boundary"):
        fit = pp.growth_outcome(CHICK_GROWTH, frame, outcome="final ~ 1")
    assert np.linalg.eigvalsh(solution_of(fit).growth.covariance).min() > -1e-10
    with quietly():
        assert "Boundary" in str(fit.summary())
