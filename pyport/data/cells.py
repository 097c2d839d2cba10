"""The type of a column of text cells: logical, numbers, dates or labels."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyport.data.dates import iso_dates
from pyport.data.identifiers import LONG, exact_integers
from pyport.errors import DataError, DataWarning, warn

# Each way to write numbers, by its decimal mark, with the marks that may group the thousands.
_CONVENTIONS = {
    decimal: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group} '’\xa0\u202f]\d{{3}})+|\d*)(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?(?<=\d)"
    )
    for decimal, group in (".,", ",.")
}
_WHOLE = re.compile(r"[-+]?\d{1,300}(?:\.0)?")
_LOGICAL = {"TRUE": True, "FALSE": False}


def _as_numbers(name: str, labels: list[str], decimal_commas: bool) -> list[float] | None:
    """Read numbers by the one convention that fits them all. `decimal_commas` says that the file leans to those."""
    if labels and not re.search(r"\A[-+−.,\d]|(?i:\Ainf|\Anan)", labels[0]):
        return None
    labels = [label.replace("−", "-") for label in labels]
    readings = {
        decimal: [float(re.sub(rf"[^-+\deE{decimal}]", "", label).replace(",", ".")) for label in labels]
        for decimal, pattern in _CONVENTIONS.items()
        if all(map(pattern.fullmatch, labels))
    }
    if len(readings) == 2 and readings["."] != readings[","]:
        example = next(label for label, *pair in zip(labels, *readings.values(), strict=True) if pair[0] != pair[1])
        if ("," in example) != decimal_commas:
            raise DataError(
                f"In column {name!r}, {example!r} could have a decimal {'comma' if ',' in example else 'point'} or a "
                "thousands separator. Save the numbers with a decimal point and no separator."
            )
        return readings["," if decimal_commas else "."]
    if readings:
        return next(iter(readings.values()))
    try:  # Such as NaN and Inf.
        return None if any("_" in label for label in labels) else list(map(float, labels))
    except ValueError:
        return None


def distinct_cells(column: pd.Series) -> tuple[Any, list[str]]:
    """Return each cell's place among the distinct ones, or -1 if it is missing, and those."""
    codes, distinct = column.array.factorize()
    return codes, np.asarray(distinct).tolist()


def typed(column: pd.Series, decimal_commas: bool, day_first: bool | None) -> Any:
    """Give a column that pandas left as text its type, working on its distinct cells. None leaves it as it is."""
    codes, raw = distinct_cells(column)
    name = str(column.name)
    stripped = list(map(str.strip, raw))
    labels = [label for label in stripped if label not in ("", "NA")]

    def spread(values: Any, dtype: Any = None) -> Any:
        meaning = dict(zip(labels, values, strict=True))
        return pd.Series(list(map(meaning.get, stripped)), dtype=dtype).array.take(codes, allow_fill=True)

    if labels and all(label.upper() in _LOGICAL for label in labels):
        return spread([_LOGICAL[label.upper()] for label in labels], "boolean")
    if (numbers := _as_numbers(name, labels, decimal_commas)) is not None:
        if labels and all(map(_WHOLE.fullmatch, labels)):
            whole = [int(label.partition(".")[0]) for label in labels]
            if max(map(abs, whole)) >= LONG:
                return exact_integers(name, np.asarray(spread(whole, object)))
            if len(labels) == len(raw) and codes.min(initial=0) >= 0 and "." not in "".join(labels):
                return spread(whole, np.int64)
        return spread(numbers, np.float64)
    if dates := iso_dates(name, labels, day_first):
        return spread(dates)
    if "" in stripped:
        warn(
            f"Column {name!r} is empty in {column.str.strip().eq('').sum()} rows. As in R's read.csv, an empty text "
            "is a level of its own; write NA for a missing value.",
            DataWarning,
        )
    if stripped == raw or len(set(stripped)) < len(raw):  # Dropping the padding must not merge what R keeps apart.
        return None
    return pd.Series([None if label == "NA" else label for label in stripped]).array.take(codes, allow_fill=True)
