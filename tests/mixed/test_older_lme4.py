"""Audits with lme4 1.1, which Debian ships. They run where the system's own R has it."""

import shutil
import subprocess

import pytest

import pyport as pp
from tests.mixed import test_glmer_parity, test_lmer_parity
from tests.support import load

pytestmark = pytest.mark.r
CHECK = "stopifnot(packageVersion('lme4') < '2.0'); for (name in c('lmerTest', 'numDeriv')) loadNamespace(name)"
LINEAR = ("sleep", "sleep-weights", "sleep-income", "sleep-tied-terms", "dyestuff2-boundary", "oxide")
GENERALISED = ("cbpp-cloglog", "cbpp-nagq0", "cbpp-nagq9", "grouseticks-negbin", "grouseticks-nested-nagq5")
CASES = [
    pytest.param(fitter, case, id=case.name, marks=[] if case.name in ("oxide", "cbpp-nagq9") else pytest.mark.full)
    for fitter, cases, names in (
        (pp.lmer, test_lmer_parity.CASES, LINEAR),
        (pp.glmer, test_glmer_parity.CASES, GENERALISED),
    )
    for case in cases
    if case.name in names
]


@pytest.fixture(scope="module")
def rscript():
    path = shutil.which("Rscript")
    if path is None or subprocess.run([path, "-e", CHECK], capture_output=True, check=False).returncode:
        pytest.skip("No Rscript with lme4 1.1 and lmerTest is on the path.")
    return path


@pytest.fixture(autouse=True)
def older_r(rscript, monkeypatch):
    monkeypatch.setenv("PYPORT_RSCRIPT", rscript)


@pytest.mark.parametrize(("fitter", "case"), CASES)
def test_matches_the_older_lme4(fitter, case):
    report = pp.audit(case.fit(fitter))
    assert report.versions["lme4"].startswith("1.")
    assert report.passed, report


def test_a_structure_that_it_lacks_is_named():
    report = pp.audit(pp.lmer("Reaction ~ Days + diag(Days | Subject)", load("lme4::sleepstudy")))
    assert not report.passed
    assert "diag() terms need a newer lme4" in report.doubts[0]


@pytest.mark.full
def test_profiled_parameters_are_matched_across_lme4s_two_numberings(sleep):
    report = pp.audit(pp.lmer("Reaction ~ Days + (Days | Subject)", sleep).confint([".sig02", ".sig03"]))
    assert report.tally == "4 match", report
