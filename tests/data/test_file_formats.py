"""A real file of every binary format, with what it declares."""

import ctypes
import datetime as dt
import decimal
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt

import pyport as pp
from tests.support import r_eval


def write(frame, path):
    """Save with `arm` as codes and labels wherever the format has them."""
    coded = frame.assign(arm=frame.arm.cat.codes.replace(-1, np.nan) + 1)
    labels = {"variable_value_labels": {"arm": dict(enumerate(frame.arm.cat.categories, start=1))}}
    writers = {
        ".parquet": lambda: frame.to_parquet(path),
        ".dta": lambda: frame.to_stata(path, write_index=False, version=118),
        ".sav": lambda: pyreadstat.write_sav(coded, path, **labels),
        ".zsav": lambda: pyreadstat.write_sav(coded, path, compress=True, **labels),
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
    "name",
    [
        "d.parquet",
        "D.DTA",
        "d.sav",
        "d.zsav",
        *(pytest.param(name, marks=pytest.mark.r) for name in ("d.rds", "d.RData")),
    ],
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


@pytest.mark.parametrize("ending", [".xlsx", ".xlsm", ".xls", ".ods"])
def test_every_kind_of_workbook(ending, tmp_path):
    expected = TRIAL[["y", "site"]].assign(id=pd.array([2**52, None, 2**52 + 1, 7], "Int64"))
    path = tmp_path / f"d{ending}"
    if ending == ".xls":
        book = xlwt.Workbook()
        sheet = book.add_sheet("trial")
        for column, (name, cells) in enumerate(expected.items(), start=2):
            for row, cell in enumerate([name, *cells.tolist()], start=3):
                sheet.write(row, column, None if pd.isna(cell) else cell)
        book.save(path)
    else:
        engine = "odf" if ending == ".ods" else "openpyxl"
        expected.to_excel(path, index=False, startrow=3, startcol=2, engine=engine)
    pd.testing.assert_frame_equal(pp.read(path), expected)
    pd.testing.assert_frame_equal(pp.read(path, header=4), expected)


def test_spss_portable_files_open(tmp_path):
    pyreadstat.write_por(pd.DataFrame({"X": [1.0, 2.0], "S": ["a", "b"]}), str(path := tmp_path / "d.por"))
    assert pp.read(path).to_dict("list") == {"X": [1, 2], "S": ["a", "b"]}
    with pytest.raises(pp.DataError, match="takes no encoding"):
        pp.read(path, encoding="cp1252")


def test_spss_missing_codes_and_ranges_are_missing(tmp_path):
    frame = pd.DataFrame({"y": [1.0, -9, 97, 2], "s": ["a", "?", "b", "?"]})
    pyreadstat.write_sav(
        frame, path := tmp_path / "d.sav", missing_ranges={"y": [-9, {"lo": 90, "hi": 99}], "s": ["?"]}
    )
    assert pp.read(path).isna().to_dict("list") == {"y": [0, 1, 1, 0], "s": [0, 1, 0, 1]}


def write_catalogue(path, name, labels):
    """Call the writer of the ReadStat library, which pyreadstat holds but does not wrap."""
    library = ctypes.CDLL(pyreadstat._readstat_writer.__file__)
    if not hasattr(library, "readstat_begin_writing_sas7bcat"):
        pytest.skip("This build of pyreadstat hides ReadStat's functions.")
    pointer, double_type = ctypes.c_void_p, 5
    library.readstat_writer_init.restype = library.readstat_add_label_set.restype = pointer
    with path.open("wb") as stream:
        signature = ctypes.CFUNCTYPE(ctypes.c_ssize_t, pointer, ctypes.c_size_t, pointer)
        sink = signature(lambda data, size, _: stream.write(ctypes.string_at(data, size)))
        writer = pointer(library.readstat_writer_init())
        library.readstat_set_data_writer(writer, sink)
        label_set = pointer(library.readstat_add_label_set(writer, double_type, name.encode()))
        for code, label in labels.items():
            library.readstat_label_double_value(label_set, ctypes.c_double(code), label.encode())
        assert library.readstat_begin_writing_sas7bcat(writer, None) == 0
        assert library.readstat_end_writing(writer) == 0


@pytest.mark.r
@pytest.mark.parametrize("catalogue", ["d.sas7bcat", "FORMATS.SAS7BCAT"])
def test_sas_labels_come_from_the_catalogue(catalogue, tmp_path):
    column = 'structure(c(2, 1, NA), format.sas = "ARM")'
    r_eval(f'{{suppressWarnings(haven::write_sas(tibble::tibble(arm = {column}), "{tmp_path}/d.sas7bdat")); 1}}')
    assert pp.read(tmp_path / "d.sas7bdat").arm[:2].tolist() == [2, 1]
    write_catalogue(tmp_path / catalogue, "ARM", {1: "zero", 2: "high"})
    found = pp.read(tmp_path / "d.sas7bdat").arm
    assert (found.cat.categories.tolist(), found.cat.codes.tolist()) == (["zero", "high"], [1, 0, -1])


@pytest.mark.r
def test_a_file_that_sas_wrote(tmp_path):
    source = r_eval('system.file("examples", "iris.sas7bdat", package = "haven")')
    found = pp.read(shutil.copy(np.ravel(source)[0], tmp_path))
    assert (found.shape, found.Sepal_Length.sum()) == ((150, 5), pytest.approx(876.5))


WRITERS = {
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".xpt": pyreadstat.write_xport,
    ".parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_date_times_have_a_zone_and_dates_none(ending, tmp_path):
    days = [dt.date(2024, 1, 2), dt.date(2024, 1, 5), None]
    frame = pd.DataFrame({"day": days, "moment": pd.to_datetime(days).as_unit("ns"), "y": [0.0, 3, 1]})
    WRITERS[ending](frame, path := tmp_path / f"d{ending}")
    found = pp.read(path)
    assert found.moment[:2].tolist() == pd.to_datetime(days[:2], utc=True).tolist()
    assert pp.lm("y ~ day", found.iloc[[0, 1, 1, 2]]).coef().day == pytest.approx(1)


def test_a_duration_counts_seconds_past_a_day(tmp_path):
    frame = pd.DataFrame({"stay": [60.0, 100_000]})
    pyreadstat.write_sav(frame, tmp_path / "d.sav", variable_format={"stay": "TIME8"})
    assert pp.read(tmp_path / "d.sav").stay.tolist() == [60, 100_000]


@pytest.mark.parametrize("ending", [".dta", ".sav", ".parquet"])
def test_long_identifiers_stored_as_doubles_stay_apart(ending, tmp_path):
    WRITERS[ending](pd.DataFrame({"id": [1e15 + 1, 1e15 + 2, np.nan]}), path := tmp_path / f"d{ending}")
    assert pp.read(path).id.dropna().astype(str).tolist() == ["1000000000000001", "1000000000000002"]
    WRITERS[ending](pd.DataFrame({"id": [1e17, 2e17]}), path)
    with pytest.warns(pp.DataWarning, match="rounded together"):
        pp.read(path)


@pytest.mark.parametrize(
    ("first", "kind"),
    [(2**60, pa.int64()), (2**63, pa.uint64()), (2**60, pa.decimal128(20)), (10**25, pa.decimal128(30))],
)
def test_long_identifiers_in_parquet(first, kind, tmp_path):
    ids = [decimal.Decimal(first + i) if pa.types.is_decimal(kind) else first + i for i in range(2)]
    pq.write_table(pa.table({"id": pa.array([*ids, None], kind)}), tmp_path / "d.parquet")
    assert list(map(str, pp.read(tmp_path / "d.parquet").id.dropna())) == list(map(str, ids))


@pytest.mark.parametrize("step", [1, -1])
def test_levels_in_parquet_follow_a_declaration_and_never_the_rows(step, tmp_path):
    path, arms, y = tmp_path / "d.parquet", ["b", "c", "a", "c"][::step], [1, 2, 4, 3][::step]

    def terms():
        return pp.lm("y ~ 0 + arm", pp.read(path)).coef().index.tolist()

    pl.DataFrame({"arm": pl.Series(arms, dtype=pl.Categorical), "y": y}).write_parquet(path)
    assert terms() == ["arma", "armb", "armc"]
    pq.write_table(pa.table({"arm": pa.array(arms).dictionary_encode(), "y": y}), path)
    assert terms() == ["arma", "armb", "armc"]
    pl.DataFrame({"arm": pl.Series(arms, dtype=pl.Enum(["c", "é;", "a", "b"])), "y": y}).write_parquet(path)
    assert terms() == ["armc", "arma", "armb"]
    pd.DataFrame({"arm": pd.Categorical(arms, ["c", "a", "b"]), "y": y}).to_parquet(path, row_group_size=1)
    assert terms() == ["armc", "arma", "armb"]
    pd.DataFrame({"arm": pd.Categorical([2, 3, 1, 3][::step]), "y": y}).to_parquet(path)
    assert terms() == ["arm1", "arm2", "arm3"]
