"""Faults planted in predictions, residuals, marginal means and printed summaries."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import pyport as pp
from pyport.formula import new_rows
from pyport.inference import diagnostics, marginal_means, multiplicity, prediction, reference_grid
from pyport.regression import solution as regression
from pyport.results import text
from pyport.results.generalised import Modelled
from tests.support import load, quietly

pytestmark = pytest.mark.r


def counts():
    return pp.glm("incidence ~ period", load("cbpp"), family="poisson", offset="log(size)")


def cars():
    return pp.lm("Price ~ Type + Origin + Weight", load("MASS::Cars93"))


def mixed():
    return pp.lmer("Reaction ~ Days + (1 | Subject)", load("sleepstudy"))


SUBJECTS = {
    "glm": counts,
    "lmer": mixed,
    "means": lambda: pp.emmeans(cars(), "Origin"),
    "pairs": lambda: pp.emmeans(cars(), "Type").pairs(),
    "holm": lambda: pp.emmeans(cars(), "Type").pairs("holm"),
    "errors": lambda: counts().predict(type="response", se_fit=True),
    "interval": lambda: cars().predict(interval="prediction"),
    "leverages": lambda: cars().hatvalues(),
    "influence": lambda: counts().influence("herd"),
}


def changed(owner, name, change):
    """Pass a function's result through `change`."""

    def plant(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **options: change(original(*given, **options)))

    return plant


def given(owner, name, change):
    """Pass a function's arguments through `change`."""

    def plant(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: original(*change(*arguments)))

    return plant


def moved_mean(values):
    return values if not hasattr(values, "floats") else replace(values, values=values.floats * 1.01)


FAULTS = {
    "marginal-mean": ("means", changed(reference_grid, "_default_values", moved_mean)),
    "tukey-p": ("pairs", changed(multiplicity, "_means", lambda means: means + 1)),
    "tukey-limits": ("pairs", given(marginal_means, "critical_values", lambda df, level, _: (df, level, "none"))),
    "holm-as-bonferroni": ("holm", given(marginal_means, "adjusted_p", lambda t, df, _: (t, df, "bonferroni"))),
    "printed-means": ("pairs", changed(text, "format_p_values", lambda texts: texts[::-1])),
    "prediction-without-offset": ("glm", changed(new_rows, "_offset_option", lambda nodes: [])),
    "prediction-without-modes": ("lmer", changed(prediction, "random_predictor", np.zeros_like)),
    "prediction-errors": ("errors", changed(prediction, "_errors", lambda errors: errors * 1.01)),
    "prediction-interval": ("interval", given(prediction, "_limits", lambda *own: (*own[:3], "confidence", own[4]))),
    "printed-correlation": ("lmer", given(text, "correlation_lines", lambda names, own: (names, np.abs(own)))),
    "printed-quartiles": ("lmer", given(text, "quartile_lines", lambda values: (-values,))),
    "printed-p-values": ("glm", changed(text, "format_p_values", lambda texts: texts[::-1])),
    "residual-type": ("glm", given(Modelled, "residuals", lambda self, *types: (self, "pearson"))),
    "leverages": ("leverages", changed(regression, "_leverages", lambda values: values**2)),
    "cooks-distance": ("influence", changed(diagnostics, "pseudo_inverse", lambda inverse: 1.1 * inverse)),
}


def audited(subject):
    with quietly():
        return pp.audit(SUBJECTS[subject]())


clean = cache(audited)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_fails_the_audit(fault, monkeypatch):
    subject, plant = FAULTS[fault]
    assert clean(subject).passed, clean(subject)
    plant(monkeypatch)
    report = audited(subject)
    assert not report.passed
    assert any(row.verdict == "differs" for row in report.rows)
