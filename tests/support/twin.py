"""Twins' data and options that several test files share."""

import numpy as np
import pandas as pd

import pyport as pp
from pyport.studies.twin_covariates import draw_twins

PAIRS = {"pair": "pair", "zygosity": "zygosity"}
WOMEN = {"pair": "pair", "zygosity": "zyg", "codes": dict.fromkeys(range(1, 11)) | {1: "MZ", 3: "DZ"}}
USUAL, FREE = {"missing": "twinwise"}, {"bounded": False}
WIDE = pp.twins_from_wide


def simulated(seed=1, pairs=300):
    """`x1` and `x2` are the twin's own, `age` the pair's, `score` is shared by MZ twins only, and `sex` is complete."""
    rng = np.random.default_rng(seed)
    frame = draw_twins(rng, "MAR", 2, 12, pairs)
    dizygotic, count = frame.zygosity == "DZ", len(frame)
    frame["sex"] = np.where(np.where(dizygotic, rng.random(count), rng.random(pairs)[frame.pair]) < 0.5, "f", "m")
    frame["age"] = rng.uniform(20, 60, pairs)[frame.pair] + 4 * (frame.sex == "f").groupby(frame.pair).transform("mean")
    frame["score"] = rng.normal(size=pairs)[frame.pair] + dizygotic * rng.normal(size=count)
    frame["y"] += 0.02 * frame.age + 0.3 * frame.score + 0.4 * (frame.sex == "m")
    frame["x1"] += 0.5 * (frame.sex == "m")
    for name, rate in (("age", 0.3), ("score", 0.2), ("y", 0.08)):
        frame.loc[rng.random(count) < rate, name] = np.nan
    return frame.sample(frac=0.95, random_state=seed).round(6)


def dominant_twins(pairs=3000):
    """A, D and E are 0.3, 0.5 and 0.2."""
    rng, pair = np.random.default_rng(3), np.arange(pairs).repeat(2)
    shared = np.where(pair % 2, 0.3 / 2 + 0.5 / 4, 0.8)
    y = shared**0.5 * rng.normal(size=pairs)[pair] + (1 - shared) ** 0.5 * rng.normal(size=len(pair))
    return pd.DataFrame({"pair": pair, "zygosity": np.where(pair % 2, "DZ", "MZ"), "y": y})


def categorical(pairs=120):
    frame = simulated(2, pairs)
    frame["smoker"] = (frame.x2 > 0.3).astype("boolean").where(frame.x2.notna())
    frame["school"] = pd.cut(frame.age, [0, 33, 48, 99], labels=["state", "church", "other"], ordered=False)
    frame["diet"] = pd.cut(frame.x1, [-9, -0.5, 1, 9], labels=["mixed", "vegan", "meat"], ordered=False)
    return frame.assign(y=frame.y + np.where(frame.diet == "vegan", 0.8, 0))
