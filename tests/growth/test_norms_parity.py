"""`growth_norms` against the brute-force likelihood, and its special cases against OpenMx and lme4."""

from functools import partial

import numpy as np
import pytest

import pyport as pp
from tests.support import Case, assert_close, quietly, r_numbers, recorded_and_live
from tests.support.growth import LINEAR, screened

REQUIRED = {"nobs", "rows", "groups", "loglik", "estimate", "std_error", "variance", "variance_error", "ranef"}


def two_stage(frame):
    """Oxford boys, screened by a count that follows their height, with every third left unmeasured."""
    rank = frame.height.groupby(frame.Subject, observed=True).transform("mean").rank(pct=True)
    number = frame.Subject.astype(int)
    return frame.assign(score=(6 * rank + number % 5).round(), height=frame.height.where(number % 3 > 0))


def second_stage(frame):
    """Dental distances, with a score near the first one, and half of the children with small ones unmeasured."""
    first = frame.groupby("Subject", observed=True).distance.transform("first")
    number = frame.Subject.cat.codes
    return frame.assign(first=first + number % 4, distance=frame.distance.where((first > 22) | (number % 2 > 0)))


CASES = [
    Case("negbin", screened, LINEAR, {"aux": "score"}, live=True),
    Case("negbin-boundary", partial(screened, 0, 0.0), LINEAR, {"aux": "score"}),
    Case("poisson-missingness", screened, LINEAR, {"aux": "score", "aux_family": "poisson", "missingness": True}),
    Case("transformed", screened, LINEAR, {"aux": "score", "aux_family": "gaussian"}),
    Case(
        "two-scores",
        screened,
        "y ~ poly(age, 2) + sex + (age | id)",
        {"aux": ["score ~ sex", "referred"], "aux_family": ["negbin", "binomial"], "contrasts": {"sex": "sum"}},
    ),
    Case("plain", screened, LINEAR, {}),
    Case("known-weights", screened, "y ~ ns(age, 3) + (age | id)", {"weights": "weight", "boxcox": 0.5}),
    Case("estimated-weights", screened, LINEAR, {"weights": "~ score + sex", "corrected": True}, live=True),
    Case("weighted-power", screened, LINEAR, {"weights": "~ score", "boxcox": "ml"}),
    Case("power", screened, LINEAR, {"aux": "score", "boxcox": "ml"}),
    Case("oxboys", "nlme::Oxboys", "height ~ age + (age | Subject)", {"aux": "score"}, two_stage, live=True),
    Case(
        "orthodont",
        "nlme::Orthodont",
        "distance ~ I(age - 11) + Sex + (I(age - 11) | Subject)",
        {"aux": "first ~ Sex", "aux_family": "gaussian", "zero_skew": False},
        second_stage,
    ),
]


@pytest.mark.parametrize(("case", "live"), list(recorded_and_live(CASES)))
def test_matches_r(case, live, pytestconfig):
    report = case.audit(pp.growth_norms, pytestconfig, live)
    assert report.compared >= REQUIRED
    assert report.passed, report


@pytest.mark.r
def test_whole_weights_are_lme4_on_copied_children():
    frame = screened().assign(weight=lambda own: 1 + own.id % 3)
    fit = pp.growth_norms(LINEAR, frame, weights="weight")
    code = """d <- d[rep(seq_len(nrow(d)), d$weight), ]
        d$id <- paste(d$id, sequence(d$weight[!duplicated(d[c('id', 'age')])]))
        m <- lme4::lmer(y ~ I(age / 30) + (I(age / 30) | id), d, REML = FALSE,
                        control = lme4::lmerControl('bobyqa', optCtrl = list(rhoend = 1e-10)))
        c(logLik(m), lme4::fixef(m) / c(1, 30), sigma(m))"""
    assert_close([fit.loglik(), *fit.fixef(), fit.varcorr().sdcor.iloc[-1]], r_numbers(code, frame), 1e-6)


@pytest.mark.r
def test_a_normal_score_is_the_structural_model_of_openmx():
    frame = screened().assign(score=lambda own: np.sqrt(own.score))
    with quietly():
        fit = pp.growth_norms(LINEAR, frame, aux="score", aux_family="gaussian", zero_skew=False)
    code = """library(OpenMx); wide <- data.frame(y = matrix(d$y, ncol = 3, byrow = TRUE),
            t = matrix(d$age / 30, ncol = 3, byrow = TRUE), a = d$score[!duplicated(d$id)])
        names(wide) <- c(y <- paste0('y', 1:3), paste0('t', 1:3), 'a')
        m <- mxRun(silent = TRUE, mxModel('m', type = 'RAM', manifestVars = c(y, 'a'), latentVars = c('u', 'v'),
            mxData(wide, 'raw'), mxPath('u', y, free = FALSE, values = 1),
            mxPath('u', 'a', values = 0.03, labels = 'z'),
            mxPath('v', y, free = FALSE, labels = paste0('data.t', 1:3)),
            mxPath(c('u', 'v'), arrows = 2, connect = 'unique.pairs', values = c(200, 0, 10)),
            mxPath(c(y, 'a'), arrows = 2, values = c(50, 50, 50, 1), labels = c('e', 'e', 'e', 'w')),
            mxPath('one', c('u', 'v', 'a'), values = c(100, 25, -2), labels = c('b', NA, NA))))
        c(-m$output$fit / 2, coef(m)[c('b', 'z')], m$output$standardErrors[c('b', 'z'), ])"""
    theirs, ours = r_numbers(code, frame), fit.tidy().set_index("term").query("effect == 'fixed' or term == 'level'")
    assert_close(fit.loglik(), theirs[0], 0, 1e-5)
    assert_close(ours.iloc[[0, 2]][["estimate", "std_error"]].T.to_numpy().ravel(), theirs[1:], 2e-3)
