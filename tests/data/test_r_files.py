"""Data frames that R saved, with what their columns declare."""

import numpy as np
import pandas as pd
import pytest

import pyport as pp
from tests.support import assert_close, r_eval, r_numbers

pytestmark = pytest.mark.r


@pytest.fixture
def saved(tmp_path):
    """Read the frame that some R code ends in. It stays at `saved.path`."""

    def read(code):
        r_eval(f'{{saveRDS(local({{{code}}}), "{read.path}"); 1}}')
        return pp.read(read.path)

    read.path = tmp_path / "d.rds"
    return read


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def test_every_kind_of_r_column(tmp_path):
    code = """{
      a <- data.frame(i = 1:3, gap = c(1L, NA, 3L), flag = c(TRUE, NA, FALSE), day = as.Date("2024-02-28") + 0:2,
                      text = as.character(c(1.5, NA, 3)), rank = ordered(c("lo", "hi", NA), c("lo", "hi")),
                      sorted = sort(c(3, 1, 2)), old = iconv(c("\\u00e9", "a", "b"), "UTF-8", "latin1"))
      a$scaled <- scale(1:3); a$coded <- structure(c(2, 1, 2), labels = c(no = 1, yes = 2), class = "haven_labelled")
      b <- a; save(a, b, file = "PATH"); 1 }"""
    r_eval(code.replace("PATH", str(path := tmp_path / "d.rda")))
    with pytest.raises(pp.DataError, match="more than one data frame: a, b"):
        pp.read(path)
    found = pp.read(path, table="b")
    assert cells(found) == {
        "i": [1, 2, 3],
        "gap": [1, None, 3],
        "flag": [True, None, False],
        "day": list(pd.date_range("2024-02-28", periods=3)),
        "text": ["1.5", None, "3"],
        "rank": ["lo", "hi", None],
        "sorted": [1, 2, 3],
        "old": ["é", "a", "b"],
        "scaled": [-1, 0, 1],
        "coded": ["yes", "no", "yes"],
    }
    assert found["rank"].cat.ordered


def test_declared_missing_codes_are_missing(saved):
    found = saved("""library(haven); data.frame(
        code = labelled_spss(c(10, 20, 30, -99), na_values = -99),
        range = labelled_spss(c(1L, NA, 97L, 99L), na_range = c(97, Inf), na_values = 1L),
        text = labelled_spss(c("a", "?", NA, "b"), na_values = "?"),
        letters = labelled_spss(c("a", "y", NA, "b"), na_range = c("x", "z")),
        answer = labelled_spss(c(2, 9, 1, 2), c(no = 1, yes = 2, refused = 9), na_values = 9),
        tagged = labelled(c(1, tagged_na("a"), 2, 1), c(no = 1, yes = 2, refused = tagged_na("a"))))""")
    assert cells(found) == {
        "code": [10, 20, 30, None],
        "range": [None] * 4,
        "text": ["a", None, None, "b"],
        "letters": ["a", None, None, "b"],
        "answer": ["yes", None, "no", "yes"],
        "tagged": ["no", None, "yes", "no"],
    }


@pytest.mark.parametrize(
    "setting",
    [
        "contrasts(d$f) <- contr.sum(3)",
        "contrasts(d$f) <- 'contr.helmert'",
        "contrasts(d$f) <- contr.treatment(levels(d$f), base = 2)",
        "contrasts(d$f) <- contr.sum(3, sparse = TRUE)",
        "contrasts(d$f, 1) <- contr.poly(3)",
    ],
)
def test_a_factor_keeps_its_contrasts(setting, saved):
    found = saved(f"d <- data.frame(f = gl(3, 1, 12, c('c', 'a', 'b')), y = sin(1:12)); {setting}; d")
    dense = "if (isS4(k <- attr(d$f, 'contrasts'))) contrasts(d$f) <- Matrix::as.matrix(k)"  # lm takes no sparse one.
    fit = f'{{d <- readRDS("{saved.path}"); {dense}; lm(y ~ f, d)}}'
    ours = pp.lm("y ~ f", found).coef()
    assert ours.index.tolist() == list(r_eval(f"names(coef({fit}))"))
    assert_close(ours, r_numbers(f"coef({fit})"), rtol=1e-9)


@pytest.mark.parametrize("convert", ["identity", "as.POSIXlt"])
def test_date_times_count_seconds_and_keep_their_zone(convert, saved):
    found = saved(f"""d <- data.frame(y = 0:48 / 2 + sin(0:48))  # The clocks go back in the third hour.
        d$at <- {convert}(as.POSIXct("2024-04-07 00:30", tz = "Australia/Sydney") + 3600.5 * c(0:47, NA)); d""")
    assert str(found["at"][0]) == "2024-04-07 00:30:00+11:00"
    assert found["at"].diff().dropna().dt.total_seconds().tolist() == [3600.5] * 47
    theirs = r_numbers(f'coef(lm(y ~ as.POSIXct(at), readRDS("{saved.path}")))')
    assert_close(pp.lm("y ~ at", found).coef(), theirs, rtol=1e-6)


def test_other_times(saved):
    found = saved("""d <- data.frame(never = as.Date("9999-12-31"), midpoint = as.Date("1970-01-02") + 0.5,
        stay = as.difftime(90, units = "mins"), zoneless = .POSIXct(86400), endless = .Date(Inf))
        d$carried <- as.POSIXlt("2024-01-31", tz = "UTC"); d$carried$mon <- 13L; d""")
    assert list(map(str, found.iloc[0])) == [
        *("9999-12-31 00:00:00", "1.5", "90.0", "1970-01-02 00:00:00+00:00", "NaT", "2025-03-03 00:00:00+00:00")
    ]


def test_na_is_a_quiet_nan(saved):
    found = saved("d <- data.frame(x = c(1, NA)); d$m <- cbind(a = c(NA, 1), b = 2); d")
    with np.errstate(invalid="raise"):
        assert [np.isnan(column.to_numpy() + 1).sum() for _, column in found.items()] == [1, 1, 0]


@pytest.mark.parametrize("scipen", [0, 10])
def test_numbers_that_r_has_yet_to_write_as_text(scipen, saved):
    numbers = "c(1e5, 150000, 1e-4, 0.1 + 0.2, 1e15, 1234567890123456, -Inf, NaN, NA)"
    frame = f"data.frame(x = as.character({numbers}), i = as.character(c(1:8 * 100000L, NA)))"
    found = saved(f"old <- options(scipen = {scipen}); d <- {frame}; options(old); d")
    for name, column in found.items():
        assert column.dropna().tolist() == list(r_eval(f'paste0(readRDS("{saved.path}")${name}[1:8])'))


def test_levels_of_one_name_become_one(saved):
    found = saved('data.frame(f = structure(c(3L, 2L, 1L, NA), levels = c("b", "a", "b"), class = "factor"))').f
    assert (found.cat.categories.tolist(), found.cat.codes.tolist()) == (["b", "a"], [0, 1, 0, -1])


def test_integer64_stays_exact(saved):
    found = saved('data.frame(id = bit64::as.integer64(c("123456789012345601", NA, "-5")))')
    assert cells(found) == {"id": [123456789012345601, None, -5]}


def test_columns_within_a_column_are_kept(saved):
    found = saved("""d <- data.frame(y = 1:2); d$inner <- data.frame(a = 3:4)
        d$text <- cbind(p = c("a", "b"), q = "c"); d$flag <- cbind(c(TRUE, NA), FALSE); d""")
    assert cells(found) == {
        **{"y": [1, 2], "inner.a": [3, 4], "textp": ["a", "b"], "textq": ["c", "c"]},
        **{"flag1": [True, None], "flag2": [False, False]},
    }
