"""Long whole numbers, such as identifiers, which must not pass through doubles."""

from itertools import compress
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


def long_columns(frame: pd.DataFrame, kinds: str) -> list[int]:
    """The positions of the columns, of numpy's `kinds`, that hold a long number."""
    positions = [i for i, dtype in enumerate(frame.dtypes) if isinstance(dtype, np.dtype) and dtype.kind in kinds]
    values = frame.take(positions, axis=1).to_numpy(np.float64)
    return list(compress(positions, (((values >= LONG) | (values <= -LONG)) & np.isfinite(values)).any(axis=0)))


def with_exact_identifiers(frame: pd.DataFrame) -> pd.DataFrame:
    """Make integers of long whole numbers that a file stores as doubles."""
    for i in long_columns(frame, "f"):
        name, values = str(frame.columns[i]), frame.iloc[:, i].to_numpy(np.float64)
        largest = np.nanmax(np.abs(values))
        if largest < _INT64 and np.array_equal(values, np.floor(values), equal_nan=True):
            frame.isetitem(i, exact_integers(name, values.tolist()))
            if largest > _EXACT_DOUBLES:
                warn(
                    f"Column {name!r} holds whole numbers with more digits than the file keeps, so some may have "
                    "been rounded together. If they are identifiers, save them as text.",
                    DataWarning,
                )
    return frame
