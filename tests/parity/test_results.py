"""Predictions, residuals, marginal means and the results that restate a fit, audited in R."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pyport as pp
from pyport.parity.questions import question_for
from pyport.parity.questions.follow_ups import follow_ups
from pyport.parity.questions.restated import printed_summary
from pyport.parity.tolerances import KNOWN_FAULTS
from pyport.results.call import origin_of
from tests.fit.test_contract import every_check, shared_fit
from tests.inference.test_emmeans_parity import nested
from tests.support import load

pytestmark = [pytest.mark.r, pytest.mark.filterwarnings("ignore::pyport.PyportWarning")]
HERDS = "cbind(incidence, size - incidence) ~ period"


@cache
def sleep():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, 180), unit="D")
    numbers = {"w": rng.uniform(0.5, 2, 180), "o": rng.normal(size=180), "x": rng.normal(size=180)}
    return load("sleepstudy").assign(**numbers, f=list("abc") * 60, day=days, twice=lambda own: 2 * own.Days)


def awkward():
    frame = sleep().copy()
    frame.loc[[3, 50], "x"], frame.loc[[0, 7], "w"] = np.nan, 0
    return frame.set_axis(frame.index[::-1] * 2)


def new():
    return sleep().iloc[[1, 40, 99]].assign(Days=[0.5, 3, 12], unused=[[1], [2], [3]])


@cache
def linear():
    return pp.lm("log(Reaction) ~ f + Days + twice", sleep(), weights="w")


@cache
def counts():
    return pp.glm("incidence ~ period", load("cbpp"), family="poisson", offset="log(size)")


@cache
def mixed():
    return pp.lmer("Reaction ~ f + Days + (Days | Subject)", sleep())


@cache
def herds():
    return pp.glmer(HERDS + " + (1 | herd)", load("cbpp"), family="binomial")


def marginal():
    return pp.geeglm("Reaction ~ f + Days", sleep(), id="Subject", corstr="exchangeable")


def weighted():
    return pp.svymix("Reaction ~ f + Days + (1 | Subject)", sleep(), weights="w", cluster_weights="1")


def pastes():
    return pp.lmer("strength ~ 1 + (1 | batch / cask)", load("lme4::Pastes"))


def restatements(fit):
    return [fit.fixef(), fit.vcov(), fit.glance(), fit.summary(), fit.fitted(), fit.model_matrix()]


AGREEING = {
    "lm rows": lambda: [
        linear().predict(new(), interval="prediction", se_fit=True, level=0.9),
        linear().predict(pl.DataFrame({"f": ["a", None], "Days": [1, 2], "twice": [2, 4]})),
        linear().residuals("pearson", scaled=True),
        linear().hatvalues(),
        linear().influence(),
        *restatements(linear()),
    ],
    "glm rows": lambda: [
        counts().predict({"period": ["1", "4"]}, offset=[1, 2], type="response", se_fit=True, interval="confidence"),
        counts().predict(load("cbpp"), offset="0"),
        counts().influence("herd"),
        *map(counts().residuals, ("response", "pearson", "deviance", "working")),
    ],
    "lmer rows": lambda: [
        mixed().predict(new(), se_fit=True),
        mixed().predict(re_form="NA", interval="confidence"),
        mixed().predict(new().assign(Subject=[1, 2, 308]), allow_new_levels=True),
        mixed().hatvalues(),
    ],
    "lmer tables": lambda: [
        mixed().coef(),
        mixed().ranef(),
        mixed().ranef().to_frame(),
        mixed().varcorr(),
        mixed().summary(ddf="kenward-roger"),
        *restatements(mixed()),
    ],
    "some random terms": lambda: [pastes().predict(re_form="~(1 | batch)")],
    "geeglm": lambda: [(fit := marginal()).predict(new(), se_fit=True), fit.influence(), pp.emmeans(fit, "f").pairs()],
    "svymix": lambda: [(fit := weighted()).predict(new()), fit.fitted(), pp.emmeans(fit, "f").pairs()],
    "lm means": lambda: [
        pp.emmeans(linear(), "f", type="response", level=0.9).pairs().tidy(adjust="sidak"),
        pp.emmeans(linear(), "1").summary(),
    ],
    "glm means": lambda: [
        pp.emmeans(counts(), "period", type="response").pairs(reverse=True),
        pp.emmeans(counts(), ["period"]).contrast({"bend": [1, -2, 1, 0]}),
    ],
    "lmer means": lambda: [
        pp.emmeans(mixed(), "f").pairs(),
        pp.emmeans(mixed(), "Days | f", at={"Days": np.array([0, 2.5])}, ddf="satterthwaite").pairs(),
    ],
    "glmer means": lambda: [pp.emmeans(herds(), "period", type="response").pairs()],
}
QUICK = ("lm rows", "glm rows", "glm means")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[] if case in QUICK else pytest.mark.full) for case in AGREEING]
)
def test_results_agree_with_r(case):
    report = pp.audit(*AGREEING[case]())
    assert report.passed, report
    assert {row.verdict for row in report.rows} <= {"match", "match-converged"}, report


def gamma_means():
    return pp.emmeans(pp.glm("log(Reaction) ~ f", sleep(), family="Gamma", link="log"), "f", type="response")


KNOWN = [
    ("lme4-new-offset", lambda: mixed().update(offset="o").predict(new())),
    ("lme4-prediction-errors", lambda: pastes().predict(se_fit=True)),
    ("lme4-leverages", lambda: herds().hatvalues()),
    ("predict-relearns", lambda: pp.lm("Reaction ~ I(Days - mean(Days))", sleep()).predict(new())),
    ("pbkrtest-weights", lambda: pp.emmeans(mixed().update(weights="w"), "f")),
    ("emmeans-defaults", lambda: pp.emmeans(linear(), "f").contrast("trt.vs.ctrl")),
    ("emmeans-quasi", lambda: pp.emmeans(counts().update(family="quasipoisson"), "period")),
    ("emmeans-two-scales", lambda: gamma_means().pairs()),
    ("emmeans-nesting", lambda: pp.emmeans(pp.lm("y ~ ab + a * t", nested()), "ab | t").pairs()),
    ("emmeans-nesting", lambda: pp.emmeans(pp.lm("y ~ a/b + a/c + t", nested()), "a")),
]


@pytest.mark.full
@pytest.mark.parametrize(("fault", "result"), KNOWN, ids=[fault for fault, _ in KNOWN])
def test_known_differences_are_named(fault, result):
    report = pp.audit(result())
    assert report.passed, report
    assert {row.note for row in report.rows if row.verdict == "known-difference"} == {KNOWN_FAULTS[fault]}


AWKWARD = {
    "lm": lambda: pp.lm("Reaction ~ poly(Days, 2) + twice + f * x + day", awkward(), offset=awkward().o.to_numpy()),
    "glm": lambda: pp.glm(HERDS, load("cbpp"), family="binomial"),
    "lmer": lambda: pp.lmer(
        "Reaction ~ Days + twice + x + (Days || Subject) + (1 | f)", awkward(), weights="w", na_action="exclude"
    ),
}


@pytest.mark.parametrize("model", AWKWARD)
def test_every_audit_of_a_fit_has_the_follow_ups(model):
    report = pp.audit(AWKWARD[model]())
    compared = {row.quantity for row in report.rows if row.verdict != "not-compared"}
    assert report.passed, report
    assert {"summary: misprint", "residuals: residuals", "confint: lower", "predict: prediction"} <= compared


def test_the_follow_ups_predict_rows_that_were_not_fitted():
    rows = origin_of(follow_ups(linear())[-1]).given["newdata"]
    assert not rows.Days.isin(sleep().Days).any()


CHANGES = {
    "cell": lambda table: table.iloc.__setitem__(0, table.iloc[0] * 1.01),
    "dropped": lambda table: table.pop(table.keys()[0]),
    "relabelled": lambda table: setattr(table, "index", ["other", *table.index[1:]]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("method", ["predict", "residuals", "hatvalues", "fitted", "fixef", "vcov", "model_matrix"])
def test_a_result_that_was_changed_fails(method, change):
    result = getattr(linear(), method)()
    CHANGES[change](result)
    assert "differs" in {row.verdict for row in pp.audit(result).rows}


@every_check
def test_no_decimal_of_a_summary_can_change_unnoticed(check):
    summary = shared_fit(check).summary()

    def is_misprinted(text):
        return printed_summary(replace(summary, text=text), origin_of(summary)).quantities["misprint"].values.any()

    assert not is_misprinted(summary.text)
    body = summary.text.removesuffix("\n".join(shared_fit(check).notes()))
    decimals = list(re.finditer(r"(?<![\w.])\d+\.\d+", body))
    assert len(decimals) > 5
    for found in decimals:
        line = body[body.rfind("\n", 0, found.start()) + 1 :].strip()
        if not line.startswith(("Signif.", "Adaptive quadrature", "Ratio", "Formula")):
            changed = str((int(found[0][0]) + 3) % 10)
            assert is_misprinted(summary.text[: found.start()] + changed + summary.text[found.start() + 1 :]), line


def test_simulated_responses_are_refused_with_the_reason():
    with pytest.raises(pp.ModelError, match="random numbers"):
        question_for(linear().simulate(seed=1))
