"""The cells of text files: encodings, numbers, dates and labels."""

import numpy as np
import pandas as pd
import pytest

import pyport as pp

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
        (b"y\tx\n1,5\t1.234\n2,5\t12\n", "decimal point or a thousands"),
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


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%m/%d/%y", "%d-%b-%y", "%d%b%y", "%d/%m/%y 00:00"])
def test_two_digit_years_turn_where_r_turns_them(spelling, tmp_path):
    days = ["1969-12-25", "1975-02-13", "2005-02-14", "2068-01-02"]
    (path := tmp_path / "d.csv").write_text(
        "born,y\n" + "".join(f"{day:{spelling}},1\n" for day in pd.to_datetime(days))
    )
    assert pp.read(path).born.tolist() == days


@pytest.mark.parametrize("pair", [("K\xf6ln", "Ko\u0308ln"), ("\xb5g", "\u03bcg"), ("ab", "a\u200bb")])
def test_labels_that_differ_only_in_unicode_form_are_pointed_out(pair, tmp_path):
    (path := tmp_path / "d.csv").write_text(f"y,site\n1,{pair[0]}\n2,{pair[1]}\n3,Koln\n", encoding="utf-8")
    with pytest.warns(pp.DataWarning, match="Unicode form"):
        assert pp.read(path).site.nunique() == 3


@pytest.mark.parametrize("gap", ["", "NA", " NA", None])
@pytest.mark.parametrize("first", [10**15, 123456789012345600, -(2**62), 2**63, 10**25])
def test_long_identifiers_stay_exact(first, gap, tmp_path):
    ids = [str(first + i) for i in range(3)]
    cells = ids if gap is None else [*ids, gap]
    (path := tmp_path / "d.csv").write_text("y,id\n" + "".join(f"1,{cell}\n" for cell in cells))
    found = pp.read(path).id
    assert list(map(str, found.dropna())) == ids
    assert len(found) == len(cells)
