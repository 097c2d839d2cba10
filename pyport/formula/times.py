"""Dates count days and date-times seconds, as in R. This reads them, and says what their sums and differences are."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from pyport.errors import DataError, FormulaError
from pyport.formula.values import Factor, Numeric, Value
from pyport.formula.zones import DAY, from_clock, is_universal, to_clock, zone_name

TIMES = ("date", "date-time")
SECONDS_IN = {"secs": 1, "mins": 60, "hours": 3600, "days": DAY, "weeks": 7 * DAY}
UNSTATED = "auto"  # The unit of a difference, held in seconds, for which R would choose one by its size.
_WRITTEN = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?( \d\d?:\d\d(:\d\d(\.\d+)?)?)?")


def read_times(column: pd.Series) -> Numeric:
    """pandas has no type for dates, so a column of its own with no zone and nothing but midnights is one."""
    is_arrow = isinstance(column.dtype, pd.ArrowDtype)
    if column.dtype == object:
        zones = {zone_name(zone) for zone in (getattr(cell, "tzinfo", None) for cell in column.dropna())}
        if "" in zones and len(zones) > 1:
            raise DataError(f"Column {column.name!r} mixes times with and without a zone. Give all of them one.")
        zone = zones.pop() if len(zones) == 1 else "UTC"
    else:
        zone = (
            "" if str(column.dtype).startswith("date32") or "date64" in str(column.dtype) else zone_name(column.dt.tz)
        )
    moments = pd.Series(pd.to_datetime(column.to_numpy() if is_arrow else column.array, utc=True))
    elapsed = moments - pd.Timestamp(0, unit="s", tz="UTC").as_unit("s")
    declared = bool(zone) or (is_arrow and str(column.dtype).startswith("timestamp"))
    if declared or (moments.dt.normalize() < moments).any():
        return Numeric(elapsed.dt.total_seconds().to_numpy(np.float64, copy=True), "date-time", zone=zone)
    return Numeric(elapsed.dt.days.to_numpy(np.float64, copy=True), "date")


def parse_times(text: Factor, zone: str) -> Numeric:
    text = text.without_unused_levels()
    written = [label.replace("/", "-") if _WRITTEN.fullmatch(label) else None for label in text.levels]
    stamps = pd.to_datetime(written, format="ISO8601", errors="coerce")
    if stamps.hasnans:
        raise DataError("it needs times written as 2024-01-31 or 2024-01-31 14:30:00.")
    seconds = from_clock((stamps - pd.Timestamp(0).as_unit("s")).total_seconds().to_numpy(), zone)
    return Numeric(np.append(seconds, np.nan)[text.codes], "date-time", zone=zone)


def in_unit_of(value: Numeric, fitted: Numeric) -> Numeric:
    """Read new times as the fit's were read. Those without a zone are in the fit's; plain numbers are in its unit."""
    numbers = value.floats
    if value.kind == "date-time" and fitted.kind == "date":
        numbers = to_clock(numbers, value.zone) / DAY
    elif value.kind in TIMES and fitted.kind == "date-time":
        if value.kind == "date" or not value.zone:
            numbers = from_clock(numbers * DAY if value.kind == "date" else numbers, fitted.zone)
        elif not fitted.zone and not is_universal(value.zone):
            raise DataError(
                f"The fit's times had no zone, but these are in {value.zone}. Use .dt.tz_localize(None) to keep "
                "their clock times, or .dt.tz_convert(None) if the fit's were in UTC."
            )
    return Numeric(numbers, fitted.kind, zone=fitted.zone)


def require_unit(value: Value) -> None:
    if isinstance(value, Numeric) and value.unit == UNSTATED:
        raise FormulaError(
            "R gives a difference of date-times in seconds, minutes, hours or days, according to the smallest one. "
            'Name the unit: difftime(a, b, units = "hours"), or as.numeric(a - b, units = "days").'
        )


def common_time(*values: Value) -> Numeric | None:
    """Return the first of these that is a date or date-time, once it is clear that they can be set side by side."""
    times = [value for value in values if isinstance(value, Numeric) and value.kind in TIMES]
    if len({time.kind for time in times}) > 1:
        raise FormulaError(
            "it mixes dates, which count days, with date-times, which count seconds. "
            "Convert one with as.Date() or as.POSIXct()."
        )
    zones = {time.zone for time in times}
    if "" in zones and (local := sorted(zone for zone in zones if not is_universal(zone))):
        raise FormulaError(
            f"one time is in {local[0]} and the other has no zone, so R would take the computer's. Write "
            f'as.POSIXct("2024-01-31 14:30", tz = "{local[0]}") or tz = "UTC", or give the column a zone.'
        )
    return times[0] if times else None


def like_times(result: Numeric, *values: Value) -> Numeric:
    """Give a result such as a minimum the kind, zone and unit of the values that it came from."""
    if time := common_time(*values):
        return replace(result, kind=time.kind, zone=time.zone)
    units = {value.unit for value in values if isinstance(value, Numeric) and value.unit}
    if len(units) > 1:
        raise FormulaError(f"it mixes {' and '.join(sorted(units))}. Give the differences one unit.")
    return replace(result, unit=units.pop()) if units else result


def comparable(value: Value, other: Value) -> Value:
    """Text that is compared with a time is read as one."""
    if not isinstance(value, Factor) or other.kind not in TIMES:
        return value
    parsed = parse_times(value, "")
    return parsed if other.kind == "date-time" else Numeric(np.floor(parsed.floats / DAY), "date")


def time_arithmetic(operator: str, result: Numeric, left: Numeric, right: Numeric) -> Numeric:
    """Say what the result of arithmetic is, where an operand is a time or a difference of times."""
    if not (time := common_time(left, right)):
        is_ratio = operator in ("/", "%/%") and left.unit and right.unit
        spans = like_times(result, left, right)
        return result if is_ratio else spans
    if operator == "-" and left.kind == right.kind:
        return replace(result, unit="days" if time.kind == "date" else UNSTATED)
    own = "days" if time.kind == "date" else "secs"
    if (unit := left.unit or right.unit) not in ("", own):
        raise FormulaError(f"it moves a {time.kind} by {unit}. Give the step as a plain number of {own}.")
    return like_times(result, time) if operator == "+" or (operator == "-" and time is left) else result
