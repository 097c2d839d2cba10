"""One row's likelihood as a function of its linear predictor η, for every distribution and link.

The *loss* is the part of -2 log-likelihood that depends on η. The negative binomial has variance μ + α μ².
"""

import math

import numpy as np

from pyport.numerics import elementary
from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import inlined, kernel, subroutine

GAUSSIAN, BINOMIAL, POISSON, GAMMA, NEGBIN = range(5)
IDENTITY, LOG, INVERSE, SQRT, LOGIT, PROBIT, CLOGLOG = range(7)
# What `evaluate_rows` fills in, each times the row's weight. The curvatures are those of -log-likelihood.
LOSS, SCORE, OBSERVED, EXPECTED, EXPECTED_SLOPE, MEAN = range(6)
Terms = tuple[float, float, float, float, float, float]


@inlined
def _logit_terms(eta: float, y: float) -> Terms:
    odds = elementary.exp(-abs(eta))
    likely = 1.0 / (1.0 + odds)
    p, q = (likely, odds * likely) if eta > 0.0 else (odds * likely, likely)
    loss = 2.0 * (elementary.log1p(odds) + max(eta, 0.0) - y * eta)
    return loss, y * q - (1.0 - y) * p, p * q, p * q, p * q * (q - p), p


@inlined
def _log_poisson_terms(eta: float, y: float) -> Terms:
    mu = elementary.exp(eta)
    return 2.0 * (mu - y * eta), y - mu, mu, mu, mu, mu


@subroutine
def _binomial_terms(link: int, eta: float, y: float) -> Terms:
    """From log p, log q, the hazards p'/p and p'/q, and p''/p', none of which overflows in the tails."""
    if link == PROBIT:
        size = abs(eta)
        if size < 30.0:
            tail = 0.5 * math.erfc(size / math.sqrt(2.0))
            log_tail = math.log(tail)
        else:  # Mills' ratio, where erfc underflows.
            tail, inverse = 0.0, 1.0 / (size * size)
            log_tail = -0.5 * size * size - math.log(
                size * math.sqrt(2.0 * math.pi) / (1.0 - inverse * (1.0 - 3.0 * inverse))
            )
        log_p, log_q = (math.log1p(-tail), log_tail) if eta > 0.0 else (log_tail, math.log1p(-tail))
        log_slope, bend = -0.5 * eta * eta - 0.5 * math.log(2.0 * math.pi), -eta
    elif link == CLOGLOG:
        rate = math.exp(min(eta, 300.0))
        log_p, log_q = math.log(-math.expm1(-rate)) if eta > -40.0 else eta, -rate
        log_slope, bend = eta - rate, 1.0 - rate
    elif link == LOG:
        log_p, log_q, log_slope, bend = eta, math.log(-math.expm1(eta)), eta, 1.0
    else:
        log_p, log_q, log_slope, bend = math.log(eta), math.log1p(-eta), 0.0, 0.0
    up, down = math.exp(log_slope - log_p), -log_q if link == CLOGLOG else math.exp(log_slope - log_q)
    up_slope, down_slope = up * (bend - up), down if link == CLOGLOG else down * (bend + down)
    loss = -2.0 * (y * log_p + (1.0 - y) * log_q)
    observed = (1.0 - y) * down_slope - y * up_slope
    return loss, y * up - (1.0 - y) * down, observed, up * down, up_slope * down + up * down_slope, math.exp(log_p)


@subroutine
def _other_terms(distribution: int, link: int, alpha: float, eta: float, y: float) -> Terms:
    """From μ, μ', μ''/μ', the variance V and V'."""
    if link == LOG:
        mu = slope = math.exp(max(eta, -300.0))
        bend = 1.0
    elif link == INVERSE:
        mu, slope, bend = 1.0 / eta, -1.0 / (eta * eta), -2.0 / eta
    elif link == SQRT:
        mu, slope, bend = eta * abs(eta), 2.0 * eta, 1.0 / eta
    else:
        mu, slope, bend = eta, 1.0, 0.0
    if distribution == GAUSSIAN:
        loss, variance, growth = (y - mu) ** 2, 1.0, 0.0
    elif distribution == GAMMA:
        loss, variance, growth = 2.0 * (y / mu + math.log(mu)), mu * mu, 2.0 * mu
    else:
        excess = (y + 1.0 / alpha) * math.log1p(alpha * mu) if alpha > 1e-200 else mu
        loss = 2.0 * (excess - y * (eta if link == LOG else math.log(mu)))
        variance, growth = mu * (1.0 + alpha * mu), 1.0 + 2.0 * alpha * mu
    gain = slope / variance
    expected = gain * slope
    observed = expected - (y - mu) * gain * (bend - growth * gain)
    return loss, (y - mu) * gain, observed, expected, expected * (2.0 * bend - growth * gain), mu


@inlined
def _store(out: Floats, i: int, weight: float, terms: Terms) -> float:
    out[LOSS, i], out[SCORE, i], out[OBSERVED, i] = weight * terms[0], weight * terms[1], weight * terms[2]
    out[EXPECTED, i], out[EXPECTED_SLOPE, i], out[MEAN, i] = weight * terms[3], weight * terms[4], terms[5]
    return weight * terms[0]


@kernel
def evaluate_rows(
    distribution: int, link: int, alpha: float, eta: Floats, y: Floats, weights: Floats, out: Floats
) -> float:
    """Fill the (6, rows) `out` and return the total loss, which is NaN if a mean is out of range."""
    total = 0.0
    if link == LOGIT:  # The two canonical links have loops of their own, which vectorise.
        for i in range(len(eta)):
            total += _store(out, i, weights[i], _logit_terms(eta[i], y[i]))
    elif distribution == POISSON and link == LOG:
        for i in range(len(eta)):
            total += _store(out, i, weights[i], _log_poisson_terms(eta[i], y[i]))
    elif distribution == BINOMIAL:
        for i in range(len(eta)):
            total += _store(out, i, weights[i], _binomial_terms(link, eta[i], y[i]))
    else:
        for i in range(len(eta)):
            total += _store(out, i, weights[i], _other_terms(distribution, link, alpha, eta[i], y[i]))
    return total


def alpha_slope(alpha: float, mu: Floats, y: Floats) -> Floats:
    """Return the derivative in α of each row's negative binomial loss, for unit weight."""
    x = alpha * mu
    safe = np.maximum(x, 1e-4)
    ratio = np.where(x < 1e-4, 0.5 - x * (2 / 3 - 0.75 * x), (np.log1p(safe) - safe / (1 + safe)) / safe**2)
    return 2 * (y * mu / (1 + x) - mu * mu * ratio)
