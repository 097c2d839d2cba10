"""Functions on dates and date-times that formulas may call."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyport.errors import DataError, FormulaError, suggest
from pyport.formula.arguments import one_text, r_function, vector
from pyport.formula.operators import apply_binary
from pyport.formula.times import SECONDS_IN, TIMES, UNSTATED, parse_times
from pyport.formula.values import Factor, Numeric, Value
from pyport.formula.zones import DAY, from_clock, to_clock


@r_function("as.Date")
def _as_date(x: Value, *, tz: Value | None = None) -> Value:
    if x.kind == "date":
        return Numeric(np.floor(vector(x)), "date")
    if x.kind == "date-time":  # R takes the day in UTC, whatever the column's zone.
        return Numeric(np.floor(to_clock(vector(x), "UTC" if tz is None else one_text(tz, "tz")) / DAY), "date")
    if not isinstance(x, Factor):
        raise FormulaError("it needs dates, or text written as YYYY-MM-DD.")
    x = x.without_unused_levels()
    days = pd.to_datetime([label[:10] for label in x.levels], format="%Y-%m-%d", errors="coerce")
    if days.hasnans:
        raise DataError(f"{x.levels[days.isna().argmax()]!r} is not a date such as 2024-01-31.")
    return Numeric(np.append((days - pd.Timestamp(0)).days, np.nan)[x.codes], "date")


@r_function("as.POSIXct")
def _as_date_time(x: Value, tz: Value | None = None) -> Numeric:
    zone = "" if tz is None else one_text(tz, "tz")
    if isinstance(x, Factor):
        return parse_times(x, zone)
    from_clock(np.empty(0), zone)  # Refuses an unknown zone.
    if x.kind == "date":  # R takes midnight in UTC, whatever tz is.
        return Numeric(vector(x) * DAY, "date-time", zone=zone or "UTC")
    return Numeric(vector(x), "date-time", zone=zone or x.zone)


def in_units(span: Value, units: Value) -> Numeric:
    if not isinstance(span, Numeric) or not span.unit:
        raise FormulaError("units applies only to a difference of times.")
    if (unit := one_text(units, "units")) not in SECONDS_IN:
        raise FormulaError(f"there is no unit {unit!r}. {suggest(unit, SECONDS_IN)}")
    seconds = span.floats * (1 if span.unit == UNSTATED else SECONDS_IN[span.unit])
    return replace(span, values=seconds / SECONDS_IN[unit], unit=unit)


@r_function("difftime")
def _difftime(time1: Value, time2: Value, *, units: Value | None = None) -> Value:
    if any(isinstance(time, Numeric) and time.kind not in TIMES for time in (time1, time2)):
        raise FormulaError("it needs dates or date-times.")
    span = apply_binary("-", _as_date_time(time1), _as_date_time(time2))
    return span if units is None else in_units(span, units)
