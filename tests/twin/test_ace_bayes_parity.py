"""`ace_bayes` against JAGS, within Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from tests.support import Case, recorded_and_live
from tests.test_ace_parity import PAIRS, WIDE, WOMEN, simulated

OPTIONS = {"seed": 1, "progress": False, "chains": 2, "draws": 1500}


def categorical(pairs=120):
    frame = simulated(2, pairs)
    frame["smoker"] = (frame.x2 > 0.3).astype("boolean").where(frame.x2.notna())
    frame["school"] = pd.cut(frame.age, [0, 33, 48, 99], labels=["state", "church", "other"], ordered=False)
    frame["diet"] = pd.cut(frame.x1, [-9, -0.5, 1, 9], labels=["mixed", "vegan", "meat"], ordered=False)
    return frame.assign(y=frame.y + np.where(frame.diet == "vegan", 0.8, 0))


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
