"""`pyport.testing`, as another project's test suite uses it."""

import json
import subprocess
import sys

import pytest

import pyport as pp
from pyport.testing import assert_matches_r
from tests.support import TESTS

SUITE = """
import pytest
import pyport as pp

@pytest.mark.parametrize("label", ["../a", "../A"])
def test_sleep(matches_r, label):
    data = pp.dataset("sleepstudy")[{first} + (label == "../a"):]
    matches_r(pp.lm("Reaction ~ Days", data))
    matches_r(pp.lm("Reaction ~ 1", data))
"""


@pytest.mark.r
def test_a_suite_records_and_then_replays(tmp_path):
    def run(*flags, first=0):
        (tmp_path / "test_theirs.py").write_text(SUITE.format(first=first))
        command = [sys.executable, "-B", "-m", "pytest", "-q", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "Make it with pytest --record-r" in run()
    assert "2 passed" in run("--record-r")
    assert len(list((tmp_path / "recordings" / "test_theirs").glob("*.json"))) == 4
    assert "2 passed" in run()
    assert "recorded for other data" in run(first=5)


@pytest.mark.r
def test_a_difference_fails_with_the_report(sleep, tmp_path):
    fit, path = pp.lm("Reaction ~ Days", sleep), tmp_path / "answers.json"
    assert assert_matches_r(fit, path, record=True).passed
    content = json.loads(path.read_text())
    for run in ("default", "tight"):
        content["answers"][run]["value"]["estimate"]["values"][1] += 0.01
    path.write_text(json.dumps(content))
    with pytest.raises(AssertionError, match=r"estimate +Days .* differs"):
        assert_matches_r(fit, path)


def test_a_stored_recording_of_format_1_opens(sleep):
    fit = pp.lmer("Reaction ~ Days + (Days | Subject)", sleep)
    report = pp.audit(fit, recording=TESTS / "stored" / "recording-1.json")
    assert report.passed
    assert report.compared >= {"estimate", "std_error", "variance", "ranef", "fitted"}


@pytest.mark.r
def test_results_are_checked_with_their_fit(sleep, tmp_path):
    fit, path = pp.lm("Reaction ~ Days", sleep), tmp_path / "answers.json"
    limits = fit.confint(level=0.9)
    assert_matches_r(fit, limits, recording=path, record=True, strict=True)
    limits.iloc[1, -1] += 0.1
    with pytest.raises(AssertionError, match=r"confint.*: upper +Days .* differs"):
        assert_matches_r(fit, limits, path)


@pytest.mark.r
def test_strict_fails_where_only_converged_r_agrees(sleep, tmp_path):
    fit, path = pp.lm("Reaction ~ Days", sleep), tmp_path / "answers.json"
    assert_matches_r(fit, path, record=True)
    content = json.loads(path.read_text())
    content["answers"]["default"]["value"]["estimate"]["values"][1] += 0.01
    path.write_text(json.dumps(content))
    assert "match-converged" in assert_matches_r(fit, path).tally
    with pytest.raises(AssertionError, match="The audit is strict"):
        assert_matches_r(fit, path, strict=True)
