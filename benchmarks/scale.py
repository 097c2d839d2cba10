"""Each model's time and peak memory at its usual size, and at 10 and 100 times that."""

import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import pyport as pp
from benchmarks import workloads
from benchmarks.harness import ONE_THREAD, peak_megabytes
from pyport.studies.auxiliary_growth import draw_children
from pyport.studies.twin_covariates import draw_twins


def _panel(subjects):
    frame = workloads.repeated_measures(subjects, seed=11)
    mean = frame.groupby("subject").y.transform("mean")
    noise = np.random.default_rng(1).normal(size=subjects)[frame.subject]
    return frame.assign(
        later=mean + noise, z=(mean + noise > 2.5) * 1, w=1 + frame["count"] % 3, mass=np.exp(frame.y / 9)
    )


def _twins(pairs):
    return draw_twins(np.random.default_rng(1), "MAR", covariates=2, percent=6, pairs=pairs)


def _screened(copies):
    parts = [draw_children(np.random.default_rng(i), alpha=0.5) for i in range(copies)]
    return pd.concat([part.assign(id=part.id + 10_000 * i) for i, part in enumerate(parts)], ignore_index=True)


_SLOPES, _TWINS = "y ~ time + arm + (time | subject)", {"pair": "pair", "zygosity": "zygosity"}
# The function, its formula and options, and the data at a multiple of the usual size.
MODELS = {
    "lm": ("lm", "y ~ time * arm", {}, lambda k: _panel(2000 * k)),
    "glm": ("glm", "binary ~ time * arm", {"family": "binomial"}, lambda k: _panel(2000 * k)),
    "lmer": ("lmer", _SLOPES, {}, lambda k: _panel(2000 * k)),
    "lmer, partly crossed": (
        "lmer",
        "y ~ year + (1 | pupil) + (1 | teacher) + (1 | school)",
        {},
        lambda k: workloads.moving_pupils(2000 * k, 300 * k, 16 * k),
    ),
    "glmer": ("glmer", "binary ~ time + (time | subject)", {"family": "binomial"}, lambda k: _panel(2000 * k)),
    "svymix": ("svymix", _SLOPES, {"weights": "w"}, lambda k: _panel(2000 * k)),
    "svymix, logistic": (
        "svymix",
        "binary ~ time + (1 | subject)",
        {"weights": "w", "family": "binomial"},
        lambda k: _panel(2000 * k),
    ),
    "geeglm": (
        "geeglm",
        "binary ~ time * arm",
        {"id": "subject", "family": "binomial", "corstr": "ar1"},
        lambda k: _panel(2000 * k),
    ),
    "sor": (
        "sor",
        "binary ~ time",
        {"aux": "z ~ time + binary", "id": "subject", "ratio": 3},
        lambda k: _panel(2000 * k),
    ),
    "ace": ("ace", "y ~ x1 + x2", _TWINS, lambda k: _twins(1000 * k)),
    "ace_bayes": (
        "ace_bayes",
        "y ~ x1 + x2",
        _TWINS | {"chains": 2, "draws": 200, "warmup": 100, "seed": 1, "progress": False},
        lambda k: _twins(1000 * k),
    ),
    "growth_outcome": ("growth_outcome", _SLOPES, {"outcome": "later ~ 1"}, lambda k: _panel(1000 * k)),
    "growth_norms": ("growth_norms", "y ~ age + (age | id)", {"aux": "score"}, _screened),
    "gamlss": ("gamlss", "mass ~ pb(time)", {"sigma_formula": "~ pb(time)"}, lambda k: _panel(1000 * k)),
}


def measure(name, multiple):
    """The memory is what the fit adds to the peak of a process that holds the data and has run a small fit."""
    function, formula, options, make = MODELS[name]

    def seconds(frame):
        started = time.perf_counter()
        getattr(pp, function)(formula, frame, **options).tidy()
        return time.perf_counter() - started

    seconds(make(1))
    frame = make(multiple)
    before = peak_megabytes(reset=True)
    best = min(seconds(frame) for _ in range(3))
    rows = f"{len(frame):,} | " if multiple == 1 else ""
    return f"{rows}{1000 * best:,.{1 if best < 0.01 else 0}f} ms, {peak_megabytes() - before:.0f} MB"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) == 3:
        print(measure(sys.argv[1], int(sys.argv[2])))
        sys.exit()
    print("| Model | Usual rows | 1× | 10× | 100× |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or MODELS:
        commands = ([sys.executable, "-m", "benchmarks.scale", name, str(multiple)] for multiple in (1, 10, 100))
        cells = (
            subprocess.check_output(command, text=True, env=os.environ | ONE_THREAD).strip() for command in commands
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
