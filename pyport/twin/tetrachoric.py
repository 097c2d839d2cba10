"""How alike co-twins are in having each level of a covariate.

With several liabilities, the data do not identify their own twin correlations: many covariances give the same table of
pairs. They do identify that table, and so the tetrachoric correlation of one level against the rest.
"""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, owens_t
from scipy.stats import qmc

from pyport.numerics.arrays import Floats

_POINTS = 64
_NEWTON_STEPS = 25


@cache
def _quantiles(dimensions: int) -> Floats:
    """Fixed, so that the correlation is a function of the parameters and adds no noise to a chain."""
    return qmc.Sobol(dimensions, scramble=False).random(_POINTS).T + 0.5 / _POINTS


def _chances(means: Floats, between: Floats, within: Floats) -> tuple[Floats, Floats]:
    """The chances that all of one twin's normal values are positive, and that all of both twins' are.

    Each value in turn is placed within its positive range, given those before it (Genz, 1992).
    """
    draws, size = means.shape
    root = np.linalg.cholesky(np.block([[between + within, between - within], [between - within, between + within]]))
    errors, chances, found = np.zeros((draws, 2 * size, _POINTS)), np.ones((draws, _POINTS)), []
    for i, quantiles in enumerate(_quantiles(2 * size)):
        expected = means[:, i % size, None] + (root[:, i, None, :i] @ errors[:, :i])[:, 0]
        chance = ndtr(expected / root[:, i, i, None]) + 1e-300
        chances *= chance
        found.append(chances.mean(axis=1))
        if i < 2 * size - 1:
            errors[:, i] = -ndtri(quantiles * chance)
    return found[size - 1], found[-1]


def _tetrachoric(one: Floats, both: Floats) -> Floats:
    """Half the chance of discordance is Owen's T, which is concave in the angle, so Newton's steps never overshoot."""
    threshold, angle = ndtri(np.clip(one, 1e-12, 1 - 1e-12)), np.zeros(len(one))
    for _ in range(_NEWTON_STEPS):
        slope = np.exp(-0.5 * (threshold / np.cos(angle)) ** 2) / (2 * math.pi)
        step = ((one - both) / 2 - owens_t(threshold, np.tan(angle))) / (slope + 1e-300)
        angle = np.clip(angle + step, angle, math.pi / 2)
        if step.max() < 1e-7:
            break
    return np.cos(2 * angle)


def level_correlations(means: Floats, between: Floats, within: Floats) -> Floats:
    """Return (draws, levels but the first), from the liabilities' means and their covariances in each draw."""
    size, found = means.shape[1], []
    for level in range(size):
        leads = -np.eye(size)  # The level's lead over zero, and over each rival.
        leads[:, level] = 1.0
        leads = np.roll(leads, -level, axis=0)
        found.append(_tetrachoric(*_chances(means @ leads.T, leads @ between @ leads.T, leads @ within @ leads.T)))
    return np.column_stack(found)
