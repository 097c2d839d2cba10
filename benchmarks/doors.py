"""Everything around a fit, beside R and the best Python peer, on data that no other benchmark uses."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pyport as pp
from benchmarks.harness import main, timed, timed_in_r, uncached
from pyport.parity.installation import find_installation
from pyport.parity.session import call_r

FORMULA = "score ~ week * arm + baseline + (week | patient)"
SIZES = {"small": 40, "large": 20_000}


def trial(patients):
    """Uneven follow-up, text identifiers, shuffled rows and a few gaps."""
    rng = np.random.default_rng(patients)
    who = np.arange(patients).repeat(rng.integers(2, 11, patients))
    week, arm = rng.uniform(0, 52, len(who)).round(1), np.array(["placebo", "low", "high"])[who % 3]
    baseline, level, slope = rng.normal([[50], [0], [0]], [[10], [4], [0.1]], (3, patients))[:, who]
    score = (0.6 * baseline + level + (slope - 0.05 * (who % 3)) * week + rng.normal(0, 3, len(who))).round(2)
    columns = {"patient": np.char.add("P", who.astype(str)), "arm": arm, "week": week, "baseline": baseline.round(1)}
    frame = pd.DataFrame(columns | {"score": np.where(rng.random(len(who)) < 0.02, np.nan, score)})
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


AFTER_THE_FIT = {
    "summary": lambda fit, frame: str(fit.summary()),
    "ranef": lambda fit, frame: fit.ranef(),
    "predict": lambda fit, frame: fit.predict(frame, allow_new_levels=True),
    "simulate": lambda fit, frame: fit.simulate(100, seed=1),
    "profile": lambda fit, frame: fit.confint("week"),
    "bootstrap": lambda fit, frame: pp.bootstrap(fit, lambda own: own.fixef(), n=10, seed=1, progress=False),
}
FILES = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet, "dta": pd.DataFrame.to_stata, "rds": None}
TASKS = ["fit", *AFTER_THE_FIT, "audit", *FILES, "command"]
WORKLOADS = {f"{task}, {size}": (task, SIZES[size]) for task in TASKS for size in SIZES}


def _unchecked(run):
    return timed(run, lambda _: np.nan)


def _file(kind, frame):
    path = Path(_FOLDER.name) / f"trial.{kind}"
    if kind == "rds":
        call_r(_SCRIPT, "save_frame", csv=str(_file("csv", frame)), path=str(path))
    else:
        FILES[kind](frame, path, **{"write_index" if kind == "dta" else "index": False})
    return path


_FOLDER, _SCRIPT = tempfile.TemporaryDirectory(), Path(__file__).with_name("doors.R")


def pyport(workload):
    task, frame = workload[0], trial(workload[1])
    if task in FILES:
        path = _file(task, frame)
        return timed(lambda: pp.read(path), len)
    if task == "command":
        command = [sys.executable, "-m", "pyport", "fit", "lmer", FORMULA, _file("csv", frame)]
        return _unchecked(lambda: subprocess.run(command, check=True, capture_output=True))
    fit = pp.lmer(FORMULA, frame)
    if task == "fit":
        return timed(lambda: pp.lmer(FORMULA, frame), lambda own: own.loglik())
    return _unchecked(lambda: pp.audit(fit) if task == "audit" else AFTER_THE_FIT[task](uncached(fit), frame))


def r(workload):
    task, frame = workload[0], trial(workload[1])
    if task in FILES:
        result = task in ("csv", "rds") and call_r(_SCRIPT, "time_reading", path=str(_file(task, frame)))
        return result and {name: value[0] for name, value in result.items()}
    if task == "command":
        code = f"print(summary(lmerTest::lmer({FORMULA}, read.csv(commandArgs(TRUE)))))"
        command, environment = ["Rscript", "-e", code, _file("csv", frame)], find_installation().environment()
        return _unchecked(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))
    return timed_in_r(pp.lmer(FORMULA, frame), "time_task", _SCRIPT, task=task)


def python_peer(workload):
    """glmm for the fit, and pandas for files."""
    task, frame = workload[0], trial(workload[1])
    if task == "fit":
        import glmm

        return timed(lambda: glmm.fit(frame.dropna(), FORMULA), lambda fit: fit.loglik)
    if reader := {"csv": pd.read_csv, "parquet": pd.read_parquet, "dta": pd.read_stata}.get(task):
        path = _file(task, frame)
        return timed(lambda: reader(path), len)
    return None


if __name__ == "__main__":
    main(WORKLOADS, {"pyport": pyport, "R": r, "glmm or pandas": python_peer})
