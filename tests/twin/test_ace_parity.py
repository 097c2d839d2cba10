"""`ace` against OpenMx and mets."""

import pytest

import pyport as pp
from tests.support import Case, assert_close, load, quietly, r_numbers, recorded_and_live
from tests.support.twin import FREE, PAIRS, USUAL, WIDE, WOMEN, simulated

REQUIRED = {"nobs", "rows", "groups", "loglik", "aic", "bic", "estimate", "std_error"}
DANES = {"pair": "tvparnr", "zygosity": "zyg", "subset": "tvparnr < 1500"}


CASES = [
    *(
        Case(f"bmi-{model}", "OpenMx::twinData", "bmi ~ age", WOMEN | USUAL | {"model": model}, WIDE, model == "ACE")
        for model in ("ACE", "ADE", "AE", "CE", "E")
    ),
    Case("bmi-free", "OpenMx::twinData", "bmi ~ age", WOMEN | USUAL | FREE, WIDE),
    Case("bmi-fiml-pooled", "OpenMx::twinData", "bmi ~ age", WOMEN | FREE | {"pooled": True}, WIDE, live=True),
    Case("bmi-fiml", "OpenMx::twinData", "bmi ~ age + cohort", PAIRS | {"codes": {"DZOS": "DZ"}}, WIDE),
    Case(
        "height-in-metres", "OpenMx::twinData", "ht ~ 1", PAIRS | {"missing": "pairwise", "codes": {"DZOS": "DZ"}}, WIDE
    ),
    Case("weight-on-height", "OpenMx::twinData", "log(wt) ~ ht", WOMEN, WIDE),
    Case("obesity", "OpenMx::twinData", "I(bmi > 22) ~ age", WOMEN | USUAL | {"model": "ADE"}, WIDE, live=True),
    Case(
        "bmi-classes",
        "OpenMx::twinData",
        "cut(bmi, c(0, 21, 21.6, 22.5, 50), ordered_result = TRUE) ~ age",
        WOMEN | USUAL,
        WIDE,
    ),
    Case("danes", "mets::twinbmi", "bmi ~ gender * poly(age, 2)", DANES | {"contrasts": {"gender": "sum"}}),
    Case("danes-overweight", "mets::twinbmi", "I(bmi > 25) ~ gender + age", DANES | FREE),
    Case("own-covariates", simulated, "y ~ x1 + x2", PAIRS, live=True),
    Case("own-pooled", simulated, "y ~ x1 + x2 + offset(pair / 1000)", PAIRS | FREE | {"pooled": True}),
    Case("shared-and-conditioned", simulated, "y ~ sex + x1 + age", PAIRS, live=True),
    Case("shared-by-mz-only", simulated, "y ~ score + zygosity", PAIRS | {"model": "AE"}),
    Case("identical-only", simulated, "y ~ x1", PAIRS | {"model": "CE", "subset": "zygosity == 'MZ'"}),
    Case("binary-without-resemblance", simulated, "I(x2 > 0) ~ sex", PAIRS | {"model": "E"}),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.ace, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


def women(**options):
    with quietly():
        return pp.ace("bmi ~ age", WIDE(load("OpenMx::twinData")), **WOMEN | USUAL | options)


@pytest.mark.r
def test_profile_limits_are_exact_at_a_boundary():
    assert_close(women().confint(["A", "C"]), [[0.523879, 0.662234], [0, 0.060714]], atol=2e-6)
    assert_close(women(bounded=False).confint("A"), [[0.562502, 0.869949]], atol=2e-6)


@pytest.mark.r
@pytest.mark.parametrize(("kind", "genetic"), [("broad", "A + D"), ("narrow", "A")])
def test_profile_limits_of_heritability_under_ade_match_openmx(kind, genetic):
    frame = load("OpenMx::twinData").query("zyg in (1, 3)")[["zyg", "age", "bmi1", "bmi2"]].dropna(subset="age")
    ours = women(model="ADE").heritability(kind=kind)
    # The share is a parameter here, so that OpenMx gives the deviance with it fixed at each limit.
    parts = {"A + D": ("h * u", "h * (1 - u)"), "A": ("h", "(1 - h) * u")}[genetic]
    code = f"""library(OpenMx)
        fit <- function(h, free) {{
          scalar <- function(name, value, free = TRUE, ...)
            mxMatrix('Full', 1, 1, free, value, paste0(name, 0), ..., name = name)
          groups <- lapply(1:2, function(g) mxModel(c('MZ', 'DZ')[g], mxData(d[d$zyg == 2 * g - 1, ], 'raw'),
            scalar('m', 21), scalar('b', 0), scalar('v', 0.8), scalar('h', h, free), scalar('u', 0.5, TRUE, 0, 1),
            mxMatrix('Full', 1, 1, FALSE, 1 / g, name = 'k'), mxMatrix('Full', 1, 2, FALSE, 0, 'data.age', name = 'X'),
            mxAlgebra(k * {parts[0]} + k^2 * {parts[1]}, name = 'r'), mxAlgebra(m + b * X, name = 'M'),
            mxAlgebra(v * rbind(cbind(1, r), cbind(r, 1)), name = 'S'),
            mxExpectationNormal('S', 'M', c('bmi1', 'bmi2')), mxFitFunctionML()))
          mxRun(mxModel('all', groups, mxFitFunctionMultigroup(c('MZ', 'DZ'))), silent = TRUE)$output$fit
        }}
        c(fit({ours.lower}, FALSE), fit({ours.estimate}, FALSE), fit({ours.upper}, FALSE)) - fit(0.6, TRUE)"""
    assert_close(r_numbers(code, frame), [3.841459, 0, 3.841459], 0, 1e-4)


@pytest.mark.r
def test_the_saturated_model_matches_openmx():
    frame = load("OpenMx::twinData").query("zyg in (1, 3)")[["zyg", "age", "bmi1", "bmi2"]].dropna(subset="age")
    code = """library(OpenMx)
        fit <- function(means, variances) {
          groups <- lapply(1:2, function(g) mxModel(c('MZ', 'DZ')[g], mxData(d[d$zyg == 2 * g - 1, ], 'raw'),
            mxMatrix('Full', 1, 2, TRUE, 21, paste0('m', means[2 * g - 1:0]), name = 'M0'),
            mxMatrix('Full', 1, 1, TRUE, 0, 'b', name = 'B'), mxMatrix('Full', 1, 2, FALSE, 0, 'data.age', name = 'X'),
            mxMatrix('Symm', 2, 2, TRUE, diag(2), paste0('s', append(variances[2 * g - 1:0], 4 + g, 1)), name = 'S'),
            mxAlgebra(M0 + B %x% X, name = 'M'), mxExpectationNormal('S', 'M', c('bmi1', 'bmi2')), mxFitFunctionML()))
          mxRun(mxModel('all', groups, mxFitFunctionMultigroup(c('MZ', 'DZ'))), silent = TRUE)$output$fit
        }
        one <- rep(1, 4); two <- c(1, 1, 2, 2)
        c(fit(1:4, 1:4), fit(two, 1:4), fit(one, 1:4), fit(one, two), fit(one, one))"""
    assert_close(-2 * women().saturated().loglik, r_numbers(code, frame), 0, 1e-5)


@pytest.mark.r
def test_correlations_and_complete_pairs_match_mets():
    frame = load("mets::twinbmi").assign(heavy=lambda own: own.bmi > 25)
    options = {"pair": "tvparnr", "zygosity": "zyg", "missing": "pairwise"}
    code = "logLik(mets::twinlm(bmi ~ age + gender, d, id = 'tvparnr', zyg = 'zyg', DZ = 'DZ', type = 'ace'))"
    with quietly():
        loglik = pp.ace("bmi ~ age + gender", frame, **options).loglik()
    assert_close(loglik, r_numbers(code, frame)[0], 0, 1e-4)
    code = (
        "m <- mets::bptwin(heavy ~ age, d, id = 'tvparnr', zyg = 'zyg', DZ = 'DZ', type = 'u'); tanh(tail(coef(m), 2))"
    )
    with quietly():
        ours = pp.ace("heavy ~ age", frame, **options | {"missing": "twinwise"}).correlations().estimate
    assert_close(ours, r_numbers(code, frame), 1e-3)
