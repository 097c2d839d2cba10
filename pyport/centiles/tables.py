"""Z-scores from a published table of L, M and S."""

from typing import Any

import numpy as np
import pandas as pd

from pyport.centiles.distributions import box_cox_z, distribution
from pyport.errors import DataError, DataWarning, ModelError, warn
from pyport.formula.design import numeric_vector
from pyport.formula.table import Source, as_frame
from pyport.formula.values import as_factor, conformed
from pyport.inference.centiles import require_positive
from pyport.numerics.arrays import Floats


def _interpolated(table: Floats, ages: Floats) -> Floats:
    """`table` has the ages and then the parameters as its rows."""
    table = table[:, np.argsort(table[0])]
    if not np.isfinite(table).all() or (np.diff(table[0]) == 0).any() or (table[2:] <= 0).any():
        raise DataError(
            "The table needs one complete row for each age, with positive M and S. If it has several, name what "
            "tells them apart in by=."
        )
    return np.array([np.interp(ages, table[0], values, np.nan, np.nan) for values in table[1:]])


def lms_zscores(
    table: Any, data: Any, *, y: str, age: str, by: str | None = None, family: str | None = None
) -> pd.Series:
    """Return Cole's z-score of each row, interpolating the table linearly. Ages outside it give NaN.

    Args:
        table: Has the columns L, M and S, and `age` and any `by`, in any letter case.
        y: The measurement's column in `data`; `age` is that of the age, in the table's units.
        by: A column of both, such as sex.
        family: `"BCT"` or `"BCPE"`, for a table that also has the column T.
    """
    table = as_frame(table).rename(columns=lambda name: str(name).strip().lower())
    if ("t" in table) != (family is not None):
        raise ModelError("A table with the column T needs family='BCT' or 'BCPE', and only such a table does.")
    names, groups = [age.lower(), *"lmst"[: 3 + ("t" in table)]], [by] if by else []
    published, own = Source(table).read([*names, *map(str.lower, groups)], {}), Source(data).read([y, age, *groups], {})
    rows = np.array([numeric_vector(published.columns[name], f"The table's {name}") for name in names])
    values, ages = (numeric_vector(own.columns[name], name) for name in (y, age))
    require_positive(y, values, own.index)
    table_codes, codes = np.zeros(len(published), dtype=np.int64), np.zeros(len(own), dtype=np.int64)
    if by:
        factor = as_factor(published.columns[by.lower()]).without_unused_levels()
        if len((matched := conformed(own.columns[by], factor.levels)).levels) > len(factor.levels):
            raise DataError(f"The table has no {by} {matched.levels[-1]!r}, only {list(factor.levels)}.")
        table_codes, codes = factor.codes, matched.codes
    parameters = np.full((len(names) - 1, len(own)), np.nan)
    for code in np.unique(table_codes[table_codes >= 0]):
        parameters[:, codes == code] = _interpolated(rows[:, table_codes == code], ages[codes == code])
    if (outside := np.isnan(parameters[0]) & ~np.isnan(ages) & (codes >= 0)).any():
        warn(
            f"{age} is outside the table in {outside.sum()} rows (first: row {own.index[outside.argmax()]}), whose "
            "z-scores are NaN.",
            DataWarning,
        )
    nu, mu, sigma, *tau = parameters
    return pd.Series(
        distribution(family, mu, sigma, nu, *tau).zscore(values) if family else box_cox_z(values, mu, sigma, nu)[0],
        index=own.index,
    )
