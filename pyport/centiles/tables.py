"""Tables of L, M and S: a fit's own, and z-scores from any."""

from typing import Any

import numpy as np
import pandas as pd

from pyport.centiles.distributions import box_cox_z, distribution
from pyport.centiles.solution import GamlssSolution
from pyport.errors import DataError, DataWarning, ModelError, warn
from pyport.formula.design import numeric_vector
from pyport.formula.table import Source, as_frame
from pyport.formula.values import as_factor, conformed
from pyport.hints import with_hints
from pyport.inference.centiles import Covariates, GrowthReference, read_numbers, require_positive
from pyport.numerics.arrays import Floats
from pyport.results.table import Table

_LETTERS = {"nu": "L", "mu": "M", "sigma": "S", "tau": "T"}


def lms_table(solution: GamlssSolution, ages: Any, at: Covariates) -> Table:
    family, reference = solution.family, GrowthReference(solution)
    if not family.has_lms:
        raise ModelError(f"The {family.name} family has no L, M and S. Use predict().")
    ages = read_numbers("ages", ages)
    reference.warn_of_extrapolation(ages)
    predictors = solution.predictors_at(reference.at_ages(ages, at))
    values = dict(zip(family.parameters, family.inverse_links(predictors), strict=True))
    columns = [(reference.age, ages), *((letter, values[name]) for name, letter in _LETTERS.items() if name in values)]
    heading = [f"Parameters of {reference.response.text} in the {family.name} family"]
    return Table(np.column_stack([own for _, own in columns]), columns=[name for name, _ in columns], heading=heading)


def _interpolated(table: Floats, ages: Floats) -> Floats:
    """`table` has the ages and then the parameters as its rows."""
    table = table[:, np.argsort(table[0])]
    if not np.isfinite(table).all() or (np.diff(table[0]) == 0).any() or (table[2:] <= 0).any():
        raise DataError(
            "The table needs one complete row for each age, with positive M and S. If it has several, name what "
            "tells them apart in by=."
        )
    return np.array([np.interp(ages, table[0], values, np.nan, np.nan) for values in table[1:]])


@with_hints
def lms_zscores(
    table: Any, data: Any, *, y: str, age: str, by: str | None = None, family: str | None = None
) -> pd.Series:
    """Return Cole's z-score of each row, interpolating the table linearly. Ages outside it give NaN.

    Args:
        table: Has the columns L, M and S, and `age` and any `by`, in any letter case.
        data: The rows to score.
        y: The measurement's column in `data`.
        age: That of the age, in the table's units.
        by: A column of both, such as sex.
        family: `"BCT"` or `"BCPE"`, for a table that also has the column T.

    Returns:
        A z-score for each row of `data`.

    Example:
        >>> table = {"age": [0, 2], "L": [1, 1], "M": [4, 12], "S": [0.1, 0.1]}
        >>> scores = pp.lms_zscores(table, {"age": [1], "kg": [8.8]}, y="kg", age="age")
    """
    table = as_frame(table).rename(columns=lambda name: str(name).strip().lower())
    if ("t" in table) != (family is not None):
        raise ModelError("A table with the column T needs family='BCT' or 'BCPE', and only such a table does.")
    names = [age.lower(), *("lmst" if "t" in table else "lms")]
    groups = [by] if by else []
    published = Source(table).read([*names, *map(str.lower, groups)], {})
    own = Source(data).read([y, age, *groups], {})
    rows = np.array([numeric_vector(published.columns[name], f"The table's {name}") for name in names])
    values, ages = (numeric_vector(own.columns[name], name) for name in (y, age))
    require_positive(y, values, own.index)
    table_codes, codes = np.zeros(len(published), dtype=np.int64), np.zeros(len(own), dtype=np.int64)
    if by:
        factor = as_factor(published.columns[by.lower()]).without_unused_levels()
        matched = conformed(own.columns[by], factor.levels)
        if len(matched.levels) > len(factor.levels):
            raise DataError(f"The table has no {by} {matched.levels[-1]!r}, only {list(factor.levels)}.")
        table_codes, codes = factor.codes, matched.codes
    parameters = np.full((len(names) - 1, len(own)), np.nan)
    for code in np.unique(table_codes[table_codes >= 0]):
        parameters[:, codes == code] = _interpolated(rows[:, table_codes == code], ages[codes == code])
    outside = np.isnan(parameters[0]) & ~np.isnan(ages) & (codes >= 0)
    if outside.any():
        warn(
            f"{age} is outside the table in {outside.sum()} rows (first: row {own.index[outside.argmax()]}), whose "
            "z-scores are NaN.",
            DataWarning,
        )
    nu, mu, sigma, *tau = parameters
    if family:
        return pd.Series(distribution(family, mu, sigma, nu, *tau).zscore(values), index=own.index)
    return pd.Series(box_cox_z(values, mu, sigma, nu)[0], index=own.index)
