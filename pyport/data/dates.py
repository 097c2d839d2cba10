"""Dates in text files, brought to one spelling."""

import re

import pandas as pd

from pyport.errors import DataWarning, warn

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(?:\d{4}|\d{2})"
_TIME = r"(?:[ T]\d{1,2}:\d{2}(?::\d{2})?(?: ?[ap]m)?)?"
_YEAR_LAST = re.compile(rf"\d{{1,2}}(?:/\d{{1,2}}/{_YEAR}|([.-])\d{{1,2}}\1\d{{4}}){_TIME}", re.IGNORECASE)
_PLAIN = re.compile(
    rf"(?:\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}|\d{{1,2}}[ -]?{_MONTH},?[ -]?{_YEAR}|{_MONTH} \d{{1,2}},? \d{{4}}){_TIME}",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"\A(\d{{1,2}}(?:/\d{{1,2}}/|[ -]?{_MONTH},?[ -]?))(\d\d)(?!\d)", re.IGNORECASE)


def is_date(label: str) -> bool:
    return bool(_PLAIN.fullmatch(label) or _YEAR_LAST.fullmatch(label))


def _with_century(year: re.Match[str]) -> str:
    """R reads 69 as 1969 and 68 as 2068. pandas would turn at fifty years from today."""
    return f"{year[1]}{19 if int(year[2]) >= 69 else 20}{year[2]}"


def iso_dates(name: str, labels: list[str], day_first: bool | None) -> list[str] | None:
    """Respell a column's distinct labels as year-month-day, if all are dates.

    They stay text, as in `read.csv`, but now sort in time, which the order of waves and levels depends on.
    """
    if not labels or not all(map(is_date, labels)):
        return None
    year_last = [label for label in labels if _YEAR_LAST.fullmatch(label)]
    parts = [[int(number) for number in re.findall(r"\d+", label)[:2]] for label in year_last]
    orders = [
        order for order in (True, False) if day_first in (None, order) and all(part[order] <= 12 for part in parts)
    ]
    if not orders:
        return None
    if len(orders) > 1 and (unclear := [label for label, (a, b) in zip(year_last, parts, strict=True) if a != b]):
        warn(
            f"In column {name!r}, {unclear[0]!r} could have the day or the month first, so its dates are left as "
            "they are and may not sort in time. Say which with day_first=, --day-first or --month-first.",
            DataWarning,
        )
        return None
    series = pd.Series([_SHORT_YEAR.sub(_with_century, label) for label in labels])
    moments = pd.to_datetime(series, format="mixed", errors="coerce")
    if year_last and orders[0]:
        moments = moments.mask(
            pd.Series(labels).isin(year_last), pd.to_datetime(series, format="mixed", dayfirst=True, errors="coerce")
        )
    return None if moments.hasnans else moments.astype(str).tolist()
