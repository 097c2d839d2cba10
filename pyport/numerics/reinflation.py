"""Undo the shrinkage of predicted effects, after Carpenter, Goldstein and Rasbash (2003)."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.triangular import invert, pivoted_root


def reinflate(effects: Floats, covariance: Floats) -> Floats:
    """Centre (effects, levels) predictions and map them, first effect first, to have exactly this covariance."""
    scale = np.sqrt(covariance.diagonal())
    scale[scale == 0] = 1.0
    correlation = covariance / scale / scale[:, None]
    root, status = lapack.dpotrf(correlation, lower=True)
    if status or root.diagonal().min() < 1e-6:  # On a boundary the effects lie in the covariance's range.
        root = pivoted_root(correlation)[0]
        root = root[:, np.abs(root).max(axis=0) > 1e-6]
    if not root.size:
        return np.zeros_like(effects)
    spherical = invert(root.T @ root) @ root.T / scale @ (effects - effects.mean(axis=1, keepdims=True))
    spread, status = lapack.dpotrf(spherical @ spherical.T / effects.shape[1], lower=True)
    if status or spread.diagonal().min() < 1e-7:
        raise ModelError("The predicted effects vary in too few directions to be re-inflated.")
    return scale[:, None] * root @ invert(spread) @ spherical


def residual_draws(residuals: Floats, sigma: float, weights: Floats | None) -> Callable[[np.random.Generator], Floats]:
    """Return a sampler of errors from weighted residuals, re-inflated to the deviation `sigma`."""
    pool = reinflate(residuals[None], np.full((1, 1), sigma**2))[0]
    spread = 1.0 if weights is None else weights**-0.5
    return lambda generator: spread * pool[generator.integers(len(pool), size=len(pool))]
