"""What an auditor takes away: the page, the JSON and the R script."""

import json
import re
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from pyport.parity.installation import find_installation
from pyport.parity.validation import audit_check
from pyport.parity.validation.suite import SUITE
from tests.support import TESTS, assert_close
from tests.support.scripts import converged, run_script

QUICK = ("glm", "lmer", "growth_outcome", "gamlss")


@pytest.mark.parametrize("check", SUITE, ids=lambda check: f"{check.name}-recorded")
def test_every_model_exports_and_reads_back(check, tmp_path, request):
    report = audit_check(check, record=request.config.getoption("--record-r"))
    page = report.to_html(tmp_path / "a.html")
    assert page.index("<h1>PASSED") < page.index("Quantities") < page.index("<svg") < page.index(report.data["sha256"])
    assert not re.search(r"<(script|link|img)|https?://", page)
    json.loads(report.to_json(tmp_path / "a.json"), parse_constant=pytest.fail)
    assert pp.read_report(tmp_path / "a.json").to_html() == page


@pytest.mark.r
@pytest.mark.parametrize(
    "check", [pytest.param(own, id=own.name, marks=[pytest.mark.full] * (own.name not in QUICK)) for own in SUITE]
)
def test_the_script_repeats_the_r_side_without_python(check, tmp_path):
    report = audit_check(check, live=True)
    assert report.passed, report
    assert set(report.seconds) == {"pyport", "default R", "converged R"}
    report.save_r(tmp_path)
    if len(converged(report)):
        assert_close(run_script(tmp_path), converged(report), rtol=1e-6)
    else:  # A smooth curve has no estimates to compare.
        subprocess.run(
            [find_installation().prefix / "bin" / "Rscript", "audit.R"],
            cwd=tmp_path,
            env=find_installation().environment(),
            check=True,
        )


@pytest.mark.r
def test_the_script_reads_the_users_own_file_and_refuses_another(sleep, tmp_path):
    frame = sleep.assign(
        half=pd.Categorical(np.where(sleep.Days < 5, "z", "a"), ["z", "a"]),
        odd=sleep.Days % 2 == 1,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(sleep.index, "D"),
        Reaction=sleep.Reaction.mask(sleep.index % 17 == 0),
    )
    report = pp.audit(
        pp.lm("Reaction ~ half + odd + day", frame, contrasts={"half": [[1.0], [-2.0]]}, subset="Days > 0")
    )
    assert report.data["dropped"] == {"missing values": 9, "outside the subset": 18}
    assert report.data["factors"][0] == {"name": "half", "levels": ["z", "a"], "contrasts": "[[1.0], [-2.0]]"}
    report.r_script(tmp_path / "audit.R")
    frame.to_csv(tmp_path / "mine.csv")
    assert_close(run_script(tmp_path, "mine.csv"), converged(report), rtol=1e-7)
    frame[1:].to_csv(tmp_path / "mine.csv")
    assert "has 179 rows" in run_script(tmp_path, "mine.csv")


@pytest.mark.r
def test_reports_hold_no_rows_and_name_no_subject(sleep):
    frame = sleep.assign(Subject=sleep.Subject.cat.rename_categories(lambda label: f"patient-{label}"))
    weights = 1 + np.sqrt(np.arange(180.0))
    for fit in (
        pp.lmer("Reaction ~ Days + (Days | Subject)", frame, weights=weights),
        pp.gamlss("Reaction ~ pb(Days)", frame),
    ):
        report = pp.audit(fit)
        for text in (report.to_html(), report.to_json(), report.r_script(), report.to_junit()):
            assert "patient-" not in text
            assert not [value for value in frame.Reaction if f"{value:.4f}" in text]
            assert f"{weights[2]:.6f}" not in text
        assert "fitted = " not in report.r_script().partition("library(splines)")[0]


@pytest.mark.r
def test_names_and_levels_stay_text_in_every_export(sleep, tmp_path):
    name = '=1"); file.create("ran"); ("<b>é'
    levels = ["`'\\\x01</pre><i>{{ 7 * 7 }}", "NA", "=cmd()", "'@x", "-1"]
    frame = sleep.assign(**{name: np.array(levels)[sleep.Days % 5]})
    report = pp.audit(pp.lm(f"Reaction ~ `{name}`", frame, weights=1.0 + sleep.Days.to_numpy()))
    assert report.passed, report
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(report.to_html())
    assert not {"b", "i"} & set(tags)
    failed = replace(report, rows=[row._replace(verdict="differs") for row in report.rows])
    assert "<b>" in "".join(ElementTree.fromstring(failed.to_junit().encode()).itertext())
    report.save_r(tmp_path)
    cells = pd.read_csv(tmp_path / "data.csv", header=None, dtype=str).stack().dropna()
    assert not cells.str.match("[=@+]").any()
    assert_close(run_script(tmp_path), converged(report), rtol=1e-7)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(pp.DataError, match="already holds"):
        report.save_r(tmp_path)


def test_stored_reports_open_whole(tmp_path):
    stored = TESTS / "stored" / "audit-1.json"
    reports = pp.read_report(stored)
    assert json.loads(reports.to_json()) == json.loads(stored.read_text())
    assert "1 passed, 1 could not be audited" in reports.to_html()
    (tmp_path / "later.json").write_text(json.dumps({"format": "pyport-audit", "version": 2}))
    with pytest.raises(pp.RecordingError, match="version 2"):
        pp.read_report(tmp_path / "later.json")
