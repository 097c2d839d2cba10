"""The ICC and R²: the same from every function that fits a model, and as the performance package gives them."""

import numpy as np
import pytest

import pyport as pp
from tests.support import assert_close, load, r_numbers, simulate_groups

HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"


def herds():
    return load("cbpp").assign(row=range(56))


def shares(fit):
    return [*fit.icc(), *fit.r2(), *fit.icc(by_group=True)]


def performance(formula, frame, family):
    call = f"tight_glmer({formula}, d, family = {family})" if family else f"tight_lmer({formula}, d)"
    code = f"""assign('d', d, globalenv()); m <- {call}
        c(unlist(performance::icc(m)[c(1, 3)]), rev(unlist(performance::r2(m))),
          performance::icc(m, by_group = TRUE)$ICC)"""
    return r_numbers(code, frame)


@pytest.mark.parametrize(
    ("frame", "formula", "family"),
    [
        (load("sleepstudy"), "Reaction ~ Days + (Days | Subject)", "gaussian"),
        (load("sleepstudy"), "Reaction ~ Days + (Days || Subject)", "gaussian"),
        (herds(), HERDS, "binomial"),
        (herds(), f"{HERDS} + (1 | row)", "binomial"),
        (herds(), "incidence ~ period + (1 | herd)", "poisson"),
        (herds(), "incidence ~ period + offset(log(size)) + (1 | herd)", "poisson"),
        (simulate_groups(1).assign(row=range(300)), "count ~ z + (1 | g0) + (1 | row)", "poisson"),
        (simulate_groups(1, rows=900), "count ~ x + (x | g0)", "poisson"),
    ],
)
def test_one_model_has_one_icc(frame, formula, family):
    if family == "gaussian":
        plain, survey = pp.lmer(formula, frame, reml=False), pp.svymix(formula, frame)
    else:
        plain, survey = pp.glmer(formula, frame, family=family), pp.svymix(formula, frame, family=family, nagq=1)
    assert_close(shares(survey), shares(plain), 1e-4)
    assert f"{survey.icc(by_group=True).iloc[-1]:.4f}" in str(survey.summary())


@pytest.mark.parametrize(
    ("formula", "family"), [(HERDS, "binomial"), ("incidence ~ period + offset(log(size)) + (1 | herd)", "poisson")]
)
def test_design_weights_count_as_copies(formula, family):
    frame = herds().assign(w=lambda own: 1 + own.herd.cat.codes % 3)
    copies = frame.loc[frame.index.repeat(frame.w)]
    copies = copies.assign(herd=3 * copies.herd.cat.codes + copies.groupby("row").cumcount())
    weighted = pp.svymix(formula, frame, cluster_weights="w", family=family, nagq=1)
    assert_close(weighted.icc().adjusted, pp.glmer(formula, copies, family=family).icc().adjusted)


@pytest.mark.r
@pytest.mark.parametrize(
    ("data", "formula", "family"),
    [
        ("MASS::epil", "y ~ lbase + (1 | subject) + (1 | row)", "poisson"),
        ("cbpp", f"{HERDS} + (1 | row)", "binomial"),
        ("cbpp", f"{HERDS} + offset(size / 10)", "binomial"),
        ("sleepstudy", "Reaction ~ Days + offset(Days^2) + (1 | Subject)", None),
    ],
)
def test_offsets_and_row_effects_match_performance(data, formula, family):
    frame = load(data).assign(row=lambda own: np.arange(len(own)))
    fit = pp.glmer(formula, frame, family=family) if family else pp.lmer(formula, frame)
    assert_close(shares(fit), performance(formula, frame, family), 1e-3)  # It refits with lme4's defaults.


@pytest.mark.r
def test_the_unit_of_exposure_changes_nothing():
    """performance takes the mean count at an offset of zero, so it agrees once the offset is centred."""
    formula, frame = "incidence ~ period + offset(exposure) + (1 | herd)", herds()
    centred = np.log(frame["size"]) - np.log(frame["size"]).mean()
    theirs = performance(formula, frame.assign(exposure=centred), "poisson")
    for shift in (0, 6):
        fit = pp.glmer(formula, frame.assign(exposure=centred + shift), family="poisson")
        assert_close(shares(fit), theirs, 1e-3)
    assert performance(formula, frame.assign(exposure=centred + 6), "poisson")[0] < theirs[0] / 5
