"""`sor` against glm with a numerical sandwich, and against stored answers of the SOR package."""

import json

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from pyport.marginal.sor_solution import METHODS
from pyport.studies.auxiliary_sampling import COVARIATES
from tests.support import TESTS, Case, assert_close, recorded_and_live
from tests.support.marginal import BINARY, COUNTS, DRAWN, NORMAL, sample

REQUIRED = {"nobs", "rows", "groups", "estimate", "std_error", "correlation", "fitted"}
STORED = json.loads((TESTS / "marginal" / "sor_avs.json").read_text())


def stored_sample():
    return pd.read_csv(TESTS / "marginal" / "sor_avs.csv.gz")


def strata():
    return sample(2, "age > 1")


def screened(frame):
    """Real children, sampled on whether they wheezed at the first visit."""
    frame = frame.assign(z=frame.resp.where(frame.age == -2).groupby(frame.id).transform("max")).query("age > -2")
    return pp.sampling_design(frame, 170, aux="z", id="id").draw(1)


CASES = [
    Case(
        "stored",
        stored_sample,
        f"y ~ {COVARIATES}",
        {"aux": f"z ~ {COVARIATES} + y + y:year", "id": "id", "ratio": "r"},
        live=True,
    ),
    Case("ohio", "geepack::ohio", "resp ~ age + smoke", DRAWN | {"aux": "z ~ smoke + resp * age"}, screened, True),
    *(
        Case(f"strata-{name}", strata, "y ~ smoke + year + I(age > 1)", BINARY | {"method": name}, live=True)
        for name in METHODS
    ),
    *(
        Case(name, sample, "y ~ age + year", BINARY | {"corstr": name, "waves": "year"})
        for name in ("exchangeable", "ar1")
    ),
    Case(
        "factor",
        sample,
        "factor(y) ~ age + offset(bmi / 5)",
        {"aux": "I(z == 1) ~ factor(y) * factor(year)", "id": "id", "ratio": 4, "contrasts": {"factor(year)": "sum"}},
    ),
    Case("counts", sample, "count ~ age + year", COUNTS, live=True),
    Case(
        "counts-curved",
        sample,
        "count ~ age",
        COUNTS | {"aux": "z ~ age + log1p(count) * year + I(count == 0)", "corstr": "exchangeable"},
    ),
    Case("counts-stabilised", sample, "count ~ age", COUNTS | {"method": "ipw_stabilised"}),
    Case("normal", sample, "level ~ age + year", NORMAL, live=True),
    Case("normal-sigma-known", sample, "level ~ age", NORMAL | {"sigma_known": True}),
    Case("normal-threshold", sample, "level ~ age", NORMAL | {"aux": "z ~ age + ns(level, 2) + I(level > 53.3)"}),
    Case(
        "normal-ar1",
        sample,
        "log(level) ~ age",
        NORMAL | {"aux": "z ~ age * log(level)", "corstr": "ar1", "waves": "year"},
    ),
    Case("normal-modelled", sample, "level ~ age", NORMAL | {"method": "ipw_modelled"}),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.sor, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ("sor_independence", {}),
        ("sor_independence_via_poisson_on_0_1", {}),
        ("independent_glm_numDeriv", {}),
        ("sor_exchangeable", {"corstr": "exchangeable"}),
        ("ipw_geepack", {"method": "ipw", "probability": "pi"}),
    ],
)
def test_stored_answers_of_the_sor_package(entry, options):
    fit = pp.sor(CASES[0].formula, stored_sample(), **CASES[0].options | options)
    assert list(fit.coef().index) == STORED["terms"]
    assert_close([fit.coef(), np.sqrt(np.diag(fit.vcov()))], [STORED[entry]["coef"], STORED[entry]["se"]], 0, 1e-6)
