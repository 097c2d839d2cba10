"""From a plan or a command, R reads the file too, and results are asked for as text."""

import hashlib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import pyport as pp
from pyport.data.examples import open_data
from pyport.parity.files import _compared
from tests.support import quietly, r_eval

pytestmark = pytest.mark.r
FORMULA = "kg ~ arm + age + as.Date(seen)"


def visits():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"arm": np.tile(["drug", "placebo", "réal"], 8), "age": rng.integers(20, 70, 24)})
    days = pd.date_range("2023-01-13", periods=24, freq="9D")
    return frame.assign(seen=days.strftime("%Y-%m-%d"), kg=np.where(frame.index == 3, np.nan, rng.normal(7e3, 900, 24)))


def _dated(spelling):
    return visits().assign(seen=lambda own: pd.to_datetime(own.seen).dt.strftime(spelling))


def _labelled(write):
    frame = visits().assign(arm=np.tile([3.0, 1.0, 2.0], 8))
    return lambda path: write(frame, path, variable_value_labels={"arm": {1: "placebo", 2: "real", 3: "drug"}})


def _in_r(code):
    prepared = "d$arm <- factor(d$arm, rev(unique(d$arm))); d$seen <- as.Date(d$seen)"
    return lambda path: r_eval(f"{{{prepared}; {code.format(path.as_posix())}; 1}}", visits())


def _text(text):
    return lambda path: path.write_text(text(), encoding="utf-8")


FILES = {
    "plain.csv": lambda path: visits().to_csv(path, index=False),
    "indexed.csv": lambda path: visits().to_csv(path, encoding="utf-8-sig"),
    "tabs.tsv": lambda path: _dated("%b %d, %Y").to_csv(path, index=False, sep="\t"),
    "titled.csv": _text(lambda: "Clinic export\n\n" + _dated("%d.%m.%Y").to_csv(index=False, sep=";", decimal=",")),
    "thousands.csv": lambda path: visits().to_csv(path, index=False, float_format="{:,.2f}".format),
    "trailing.csv": _text(lambda: visits().to_csv(index=False).replace("\n", ",\n").replace("kg,", "kg")),
    "noted.csv": _text(lambda: visits().to_csv(index=False) + "Total,99,,99\n\nSource: the clinic\n"),
    "rows.txt": _in_r("write.table(d, '{}', fileEncoding = 'UTF-8')"),
    "frame.rds": _in_r("saveRDS(d, '{}')"),
    "frame.RData": _in_r("save(d, file = '{}')"),
    "book.xlsx": lambda path: visits().assign(seen=lambda own: pd.to_datetime(own.seen)).to_excel(path, startrow=2),
    "book.ods": lambda path: visits().to_excel(path, index=False, engine="odf"),
    "table.parquet": lambda path: visits().astype({"arm": "category"}).to_parquet(path),
    "table.dta": _labelled(pyreadstat.write_dta),
    "table.sav": _labelled(pyreadstat.write_sav),
    "table.xpt": lambda path: pyreadstat.write_xport(visits().replace("réal", "real"), path),
}


def differing(path, change=lambda frame: frame):
    with quietly():
        fit = pp.lm(FORMULA, change(open_data(str(path))))
    return {row.term: row.note for row in _compared(fit, path, {}, 60) if row.verdict != "match"}


@pytest.mark.parametrize("name", FILES)
def test_r_reads_the_same_columns_and_notices_one_changed_cell(name, tmp_path):
    FILES[name](path := tmp_path / name)
    assert differing(path) == {}
    changed = differing(path, lambda frame: frame.assign(kg=frame.kg.mask(frame.index == 7, frame.kg * (1 + 1e-9))))
    assert changed == {"cells of kg": "R reads other values, first in data row 7"}


def test_a_lost_row_and_another_order_of_levels_differ(tmp_path):
    FILES["frame.rds"](path := tmp_path / "frame.rds")
    assert differing(path, lambda frame: frame.iloc[:-1]) == {"rows": "R reads other rows"}
    reordered = differing(path, lambda frame: frame.assign(arm=frame.arm.astype(str).astype("category")))
    assert reordered == {"cells of arm": "R puts the levels in another order"}


def plan(folder, lines=""):
    visits().to_csv(folder / "visits.csv", index=False)
    visits().head(2).to_csv(folder / "new.csv", index=False)
    entry = '[[audit]]\nname = "{}"\nmodel = "lm"\nformula = "{}"\n'
    text = 'data = "visits.csv"\n' + entry.format("null", "kg ~ age") + entry.format("main", "kg ~ age + arm") + lines
    (folder / "plan.toml").write_text(text)
    return folder / "plan.toml"


def test_a_plan_audits_results_and_names_its_files(tmp_path):
    results = """["anova(type=2)", "emmeans('arm').pairs(reverse=TRUE)", "predict('new.csv', se_fit=true)"]"""
    path = plan(tmp_path, f'results = {results}\ncompare_with = ["null"]')
    report = pp.audit_plan(path)["main"]
    assert report.passed, report
    assert {"file", "anova", "anova 2", "pairs"} <= {name.partition(":")[0] for name in report.compared}
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (tmp_path / "visits.csv", path)]
    assert list(report.source.values()) == ["visits.csv", *hashes]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('results = ["anova(type=1 + x)"]', "Cannot read the result"),
        ("results = [2]", "must be text"),
        ('compare_with = ["nul"]', "Use one of 'null'"),
    ],
)
def test_a_plan_with_a_malformed_result_is_refused_whole(tmp_path, lines, message):
    with pytest.raises(pp.ModelError, match=message):
        pp.audit_plan(plan(tmp_path, lines))


@pytest.mark.parametrize("result", ["tidy().to_csv('out.csv')", "plot().savefig('out.csv')", "__class__()", "anovas()"])
def test_a_result_reaches_only_pyports_methods(tmp_path, monkeypatch, result):
    monkeypatch.chdir(tmp_path)
    assert "There is no result" in pp.audit_plan(plan(tmp_path, f'results = ["{result}"]')).errors["main"]
    assert not (tmp_path / "out.csv").exists()
