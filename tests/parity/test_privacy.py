"""Reports show no subject's label or value, and saving them exposes nothing."""

import os
import sys

import pandas as pd
import pytest

import pyport as pp
from pyport.formula.table import Source
from pyport.parity.privacy import PrivateData
from tests.support import TESTS, quietly

posix = pytest.mark.skipif(sys.platform == "win32", reason="It uses POSIX's permissions.")
SECRETS = ("NHS", "7700", "4321", "8.371", "Smith")


def exported(reports):
    return reports.to_html() + reports.to_json() + reports.to_junit() + repr(reports) + reports.table().to_csv()


@pytest.fixture
def patients(sleep):
    first = sleep.index == 0
    return sleep.assign(
        Subject="NHS-" + sleep.Subject.astype(str),
        number=7700000 + sleep.Subject.astype(int),
        later=sleep.Reaction + 4321,
        debt=sleep.Reaction.round().mask(first, -4321),
        dose=sleep.Reaction.astype(str).mask(first, "ask Smith"),
        zygosity="MZ",
    )


@pytest.mark.parametrize(
    ("model", "formula", "options", "cause"),
    [
        ("growth_outcome", "Reaction ~ Days + (Days | Subject)", 'outcome="later ~ 1"', "constant within Subject"),
        ("growth_outcome", "Reaction ~ Days + (Days | number)", 'outcome="later ~ 1"', "in 18 of 18"),
        ("glm", "debt ~ Days", 'family="poisson"', "must not be negative"),
        ("glm", "I(-log(abs(debt))) ~ Days", 'family="Gamma"', "must be positive"),
        ("lm", "Reaction ~ dose", "", "holds numbers"),
        ("lm", "Subject ~ Days", "", "must be numeric"),
        ("lmer", "Reaction ~ Days + (1 | Subject)", 'subset="number == min(number)"', "only one level"),
        ("ace", "Reaction ~ 1", 'pair="number"\nzygosity="zygosity"', "at most two rows"),
    ],
)
def test_a_failed_plan_names_the_cause_but_no_subject_or_value(patients, tmp_path, model, formula, options, cause):
    patients.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "plan.toml").write_text(f'data="d.csv"\n[[audit]]\nmodel="{model}"\nformula="{formula}"\n{options}\n')
    with quietly():
        text = exported(pp.audit_plan(tmp_path / "plan.toml"))
    assert cause in text
    assert not [secret for secret in SECRETS if secret in text]


def test_a_file_that_cannot_be_read_gives_no_cell_to_the_report(tmp_path):
    (tmp_path / "d.csv").write_text('y,x\n"4,321",1\n"7,700",2\n')
    (tmp_path / "plan.toml").write_text('data="d.csv"\n[[audit]]\nmodel="lm"\nformula="y ~ x"\n')
    text = exported(pp.audit_plan(tmp_path / "plan.toml"))
    assert "thousands separator" in text and "4,321" not in text


@pytest.mark.r
def test_an_audit_withholds_the_values_in_rs_warnings(patients):
    counts = patients.assign(y=(patients.Reaction / 50).round().mask(patients.index == 0, 4.0000003))
    report = pp.audit(pp.glm("y ~ Days", counts, family="poisson"))
    assert "non-integer x = [withheld]" in report.to_json()


def test_warnings_keep_counts_statistics_and_fixed_levels():
    frame = pd.DataFrame({"id": ["O'Brien", "a"], "arm": ["drug", "placebo"], "y": [2.5, 3.0]}, index=["r7", "r8"])
    private = PrivateData.of_table(Source(frame).read(frame.columns, {}), public=["drug", "placebo"])
    message = (
        "3 rows of id \"O'Brien\" and 'a' have a y of 2.500000 (first: r7); armdrug has R-hat 1.66, idO'Brien not."
    )
    assert private.warning(message) == (
        "3 rows of id [withheld] and [withheld] have a y of [withheld] (first: [withheld]); armdrug has R-hat 1.66, "
        "id[withheld] not."
    )


def test_calls_keep_their_options_and_lose_subjects_labels():
    call = "predict(newdata={'id': ['p1'], 'arm': ['drug']}, level=0.95, type='link')"
    assert PrivateData({"p1"}, []).call(call) == call.replace("'p1'", "[withheld]")


@posix
def test_saving_keeps_a_files_mode_and_follows_a_link(tmp_path):
    report = pp.read_report(TESTS / "stored" / "audit-1.json")
    (target := tmp_path / "private.json").touch(mode=0o600)
    (link := tmp_path / "link.json").symlink_to(target)
    text = report.to_json(link)
    assert link.is_symlink() and target.read_text() == text
    assert target.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.json", "private.json"]


@posix
def test_saving_writes_into_a_pipe_and_does_not_replace_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    text = pp.read_report(TESTS / "stored" / "audit-1.json").to_junit(pipe)
    assert os.read(reader, 1 << 16).decode() == text and pipe.is_fifo()
    os.close(reader)
