"""The one solver of generalised estimating equations: Fisher scoring, with the correlation updated at each step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.families import Family, Response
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


def by_family(family: Family, response: Response, offset: Floats | None) -> Linearise:
    def linearise(predictor: Floats) -> tuple[Floats, Floats]:
        terms = family.terms(predictor if offset is None else predictor + offset, response)
        slopes = np.sqrt(np.maximum(terms[EXPECTED], 1e-300))
        return slopes, terms[SCORE] / slopes + 0 * terms[0]  # The loss is NaN where a mean is out of range.

    return linearise


def _offending_values(correlation: WorkingCorrelation, alpha: Floats) -> str:
    if correlation.structure != "unstructured":
        lowest = -1 / (correlation.sizes.max() - 1) if correlation.structure == "exchangeable" else -1
        return f"alpha = {alpha[0]:.4g} is not between {lowest:.4g} and 1"
    matrix = correlation.matrix(alpha)

    def listed(pairs: Iterable[tuple[int, int]]) -> str:
        values = [f"alpha.{j + 1}:{k + 1} = {matrix[j, k]:.4g}" for j, k in pairs]
        return ", ".join(values[:15] + (["..."] if len(values) > 15 else []))

    if beyond := [(j, k) for j, k in combinations(range(len(matrix)), 2) if abs(matrix[j, k]) >= 1]:
        return f"{listed(beyond)}, where each must be between -1 and 1"

    def smallest_eigenvalue(waves: Sequence[int]) -> float:
        return float(np.linalg.eigvalsh(matrix[np.ix_(waves, waves)])[0])

    patterns = {tuple(own.tolist()) for own in np.split(correlation.waves, correlation.starts[1:-1])}
    culprits = list(min(sorted(patterns), key=smallest_eigenvalue))
    for wave in tuple(culprits):  # Keep only the waves that the contradiction needs.
        others = [other for other in culprits if other != wave]
        if smallest_eigenvalue(others) <= 0:
            culprits = others
    return f"{listed(combinations(culprits, 2))} cannot hold together"


def solve_gee(
    columns: Floats,
    start: Floats,
    linearise: Linearise,
    correlation: WorkingCorrelation,
    estimate_alpha: Callable[[Floats], Floats],
    once: bool = False,
) -> GeeSolution:
    """`estimate_alpha` takes the residuals. With `once`, the equations are only evaluated at the start."""
    coefficients, stacked, damping, previous = (
        start,
        np.empty((len(columns) + 1, columns.shape[1])),
        1.0,
        np.zeros(len(start)),
    )
    for iteration in range(1, MAX_ITERATIONS + 1):
        slopes, residuals = linearise(coefficients @ columns)
        if not np.isfinite(residuals).all():
            raise ModelError("The estimating equations diverge. Try corstr='independence', or another link.")
        alpha = np.empty(0) if correlation.structure == "independence" else estimate_alpha(residuals)
        np.multiply(columns, slopes, out=stacked[:-1])
        stacked[-1] = residuals
        if (found := correlation.whiten(alpha, stacked)) is None:
            raise ModelError(
                f"The estimated {correlation.structure} correlation is not one that these subjects' rows can have: "
                f"{_offending_values(correlation, alpha)}. Use a simpler corstr; the robust errors hold for any."
            )
        whitened, products = found, found @ found.T
        inverse = solve_positive(products[:-1, :-1], identity(len(columns))) if len(columns) else products[:0, :0]
        if inverse is None:
            raise ModelError("The estimating equations are singular. A covariate may predict the response perfectly.")
        bread, step = inverse, inverse @ products[:-1, -1]
        decrement = float(step @ products[:-1, -1] * len(residuals) / max(products[-1, -1], 1e-300))
        if decrement < _TOLERANCE or once or iteration == MAX_ITERATIONS:
            break
        damping /= (
            2 if step @ products[:-1, :-1] @ previous < -0.7 * (previous @ products[:-1, :-1] @ previous) else 1
        )  # It oscillates.
        coefficients, previous = coefficients + damping * step, step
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
