"""The study engine, its checkpoints and its measures."""

import json
import runpy
import shutil
import subprocess
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyport as pp
from pyport.simulation.performance import MEASURES
from tests.support import TESTS, assert_close

TRUTH, GRID = {"centre": 1.0}, {"n": [10, 40], "sd": 2.0}
CALLS = []


def generate(rng, n, sd):
    return rng.normal(1, sd, n)


def mean(values):
    return {"centre": (values.mean(), values.std(ddof=1) / len(values) ** 0.5, len(values) - 1)}


def half(values, rng, n):
    return mean(rng.choice(values, n // 2, replace=False))


def slow(values):
    CALLS.append(time.sleep(0.005))
    return mean(values)


def run(methods=None, generate=generate, truth=TRUTH, scenarios=GRID, **options):
    options = {"replicates": 30, "seed": 5, "progress": False} | options
    return pp.study(generate, methods or {"mean": mean, "half": half}, truth, scenarios, **options)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.reset_index(drop=True), second.reset_index(drop=True), check_exact=True)


def test_measures_of_a_known_estimator():
    table = run(replicates=3000, scenarios={"n": 40, "sd": 2.0}).measures().set_index(["method", "measure"])
    error = 2 / 40**0.5
    expected = {
        "bias": 0,
        "empirical_se": error,
        "model_se": error,
        "relative_se_error": 0,
        "mse": error**2,
        "coverage": 0.95,
        "power": 0.8694,
    }
    for measure, value in expected.items():
        estimate, mcse = table.loc[("mean", measure), ["estimate", "mcse"]]
        assert abs(estimate - value) < 3.5 * mcse < 0.06
    estimate, mcse = table.loc[("half", "relative_precision"), ["estimate", "mcse"]]
    assert abs(estimate + 0.5) < 3.5 * mcse < 0.06


def test_monte_carlo_errors_are_the_spread_over_repeated_studies():
    rng, shape = np.random.default_rng(1), (150, 200)
    first = 0.5 + 0.3 * rng.normal(size=shape)
    table = pd.concat(
        pd.DataFrame(
            {
                "scenario": np.arange(150).repeat(200),
                "method": name,
                "estimate": values.ravel(),
                "std_error": rng.uniform(0.2, 0.4, first.size),
            }
        )
        for name, values in (("a", first), ("b", first + 0.2 * rng.normal(size=shape)))
    )
    measures = pp.simsum(table, 0.45).query("method == 'b' and measure != 'converged'").groupby("measure")
    assert_close(measures.mcse.mean(), measures.estimate.std(), 0.2)


def test_simsum_by_hand():
    table = pd.DataFrame(
        {"estimate": [1, 2, 6, 50, np.nan], "std_error": [1, 1, 1, 1, 1.0], "converged": [True] * 3 + [False, True]}
    )
    found = pp.simsum(table, 2).set_index("measure").estimate
    assert list(found.index) == list(MEASURES)
    assert_close(found, [1, 0.5, 7**0.5, 1, 7**-0.5 - 1, 17 / 3, 2 / 3, 2 / 3, 0, 0.6], 1e-12)
    with pytest.raises(pp.DataError, match="no true value"):
        pp.simsum(table)
    with pytest.raises(pp.DataError, match="Replicates repeat"):
        pp.simsum(table.assign(replicate=1), 2)


@given(st.integers(0, 10_000), st.integers(0, 29))
@settings(max_examples=5)
def test_a_replicate_depends_on_nothing_else(seed, number):
    whole = run(seed=seed)
    rows = whole.replicates.query("replicate == @number and n == 40")
    assert_same(whole.rerun(number, "n=40, sd=2.0"), rows)
    assert whole.rerun(number, "n=40, sd=2.0", "half")["centre"][0] == rows.estimate.iloc[1]
    part = run({"half": half}, scenarios={"n": [40, 7], "sd": 2.0}, seed=seed, replicates=number + 1)
    assert_same(part.replicates.query("replicate == @number and n == 40"), rows[1:])


def test_workers_change_nothing():
    assert_same(run(n_jobs=2).replicates, run().replicates)


def test_a_method_cannot_spoil_the_next_ones_data():
    def spoil(values):
        values += 1
        return mean(values)

    assert_same(
        run({"spoil": spoil, "mean": mean}).replicates.query("method == 'mean'"), run({"mean": mean}).replicates
    )


def test_fits_and_frames_as_results():
    def frame(rng):
        return pd.DataFrame({"y": rng.normal(size=60) + rng.normal(size=12).repeat(5), "g": np.arange(12).repeat(5)})

    methods = {
        "fit": lambda d: pp.lmer("y ~ (1 | g)", d),
        "tidy": lambda d: pp.lmer("y ~ (1 | g)", d).tidy(),
        "lm": lambda d: pp.lm("y ~ 1", d),
    }
    table = run(methods, frame, {"(Intercept)": 0, "g: sd__(Intercept)": 1}, None).replicates
    assert table.groupby("method").term.nunique().to_dict() == {"fit": 2, "lm": 1, "tidy": 2}
    assert_same(*(table[table.method == name][["estimate", "std_error", "df"]] for name in ("fit", "tidy")))


def test_failures_are_recorded_and_the_rest_go_on(capsys):
    with pytest.warns(pp.ConvergenceWarning, match="fragile: ZeroDivisionError"):
        result = run({"mean": mean, "fragile": lambda values: {"centre": 1 / int(values[0] > 0)}}, progress=True)
    assert "Study" in capsys.readouterr().err
    rates = result.measures().query("measure == 'converged'").groupby("method").estimate.mean()
    assert rates["mean"] == 1 > rates["fragile"] == pytest.approx(1 - len(result.failures) / 60)
    with pytest.raises(ZeroDivisionError):
        result.rerun(*result.failures.iloc[0][["replicate", "scenario", "method"]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scenarios": {"size": [3]}}, "does not fit the scenario"),
        ({"scenarios": [{"n": 3, "sd": 1}] * 2}, "print alike"),
        ({"truth": {"center": 1}}, r"none of \['center'\], only \['centre'\]"),
        ({"truth": 1.0}, "truth must map"),
        ({"methods": {"mean": np.mean}}, "must return a fit"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_designs(options, cause):
    with pytest.raises(pp.ModelError, match=cause):
        run(**options)


def test_a_killed_study_resumes_with_the_same_numbers(tmp_path):
    code = f"from {__name__} import *; run({{'mean': slow}}, replicates=300, checkpoint={str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=TESTS.parent) as child:
        while child.poll() is None and len(list(tmp_path.glob("replicates-*"))) < 2:
            time.sleep(0.01)
        with pytest.raises(pp.CheckpointError, match="Another study"):
            run(checkpoint=tmp_path)
        child.kill()
    assert child.returncode
    CALLS.clear()
    resumed = run({"mean": slow}, replicates=300, seed=None, checkpoint=tmp_path)
    assert 0 < len(CALLS) < 560
    assert_same(resumed.replicates, run({"mean": mean}, replicates=300).replicates)


SCRIPT = """
import functools, numpy as np
CUT = 4.0
class Rule:
    def keep(self, values):
        return values < 50
def trimmed(values, floor=-50):
    return values[(values > floor) & Rule().keep(values)]
def scaled(factor):
    def method(values, shift):
        kept = trimmed(values)
        extreme = np.abs(kept).max() > 10 * CUT
        return {"centre": np.median(kept) * factor + shift if extreme else kept.mean()}
    return method
method = functools.partial(scaled(2), shift=3)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.median", "np.sum"),
        ("CUT = 4.0", "CUT = 5.0"),
        ("< 50", "< 60"),
        ("floor=-50", "floor=-60"),
        ("> floor", ">= floor"),
        ("scaled(2)", "scaled(1)"),
        ("shift=3", "shift=4"),
    ],
)
def test_a_checkpoint_notices_a_change_of_code_that_no_stored_replicate_shows(old, new, tmp_path):
    def resume(script):
        (tmp_path / "script.py").write_text(script)
        return run({"mean": runpy.run_path(tmp_path / "script.py")["method"]}, checkpoint=tmp_path / "study")

    first = resume(SCRIPT)
    with pytest.raises(pp.CheckpointError, match="the code of the method mean"):
        resume(SCRIPT.replace(old, new))
    assert_same(resume("# A comment.\n" + SCRIPT.replace("\ndef", "\n\n\ndef")).replicates, first.replicates)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 6},
        {"methods": {"mean": mean}},
        {"methods": {"mean": mean, "half": mean}},
        {"generate": lambda rng, n, sd: rng.normal(1, 1.01 * sd, n)},
        {"truth": {"centre": 2}},
        {"scenarios": {"n": [10, 41], "sd": 2.0}},
    ],
)
def test_a_checkpoint_of_another_design_is_refused_and_kept(change, tmp_path):
    first = run(checkpoint=tmp_path)
    with pytest.raises(pp.CheckpointError, match="different design"):
        run(checkpoint=tmp_path, **change)
    assert_same(run(checkpoint=tmp_path).replicates, first.replicates)


def test_a_stored_checkpoint_of_format_1_opens_and_extends(tmp_path):
    folder = shutil.copytree(TESTS / "stored" / "study-1", tmp_path / "study")
    assert_close(run(checkpoint=folder, replicates=6).replicates.estimate, run(replicates=6).replicates.estimate, 1e-12)
    part = next(folder.glob("replicates-*"))
    for content, cause in ((json.dumps({"format": "pyport-study", "version": 2}), "version 2"), ("{", "damaged")):
        part.write_text(content)
        with pytest.raises(pp.CheckpointError, match=cause):
            run(checkpoint=folder)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_numbers(tmp_path):
    from distributed import Client, LocalCluster

    marker = tmp_path / "killed"

    def fatal(values):
        import os

        if values[0] > 4 and not marker.exists():
            marker.touch()
            os._exit(1)
        return mean(values)

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster,
        Client(cluster) as client,
    ):
        result = run({"mean": fatal}, replicates=100, client=client)
    assert marker.exists()
    assert_same(result.replicates, run({"mean": mean}, replicates=100).replicates)


def test_plots():
    result = run()
    assert len(result.plot("intervals").axes) == 2
    assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()] == ["mean", "half"]
    drawn = result.plot("coverage", x="n").axes[0].containers[-1].lines[0].get_ydata()
    assert_close(drawn, result.measures().query("measure == 'coverage' and method == 'mean'").estimate)
    assert len(result.plot("bias").axes[0].get_xticklabels()) == 2
    plt.close("all")
