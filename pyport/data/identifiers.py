"""Long whole numbers, such as identifiers, which must not pass through doubles."""

from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import DataWarning, warn

LONG = 10**15  # From here on, different doubles can print alike and so share a level.
_EXACT_DOUBLES, _INT64 = 2**53, 2**63


def exact_integers(name: str, values: Any) -> Any:
    """Return Python's integers, with gaps, as a column of 64-bit integers, or as text if they do not fit."""
    cells = [None if pd.isna(value) else int(value) for value in values]
    if all(abs(cell) < _INT64 for cell in cells if cell is not None):
        return pd.array(cells, dtype="Int64") if None in cells else np.array(cells, dtype=np.int64)
    warn(f"Column {name!r} holds whole numbers too long for 64 bits, so it is read as text.", DataWarning)
    return pd.Series([None if cell is None else str(cell) for cell in cells]).array


def holds_long(column: pd.Series, kinds: str) -> bool:
    """Whether a column is of one of numpy's `kinds`, and holds a long number."""
    if not (isinstance(dtype := column.dtype, np.dtype) and dtype.kind in kinds):
        return False
    sizes = np.abs(column.to_numpy(np.float64))
    return bool(np.isfinite(sizes[sizes >= LONG]).any())


def exact_identifiers(name: str, column: pd.Series) -> Any:
    """Make integers of long whole numbers that a file stores as doubles."""
    values = column.to_numpy(np.float64)
    largest = np.nanmax(np.abs(values))
    if largest >= _INT64 or not np.array_equal(values, np.floor(values), equal_nan=True):
        return column
    if largest > _EXACT_DOUBLES:
        warn(
            f"Column {name!r} holds whole numbers with more digits than the file keeps, so some may have been rounded "
            "together. If they are identifiers, save them as text.",
            DataWarning,
        )
    return exact_integers(name, values.tolist())
