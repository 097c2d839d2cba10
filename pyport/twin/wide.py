"""OpenMx's layout of one row per pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import DataError
from pyport.formula.table import as_frame
from pyport.hints import with_hints

_SUFFIXES = (("_T1", "_T2"), ("_t1", "_t2"), ("_1", "_2"), (".1", ".2"), ("1", "2"))


@with_hints
def twins_from_wide(data: Any, suffixes: Sequence[str] | None = None) -> pd.DataFrame:
    """Convert one row per pair to one row per twin.

    Args:
        data: Columns such as `bmi1` and `bmi2` become `bmi`, replacing any of that name. The others are repeated.
        suffixes: The two endings. By default the first of `_T1`, `_t1`, `_1`, `.1` and `1` that pairs any columns.

    Returns:
        A frame with the new columns `pair`, which numbers the rows of `data`, and `twin`, 1 or 2.

    Example:
        >>> twins = pp.twins_from_wide({"zygosity": ["MZ", "DZ"], "bmi1": [21.0, 24.2], "bmi2": [21.4, 22.0]})
    """
    frame = as_frame(data).rename(columns=str)
    if frame.columns.has_duplicates or {"pair", "twin"} & set(frame.columns):
        raise DataError("The columns must have distinct names, and none may be 'pair' or 'twin'. Rename them.")
    if suffixes is not None and (isinstance(suffixes, str) or len(suffixes) != 2 or not all(suffixes)):
        raise DataError(f"suffixes= takes two endings, such as ('_a', '_b'), not {suffixes!r}.")
    for first, second in [suffixes] if suffixes else _SUFFIXES:
        stems = [name.removesuffix(first) for name in frame.columns if name.endswith(first) and name != first]
        if stems := [stem for stem in stems if stem + second in frame]:
            break
    else:
        raise DataError("No two columns differ only in an ending such as 1 and 2. Name the endings with suffixes=.")
    shared = frame.drop(columns=[stem + ending for stem in stems for ending in (first, second, "")], errors="ignore")
    halves = [
        shared.assign(pair=np.arange(len(frame)), twin=number, **{stem: frame[stem + ending] for stem in stems})
        for number, ending in ((1, first), (2, second))
    ]
    return pd.concat(halves).sort_values("pair", kind="stable", ignore_index=True)
