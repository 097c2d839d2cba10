"""The one solver of generalised estimating equations: Fisher scoring, with the correlation updated at each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.optimiser import Convergence
from pyport.numerics.row_likelihood import EXPECTED, SCORE
from pyport.numerics.triangular import identity, solve_positive
from pyport.numerics.working_correlation import WorkingCorrelation

MAX_ITERATIONS = 300
_TOLERANCE = 1e-15  # On the squared step in standard errors.
# From the predictor without its offset, each row's slope of the mean and its residual, both in standard deviations.
Linearise = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, slots=True, eq=False)
class GeeSolution:
    coefficients: Floats
    alpha: Floats
    slopes: Floats  # (columns, rows), whitened.
    residuals: Floats  # Not whitened.
    bread: Floats
    scores: Floats  # (columns, subjects)
    convergence: Convergence


def by_family(family: GlmFamily, response: Response, offset: Floats | None) -> Linearise:
    def linearise(predictor: Floats) -> tuple[Floats, Floats]:
        terms = family.terms(predictor if offset is None else predictor + offset, response)
        slopes = np.sqrt(np.maximum(terms[EXPECTED], 1e-300))
        return slopes, terms[SCORE] / slopes + 0 * terms[0]  # The loss is NaN where a mean is out of range.

    return linearise


def solve_gee(
    columns: Floats,
    start: Floats,
    linearise: Linearise,
    correlation: WorkingCorrelation,
    estimate_alpha: Callable[[Floats], Floats],
    once: bool = False,
) -> GeeSolution:
    """`estimate_alpha` takes the residuals. With `once`, the equations are only evaluated at the start."""
    coefficients = start
    stacked = np.empty((len(columns) + 1, columns.shape[1]))
    damping = 1.0
    previous = np.zeros(len(start))
    for iteration in range(1, MAX_ITERATIONS + 1):
        slopes, residuals = linearise(coefficients @ columns)
        if not np.isfinite(residuals).all():
            raise ModelError("The estimating equations diverge. Try corstr='independence', or another link.")
        alpha = estimate_alpha(residuals) if correlation.has_parameters else np.empty(0)
        np.multiply(columns, slopes, out=stacked[:-1])
        stacked[-1] = residuals
        whitened = correlation.whiten(alpha, stacked)
        products = whitened @ whitened.T
        inverse = solve_positive(products[:-1, :-1], identity(len(columns))) if len(columns) else products[:0, :0]
        if inverse is None:
            raise ModelError("The estimating equations are singular. A covariate may predict the response perfectly.")
        bread = inverse
        step = bread @ products[:-1, -1]
        decrement = float(step @ products[:-1, -1] * len(residuals) / max(products[-1, -1], 1e-300))
        if decrement < _TOLERANCE or once or iteration == MAX_ITERATIONS:
            break
        pull = products[:-1, :-1] @ previous
        if step @ pull < -0.7 * (previous @ pull):  # It oscillates.
            damping /= 2
        coefficients = coefficients + damping * step
        previous = step
    scores = correlation.by_subject(whitened[:-1] * whitened[-1])
    return GeeSolution(
        coefficients,
        alpha,
        whitened[:-1],
        residuals,
        bread,
        scores,
        Convergence(decrement < 1e6 * _TOLERANCE, True, decrement, iteration),
    )
