"""`read`: a data file of any supported kind."""

import csv
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pyport.data.delimited import parse_table
from pyport.data.r_frames import read_r_frame
from pyport.data.value_labels import labelled_frame
from pyport.errors import DataError, DataWarning, PyportError, suggest, warn
from pyport.spelling import stray_cell, warn_of_lookalikes


class _Options(NamedTuple):
    encoding: str | None
    table: str | None
    day_first: bool | None


def _text(file: Path, options: _Options) -> pd.DataFrame:
    if "\0" in (text := file.read_text(encoding=options.encoding or "utf-8")):
        raise UnicodeError("it holds NUL characters")
    return parse_table(text.removeprefix("\ufeff"), options.day_first)


def _written(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _spreadsheet(file: Path, options: _Options) -> pd.DataFrame:
    """A sheet goes the way of text, because it has the same titles, gaps and stray cells."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(file) as book:
        if options.table is not None and options.table not in book.sheet_names:
            raise DataError(f"{file} has no sheet {options.table!r}. {suggest(str(options.table), book.sheet_names)}")
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names if options.table in (None, name)}
    filled = [name for name, sheet in sheets.items() if sheet.height > 1] or list(sheets)[:1]
    if len(filled) > 1:
        raise DataError(
            f"{file} has more than one sheet with data: {', '.join(filled)}. Choose with table= or --table."
        )

    text = io.StringIO()
    rows = (map(_written, row) for row in sheets[filled[0]].to_python())
    csv.writer(text, lineterminator="\n").writerows(rows)
    return parse_table(text.getvalue(), options.day_first, from_sheet=True)


def _parquet(file: Path, _: _Options) -> pd.DataFrame:
    frame = pd.read_parquet(file)
    return frame.reset_index(drop=not any(frame.index.names))


def _statistical(reader: str) -> Callable[[Path, _Options], pd.DataFrame]:
    def read_labelled(file: Path, options: _Options) -> pd.DataFrame:
        import pyreadstat

        frame, about = getattr(pyreadstat, reader)(file, encoding=options.encoding)
        labels = about.variable_value_labels
        if reader == "read_sas7bdat":  # SAS keeps its labels in a catalogue, usually beside the data.
            catalogues = [file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat")]
            for catalogue in [path for path in catalogues if path.exists()][:1]:
                formats = pyreadstat.read_sas7bcat(catalogue, encoding=options.encoding)[1].value_labels
                labels = {name: formats[own] for name, own in about.variable_to_label.items() if own in formats}
        return labelled_frame(frame.replace("", None).infer_objects(), labels)  # They have no other missing text.

    return read_labelled


def _r_file(file: Path, options: _Options) -> pd.DataFrame:
    return read_r_frame(file, options.table, options.encoding or "utf-8")


_READERS: dict[str, Callable[[Path, _Options], pd.DataFrame]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ".dat"), _text),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _spreadsheet),
    ".parquet": _parquet,
    ".dta": _statistical("read_dta"),
    **dict.fromkeys((".sav", ".zsav"), _statistical("read_sav")),
    ".por": _statistical("read_por"),
    ".sas7bdat": _statistical("read_sas7bdat"),
    ".xpt": _statistical("read_xport"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), _r_file),
}


def _point_out_slips(frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            warn_of_lookalikes(str(name), list(map(str, column.cat.categories)))
        elif pd.api.types.infer_dtype(column) == "string":
            codes, distinct = pd.factorize(column)
            warn_of_lookalikes(str(name), labels := distinct.tolist())
            if (stray := stray_cell(labels, codes)) and stray[1]:
                warn(
                    f"Column {name!r} holds numbers, but is read as text because data row {stray[0] + 1} holds "
                    f"{labels[codes[stray[0]]]!r}.",
                    DataWarning,
                )


def read(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    table: str | None = None,
    day_first: bool | None = None,
) -> pd.DataFrame:
    """Read delimited text, or an Excel, Parquet, Stata, SPSS, SAS, RDS or RData file, as its name says.

    In text and sheets, the separator, decimal commas, a title above the header, empty rows and R's column of row
    names are recognised. As in R's `read.csv`, only `NA` and an empty numeric cell are missing.

    Args:
        encoding: By default UTF-8, or that which a binary file declares.
        table: The sheet of a workbook, or the data frame of an RData file, if there are several.
        day_first: Whether a date such as 01/02/2024 starts with the day, if the column leaves that open.
    """
    file = Path(path)
    if (reader := _READERS.get(file.suffix.lower())) is None:
        raise DataError(f"Cannot read {file}: its name must end in one of {', '.join(_READERS)}.")
    if table is not None and reader not in (_spreadsheet, _r_file):
        raise DataError(f"{file} holds a single table, so it takes no table=.")
    try:
        file.open("rb").close()
        frame = reader(file, _Options(encoding, table, day_first))
    except (PyportError, Warning):
        raise
    except ImportError:
        raise DataError(f"Reading {file} needs pyarrow: pip install pyarrow.") from None
    except Exception as error:  # The readers' errors share no base class.
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise DataError(
                f"Cannot read {file} as {encoding or 'UTF-8'} ({error}). Name its encoding with encoding= or "
                "--encoding, such as cp1252 or utf-16."
            ) from None
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read {file}: {error.strerror}.") from None
        raise DataError(f"Cannot read {file} as a table: {str(error).strip()}") from None
    _point_out_slips(frame)
    return frame
