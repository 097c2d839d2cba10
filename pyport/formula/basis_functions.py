"""`scale`, `poly`, `ns` and `bs`: columns whose constants are learnt in the fit and reused in prediction."""

from collections.abc import Callable

import numpy as np

from pyport.errors import DataError, FormulaError
from pyport.formula.arguments import Learnt, flag, one_number, r_function, vector, whole_number
from pyport.formula.operators import numbers
from pyport.formula.values import Numeric, Value
from pyport.numerics.arrays import Floats
from pyport.numerics.bases import OrthogonalPolynomials, bspline_basis, natural_spline_basis

MAX_DEGREE = 50
MAX_SPLINE_DF = 500


def _numbered_columns(x: Floats, basis: Callable[[Floats], Floats]) -> Numeric:
    """Evaluate a basis where `x` is present, and leave the other rows missing."""
    present = ~np.isnan(x)
    evaluated = basis(x[present])
    matrix = np.full((len(x), evaluated.shape[1]), np.nan)
    matrix[present] = evaluated
    return Numeric(matrix, columns=tuple(str(i + 1) for i in range(matrix.shape[1])))


def _finite(x: Value) -> Floats:
    values = vector(x)
    if np.isinf(values).any():
        raise DataError("it needs finite values, but was given an infinite one. Remove or correct that row.")
    return values


@r_function("scale")
def _scale(learnt: Learnt, x: Value, center: Value | None = None, scale: Value | None = None) -> Value:
    values = numbers(x).reshape(len(x), -1)

    def constant(option: Value | None, name: str, estimate: Floats, neutral: float) -> Floats | float:
        if option is not None and option.kind != "logical":
            return one_number(option, name)
        return estimate if flag(option, name, True) else neutral

    if not learnt:
        counts = (~np.isnan(values)).sum(axis=0)
        learnt["center"] = constant(center, "center", np.nansum(values, axis=0) / counts, 0.0)
        squares = np.nansum((values - learnt["center"]) ** 2, axis=0)
        learnt["scale"] = constant(scale, "scale", np.sqrt(squares / np.maximum(counts - 1, 1)), 1.0)
        if not np.all(np.isfinite(learnt["scale"]) & (learnt["scale"] != 0)):
            raise DataError("the column must be finite and must vary.")
    assert isinstance(x, Numeric)
    return Numeric((values - learnt["center"]) / learnt["scale"], columns=x.columns)


@r_function("poly")
def _poly(learnt: Learnt, x: Value, degree: Value | None = None, *, raw: Value | None = None) -> Value:
    values = _finite(x)
    order = whole_number(degree, "degree", 1, 1, MAX_DEGREE)
    if flag(raw, "raw"):
        return _numbered_columns(values, lambda points: points[:, None] ** np.arange(1, order + 1))
    if not learnt:
        if np.isnan(values).any():
            raise DataError("as in R, it takes no missing values. Drop those rows, or use raw = TRUE.")
        if order >= (distinct := len(np.unique(values))):
            raise DataError(f"the degree must be less than the number of distinct values, {distinct}.")
        learnt["polynomials"] = OrthogonalPolynomials.on(values, order)
    return _numbered_columns(values, learnt["polynomials"].at)


def _knots(
    x: Floats, df: Value | None, fewest_df: int, knots: Value | None, boundary_knots: Value | None
) -> tuple[Floats, Floats]:
    """Return the interior and the boundary knots."""
    present = x[~np.isnan(x)]
    if not len(present):
        raise DataError("every value is missing.")
    bounds = np.array([present.min(), present.max()]) if boundary_knots is None else vector(boundary_knots)
    bounds = np.sort(bounds)
    if len(bounds) != 2 or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise DataError("it needs two distinct boundary knots, so the column must vary.")
    if knots is not None:
        interior = np.sort(vector(knots))
        if len(interior) > MAX_SPLINE_DF or not ((interior > bounds[0]) & (interior < bounds[1])).all():
            raise FormulaError(f"give at most {MAX_SPLINE_DF} knots, between {bounds[0]:g} and {bounds[1]:g}.")
        return interior, bounds
    count = whole_number(df, "df", fewest_df, fewest_df, MAX_SPLINE_DF) - fewest_df
    inside = present[(present >= bounds[0]) & (present <= bounds[1])]
    if not len(inside):
        raise DataError("no value lies between the boundary knots.")
    interior = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    for bound in bounds:  # With many ties a quantile lands on a boundary, and R moves it inside.
        tied = interior == bound
        if tied.any():
            if tied.all():
                raise DataError("ties put all its knots on a boundary. Give knots = or a lower df.")
            gaps = interior[~tied] - bound
            interior[tied] += gaps[np.abs(gaps).argmin()] / 8
    return interior, bounds


@r_function("ns")
def _ns(
    learnt: Learnt,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    intercept: Value | None = None,
    boundary_knots: Value | None = None,
) -> Value:
    values, complete = _finite(x), flag(intercept, "intercept")
    if not learnt:
        learnt["knots"] = _knots(values, df, 1 + complete, knots, boundary_knots)
    interior, bounds = learnt["knots"]
    return _numbered_columns(values, lambda points: natural_spline_basis(points, interior, bounds, complete))


@r_function("bs")
def _bs(
    learnt: Learnt,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    degree: Value | None = None,
    intercept: Value | None = None,
    boundary_knots: Value | None = None,
) -> Value:
    values, complete = _finite(x), flag(intercept, "intercept")
    order = whole_number(degree, "degree", 3, 1, MAX_DEGREE)
    if not learnt:
        learnt["knots"] = _knots(values, df, order + complete, knots, boundary_knots)
    interior, bounds = learnt["knots"]
    first = 0 if complete else 1
    return _numbered_columns(values, lambda points: bspline_basis(points, interior, bounds, order)[:, first:])
