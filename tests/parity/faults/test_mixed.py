"""Faults planted in lmer and glmer. Each must fail an audit that passes without it."""

import sys
from functools import cache

import numpy as np
import pytest

import pyport as pp
from pyport.mixed.glmer_solution import GlmerSolution
from pyport.mixed.lmer_solution import LmerSolution
from pyport.numerics.families import GlmFamily
from tests.support import load, quietly

pytestmark = pytest.mark.r
LMER, GLMER = sys.modules[pp.lmer.__module__], sys.modules[pp.glmer.__module__]


def linear():
    options = {"reml": False, "weights": "1 + Days %% 3", "offset": "Days^2 / 4", "subset": "Days > 0"}
    return pp.lmer("Reaction ~ Days + (Days | Subject)", load("lme4::sleepstudy"), **options)


def binomial():
    options = {"link": "probit", "nagq": 5, "weights": "1 + size %% 2", "offset": "size / 50", "subset": "size > 4"}
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    return pp.glmer(formula, load("lme4::cbpp"), family="binomial", **options)


def overdispersed():
    return pp.glmer("incidence ~ 1 + (1 | period)", load("lme4::cbpp"), family="negbin")


def ignoring(option):
    return lambda specify, *arguments, **options: specify(*arguments, **options | {option: None})


def scaling(column, factor):
    def change(make, *arguments, **options):
        table = make(*arguments, **options)
        table[column] = table[column] * factor
        return table

    return change


def with_negative_correlations(list_parameters, solution):
    rows = list_parameters(solution)
    return [own._replace(estimate=-own.estimate) if own.term.startswith("cor__") else own for own in rows]


def with_reciprocals(list_parameters, family):
    return [own._replace(estimate=1 / own.estimate) for own in list_parameters(family)]


# The fit, and a function with its replacement, which is given the original first.
FAULTS = {
    "reml-ignored": (linear, LmerSolution, "of", lambda of, design, _: of(design, True)),
    "lmer-subset-ignored": (linear, LMER, "specify", ignoring("subset")),
    "lmer-weights-ignored": (linear, LMER, "specify", ignoring("weights")),
    "lmer-offset-ignored": (linear, LMER, "specify", ignoring("offset")),
    "glmer-subset-ignored": (binomial, GLMER, "specify", ignoring("subset")),
    "glmer-weights-ignored": (binomial, GLMER, "specify", ignoring("weights")),
    "glmer-offset-ignored": (binomial, GLMER, "specify", ignoring("offset")),
    "nagq-ignored": (binomial, GlmerSolution, "of", lambda of, design, family, _: of(design, family, 1)),
    "link-ignored": (binomial, GlmFamily, "named", lambda named, family, _: named(family, None)),
    "summary-statistic": (linear, LMER, "summary_table", scaling("t value", 1.01)),
    "summary-error": (binomial, GLMER, "summary_table", scaling("Std. Error", 1.01)),
    "varcorr-deviations": (linear, LMER.LmerFit, "varcorr", scaling("sdcor", 1.01)),
    "tidy-correlation-sign": (linear, LmerSolution, "other_parameters", with_negative_correlations),
    "tidy-theta-inverted": (overdispersed, sys.modules[GlmerSolution.__module__], "shape_parameters", with_reciprocals),
    "residual-df": (linear, LMER.LmerFit, "df_residual", lambda count, fit: count(fit) + 1),
    "criterion": (linear, LMER.LmerFit, "deviance", lambda deviance, fit: deviance(fit) - np.log(2 * np.pi)),
}


def audited(fit):
    with quietly():
        return pp.audit(fit())


clean = cache(audited)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_fails_the_audit(fault, monkeypatch):
    fit, owner, name, change = FAULTS[fault]
    assert clean(fit).passed, clean(fit)
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: change(original, *arguments, **options))
    report = audited(fit)
    assert not report.passed
    assert any(row.verdict == "differs" for row in report.rows)
