import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import pyport as pp
from pyport.cli import main
from tests.support import TESTS
from tests.test_ace_parity import simulated

SLOPES = "Reaction ~ Days + (Days | Subject)"
RECORDING = TESTS / "recordings" / "lmer" / "sleep.json"


@pytest.fixture
def run(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["pyport", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_fit_prints_a_summary_or_records(run, sleep, tmp_path):
    assert run("fit", "lmer", SLOPES, "sleepstudy")[:2] == (0, f"{pp.lmer(SLOPES, sleep).summary()}\n")
    sleep.to_csv(tmp_path / "sleep.csv", index=False)
    _, output, _ = run(
        "fit", "lmer", SLOPES, tmp_path / "sleep.csv", "--ml", "--subset", "Days > 0", "--format", "json"
    )
    expected = pp.lmer(SLOPES, sleep, reml=False, subset="Days > 0").tidy()
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(output)), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Reaction ~ Day + (1 | Subject)", "sleepstudy"], "Did you mean 'Days'"),
        ([SLOPES, "absent.csv"], "No such file"),
        ([SLOPES, "sleepstudy", "--contrast", "sum"], "FACTOR=CONTRAST"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, message):
    status, output, errors = run("fit", "lmer", *arguments)
    assert (status, output) == (2, "")
    assert message in errors


def test_audit_exits_with_1_when_it_differs(run, tmp_path):
    assert run("audit", "lmer", SLOPES, "sleepstudy", "--recording", RECORDING)[0] == 0
    content = json.loads(RECORDING.read_text())
    content["answers"]["tight"]["value"]["estimate"]["values"][0] += 1
    (tmp_path / "other.json").write_text(json.dumps(content))
    assert run("audit", "lmer", SLOPES, "sleepstudy", "--recording", tmp_path / "other.json")[0] == 1


def test_fit_takes_each_models_options(run, sleep, tmp_path):
    sleep.assign(w=1 + sleep.Days, later=sleep.Subject.cat.codes % 5 + 1).to_csv(
        file := tmp_path / "d.csv", index=False
    )
    options = {"weights": "w", "cluster_weights": "later", "scale": "B"}
    found = run("fit", "svymix", SLOPES, file, "--weights", "w", "--cluster-weights", "Subject=later", "--scale", "b")
    assert found[1] == f"{pp.svymix(SLOPES, pp.read(file), **options).summary()}\n"
    assert "level_total" in run("fit", "growth_outcome", SLOPES, file, "--outcome", "later ~ 1", "--method", "mlm")[1]
    assert "needs --outcome" in run("fit", "growth_outcome", SLOPES, file)[2]
    assert "no option --cluster-weights" in run("fit", "lmer", SLOPES, file, "--cluster-weights", "later")[2]


def test_fit_takes_twins(run, tmp_path):
    frame = simulated()
    frame.assign(zygosity=frame.zygosity.cat.codes).to_csv(tmp_path / "d.csv", index=False)
    options = [
        "--pair",
        "pair",
        "--zygosity",
        "zygosity",
        "--code",
        "0=MZ",
        "--code",
        "1=DZ",
        "--components",
        "ade",
        "--free",
    ]
    expected = pp.ace("y ~ x1", frame, pair="pair", zygosity="zygosity", model="ADE", bounded=False)
    assert run("fit", "ace", "y ~ x1", tmp_path / "d.csv", *options)[1] == f"{expected.summary()}\n"


def test_study_prints_records_and_writes_its_figures(run, tmp_path):
    options = ["growth-outcome", "--replicates", 4, "--sweep", "sd_outcome", "--bootstrap", 5, "--out", tmp_path]
    status, output, _ = run("study", *options, "--format", "json")
    table = pd.DataFrame(json.loads(output))
    assert (status, list(table)) == (0, ["scenario", "method", "term", "measure", "estimate", "mcse"])
    assert (table.scenario.nunique(), table.method.nunique()) == (5, 8)
    assert {"replicates.csv", "measures.csv", "coverage-sd_outcome.png"} <= {path.name for path in tmp_path.iterdir()}
    assert "already holds" in run("study", *options)[2]
    assert run("study", "growth-outcome", "--sweep", "rho")[0] == 2


@pytest.mark.r
def test_r_status(run, tmp_path, monkeypatch):
    assert "lme4 2.0" in run("r", "status")[1]
    monkeypatch.setenv("PYPORT_CACHE", str(tmp_path))
    assert "pyport r install" in run("r", "status")[2]


@pytest.mark.r
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_an_installed_copy_fits_and_audits_outside_the_checkout(source, tmp_path):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    requirement = f"git+{TESTS.parent.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, TESTS.parent], check=True)
        requirement = next(tmp_path.glob("*.whl"))
    subprocess.run([*pip, "install", "--no-deps", "--target", site, requirement], check=True)
    code = f"import pyport as pp; print(pp.__file__, pp.audit(pp.lmer('{SLOPES}', pp.dataset('sleepstudy'))).passed)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == [str(site / "pyport" / "__init__.py"), "True"], result.stderr
    assert result.stderr.count("compiling") == 1
