"""`sor` against glm with a numerical sandwich, and against stored answers of the SOR package."""

import json

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from pyport.marginal.sor import METHODS
from pyport.studies.auxiliary_sampling import COVARIATES, draw_cohort
from tests.support import TESTS, Case, assert_close, recorded_and_live

REQUIRED = {"nobs", "rows", "groups", "estimate", "std_error", "correlation", "fitted"}
STORED = json.loads((TESTS / "marginal" / "sor_avs.json").read_text())
DRAWN = {"id": "id", "ratio": "ratio", "probability": "probability"}


def stored_sample():
    return pd.read_csv(TESTS / "marginal" / "sor_avs.csv.gz")


def sample(seed=1, exposure=None, subjects=900, size=250):
    """A binary `y`, a `count` and a normal `level`, which all go with `z`."""
    rng = np.random.default_rng(seed)
    cohort = draw_cohort(rng, "free", subjects=subjects)
    cohort["level"] = (
        50 + 3 * cohort.age + 4 * cohort.z + 3 * rng.normal(size=subjects)[cohort.id] + 4 * rng.normal(size=len(cohort))
    )
    cohort["count"] = rng.poisson(np.exp(0.3 * cohort.age + 0.6 * cohort.z))
    return (
        pp.sampling_design(cohort.round(6), size, aux="z", id="id", exposure=exposure)
        .draw(rng)
        .sample(frac=1, random_state=seed)
    )


def strata():
    return sample(2, "age > 1")


def screened(frame):
    """Real children, sampled on whether they wheezed at the first visit."""
    frame = frame.assign(z=frame.resp.where(frame.age == -2).groupby(frame.id).transform("max")).query("age > -2")
    return pp.sampling_design(frame, 170, aux="z", id="id").draw(1)


BINARY = DRAWN | {"aux": "z ~ smoke + age + y + y:year"}
COUNTS = DRAWN | {"aux": "z ~ age + count", "family": "poisson"}
NORMAL = DRAWN | {"aux": "z ~ age + level", "family": "gaussian"}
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
