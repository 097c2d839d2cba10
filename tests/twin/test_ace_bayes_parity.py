"""`ace_bayes` against JAGS, within Monte Carlo error."""

import pytest

import pyport as pp
from tests.support import Case, recorded_and_live
from tests.support.twin import PAIRS, WIDE, WOMEN, categorical

OPTIONS = {"seed": 1, "progress": False, "chains": 2, "draws": 1500}


CASES = [
    Case("bmi", "OpenMx::twinData", "bmi ~ age", WOMEN | OPTIONS | {"model": "ADE"}, lambda wide: WIDE(wide[::4])),
    Case("complete", categorical, "y ~ sex", PAIRS | OPTIONS, live=True),
    Case("continuous-and-binary", categorical, "y ~ x1 + smoker + sex", PAIRS | OPTIONS, live=True),
    Case(
        "many-levels",
        categorical,
        "y ~ diet + school",
        PAIRS | OPTIONS | {"pooled": True, "contrasts": {"diet": "sum"}},
    ),
    Case("shared-by-mz-only", categorical, "y ~ score + age", PAIRS | OPTIONS | {"model": "AE"}),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.ace_bayes, pytestconfig, live)
    assert report.compared >= {"nobs", "rows", "estimate", "std_error"}
    assert report.passed, report
