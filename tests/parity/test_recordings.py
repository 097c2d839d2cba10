"""Recordings cannot mislead, and are safe to commit."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import pyport as pp
from pyport.fit.declaration import Quantity, Question
from pyport.parity.comparison import compare
from pyport.parity.recording import replay, write_recording
from pyport.parity.request import Request
from pyport.parity.validation.suite import twins
from tests.parity.test_audit import SLOPES, differing, scaled
from tests.support import TESTS, quietly

FIRST, SECOND = (TESTS / "stored" / f"recording-{version}.json" for version in (1, 2))


@pytest.fixture
def named(sleep):
    return sleep.assign(Subject="child-" + sleep.Subject.astype(str), half=np.where(sleep.Days < 5, "early", "late"))


def agreeing(request, **more):
    """Answers from an R that gives just pyport's numbers."""
    value = {
        name: {"terms": own.terms, "values": own.values.tolist(), "scale": [1.0]}
        for name, own in request.quantities().items()
    }
    run = {"value": value, "said": more.pop("said", [])}
    return {"versions": {"R": ["4.5.3"]}, "default": run, "tight": run} | more


def recorded(fit, path, **more):
    request = Request.of(fit, [])
    write_recording(path, request, agreeing(request, **more))
    return path


def edited(source, path, **changes):
    path.write_text(json.dumps(json.loads(source.read_text()) | changes))
    return path


@pytest.mark.r
def test_a_replay_gives_the_live_verdicts_without_r(sleep, tmp_path, monkeypatch):
    fit = pp.lmer("Reaction ~ year + (year | Subject)", sleep.assign(year=sleep.Days + 2000))
    path = tmp_path / "new" / "sleep.json"
    live = pp.audit(fit, recording=path, record=True).table()
    monkeypatch.setenv("PYPORT_CACHE", str(tmp_path / "no-r"))
    columns = ["quantity", "verdict", "note", "reference"]
    assert pp.audit(fit, recording=path).table()[columns].equals(live[columns])
    assert "estimate" in differing(pp.audit(scaled(fit, estimate=1.001), recording=path))
    assert [file.name for file in path.parent.iterdir()] == ["sleep.json"]


@pytest.mark.parametrize("path", [FIRST, SECOND])
def test_stored_recordings_match(sleep, path):
    report = pp.audit(pp.lmer(SLOPES, sleep), recording=path)
    assert report.passed, report
    assert {"estimate", "variance", "ranef", "fitted", "rows"} <= report.compared


def test_no_label_or_row_is_kept(named, tmp_path):
    fit = pp.lmer(SLOPES, named, subset="Subject != 'child-309' & Reaction != 250.8006")
    said, call = (
        ["child-310 has 414.6901"],
        ['lmer(y ~ x, d, subset = Reaction != 250.8006, w = id == "child-310", k = 9)'],
    )
    path = recorded(fit, tmp_path / "r.json", said=said, doubts=said, r_call=call, session=["R 4.5.3"])
    text = path.read_text()
    assert "child-" not in text
    assert "k = 9" in text
    numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text), dtype=float)
    for private in (named.Reaction, fit.fitted().dropna(), Request.of(fit, []).quantities()["ranef"].values):
        assert not np.isclose(numbers[:, None], np.asarray(private), rtol=1e-7, atol=0).any()
    assert json.loads(text)["answers"]["session"] == ["R 4.5.3"]
    with pytest.raises(pp.RecordingError, match="its subset"):
        pp.audit(fit.update(subset="Subject != 'child-310' & Reaction != 250.8006"), recording=path)


def swapped(items, i, j):
    items = items.copy()
    items[i], items[j] = items[j], items[i]
    return items


FAULTS = {
    "one-row": ("fitted", lambda own: replace(own, values=own.values + 0.05 * (np.arange(180) == 77))),
    "two-rows-swapped": ("fitted", lambda own: replace(own, values=swapped(own.values, 3, 4))),
    "a-row-missing": ("fitted", lambda own: replace(own, values=np.where(np.arange(180) == 9, np.nan, own.values))),
    "a-row-dropped": ("rows", lambda own: replace(own, values=own.values[1:])),
    "another-row-used": ("rows", lambda own: replace(own, values=own.values + (np.arange(180) == 179))),
    "labels-swapped": ("ranef", lambda own: replace(own, terms=swapped(own.terms, 0, 1))),
    "a-label-changed": ("ranef", lambda own: replace(own, terms=[own.terms[0] + "0", *own.terms[1:]])),
    "all-scaled": ("condvar", lambda own: replace(own, values=own.values * 1.01)),
}


@pytest.mark.parametrize(("name", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_replay_catches(sleep, name, fault):
    quantities, answers = replay(SECOND, Request.of(pp.lmer(SLOPES, sleep), []))
    rows = compare("lmer", quantities | {name: fault(quantities[name])}, answers)
    assert [row.quantity for row in rows if row.verdict == "differs"] == [name]


def test_what_differed_when_recorded_never_passes(sleep, tmp_path):
    fit = pp.lmer(SLOPES, sleep)
    request = Request.of(fit, [])
    answers = agreeing(request)
    answers["tight"]["value"]["fitted"]["values"][5] += 2e-4
    del answers["tight"]["value"]["aic"]
    write_recording(tmp_path / "r.json", request, answers)
    assert differing(pp.audit(fit, recording=tmp_path / "r.json")) == {"fitted", "aic"}


def test_data_may_differ_in_last_digits_and_types(named, tmp_path):
    formula = "Reaction ~ Days + half + (1 | Subject)"
    path = recorded(pp.lmer(formula, named), tmp_path / "r.json")
    same = named.astype({"Days": float, "half": "category", "Subject": "category"})
    same["Subject"] = same.Subject.cat.reorder_categories(same.Subject.cat.categories[::-1])
    same["Reaction"] = np.nextafter(same.Reaction, np.inf)
    assert pp.audit(pp.lmer(formula, same, reml=True), recording=path).passed
    for name, column in [
        ("Reaction", named.Reaction + 1e-7 * (named.index == 50)),
        ("Days", swapped(named.Days.to_numpy(), 0, 1)),
        ("Subject", named.Subject.mask(named.index == 0, "child-309")),
        ("half", same.half.cat.reorder_categories(["late", "early"])),
        ("half", same.half.cat.as_ordered()),
    ]:
        with pytest.raises(pp.RecordingError, match=f"other data: column '{name}' differs"):
            pp.audit(pp.lmer(formula, named.assign(**{name: column})), recording=path)


@pytest.mark.parametrize("path", [FIRST, SECOND])
def test_recordings_belong_to_one_model_and_data(sleep, path):
    for other, message in [
        (pp.lmer(SLOPES, sleep, reml=False), "another model: its reml"),
        (pp.lmer("Reaction ~ Days + (1 | Subject)", sleep), "another model: its formula"),
        (pp.lmer(SLOPES, sleep.assign(Reaction=sleep.Reaction + 1e-9)), "other data"),
    ]:
        with pytest.raises(pp.RecordingError, match=message):
            pp.audit(other, recording=path)


def test_an_ignored_option_does_not_match(sleep):
    fit = pp.lmer(SLOPES, sleep)
    ignoring = type(fit)(pp.lmer(SLOPES, sleep, reml=False).call, fit._solution)
    with pytest.raises(pp.RecordingError, match="reml was typed otherwise"):
        pp.audit(ignoring, recording=SECOND)


def test_results_are_found_by_what_they_ask(sleep, tmp_path):
    fit, path = pp.lmer(SLOPES, sleep), tmp_path / "r.json"

    def asking(label, level=0.9, rows=sleep[:3]):
        numbers = {"estimate": Quantity.of([level], ["a"])}
        question = Question((fit,), "lmer", "ask", {"level": level}, numbers, "", {"newdata": rows})
        return replace(Request.of(fit, []), is_whole=False, questions={label: question})

    write_recording(path, asking("ask"), agreeing(asking("ask")))
    assert [row.verdict for row in compare("lmer", *replay(path, asking("ask 2")))] == ["match"]
    for file, request, message in [
        (path, asking("ask", level=0.95), "another argument level"),
        (path, asking("ask", rows=sleep[:3].assign(Days=1)), "another column 'Days' of newdata"),
        (path, Request.of(fit, []), "not for the fit itself"),
        (FIRST, asking("ask"), "holds no answer .* Record it again"),
    ]:
        with pytest.raises(pp.RecordingError, match=message):
            replay(file, request)


def test_what_a_recording_lacks_is_shown(sleep, tmp_path):
    held = [name for name in json.loads(SECOND.read_text())["quantities"] if name != "aic"]
    report = pp.audit(pp.lmer(SLOPES, sleep), recording=edited(SECOND, tmp_path / "r.json", quantities=held))
    assert report.passed
    assert "aic" not in report.compared
    assert any("does not hold aic" in sentence for sentence in report.not_audited)


def test_a_difference_names_the_recordings_origin(sleep, tmp_path):
    path = edited(SECOND, tmp_path / "r.json", pyport="0.1.9", scripts_sha256="other")
    table = pp.audit(scaled(pp.lmer(SLOPES, sleep), estimate=1.01), recording=path).table()
    assert set(table.query("quantity == 'estimate'").note) == {"recorded with pyport 0.1.9 and other R scripts"}


def test_a_number_changed_on_purpose_says_to_record_again(tmp_path):
    with quietly():
        fit = pp.ace("y ~ 1", twins(), pair="pair", zygosity="zygosity", model="ADE")
    request, path = Request.of(fit, []), tmp_path / "r.json"
    answers = agreeing(request)
    estimates = answers["tight"]["value"]["estimate"]
    estimates["values"][estimates["terms"].index("h2")] -= 0.1
    write_recording(path, request, answers)
    [note] = pp.audit(fit, recording=edited(path, path, pyport="0.1.0")).table().query("verdict == 'differs'").note
    assert note.endswith("A plus D: record again")


def test_other_files_are_refused_and_kept(sleep, tmp_path):
    fit, path = pp.lmer(SLOPES, sleep), tmp_path / "answers.json"
    with pytest.raises(pp.RecordingError, match="Cannot read"):
        pp.audit(fit, recording=path)
    for changes, message in [
        ({"version": 99}, "version 99"),
        ({"answers": {}}, "incomplete"),
        ({"fits": []}, "incomplete"),
    ]:
        with pytest.raises(pp.RecordingError, match=message):
            pp.audit(fit, recording=edited(SECOND, path, **changes))
    path.write_text("my notes")
    for record in (False, True):
        with pytest.raises(pp.RecordingError, match="not a recording"):
            pp.audit(fit, recording=path, record=record)
    assert path.read_text() == "my notes"


def test_a_report_shows_no_weight():
    run = {"value": {"weights": {"terms": None, "values": [2.5, 7.25], "scale": [2.5, 7.25]}}}
    [row] = compare("svymix", {"weights": Quantity.of([2.5, 7.5])}, {"default": run, "tight": run})
    assert (row.verdict, row.tolerance) == ("differs", 1e-10)
    assert np.isnan([row.pyport, row.r_default, row.r_converged]).all()


@pytest.mark.r
def test_results_are_recorded_without_their_rows(named, tmp_path):
    fit, path = pp.lmer(SLOPES, named), tmp_path / "r.json"
    results = [fit.anova(), fit.predict(named[:4]), fit.residuals(), fit.ranef()]
    live = pp.audit(fit, *results, recording=path, record=True).table()
    columns = ["quantity", "verdict", "note"]
    assert pp.audit(fit, *results, recording=path).table()[columns].equals(live[columns])
    assert pp.audit(results[1], recording=path).passed
    assert "child-" not in path.read_text()
    results[2].iloc[9] += 0.1
    assert not pp.audit(results[2], recording=path).passed
    with pytest.raises(pp.RecordingError, match="column 'Days' of"):
        pp.audit(fit.predict(named[1:5]), recording=path)
