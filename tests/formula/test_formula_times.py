"""Dates count days and date-times seconds, in the fit, in prediction and in R."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pyport as pp
from tests.support import assert_close, r_numbers

ZONE = "America/New_York"


@pytest.fixture
def visits():
    steps = np.arange(24)
    clock = pd.Timestamp("2024-03-08") + pd.to_timedelta(steps * 6, "h")
    frame = pd.DataFrame({"clock": clock, "at": clock.tz_localize(ZONE), "y": steps + np.sin(steps)})
    return frame.assign(day=frame.clock.dt.normalize(), start=frame["at"].iloc[0] - pd.to_timedelta(steps % 3 + 1, "h"))


def slope(formula, data):
    return pp.lm(formula, data).coef().iloc[1]


@pytest.mark.parametrize(
    ("convert", "per_day"),
    [
        (lambda days: days, 1),
        (lambda days: days.dt.date, 1),
        (lambda days: days.astype("datetime64[s]"), 1),
        (lambda days: days.dt.date.astype("date32[pyarrow]"), 1),
        (lambda days: days - days.min(), 1),
        (lambda days: days.dt.tz_localize("UTC"), 86_400),
        (lambda days: days.dt.tz_localize("dateutil/Asia/Tokyo"), 86_400),
        (lambda days: days.dt.tz_localize("+05:30").astype(object), 86_400),
        (lambda days: days + pd.Timedelta(hours=9), 86_400),
        (lambda days: days.astype("timestamp[us][pyarrow]"), 86_400),
    ],
)
def test_the_type_of_a_column_sets_its_unit(convert, per_day, sleep):
    frame = sleep.assign(day=convert(pd.Timestamp("2024-03-01") + pd.to_timedelta(sleep.Days, "D")))
    frame.loc[0, "day"] = None
    assert_close(slope("Reaction ~ day", frame) * per_day, slope("Reaction ~ Days", sleep[1:]), 1e-7)
    assert len(pp.lm("Reaction ~ factor(day)", frame).coef()) == 10


def test_polars_and_arrow_declare_their_kind(visits):
    days = pl.from_pandas(visits[["day", "y"]])
    for kind, per_day in ((pl.Date, 1), (pl.Datetime, 86_400)):
        for data in (days.cast({"day": kind}), days.cast({"day": kind}).to_arrow()):
            assert_close(slope("y ~ day", data) * per_day, slope("y ~ day", visits), 1e-7)


@pytest.mark.parametrize("term", ["clock", "at", "day", "factor(at)", "I(as.numeric(at) / 3600)"])
def test_new_data_are_read_in_the_unit_of_the_fit(visits, term):
    fit, midnights = pp.lm(f"y ~ {term}", pd.concat([visits, visits.assign(y=visits.y + 1)])), visits[::4]
    expected = fit.fitted().iloc[:24:4]
    for new in (
        midnights,
        midnights.assign(at=midnights.clock),
        midnights.assign(at=midnights["at"].dt.tz_convert("Asia/Tokyo")),
        pa.Table.from_pandas(midnights),
    ):
        assert_close(fit.predict(new), expected, 1e-6)


def test_marginal_means_are_taken_at_the_same_instants(visits):
    two = visits.assign(at=visits["at"].iloc[[0, 5] * 12].array, arm=["a", "a", "b", "b"] * 6)
    by_time, by_number = (
        pp.emmeans(pp.lm("y ~ arm + at", data), "arm").tidy().estimate for data in (two, two.assign(at=[0, 5] * 12))
    )
    assert_close(by_time, by_number, 1e-7)


@pytest.mark.parametrize("moment", [pd.Timestamp("2024-03-09"), pd.Timestamp("2024-03-09", tz=ZONE)])
def test_marginal_means_read_a_time_in_the_unit_of_the_fit(visits, moment):
    fit = pp.lm("y ~ at", visits)
    means = pp.emmeans(fit, "at", at={"at": moment}).tidy()
    assert_close(means.estimate, fit.fitted().iloc[4], 1e-7)
    assert means["at"].tolist() == ["2024-03-09"]


TERMS = [
    "at",
    "clock",
    "as.Date(at)",
    'factor(as.Date(at, tz = "America/New_York"))',
    'I(clock > "2024-03-10 06:00")',
    'I(day >= "2024-03-10")',
    'I(at > as.POSIXct("2024-03-10 04:00", tz = "America/New_York"))',
    'difftime(at, start, units = "hours")',
    'as.numeric(at - min(at), units = "days")',
    "I(day - min(day))",
    'as.numeric(day - as.Date("2024-01-01"), units = "weeks")',
    'as.numeric(wait, units = "hours")',
    "factor(pmin(at, min(at) + 86400))",
    "factor(pmin(east, min(east) + 86400))",
]


@pytest.mark.r
@pytest.mark.parametrize("term", TERMS)
def test_r_computes_the_same(visits, term):
    data = visits.assign(wait=visits.day - visits.day.min(), east=visits["at"].dt.tz_convert("+05:30"))
    assert pp.audit(pp.lm(f"y ~ {term}", data)).passed


@pytest.mark.r
def test_a_date_time_is_r_s_own(visits):
    written = ", ".join(f"'{stamp}'" for stamp in visits.clock)
    expected = r_numbers(f"at <- as.POSIXct(c({written}), tz = '{ZONE}'); coef(lm(d$y ~ at))", visits[["y"]])
    assert_close(pp.lm("y ~ at", visits).coef(), expected, 1e-7)


@pytest.mark.parametrize(
    ("term", "remedy"),
    [
        ("I(at - start)", "Name the unit"),
        ("as.numeric(at - min(at))", "Name the unit"),
        ("I((at - start) / 3600)", "Name the unit"),
        ("difftime(at, start)", "Name the unit"),
        ("I(clock - day)", "mixes dates"),
        ('I(at > as.Date("2024-03-10"))', "mixes dates"),
        ('I(at > "2024-03-10")', "tz ="),
        ("I(at + (day - min(day)))", "plain number of secs"),
        ("wait", "Timedelta"),
        ('as.Date(at, tz = "Atlantis")', "not a time zone"),
    ],
)
def test_an_unclear_unit_or_zone_is_refused(visits, term, remedy):
    with pytest.raises(pp.PyportError, match=remedy):
        pp.lm(f"y ~ {term}", visits.assign(wait=visits["at"] - visits.start))
