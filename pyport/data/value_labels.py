"""The labels that Stata, SPSS and SAS attach to coded values."""

from collections import Counter
from typing import Any

import pandas as pd

from pyport.errors import DataWarning, warn


def _code_text(code: Any) -> str:
    return code if isinstance(code, str) else f"{code:g}"


def labelled_frame(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> pd.DataFrame:
    """Make a factor, in the order of its codes, of each column whose values all have labels.

    A column with only some labelled, such as an age with 99 for "refused", stays as it is.
    """
    for name, own in labels.items():
        if name not in frame:
            continue
        column = frame[name]
        is_text = pd.api.types.infer_dtype(column) == "string"
        codes = sorted(code for code in own if isinstance(code, str) == is_text and code == code)
        known = column.isin(codes)
        if (known | column.isna()).all():
            counts = Counter(own[code] for code in codes)
            levels = [own[code] if counts[own[code]] == 1 else f"{own[code]} ({_code_text(code)})" for code in codes]
            frame[name] = pd.Categorical.from_codes(pd.Index(codes).get_indexer(column), levels)
            continue
        frame.attrs.setdefault("value_labels", {})[name] = own
        if known.any():
            used = ", ".join(f"{_code_text(code)} = {own[code]!r}" for code in sorted(column[known].unique())[:5])
            warn(
                f"Only some values of column {name!r} have labels ({used}), so it keeps its codes. If those mean "
                "that a value is missing, recode them.",
                DataWarning,
            )
    return frame
