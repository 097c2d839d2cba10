import numpy as np
import pytest

import pyport as pp
from tests.support import Case, recorded_and_live, simulate_groups

HERDS = "cbind(incidence, size - incidence) ~ period"
BINOMIAL, POISSON, GAMMA = ({"family": name} for name in ("binomial", "poisson", "Gamma"))
REQUIRED = {"rows", "deviance", "dispersion", "estimate", "std_error", "p_value", "fitted"}

LINEAR = [
    Case("sleep", "sleepstudy", "Reaction ~ Days * Subject", live=True),
    Case("sleep-clustered", "sleepstudy", "Reaction ~ Days", {"cluster": "Subject"}, live=True),
    Case(
        "sleep-weights-offset", "sleepstudy", "Reaction ~ Days + I(2 * Days)", {"weights": "Days", "offset": "Days^2"}
    ),
    Case(
        "sleep-mean",
        "sleepstudy",
        "Reaction ~ 1",
        {"cluster": np.where(np.arange(180) % 50, np.arange(180) % 9, np.nan), "robust": "HC0"},
    ),
    Case("boston", "MASS::Boston", "log(medv) ~ .", {"robust": True}),
    Case("cars-missing", "MASS::Cars93", "Price ~ 0 + Type + Luggage.room + ns(Weight, 3)", {"robust": "HC1"}),
    Case("whiteside", "MASS::whiteside", "Gas ~ Insul / Temp", {"robust": "HC2", "weights": "1 / (Temp + 2)"}),
]
CASES = [
    Case("cbpp", "cbpp", HERDS, BINOMIAL, live=True),
    Case("cbpp-quasi", "cbpp", HERDS, {"family": "quasibinomial"}),
    Case("cbpp-clustered", "cbpp", HERDS, BINOMIAL | {"cluster": "herd", "link": "cloglog"}, live=True),
    Case("cbpp-risk-ratio", "cbpp", "I(incidence / size) ~ period", BINOMIAL | {"link": "log", "weights": "size"}),
    Case("cbpp-risk-difference", "cbpp", HERDS, BINOMIAL | {"link": "identity"}),
    Case("birthwt", "MASS::birthwt", "low ~ age + lwt + factor(race) + smoke", BINOMIAL | {"robust": True}),
    Case("birthwt-uneven-weights", "MASS::birthwt", "low ~ age + smoke", BINOMIAL | {"weights": "lwt / 100"}),
    Case("biopsy-missing", "MASS::biopsy", "class ~ V1 + V3 + V6", BINOMIAL | {"link": "probit"}),
    Case(
        "menarche", "MASS::menarche", "cbind(Menarche, Total - Menarche) ~ poly(Age, 2)", BINOMIAL | {"link": "probit"}
    ),
    Case("insurance", "MASS::Insurance", "Claims ~ District + Group + Age + offset(log(Holders))", POISSON),
    Case(
        "ships",
        "MASS::ships",
        "incidents ~ type + factor(year)",
        {"family": "quasipoisson", "offset": "log(service)", "subset": "service > 0"},
    ),
    Case("quine-sqrt", "MASS::quine", "Days ~ Eth + Age", POISSON | {"link": "sqrt", "robust": "HC0"}),
    Case("quine-negbin", "MASS::quine", "Days ~ Sex / (Age + Eth * Lrn)", {"family": "negbin"}, live=True),
    Case(
        "epilepsy-negbin",
        "MASS::epil",
        "y ~ lbase + trt",
        {"family": "negbin", "cluster": "subject", "weights": "period"},
    ),
    Case("negbin-boundary", lambda: simulate_groups(6).eval("y = binary + (z > 0)"), "y ~ x", {"family": "negbin"}),
    Case("cats-gamma", "MASS::cats", "Hwt ~ Bwt + Sex", GAMMA),
    Case("cats-gamma-log", "MASS::cats", "Hwt ~ log(Bwt)", GAMMA | {"link": "log", "weights": "Bwt"}),
    Case("cats-gamma-identity", "MASS::cats", "Hwt ~ Bwt", GAMMA | {"link": "identity", "robust": "HC1"}),
    Case("cats-quasi", "MASS::cats", "Hwt ~ Bwt", {"family": "quasi", "variance": "mu^2", "link": "log"}),
    Case("anorexia", "MASS::anorexia", "Postwt ~ Prewt + Treat + offset(Prewt)"),
    Case("wtloss-log", "MASS::wtloss", "Weight ~ Days", {"link": "log"}),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(LINEAR + CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.lm if any(case is linear for linear in LINEAR) else pp.glm, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report
