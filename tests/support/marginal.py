"""A sample drawn on an auxiliary variable, and the options of `sor` for its outcomes."""

import numpy as np

import pyport as pp
from pyport.studies.auxiliary_sampling import draw_cohort

DRAWN = {"id": "id", "ratio": "ratio", "probability": "probability"}
BINARY = DRAWN | {"aux": "z ~ smoke + age + y + y:year"}
COUNTS = DRAWN | {"aux": "z ~ age + count", "family": "poisson"}
NORMAL = DRAWN | {"aux": "z ~ age + level", "family": "gaussian"}


def sample(seed=1, exposure=None, subjects=900, size=250):
    """A binary `y`, a `count` and a normal `level`, which all go with `z`."""
    rng = np.random.default_rng(seed)
    cohort = draw_cohort(rng, "free", subjects=subjects)
    cohort["level"] = (
        50 + 3 * cohort.age + 4 * cohort.z + 3 * rng.normal(size=subjects)[cohort.id] + 4 * rng.normal(size=len(cohort))
    )
    cohort["count"] = rng.poisson(np.exp(0.3 * cohort.age + 0.6 * cohort.z))
    return (
        pp.sampling_design(cohort.round(6), size, aux="z", id="id", exposure=exposure)
        .draw(rng)
        .sample(frac=1, random_state=seed)
    )
