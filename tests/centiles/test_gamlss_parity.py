"""`gamlss`, `lms`, their distributions and their diagnostics against R's gamlss."""

import numpy as np
import pytest

import pyport as pp
from tests.support import Case, assert_close, load, quietly, r_numbers, recorded_and_live
from tests.support.centiles import skewed

REQUIRED = {"nobs", "rows", "deviance", "edf", "std_error", "centiles", "zscores"}


def smooth(term, family="BCCG", **options):
    names = ["sigma", "nu", "tau"][: 1 if family == "NO" else 2 if "CG" in family else 3]
    return {f"{name}_formula": f"~ {term}" for name in names} | {"family": family} | options


def weighted(frame, seed=1):
    return frame.assign(
        w=1 + np.arange(len(frame)) % 3, u=np.random.default_rng(seed).uniform(0.5, 8, len(frame)).round(3)
    )


ABDOM, BMI, CUBE_ROOT = "gamlss.data::abdom", "gamlss.data::dbbmi", "pb(age^(1/3))"
CASES = [
    *(
        Case(f"abdom-{name}", ABDOM, "y ~ pb(x)", smooth("pb(x)", name), live=name in ("NO", "BCCG"))
        for name in ("NO", "BCCG", "BCCGo", "BCT", "BCTo", "BCPE", "BCPEo")
    ),
    Case("abdom-df", ABDOM, "y ~ pb(x, df = 3)", smooth("pb(x, df = 3)")),
    Case("abdom-gaic", ABDOM, "y ~ pb(x, method = 'GAIC', k = 3)", {"sigma_formula": "~ pb(x, lambda = 50)"}),
    Case("abdom-parametric", ABDOM, "y ~ poly(x, 3)", {"sigma_formula": "~ x", "family": "BCT"}, live=True),
    Case("abdom-few-rows", ABDOM, "y ~ pb(x)", {"family": "BCCGo"}, lambda frame: frame[::7]),
    Case("abdom-sampling", ABDOM, "y ~ pb(x)", smooth("pb(x)", weights="u"), weighted),
    Case("abdom-frequency", ABDOM, "y ~ pb(x)", smooth("pb(x)", weights="w", weight_type="frequency"), weighted),
    Case("bmi", BMI, f"bmi ~ {CUBE_ROOT}", smooth(CUBE_ROOT, "BCCGo")),
    Case(
        "bmi-weighted",
        BMI,
        f"bmi ~ {CUBE_ROOT}",
        {"sigma_formula": f"~ {CUBE_ROOT}", "family": "BCPEo", "weights": "u"},
        lambda frame: weighted(frame[::5]),
    ),
    Case(
        "bmi-frozen-lambda",
        BMI,
        f"bmi ~ {CUBE_ROOT}",
        smooth(CUBE_ROOT, "BCTo", weights="u"),
        lambda frame: weighted(frame[::5], 6),
    ),
    Case("head", "gamlss.data::db", f"head ~ {CUBE_ROOT}", smooth(CUBE_ROOT, "BCTo")),
    Case(
        "rent",
        "gamlss.data::rent",
        "R ~ pb(Fl) + pb(A) + H + loc",
        {"sigma_formula": "~ pb(Fl) + loc", "family": "BCCGo", "contrasts": {"loc": "sum"}},
    ),
    Case(
        "air",
        "datasets::airquality",
        "Ozone ~ pb(Temp) + pb(Wind) + offset(Month / 100)",
        {"sigma_formula": "~ Solar.R", "family": "BCCGo"},
    ),
    Case(
        "rent-wide",
        "gamlss.data::rent",
        "R ~ pb(Fl)",
        {"sigma_formula": "~ pb(Fl)", "family": "BCCGo"},
        lambda frame: frame[::3],
        live=True,
    ),
    Case(
        "chicks",
        "datasets::ChickWeight",
        "weight ~ pb(Time) + Diet",
        {"sigma_formula": "~ pb(Time)", "family": "BCCGo"},
    ),
    Case("skewed", skewed, "y ~ pb(age) + sex", {"sigma_formula": "~ age", "family": "BCT"}, live=True),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.gamlss, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.r
@pytest.mark.parametrize(("family", "tau"), [("BCCG", None), ("BCT", 3.5), ("BCPE", 1.3), ("BCPE", 4.0)])
@pytest.mark.parametrize("nu", [-1.5, 0, 0.01, 2])
def test_distributions(family, tau, nu):
    ours, arguments = pp.distribution(family, 5, 0.4, nu, tau), f"5, 0.4, {nu}" + f", {tau}" * bool(tau)
    y, p = (0.5, 4, 5, 9), (0.001, 0.3, 0.5, 0.97)
    calls = (f"gamlss.dist::{kind}{family}(c{at}, {arguments})" for kind, at in zip("dpq", (y, y, p), strict=True))
    code = f"c({', '.join(calls)})"
    assert_close([*ours.pdf(y), *ours.cdf(y), *ours.ppf(p)], r_numbers(code), 1e-7, 1e-15)


@pytest.mark.r
def test_prediction_and_diagnostics():
    frame = load(ABDOM)
    fit = pp.gamlss("y ~ pb(x)", frame, **smooth("pb(x)"))
    start = """library(gamlss); assign('d', d, globalenv()); pdf(NULL)
        m <- gamlss(y ~ pb(x), ~ pb(x), ~ pb(x), family = BCCG, data = d, c.crit = 1e-7, trace = FALSE);"""
    with pytest.warns(pp.DataWarning, match="outside the fitted range"):
        ours = fit.centiles([13, 30, 45])
    code = "as.matrix(centiles.pred(m, xname = 'x', xvalues = c(13, 30, 45), cent = c(3, 50, 97), data = d)[-1])"
    theirs = r_numbers(f"{start} c({code}, Q.stats(m, d$x, plot = FALSE)[, 1:4], wp(m, d$x, n.iter = 4)$coef)", frame)
    assert_close(ours.T.to_numpy().ravel(), theirs[:9], 1e-5)
    assert_close(
        np.concatenate([table.T.to_numpy().ravel() for table in (fit.q_stats().iloc[:, :4], fit.worm())]),
        theirs[9:],
        1e-3,
        1e-3,
    )
    assert fit.zscores({"x": [30], "y": [230]}).item() == pytest.approx(-2.30014, abs=1e-4)


@pytest.mark.r
def test_q_statistics_without_smooth_terms():
    """The df of the variance's test is then a half."""
    frame = load(ABDOM)
    code = """library(gamlss); assign('d', d, globalenv())
        m <- gamlss(y ~ poly(x, 2), ~ x, family = BCCG, data = d, c.crit = 1e-7, trace = FALSE)
        c(tail(Q.stats(m, d$x, plot = FALSE)[, 1:4], 3))"""
    ours = pp.gamlss("y ~ poly(x, 2)", frame, sigma_formula="~ x").q_stats()
    assert_close(ours.iloc[-3:, :4].T.to_numpy().ravel(), r_numbers(code, frame), 1e-3, 1e-3)


@pytest.mark.r
def test_lms_chooses_the_family_and_the_power_as_r_does():
    with quietly():
        plain, searched = (pp.lms("y ~ x", load(ABDOM), power=power) for power in (1, "search"))
    assert list(plain.candidates.index) == ["BCTo", "BCPEo", "BCCGo", "NO"]
    assert_close(plain.candidates.gaic, [4798.145, 4800.269, 4801.331, 4948.869], 0, 0.02)
    assert searched.power == pytest.approx(0.46058, abs=2e-3)


@pytest.mark.r
def test_where_r_cycles_from_its_own_start_the_fit_is_a_fixed_point_of_its_equations():
    frame, formula = load("datasets::airquality").dropna(), "Ozone ~ pb(Temp) + pb(Wind) + offset(Month / 10)"
    fit = pp.gamlss(formula, frame, sigma_formula="~ Solar.R", family="BCCGo")
    code = f"""library(gamlss); assign('d', d, globalenv())
        m <- gamlss({formula}, ~ Solar.R, family = BCCGo, data = d, c.crit = 1e-7, trace = FALSE,
                    mu.start = d$mu, sigma.start = d$sigma, nu.start = d$nu)
        c(m$converged, fitted(m), fitted(m, 'sigma'))"""
    ours = fit.predict()
    assert_close([True, *ours.mu, *ours.sigma], r_numbers(code, frame.join(ours)))


@pytest.mark.r
def test_a_kurtosis_that_collapses_warns():
    """τ falls to about 0.1 at some ages, where R does not converge either."""
    with pytest.warns(pp.ConvergenceWarning, match="did not converge"):
        pp.gamlss(f"bmi ~ {CUBE_ROOT}", weighted(load(BMI)[::5]), **smooth(CUBE_ROOT, "BCPEo", weights="u"))
