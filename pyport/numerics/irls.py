"""The one IRLS: Newton's method for generalised linear models, on orthonormal columns."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response, ShapedFamily
from pyport.numerics.optimiser import Convergence, Point, minimise
from pyport.numerics.rank import Basis, weighted_products
from pyport.numerics.row_likelihood import EXPECTED, MEAN, OBSERVED, SCORE
from pyport.numerics.triangular import upper_inverse

MAX_ITERATIONS = 200
_TOLERANCE = 1e-14  # On g' inv(H) g, relative to the dispersion.
_SEPARATION_TOLERANCE = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class GlmSolution:
    family: GlmFamily
    basis: Basis
    coefficients: Floats  # Of the basis.
    predictor: Floats  # Offset included.
    terms: Floats  # From `GlmFamily.evaluate`.
    loss: float
    convergence: Convergence
    escape: Floats | None  # Under separation, the direction in β along which the likelihood keeps rising.

    @property
    def beta(self) -> Floats:
        return self.basis.inverse @ self.coefficients

    def root(self, weights: Floats | None = None) -> Floats:
        """Return R such that R @ R.T inverts the basis's expected information, for unit dispersion."""
        weights = self.terms[EXPECTED] if weights is None else weights
        return upper_inverse(_cholesky(weighted_products(self.basis.columns, weights)))


def _cholesky(information: Floats) -> Floats:
    """The upper factor. Rows that a huge predictor has left without weight can make it singular to rounding."""
    if not len(information):
        return information
    upper, status = lapack.dpotrf(information)
    return lapack.dpotrf(information + 1e-14 * information.trace() * np.eye(len(upper)))[0] if status else upper


def _starts(family: GlmFamily, basis: Basis, response: Response, offset: Floats | float) -> list[Floats]:
    """Regress the link of the response, nudged off its limits; failing that, take a constant mean."""
    means = family.starting_means(response)
    with np.errstate(all="ignore"):  # The basis is orthonormal under the weights, so projecting is a product.
        return [basis.columns @ (response.weights * (family.link(mean) - offset)) for mean in means]


def irls(
    family: GlmFamily, basis: Basis, response: Response, offset: Floats | None, start: Floats | None = None
) -> GlmSolution:
    """Maximise the likelihood, from the coefficients `start` of the basis if they are given."""
    terms = np.empty((6, len(response.values)))
    shift = 0.0 if offset is None else offset
    for coefficients in _starts(family, basis, response, shift) if start is None else [start]:
        predictor = coefficients @ basis.columns + shift
        loss = family.evaluate(predictor, response.values, response.weights, terms)
        if math.isfinite(loss):
            break
    else:
        raise ModelError(f"No starting values keep every mean in range under the {family.link} link. Try another.")
    escape = None
    decrement = np.inf
    converged = not len(coefficients)
    evaluations = 1
    while not converged and evaluations < MAX_ITERATIONS:
        concave = family.is_canonical or (terms[OBSERVED] >= 1e-6 * terms[EXPECTED]).all()
        upper = _cholesky(weighted_products(basis.columns, terms[OBSERVED if concave else EXPECTED]))
        inverse = upper_inverse(upper)
        whitened = basis.columns @ terms[SCORE] @ inverse
        previous, decrement = decrement, float(whitened @ whitened)
        step = inverse @ whitened
        tolerance = _tolerance(family, terms, predictor)
        converged = decrement <= tolerance
        if converged:
            break
        move = step @ basis.columns
        # Newton's method converges quadratically, except towards an optimum at infinity.
        is_flat = decrement < _SEPARATION_TOLERANCE * max(1.0, tolerance / _TOLERANCE)  # Both grow with the dispersion.
        if family.can_separate and is_flat and decrement > 0.05 * previous and np.abs(move).max() > 1e-3:
            escape = basis.inverse @ step
            break
        for _ in range(40):
            trial = family.evaluate(predictor + move, response.values, response.weights, terms)
            evaluations += 1
            if trial <= loss + 1e-11 * abs(loss):
                break
            step, move = step / 2, move / 2
        else:
            family.evaluate(predictor, response.values, response.weights, terms)
            converged = decrement <= 1e6 * _tolerance(family, terms, predictor)
            break
        coefficients, predictor, loss = coefficients + step, predictor + move, trial
        if upper.diagonal().min() < 1e-3 * upper.diagonal().max():  # Keep the next factor well conditioned.
            basis, coefficients = basis.rotated(upper, inverse), upper @ coefficients
    convergence = Convergence(converged, True, decrement if len(coefficients) else 0.0, evaluations)
    return GlmSolution(family, basis, coefficients, predictor, terms, loss, convergence, escape)


def _tolerance(family: GlmFamily, terms: Floats, predictor: Floats) -> float:
    if not family.estimates_dispersion:
        return _TOLERANCE
    dispersion = float(np.mean(terms[SCORE] ** 2 / np.maximum(terms[EXPECTED], 1e-300)))
    return _TOLERANCE * dispersion + 1e-29 * float(terms[EXPECTED] @ (predictor * predictor))  # Rounding in η.


def estimate_shape(
    family: ShapedFamily, solution: GlmSolution, response: Response, offset: Floats | None
) -> GlmSolution:
    """From the fit with a shape of zero, maximise the likelihood over the shape's root, with β profiled out."""
    evaluations = solution.convergence.evaluations

    def objective(root: Floats) -> Point:
        nonlocal family, solution, evaluations
        family = family.with_shape(float(root[0] ** 2))
        solution = irls(family, solution.basis, response, offset, solution.coefficients)
        evaluations += solution.convergence.evaluations
        value = solution.loss + family.shape_constant(response)[0]
        slope = family.shape_slope(response, solution.terms[MEAN])
        curvature = family.shape_curvature(response, solution.terms[MEAN])
        return Point(value, 2 * root * slope, np.array([4 * root**2 * curvature + 2 * slope]))

    escape = solution.escape
    *_, outer = minimise(objective, np.sqrt([family.starting_shape(response, solution.terms[MEAN])]))
    if family.is_at_boundary(solution.terms[MEAN]):
        solution = irls(family.with_shape(0.0), solution.basis, response, offset, solution.coefficients)
    converged = outer.converged and solution.convergence.converged and escape is None
    return replace(solution, convergence=Convergence(converged, True, outer.decrement, evaluations), escape=escape)
