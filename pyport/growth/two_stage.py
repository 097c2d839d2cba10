"""Summaries of each subject's growth, and the ordinary regressions of the outcome on them."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from pyport.errors import ModelError
from pyport.growth.cohort import Cohort
from pyport.numerics.arrays import Floats, Ints, Mask
from pyport.numerics.rank import RANK_TOLERANCE, Basis
from pyport.numerics.sandwich import sandwich


class OutcomeEquation(NamedTuple):
    """Arrays run over the total effect of the level, the effects given each other, and the `kept` covariates."""

    kept: list[int]
    estimates: Floats
    errors: Floats
    df: Floats
    sigma: float
    subjects: int


class PooledFit(NamedTuple):
    kept: list[int]
    beta: Floats
    covariance: Floats  # Clustered by subject.
    adjusted: Floats  # The measurements, less the fixed terms that have no random counterpart.


def fit_pooled(cohort: Cohort) -> PooledFit:
    design, response = cohort.growth, cohort.growth.response_less_offset()
    basis = Basis.of(design.matrix, None)
    coefficients = basis.columns @ response
    scores = basis.columns * (response - coefficients @ basis.columns)
    beta = basis.inverse @ coefficients
    random = cohort.trajectory.coding.names
    covariates = [i for i, column in enumerate(basis.kept) if design.coding.names[column] not in random]
    adjusted = response - design.matrix[:, [basis.kept[i] for i in covariates]] @ beta[covariates]
    return PooledFit(basis.kept, beta, sandwich(basis.inverse, scores, cohort.trajectory.grouping.codes), adjusted)


def first_and_last(cohort: Cohort, measurements: Floats) -> Floats:
    """Return (2, subjects): the first measurement, and the change per unit of age to the last. Ties are averaged."""
    subjects, count = cohort.measured, cohort.subjects.count
    ages = cohort.trajectory.matrix[:, 1]
    if cohort.trajectory.matrix.shape[1] > 2:
        raise ModelError("method='simple' gives a level and a slope only. For more effects use another method.")

    def end(extreme: np.ufunc, start: float) -> tuple[Floats, Floats]:
        age = np.full(count, start)
        extreme.at(age, subjects, ages)
        rows = np.flatnonzero(ages == age[subjects])
        totals = np.bincount(subjects[rows], measurements[rows], count)
        return age, totals / np.bincount(subjects[rows], minlength=count)

    with np.errstate(divide="ignore", invalid="ignore"):
        (first_age, first), (last_age, last) = end(np.minimum, np.inf), end(np.maximum, -np.inf)
        return np.where(last_age > first_age, [first, (last - first) / (last_age - first_age)], np.nan)


def own_curves(cohort: Cohort, measurements: Floats) -> Floats:
    """Return each subject's least-squares coefficients, or NaN, by Gram-Schmidt for all subjects at once."""
    subjects, count = cohort.measured, cohort.subjects.count
    original = cohort.trajectory.matrix.T
    columns, size = np.vstack([original, measurements]), len(original)
    upper = np.zeros((size, size + 1, count))
    for a in range(size):
        squares = np.bincount(subjects, columns[a] ** 2, count)
        squares[squares <= RANK_TOLERANCE**2 * np.bincount(subjects, original[a] ** 2, count)] = np.nan
        for b in range(a + 1, size + 1):
            upper[a, b] = np.bincount(subjects, columns[a] * columns[b], count) / squares
            columns[b] -= upper[a, b][subjects] * columns[a]
    coefficients = upper[:, -1]
    for a in reversed(range(size)):
        coefficients[:a] -= upper[:a, a] * coefficients[a]
    return coefficients


def _least_squares(basis: Basis, response: Floats, count: int) -> tuple[Floats, Floats, int, float]:
    """Regress on the first `count` columns. The estimates and errors of those that are aliased are NaN."""
    size = bisect_left(basis.kept, count)
    columns, inverse = basis.columns[:size], basis.inverse[:size, :size]
    coefficients = columns @ response
    residuals = response - coefficients @ columns
    df = len(response) - size
    sigma = math.sqrt(residuals @ residuals / df)
    estimates = np.full((2, count), np.nan)
    estimates[:, basis.kept[:size]] = inverse @ coefficients, sigma * np.sqrt((inverse**2).sum(axis=1))
    return estimates[0], estimates[1], df, sigma


def complete_subjects(cohort: Cohort, is_measured: Mask) -> Ints:
    """Return the rows of the outcome's design whose subjects are measured well enough."""
    rows = np.flatnonzero(is_measured[cohort.assessed])
    if len(rows) <= cohort.trajectory.matrix.shape[1] + cohort.outcome.matrix.shape[1]:
        raise ModelError(f"Only {len(rows)} subjects have both an outcome and enough measurements for this method.")
    return rows


def regress_outcome(cohort: Cohort, summaries: Floats) -> OutcomeEquation:
    """Regress on the level alone and on all (effects, subjects) summaries. Collinear ones have no own effects."""
    rows = complete_subjects(cohort, np.isfinite(summaries.sum(axis=0)))
    width = cohort.outcome.matrix.shape[1]
    columns = np.vstack([cohort.outcome.matrix.T.take(rows, 1), summaries.take(cohort.assessed[rows], 1)])
    response = cohort.outcome.response_less_offset()[rows]
    basis = Basis.of(columns.T, None)
    total, total_error, total_df, _ = _least_squares(basis, response, width + 1)
    estimates, errors, df, sigma = _least_squares(basis, response, len(columns))
    covariates = [column for column in basis.kept if column < width]
    if len(basis.kept) < len(covariates) + len(summaries):
        estimates[width:] = errors[width:] = np.nan
    order = [*range(width, len(columns)), *covariates]
    return OutcomeEquation(
        kept=covariates,
        estimates=np.append(total[-1], estimates[order]),
        errors=np.append(total_error[-1], errors[order]),
        df=np.append(total_df, np.full(len(order), float(df))),
        sigma=sigma,
        subjects=len(rows),
    )
