"""Data that the tests of growth models share."""

import numpy as np

from pyport.studies.auxiliary_growth import draw_children

LINEAR = "y ~ age + (age | id)"


def screened(seed=1, alpha=0.5, children=300):
    rng = np.random.default_rng(seed)
    frame = draw_children(rng, children, alpha).round(6)
    level = (frame.complete - 0.85 * frame.age).groupby(frame.id).transform("mean")
    return frame.assign(
        sex=np.where(frame.id % 2, "f", "m"),
        referred=(level + rng.normal(0, 15, children)[frame.id] > 105).where(frame.id % 11 > 0) * 1.0,
        y=frame.y.where(frame.index % 13 > 0),
    ).astype({"referred": float})
