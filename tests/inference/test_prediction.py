"""Standard errors of predictions, beside R's."""

import numpy as np
import pytest

import pyport as pp
from tests.support import assert_close, load, quietly, r_numbers, simulate_groups

pytestmark = pytest.mark.r


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
        ("lme4::Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    ],
)
def test_lmer_errors_given_the_random_effects_are_lme4s(name, formula):
    data = load(name)
    fit = pp.lmer(formula, data)
    for re_form in (None, "NA"):
        code = f"predict(tight_lmer({formula}, d), d, se.fit = TRUE, re.form = {re_form or 'NULL'})$se.fit"
        assert_close(fit.predict(data, se_fit=True, re_form=re_form).se_fit, r_numbers(code, data))


def test_glmer_errors_given_the_random_effects_are_lme4s():
    data, formula = load("cbpp"), "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    ours = pp.glmer(formula, data, family="binomial").predict(se_fit=True).se_fit
    assert_close(ours, r_numbers(f"predict(tight_glmer({formula}, d, family = binomial), se.fit = TRUE)$se.fit", data))


def test_a_balanced_nested_design_has_one_error_where_lme4_has_several():
    data, formula = load("lme4::Pastes"), "strength ~ 1 + (1 | batch / cask)"
    fit = pp.lmer(formula, data)
    assert_close(fit.predict(se_fit=True).se_fit, fit.sigma() * np.sqrt(fit.hatvalues().mean()), 1e-9)
    assert_close(fit.hatvalues(), r_numbers(f"hatvalues(tight_lmer({formula}, d))", data))
    assert np.ptp(r_numbers(f"predict(tight_lmer({formula}, d), se.fit = TRUE)$se.fit", data)) > 1


@pytest.mark.parametrize("nested", [False, True])
def test_errors_for_new_combinations_of_levels_follow_the_dense_equations(nested):
    data = simulate_groups(3, (25, 8), 90, nested=nested)
    with quietly():
        fit = pp.lmer("y ~ x + (1 | g0) + (1 | g1)", data, weights="w")
    new = data.assign(x=data.z, g1=np.roll(data.g1, 1), g0=data.g0.mask(data.index == 0, 99))

    def columns(rows):
        groups = [rows[name].to_numpy()[:, None] == np.unique(data[name]) for name in ("g0", "g1")]
        return np.column_stack([np.ones(len(rows)), rows.x, *groups])

    priors = np.repeat([0, *(1 / fit.varcorr().vcov[:2])], [2, data.g0.nunique(), data.g1.nunique()])
    precision = columns(data).T * data.w.to_numpy() @ columns(data) / fit.sigma() ** 2 + np.diag(priors)
    expected = np.sqrt(np.diag(columns(new) @ np.linalg.solve(precision, columns(new).T)))
    assert_close(fit.predict(new, se_fit=True, allow_new_levels=True).se_fit, expected, 1e-8)


def test_a_glm_interval_is_that_of_the_link_transformed():
    data = load("cbpp")
    ours = pp.glm("incidence ~ period", data, family="poisson").predict(type="response", interval="confidence")
    code = "p <- predict(glm(incidence ~ period, poisson, d), se.fit = TRUE); exp(p$fit + qnorm(0.975) * p$se.fit)"
    assert_close(ours.upr, r_numbers(code, data))
