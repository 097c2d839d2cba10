"""Summaries of (chains, draws) from a posterior. R-hat and sample size are those of Vehtari et al. (2021)."""

import math

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from pyport.numerics.arrays import Floats


def highest_density(draws: Floats, level: float) -> tuple[float, float]:
    """Return the shortest interval, as coda's `HPDinterval` does."""
    ordered = np.sort(draws, axis=None)
    span = min(max(round(level * len(ordered)), 1), len(ordered) - 1)
    first = int(np.argmin(ordered[span:] - ordered[:-span]))
    return float(ordered[first]), float(ordered[first + span])


def _normal_scores(draws: Floats) -> Floats:
    """Split each chain in two, and replace the draws by the normal scores of their ranks."""
    half = draws.shape[1] // 2
    split = np.vstack([draws[:, :half], draws[:, -half:]])
    return ndtri((rankdata(split).reshape(split.shape) - 0.375) / (split.size + 0.25))


def _variances(chains: Floats) -> tuple[float, float]:
    """Within chains, and overall."""
    within = float(chains.var(axis=1, ddof=1).mean())
    return within, within * (1 - 1 / chains.shape[1]) + float(chains.mean(axis=1).var(ddof=1))


def r_hat(draws: Floats) -> float:
    if not np.ptp(draws):
        return math.nan
    pairs = (_variances(_normal_scores(own)) for own in (draws, np.abs(draws - np.median(draws))))
    return max(math.sqrt(overall / within) if within else math.inf for within, overall in pairs)


def effective_size(draws: Floats) -> float:
    """The bulk size, summing autocorrelations by Geyer's initial monotone sequence."""
    if not np.ptp(draws):
        return math.nan
    chains = _normal_scores(draws)
    within, overall = _variances(chains)
    length = chains.shape[1]
    spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(spectrum).mean(axis=0)[: length // 2 * 2] / length) / overall
    pairs = np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1))
    return chains.size / max(2 * float(pairs[pairs > 0].sum()) - 1, 1 / math.log10(chains.size))
