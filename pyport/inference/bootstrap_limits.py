"""Bootstrap intervals, with the conventions of R's `boot.ci`."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from pyport.numerics.arrays import Floats

METHODS = ("percentile", "basic", "normal", "bca")


def order_statistics(draws: Floats, probabilities: Floats) -> Floats:
    """Interpolate between order statistics on the normal scale."""
    return np.interp(ndtri(probabilities), ndtri(np.arange(1, len(draws) + 1) / (len(draws) + 1)), np.sort(draws))


def acceleration(jackknife: Floats) -> float:
    influence = jackknife.mean() - jackknife
    return float((influence**3).sum() / (6 * (influence**2).sum() ** 1.5)) if influence.any() else 0.0


def bca_probabilities(estimate: float, draws: Floats, probabilities: Floats, accelerated: float) -> Floats:
    bias = ndtri((draws < estimate).mean())
    if not math.isfinite(bias):
        return np.full(2, np.nan)
    shifted = bias + ndtri(probabilities)
    return ndtr(bias + shifted / (1 - accelerated * shifted))


def limits(method: str, estimate: float, draws: Floats, probabilities: Floats) -> Floats:
    """Return the interval; for "bca", `probabilities` are already the corrected ones."""
    if method == "normal":
        return 2 * estimate - draws.mean() + ndtri(probabilities) * draws.std(ddof=1)
    ends = order_statistics(draws, probabilities)
    return 2 * estimate - ends[::-1] if method == "basic" else ends
