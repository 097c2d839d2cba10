"""Every model gives the plain frame's result for each way of holding the same data."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pyport as pp
from pyport.parity.validation.suite import SUITE
from tests.support import assert_close, quietly


def cast(frame, kinds, dtype):
    plain = [name for name in frame if not isinstance(frame[name].dtype, pd.CategoricalDtype)]
    return frame.astype({name: dtype for name in plain if frame[name].dtype.kind in kinds})


FORMS = {
    "nullable": pd.DataFrame.convert_dtypes,
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: cast(frame, "Ofi", object),
    "strings": lambda frame: cast(frame, "O", "string"),
    "categorical": lambda frame: cast(frame, "O", "category"),
    "float32": lambda frame: cast(frame, "f", np.float32),
    "unsigned": lambda frame: cast(frame, "i", np.uint8),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow table": pa.Table.from_pandas,
    "duplicate index": lambda frame: frame.set_axis(np.arange(len(frame)) % 7),
    "reversed index": lambda frame: frame.set_axis(frame.index[::-1]),
    "dated index": lambda frame: frame.set_axis(pd.date_range("2020", periods=len(frame))),
    "two-level index": lambda frame: frame.set_axis(pd.MultiIndex.from_arrays([frame.index % 3, frame.index % 5])),
    "integer column names": lambda frame: frame.join(pd.DataFrame({0: 1.0, 1: 2.0}, index=frame.index)),
}


def by_row(fit, data):
    """Whatever this kind of fit returns for each row."""
    for name, arguments in (("fitted", ()), ("residuals", ()), ("predict", (data,)), ("zscores", (data,))):
        if hasattr(fit, name):
            yield getattr(fit, name)(*arguments)


@pytest.mark.parametrize("check", SUITE, ids=lambda check: check.name)
def test_frames_as_they_come(check):
    plain = cast(cast(check.data(), "f", np.float32), "f", np.float64)
    response = re.search(r"(\w+)( ~|,)", check.formula)[1]
    plain[response] = plain[response].mask(plain.index % 23 == 2)
    options = check.options | ({"draws": 20, "warmup": 5} if check.model == "ace_bayes" else {})
    with quietly():
        expected = getattr(pp, check.model)(check.formula, plain, **options)
        for name, convert in FORMS.items():
            fit = getattr(pp, check.model)(check.formula, data := convert(plain), **options)
            np.testing.assert_allclose(fit.tidy().estimate, expected.tidy().estimate, rtol=1e-9, err_msg=name)
            for ours, theirs in zip(by_row(fit, data), by_row(expected, plain), strict=True):
                assert_close(ours, theirs, rtol=1e-7, atol=1e-9)
                assert ours.index.equals(getattr(data, "index", plain.index)[theirs.index]), name


def test_integer_column_names_in_a_formula(sleep):
    assert_close(
        pp.lmer("`0` ~ `1` + (1 | `2`)", sleep.set_axis([0, 1, 2], axis=1)).fixef(), [251.4051, 10.46729], 1e-6
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days,
        lambda days: days.dt.date,
        lambda days: days.dt.tz_localize("UTC"),
        lambda days: days.astype("datetime64[s]"),
        lambda days: days.dt.date.astype("date32[pyarrow]"),
    ],
)
def test_dates_count_days_since_1970(convert, sleep):
    frame = sleep.assign(day=convert(pd.Timestamp("2024-03-01") + pd.to_timedelta(sleep.Days, "D")))
    expected = pp.lmer("Reaction ~ I(Days + 19783) + (1 | Subject)", sleep).fixef()
    for data in (frame, pl.from_pandas(frame)):
        assert_close(pp.lmer("Reaction ~ day + (1 | Subject)", data).fixef(), expected, 1e-9)
