import numpy as np
import pandas as pd
import pyreadstat
import pytest

import pyport as pp
from tests.support import r_eval

CLEAN = "y,dose,site\n1.5,1,None\nNA,2,b c\n-2.25,,null\n"
EXPECTED = pd.DataFrame({"y": [1.5, np.nan, -2.25], "dose": [1, 2, np.nan], "site": ["None", "b c", "null"]})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "Trial results, 2026\n\n" + CLEAN,
        "Trial results,,\n,,\n" + CLEAN.replace("\nNA", "\n\n,,\nNA") + ",,\n",
        '"","y","dose","site"\n"1",1.5,1,"None"\n"2",NA,2,"b c"\n"3",-2.25,NA,"null"\n',
        '"y" "dose" "site"\n"1" 1.5 1 "None"\n"2" NA 2 "b c"\n"3" -2.25 NA "null"\n',
        CLEAN.replace("\n", ",\n"),
        CLEAN + "Total,3,\n",
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "DATA.CSV").write_bytes(text.encode())
    pd.testing.assert_frame_equal(pp.read(tmp_path / "DATA.CSV"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,site\n1,Köln\n".encode("cp1252"), "--encoding"),
        (b'y,x\n"1,234",1\n"12,500",2\n', "decimal comma or a thousands"),
        (b"y;x\n1,5;1.234\n2,5;12\n", "decimal point or a thousands"),
        (b"y,y\n1,2\n", "More than one column"),
        (b"y,x\n1,2\n1,2,3,4\n3,4\n", "line 3"),
        (b"", "as a table"),
        (b"\x00\x01PK" * 9, "NUL characters"),
    ],
)
def test_unreadable_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(pp.DataError, match=message):
        pp.read(tmp_path / "data.csv")


def write(frame, path):
    """Save with `arm` as codes and labels wherever the format has them."""
    coded = frame.assign(arm=frame.arm.cat.codes.replace(-1, np.nan) + 1)
    labels = {"variable_value_labels": {"arm": dict(enumerate(frame.arm.cat.categories, start=1))}}
    writers = {
        ".parquet": lambda: frame.to_parquet(path),
        ".dta": lambda: frame.to_stata(path, write_index=False, version=118),
        ".sav": lambda: pyreadstat.write_sav(coded, path, **labels),
        ".rds": lambda: r_eval(f'saveRDS(d, "{path}", compress = "xz")', frame),
        ".rdata": lambda: r_eval(
            f'{{fit <- glm(y ~ 1, data = d); save(fit, d, file = "{path}", version = 2); 1}}', frame
        ),
    }
    writers[path.suffix.lower()]()


TRIAL = pd.DataFrame(
    {
        "y": [1 / 3, np.nan, -2.25, 1e9],
        "arm": pd.Categorical(["zero", "high", None, "Ärzte"], ["zero", "high", "Ärzte"]),
        "site": ["None", "b c", "Köln", "null"],
    }
)


@pytest.mark.parametrize(
    "name", ["d.parquet", "D.DTA", "d.sav", *(pytest.param(name, marks=pytest.mark.r) for name in ("d.rds", "d.RData"))]
)
def test_binary_formats_keep_levels_and_labels(name, tmp_path):
    write(TRIAL, path := tmp_path / name)
    pd.testing.assert_frame_equal(
        pp.read(path).astype({"site": "str"}), TRIAL.astype({"site": "str"}), check_exact=True
    )
    for damaged in (path.read_bytes()[:60], b"y,x\n1,2\n"):
        path.write_bytes(damaged)
        with pytest.raises(pp.DataError, match="Cannot read"):
            pp.read(path)


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"y": [1.5, np.nan], "site": ["a", ""]}), tmp_path / "d.xpt")
    assert pp.read(tmp_path / "d.xpt").fillna({"y": 0, "site": "-"}).to_dict("list") == {
        "y": [1.5, 0],
        "site": ["a", "-"],
    }


def test_partly_labelled_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"age": [31.0, 99.0], "same": [1.0, 2.0]})
    pyreadstat.write_sav(
        frame, tmp_path / "d.sav", variable_value_labels={"age": {99: "refused"}, "same": {1: "a", 2: "a"}}
    )
    with pytest.warns(pp.DataWarning, match="99 = 'refused'"):
        found = pp.read(tmp_path / "d.sav")
    assert found.to_dict("list") == {"age": [31, 99], "same": ["a (1)", "a (2)"]}
    assert found.attrs["value_labels"] == {"age": {99: "refused"}}


def test_workbooks(tmp_path):
    expected = TRIAL.assign(arm=TRIAL.arm.astype("str").where(TRIAL.arm.notna()), n=[1, 2, 3, 4])
    with pd.ExcelWriter(path := tmp_path / "d.XLSX", engine="openpyxl") as book:
        expected.to_excel(book, sheet_name="trial", index=False, startrow=2, startcol=1)
        book.sheets["trial"]["A1"] = "Trial results, 2026"
        pd.DataFrame().to_excel(book, sheet_name="empty")
    pd.testing.assert_frame_equal(pp.read(path), expected)
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        expected[["y"]].to_excel(book, sheet_name="other", index=False)
    with pytest.raises(pp.DataError, match="more than one sheet with data: trial, other"):
        pp.read(path)
    pd.testing.assert_frame_equal(pp.read(path, table="trial"), expected)


@pytest.mark.r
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
    assert found.astype(object).where(found.notna(), None).to_dict("list") == {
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


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d%b%Y", '"%B %d, %Y"']
)
def test_dates_get_one_spelling(spelling, tmp_path):
    days = pd.to_datetime(["2023-12-25", "2024-01-02", "2024-02-01"])
    (path := tmp_path / "d.csv").write_text(
        "y,day\n" + "".join(f"{y},{day:{spelling}}\n" for y, day in zip([0, 8, 39], days, strict=True))
    )
    assert pp.read(path).day.tolist() == ["2023-12-25", "2024-01-02", "2024-02-01"]
    assert pp.lm("y ~ as.Date(day)", pp.read(path)).coef().iloc[1] == pytest.approx(
        np.polyfit([0, 8, 38], [0, 8, 39], 1)[0]
    )


def test_ambiguous_dates_are_not_guessed(tmp_path):
    (path := tmp_path / "d.csv").write_text("y,day\n1,01/02/2024\n2,03/01/2024\n")
    with pytest.warns(pp.DataWarning, match="day or the month first"):
        assert pp.read(path).day[0] == "01/02/2024"
    assert [pp.read(path, day_first=first).day[0] for first in (True, False)] == ["2024-02-01", "2024-01-02"]


@pytest.mark.parametrize("cell", ["<0.1", "."])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("z ~ dose", {}), ("z ~ log(dose + 1)", {}), ("dose ~ z", {"family": "binomial"}), ("z ~ 1", {"weights": "dose"})],
)
def test_a_stray_cell_is_named_wherever_its_column_is_used(cell, formula, options, tmp_path):
    (path := tmp_path / "d.csv").write_text(
        "z,dose\n" + "".join(f"{i},{cell if i == 7 else i % 2}\n" for i in range(20))
    )
    with pytest.warns(pp.DataWarning, match="'dose' holds numbers.*data row 8"):
        frame = pp.read(path)
    with pytest.raises(pp.DataError, match=f"Column dose holds numbers, but row 7 holds '{cell}'"):
        pp.glm(formula, frame, **options)
    assert len(pp.lm("z ~ factor(dose)", frame).coef()) == 3


def test_a_category_among_numbers_is_a_factor_with_a_warning():
    with pytest.warns(pp.DataWarning, match="'2\\+'"):
        assert len(pp.lm("y ~ births", {"y": np.arange(30.0), "births": ["0", "1", "2+"] * 10}).coef()) == 3


@pytest.mark.parametrize("label", ["Male", "male ", " male"])
def test_lookalike_labels_are_pointed_out_and_kept(label, tmp_path):
    (path := tmp_path / "d.csv").write_text(f"y,sex\n1,male\n2,{label}\n3,female\n")
    with pytest.warns(pp.DataWarning, match="differ only by case or spaces"):
        assert pp.read(path).sex.nunique() == 3


@pytest.mark.parametrize(
    "cells", ['"1,234.5",12\n7.25,"1,000,000"', "1.234,5;12\n7,25;1.000.000", "1 234.5,12\n7.25,1'000'000"]
)
def test_thousands_separators(cells, tmp_path):
    (path := tmp_path / "d.csv").write_text(f"a{';' if ';' in cells else ','}b\n{cells}\n")
    assert pp.read(path).to_dict("list") == {"a": [1234.5, 7.25], "b": [12, 1e6]}


def test_amounts_stored_as_text_are_no_factor():
    with pytest.raises(pp.DataError, match="numbers stored as text"):
        pp.lm("y ~ cost", {"y": np.arange(30.0), "cost": [f"${i % 9}.50" for i in range(30)]})
