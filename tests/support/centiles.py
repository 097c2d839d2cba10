"""Data for the tests of centiles."""

import numpy as np
import pandas as pd

import pyport as pp


def skewed():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"age": rng.uniform(1, 10, 400), "sex": rng.choice(["f", "m"], 400)})
    median = 10 + 3 * np.log(frame.age) + (frame.sex == "m")
    return frame.assign(y=pp.distribution("BCT", median, 0.1 + 0.02 * frame.age, -0.8, 8).rvs(seed=rng)).round(6)
