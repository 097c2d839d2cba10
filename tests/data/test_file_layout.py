"""Where the table lies in a text or sheet: no column shifts, and no data row becomes the header."""

import csv
import io
import warnings

import openpyxl
import pandas as pd
import pytest

import pyport as pp
from tests.support import quietly, r_eval


@pytest.fixture
def read(tmp_path):
    """Save comma-separated text in the form that the ending calls for, and read it."""

    def saved_and_read(text, ending=".csv", **options):
        path = tmp_path / f"d{ending}"
        if ending == ".xlsx":
            book = openpyxl.Workbook()
            for row in csv.reader(io.StringIO(text)):
                book.active.append([int(cell) if cell.isdigit() else cell or None for cell in row])
            book.save(path)
        else:
            path.write_text(text.replace(",", "\t") if ending == ".tsv" else text)
        return pp.read(path, **options)

    return saved_and_read


def cells(frame):
    return frame.astype(object).where(frame.notna() & frame.ne(""), None).to_dict("list")


everywhere = pytest.mark.parametrize("ending", [".csv", ".tsv", ".xlsx"])
AB = {"a": [5, 7, 9], "b": [6, 8, 2]}


@everywhere
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n5,6,\n7,8,\n9,2,\n", AB),
        ("a,b,,\n5,6\n7,8\n9,2\n", AB),
        ("a,b\n5,6,,\n7,8\n9,2,\n", AB),
        ("a,b\n5,6,recheck\n7,8\n9,2\n", AB | {"X": ["recheck", None, None]}),
        ("a,b\n5,6\n7,8\n9,2,,late\n", AB | {"X.1": [None, None, "late"]}),
        ("a,b,\n5,6,\n7,8,recheck\n9,2,\n", AB | {"X": [None, "recheck", None]}),
        ("a,,b\n5,p,6\n7,q,8\n9,r,2\n", {"a": AB["a"], "X": ["p", "q", "r"], "b": AB["b"]}),
        ("a,b,,\n5,6,1,2\n7,8,1,2\n9,2,1,2\n", AB | {"X": [1] * 3, "X.1": [2] * 3}),
        (",a,b\np,5,6\nq,7,8\nr,9,2\n", {"X": ["p", "q", "r"]} | AB),
        (",X,b\n0,5,6\n1,7,8\n2,9,2\n", {"X": AB["a"], "b": AB["b"]}),
        ("X,b\n1,6\n2,8\n", {"X": [1, 2], "b": [6, 8]}),
        (",a\n1,5\n2,7\n", {"a": [5, 7]}),
        ("a\n5\n7\n", {"a": [5, 7]}),
        ("a\n5,recheck\n7\n9\n", {"a": AB["a"], "X": ["recheck", None, None]}),
        ("name\nAnn Lee\nJo Smith\n", {"name": ["Ann Lee", "Jo Smith"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("Trial\nSecond draft\n\n,,a,b\n,,5,6\n,,7,8\n,,9,2\n", AB),
        ("Site:,Bonn\nYear:,2026\n\na,b,c\n5,6,1\n7,8,1\n9,2,1\n", AB | {"c": [1] * 3}),
        ("Trial, 2026\na,b,c\n5,6,1\n7,8,1\n9,2,1\n", AB | {"c": [1] * 3}),
        ("Trial\na,,b\n5,1,6\n7,1,8\n9,1,2\n", {"a": AB["a"], "X": [1] * 3, "b": AB["b"]}),
        ("a,b\n\n5,6\n\n7,8\n\n9,2\n", AB),
        ("a,b,c\n5,6\n7,8\n9,2,1\n", AB | {"c": [None, None, 1]}),
        ("a,b,c\n5\n7,8,1\n9,2,1\n", {"a": AB["a"], "b": [None, 8, 2], "c": [None, 1, 1]}),
        (
            "id,b\np,absent,ill\nq,8\nr,2\n",
            {"id": ["p", "q", "r"], "b": ["absent", "8", "2"], "X": ["ill", None, None]},
        ),
        ("land,2019,2020\nDE,5,6\nFR,7,8\n", {"land": ["DE", "FR"], "2019": [5, 7], "2020": [6, 8]}),
        (",2019,2020\nDE,5,6\nFR,7,8\n", {"X": ["DE", "FR"], "2019": [5, 7], "2020": [6, 8]}),
        ("Trial\nid,0,6\n3,5,6\n4,7,8\n", {"id": [3, 4], "0": [5, 7], "6": [6, 8]}),
        ("id,1,2,3\np,5,6,1\nq,7,8,1\n", {"id": ["p", "q"], "1": [5, 7], "2": [6, 8], "3": [1, 1]}),
        ("id,0,3,12\np,5,6,1\nq,7,8,1\n", {"id": ["p", "q"], "0": [5, 7], "3": [6, 8], "12": [1, 1]}),
        ("Trial\na,b\n5,\n7,\n9,2\n", {"a": AB["a"], "b": [None, None, 2]}),
        ("sex,arm\nm,arm\nf,leg\n", {"sex": ["m", "f"], "arm": ["arm", "leg"]}),
        ("sex,,arm\nm,u,p\nf,v,q\nm,u,p\n", {"sex": list("mfm"), "X": list("uvu"), "arm": list("pqp")}),
        ('"a\nb",c\n5,"p\n\nq"\n\n7,r\n', {"a\nb": [5, 7], "c": ["p\n\nq", "r"]}),
        ("a,codes\n5,p;q\n7,r;s\n", {"a": [5, 7], "codes": ["p;q", "r;s"]}),
    ],
)
def test_every_cell_stays_under_its_name(text, expected, ending, read):
    with quietly():
        assert cells(read(text, ending)) == expected


@everywhere
@pytest.mark.parametrize("note_row", [0, 11, 170])
@pytest.mark.parametrize(("header_end", "row_end"), [("", ""), ("", ","), (",", ",")])
def test_a_note_moves_no_column(header_end, row_end, note_row, ending, read, sleep):
    header, *rows = sleep.to_csv(index=False).splitlines()
    rows = [row + (",recheck" if i == note_row else row_end) for i, row in enumerate(rows)]
    with quietly():
        frame = read("\n".join([header + header_end, *rows]), ending)
    assert pp.lm("Reaction ~ Days", frame).coef().tolist() == pytest.approx([251.405105, 10.467286])


@everywhere
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5,6\n7,8\n9,2\n", "Line 1 looks like data"),
        ("Trial\n\np,5,6\nq,7,8\n", "Line 3 looks like data"),
        ("p,NA,m\nq,7,f\nr,8,f\n", "Line 1 looks like data"),
        ("p,1990,2005\nq,1985,2001\n", "Line 1 looks like data"),
        ("Ann Lee,5,6\nJo Smith,7,8\n", "Line 1 looks like data"),
        ("m,yes\nf,no\nm,no\nf,yes\n", "Line 1 looks like data"),
        ("sex,\nm,p\nf,q\n", "Line 1 or line 2 could be the header"),
        ("name,,\nAnn,f,Bonn\nJo,m,Ulm\nAl,m,Ulm\n", "Line 1 or line 2 could be the header"),
        (",sex,,\nAnn,f,Bonn,p\nJo,m,Ulm,q\n", "Line 1 or line 2 could be the header"),
        ("A1,m,p\nA2,f,p\nA3,m,q\nA4,f,q\n", "Line 1 looks like data"),
        ("5\n7\n9\n", "Line 1 looks like data"),
        ("name,,town\nAnn,f,Bonn\nJo,m,Ulm\n", "Line 1 or line 2 could be the header"),
    ],
)
def test_an_unclear_header_is_refused_until_its_line_is_given(text, message, ending, read):
    with pytest.raises(pp.DataError, match=f"{message}.*header="):
        read(text, ending)
    line = int(message.split()[1])
    assert len(read(text, ending, header=line)) == text.count("\n") - line


@everywhere
@pytest.mark.parametrize(("title", "pairs"), [("Trial\n\n", 1), ("Trial\n", 6)])
def test_a_title_above_a_table_of_labels(title, pairs, ending, read):
    frame = read(title + "sex,arm,town\n" + "f,p,Bonn\nm,q,Ulm\n" * pairs, ending)
    assert cells(frame) == {"sex": ["f", "m"] * pairs, "arm": ["p", "q"] * pairs, "town": ["Bonn", "Ulm"] * pairs}


@everywhere
@pytest.mark.parametrize("repeats", [1, 60])
@pytest.mark.parametrize(
    "below",
    [
        "\nMeasured in May\nSource: registry\n",
        "Note: as measured\n",
        ',\n"Notes:",\n\n"a is age, in years",\n,\n',
        "Total,16\n\n* as measured",
    ],
)
def test_notes_below_a_table_are_no_rows(below, repeats, ending, read):
    with pytest.warns(pp.DataWarning, match="left out"):
        frame = read("Trial\n\na,b\n" + "5,6\n7,8\n9,2\n" * repeats + below, ending)
    assert cells(frame) == {name: values * repeats for name, values in AB.items()}


@everywhere
@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("Ann Lee,", ["Ann Lee", None]),
        ("\nAnn,", ["Ann", None]),
        ("\n,New York", [None, "New York"]),
        ("\nNote: late,Ulm", ["Note: late", "Ulm"]),
        ('Ann,"moved\n\nto Ulm"', ["Ann", "moved\n\nto Ulm"]),
    ],
)
def test_a_last_row_with_gaps_is_no_note(last, expected, ending, read):
    with quietly():
        frame = read(f"name,town\nJo,Bonn\nAl,Ulm\n{last}\n", ending)
    assert [column[2] for column in cells(frame).values()] == expected


@everywhere
@pytest.mark.parametrize("above", ["Site:,Bonn\nYear:,2026", "a,b\n1,2"])
def test_a_second_header_after_an_empty_line_is_refused(above, ending, read):
    text = f"{above}\n\na,b\n5,6\n7,8\n9,2\n"
    with pytest.raises(pp.DataError, match="Line 1 or line 4 could be the header"):
        read(text, ending)
    assert cells(read(text, ending, header=4)) == AB


@pytest.mark.r
@pytest.mark.parametrize("last", ["NA", "''"])
def test_row_names_before_an_empty_last_column(last, tmp_path):
    r_eval(f'{{write.table(data.frame(a = c(5, 7, 9), b = {last}), "{tmp_path}/d.csv", sep = ","); 1}}')
    assert cells(pp.read(tmp_path / "d.csv")) == {"a": AB["a"], "b": [None] * 3}


@pytest.mark.parametrize("header", [0, 2, 99, True, "1"])
def test_header_must_name_a_line_with_cells(header, read):
    with pytest.raises(pp.DataError, match="header="):
        read("a,b\n\n1,2\n", header=header)


@pytest.mark.parametrize("before", [0, 150])
@pytest.mark.parametrize(
    ("header", "good", "bad", "message"),
    [
        ("id,town,y", "1,Ulm,2", "2,Paris, Texas,3", "Expected 3 cells"),
        ("id,y,sex", "1,2,m", "2,3,5,m", "Expected 3 cells"),
        ("id,town,y", "1,Ulm,2", "2,Paris, Texas,NA", "Expected 3 cells"),
        ("id town y", "1 Ulm 2", "2 3", "Expected 3 cells"),
        ("id y town", "1 2 Ulm", "2 3 New York", "Expected 3 cells"),
        ("id,town,y", "1,Ulm,2", '2,"Bonn,3\n3,"Ulm",4', "quotation mark"),
        ("id,town,y", "1,Ulm,2", '2,"Bonn,3', "quotation mark"),
    ],
)
def test_a_row_whose_cells_may_have_moved_is_refused(header, good, bad, message, before, read):
    with pytest.raises(pp.DataError, match=f"{message} on line {before + 3}"):
        read("\n".join(["Trial", header, *[good] * before, bad, good, good]))


@pytest.mark.parametrize("text", ["y\n1,5\n2,5\n", "a,b\n1,2,p\n2,3,\n", "a,b\n1.5,2,3\n2.5,3,4\n"])
def test_doubtful_row_names_are_refused(text, read):
    with pytest.raises(pp.DataError, match="Line 2 has one cell more"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n", "fewer than 3 cells, first on line 3"),
        ("a,b\n1,2\n1,3,late\n", "past the last named column, first on line 3"),
        ("a,b\np,1,2\nq,3,4\n", "taken for row names"),
        ('a,b,c\n1,",2\n3,",4\n5,p,6\n', "join lines 2 to 3"),
        ("Site:,Bonn\na,b,c\n1,2,3\n4,5,6\n", "cells on line 1 were left out"),
    ],
)
def test_nothing_is_left_out_or_filled_in_silently(text, message, read):
    with pytest.warns(pp.DataWarning, match=message):
        read(text)


@pytest.mark.parametrize(("ending", "separator"), [(".tsv", "\t"), (".tab", "\t"), (".txt", " "), (".dat", "   ")])
def test_every_ending_of_text(ending, separator, read):
    with warnings.catch_warnings(action="error"):
        assert cells(read("a,b\n5,6\n7,8\n9,2\n".replace(",", separator), ending)) == AB


@pytest.mark.r
@pytest.mark.parametrize("columns", ["1:3", "1"])
@pytest.mark.parametrize(
    "writer", ["write.csv(", "write.csv2(", "write.table(", "write.table(sep = '\\t', ", "write.table(dec = ',', "]
)
def test_what_r_writes_comes_back(writer, columns, tmp_path):
    frame = pd.DataFrame({"X": [1.5, 2.5, 4.25], "site": ["New York", "a,b", "Ulm"], "n": [3, 1, 2]})
    r_eval(f'{{{writer}d[{columns}], file = "{tmp_path}/d.txt"); 1}}', frame)
    with warnings.catch_warnings(action="error"):
        assert cells(pp.read(tmp_path / "d.txt")) == cells(frame.iloc[:, : int(columns[-1])])
