import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import pyport as pp
from pyport.numerics.families import GlmFamily, Response
from tests.support import load, r_eval, r_numbers, simulate_groups

SEEDS = st.integers(0, 10_000)
LINKS = sm.families.links
MODELS = [
    ("y", "gaussian", "identity", sm.families.Gaussian()),
    ("binary", "binomial", "logit", sm.families.Binomial()),
    ("binary", "binomial", "probit", sm.families.Binomial(LINKS.Probit())),
    ("binary", "binomial", "cloglog", sm.families.Binomial(LINKS.CLogLog())),
    ("count", "poisson", "log", sm.families.Poisson()),
    ("w", "gamma", "log", sm.families.Gamma(LINKS.Log())),
]


@given(st.sampled_from(MODELS), SEEDS)
def test_statsmodels_agrees(model, seed):
    response, family, link, theirs = model
    frame, formula = simulate_groups(seed), f"{response} ~ x * z"
    fit = pp.glm(formula, frame, family=family, link=link, offset="w / 10")
    expected = sm.formula.glm(formula, frame, family=theirs, offset=frame.w / 10).fit(tol=1e-13)
    assert_allclose(fit.coef(), expected.params, atol=1e-6)
    assert_allclose(fit.tidy().std_error, expected.bse, rtol=1e-5)
    assert_allclose([fit.deviance(), fit.null_deviance()], [expected.deviance, expected.null_deviance], rtol=1e-7)


@given(st.sampled_from(["HC0", "HC1", "HC2", "HC3", "cluster"]), SEEDS)
def test_statsmodels_agrees_on_robust_errors(kind, seed):
    frame = simulate_groups(seed)
    fit = pp.lm("y ~ x * z", frame, weights="w", **({"cluster": "g0"} if kind == "cluster" else {"robust": kind}))
    options = {"groups": frame.g0} if kind == "cluster" else None
    expected = sm.formula.wls("y ~ x * z", frame, weights=frame.w).fit(cov_type=kind, cov_kwds=options)
    assert_allclose(fit.vcov(), expected.cov_params(), atol=1e-12)
    assert_allclose(
        [fit.r_squared(), fit.f_test()[0], fit.loglik()], [expected.rsquared, expected.fvalue, expected.llf]
    )


@given(st.sampled_from(MODELS), SEEDS, st.sampled_from([1e-6, 1e9]))
def test_scale_and_origin_of_a_covariate_do_not_matter(model, seed, factor):
    response, family, link, _ = model
    frame = simulate_groups(seed)
    frames = frame, frame.assign(x=factor * (frame.x + 2000))
    plain, moved = (pp.glm(f"{response} ~ x + z", data, family=family, link=link) for data in frames)
    assert_allclose(moved.tidy().statistic[1:], plain.tidy().statistic[1:], atol=1e-6)


def test_vectorised_exponentials_are_exact_to_rounding():
    eta = np.concatenate([np.linspace(-690, 690, 10_001), np.linspace(-3, 3, 10_001)])
    zeros = Response(0 * eta, 0 * eta + 1)
    assert_allclose(GlmFamily.named("poisson").mean(eta), np.exp(eta), rtol=1e-15)
    assert_allclose(GlmFamily.named("binomial").mean(eta), expit(eta), rtol=1e-15)
    assert_allclose(GlmFamily.named("binomial").terms(eta, zeros)[0], 2 * np.logaddexp(0, eta), rtol=2e-15)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(
    ("response", "culprit"),
    [("I(x > 0)", "x"), ("I(binary == 1 | g0 == 2)", r"factor\(g0\)"), ("I(x + z > 0)", "x and z")],
)
def test_separation_names_the_term(link, response, culprit):
    with pytest.warns(pp.SeparationWarning, match=f"Separation: {culprit}"):
        fit = pp.glm(f"{response} ~ x + z + factor(g0)", simulate_groups(2, (4,)), family="binomial", link=link)
    assert not fit.converged


@pytest.mark.filterwarnings("error")
def test_extreme_but_finite_fits_are_not_called_separated():
    frame = simulate_groups(2, rows=3000).eval("steep = 40 * x + z > 0")
    assert pp.glm("steep ~ x", frame, family="binomial").converged


@pytest.mark.parametrize(
    ("fitter", "formula", "options", "message"),
    [
        (pp.lm, "Reaction ~ (1 | Subject)", {}, "Use lmer"),
        (pp.lm, "Subject ~ Days", {}, "must be numeric"),
        (pp.lm, "Reaction ~ Subject * factor(Days)", {}, "as many coefficients as rows"),
        (pp.lm, "Reaction ~ Days", {"cluster": "Subject", "robust": "HC3"}, "'HC0', 'HC1'"),
        (pp.lm, "Reaction ~ Days", {"cluster": "Days >= 0"}, "two or more clusters"),
        (pp.lm, "Days ~ I(Reaction == max(Reaction))", {"robust": True}, "leverage 1"),
        (pp.glm, "Days ~ 1", {"family": "Gamma"}, "be positive"),
        (pp.glm, "Reaction ~ 1", {"family": "poisson"}, "quasi"),
        (pp.glm, "Days ~ 1", {"family": "poison"}, "'poisson'"),
        (pp.glm, "Days ~ 1", {"variance": "mu"}, "quasi"),
    ],
)
def test_refusals_name_the_cause(sleep, fitter, formula, options, message):
    with pytest.raises(pp.PyportError, match=message):
        fitter(formula, sleep, **options)


def test_a_perfect_fit_is_reported(sleep):
    with pytest.warns(pp.DataWarning, match="perfect"):
        assert pp.lm("I(2 * Days + 1) ~ Days", sleep).converged


@pytest.mark.r
def test_methods_match_r():
    cats = load("MASS::cats")
    linear, gamma = pp.lm("Hwt ~ Bwt * Sex", cats, weights="Bwt"), pp.glm("Hwt ~ Bwt", cats, family="Gamma")
    r_eval("l <<- lm(Hwt ~ Bwt * Sex, d, weights = Bwt); g <<- glm(Hwt ~ Bwt, Gamma, d, epsilon = 1e-14); NULL", cats)
    kinds = ("deviance", "pearson", "working", "response")
    for ours, theirs in [
        *(
            (fit.residuals(kind), f"residuals({name}, '{kind}')")
            for kind in kinds
            for fit, name in ((linear, "l"), (gamma, "g"))
        ),
        (linear.predict(cats, interval="prediction", level=0.9), "predict(l, d, interval = 'prediction', level = 0.9)"),
        (linear.predict(cats, interval="confidence"), "predict(l, d, interval = 'confidence')"),
        (gamma.predict(cats, type="response", se_fit=True), "unlist(predict(g, d, 'response', se.fit = TRUE)[1:2])"),
        (gamma.sigma(), "sigma(g)"),
    ]:
        assert_allclose(np.ravel(ours, order="F"), r_numbers(theirs, cats), rtol=1e-6, atol=1e-9, err_msg=theirs)
    quine = load("MASS::quine")
    expected = r_numbers("MASS::glm.nb(Days ~ Age, d)$SE.theta", quine)
    assert_allclose(pp.glm("Days ~ Age", quine, family="negbin").theta_std_error, expected, rtol=1e-4)


@pytest.mark.r
@pytest.mark.parametrize(
    ("fitter", "formula", "options", "start"),
    [
        (pp.lm, "Reaction ~ Days + I(2 * Days) + I(Days > 4)", {}, "Residuals:"),
        (pp.lm, "Reaction ~ 0 + Days", {}, "Residuals:"),
        (pp.glm, "I(Reaction > 300) ~ Days", {"family": "binomial"}, "Coefficients:"),
        (pp.glm, "Reaction ~ Days", {"family": "quasipoisson"}, "Coefficients:"),
    ],
)
def test_summary_reads_as_r_prints_it(sleep, fitter, formula, options, start):
    family = f", {options['family']}, epsilon = 1e-14" if options else ""
    theirs = r_eval(f"capture.output(summary({fitter.__name__}({formula}, data = d{family})))", sleep)
    with pytest.warns(pp.RankWarning) if "2 *" in formula else np.errstate():
        ours = str(fitter(formula, sleep, **options).summary()).splitlines()
    words = [
        [
            line.split()
            for line in lines[lines.index(start) :]
            if line and "dropped" not in line and "Fisher" not in line
        ]
        for lines in (ours, theirs)
    ]
    assert words[0] == words[1]


@pytest.mark.parametrize("weight", [1, 1e4, 1e8])
def test_a_quasi_family_reports_separation_whatever_its_dispersion(weight):
    frame = {"y": [0, 0, 0, 1, 5, 2, 9, 4], "a": list("uuuvvvvv"), "w": [weight] * 8}
    with pytest.warns(pp.SeparationWarning):
        assert not pp.glm("y ~ a", frame, family="quasipoisson", weights="w").converged
