"""Probabilities of rectangles under the standard bivariate normal distribution, with two derivatives."""

import math
from itertools import product

import numpy as np
from scipy.special import ndtr, owens_t

from pyport.numerics.arrays import Floats

FAR = 30.0  # Stands for an infinite limit.


def _distribution(h: Floats, k: Floats, rho: Floats, spread: Floats) -> Floats:
    """Owen's (1956) formula."""
    h, k = np.where(h == 0, 1e-100, h), np.where(k == 0, 1e-100, k)
    tails = owens_t(h, (k - rho * h) / (h * spread)) + owens_t(k, (h - rho * k) / (k * spread))
    return 0.5 * (ndtr(h) + ndtr(k) - ((h < 0) != (k < 0))) - tails


def rectangle(limits: Floats, rho: Floats) -> tuple[Floats, Floats, Floats]:
    """`limits` is (4, n): the first variable's lower and upper limit, then the second's.

    Returns the probabilities, and their (5, n) and (5, 5, n) derivatives in the limits and the correlation.
    """
    value, gradient, hessian = np.zeros(len(rho)), np.zeros((5, len(rho))), np.zeros((5, 5, len(rho)))
    variance = 1 - rho**2
    spread = np.sqrt(variance)
    # Each side is reflected into its lower tail, where small probabilities keep their digits.
    first, second = (np.where(limits[i] + limits[i + 1] > 0, -1.0, 1.0) for i in (0, 2))
    for i, j in product((0, 1), (2, 3)):
        h = limits[i]
        k = limits[j]
        sign = (-1) ** (i + j)
        value += sign * first * second * _distribution(first * h, second * k, first * second * rho, spread)
        density = sign * np.exp(-0.5 * (h * h - 2 * rho * h * k + k * k) / variance) / (2 * math.pi * spread)
        for place, own, other, reflected in ((i, h, k, second), (j, k, h, first)):
            edge = (
                sign
                * reflected
                * np.exp(-0.5 * own * own)
                / math.sqrt(2 * math.pi)
                * ndtr(reflected * (other - rho * own) / spread)
            )
            gradient[place] += edge
            hessian[place, place] -= own * edge + rho * density
            hessian[place, 4] += density * (rho * other - own) / variance
        gradient[4] += density
        hessian[i, j] = hessian[j, i] = density
        hessian[4, 4] += density * (rho * variance + h * k * (1 + rho**2) - rho * (h * h + k * k)) / variance**2
    hessian[4] = hessian[:, 4]
    return value, gradient, hessian
