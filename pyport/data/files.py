"""Delimited text files, as people really save them."""

import csv
import io
import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pyport.errors import DataError, DataWarning, warn

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_ROWS = 500
_TITLE_ROWS = 30
_COMMA_NUMBER = r"[-+]?\d*,?\d+(?:[eE][-+]?\d+)?"
_GROUPED_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}|[-+]?\d{1,3}"


class _Layout(NamedTuple):
    score: tuple[bool, float]
    separator: str
    header_line: int


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"NA|[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?", cell.strip()) for cell in cells)


def _layout(text: str, separator: str) -> _Layout:
    """Find the header, the first row as full as the table is wide, and score how well the separator fits."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines, rows, line = [], [], 0
    for cells in islice(reader, _SAMPLE_ROWS):
        if _filled(cells):
            lines.append(line)
            rows.append(cells)
        line = reader.line_num
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0] if rows else 0
    used = len({i for cells in rows if len(cells) == width for i, cell in enumerate(cells) if cell.strip()})
    for position, cells in enumerate(rows[:_TITLE_ROWS]):
        # R's row names have an empty cell in the header, or none at all. A title can look like the latter.
        short = len(cells) == width - 1 > 1 and _has_number(rows[min(position + 1, len(rows) - 1)])
        row_names = _filled(cells) == used - 1 and (short or not cells[0].strip())
        if len(cells) <= width and (_filled(cells) >= used or row_names):
            regular = 1 + sum(len(later) == width for later in rows[position + 1 :])
            return _Layout((_filled(cells) > 1, regular / (len(rows) - position)), separator, lines[position])
    return _Layout((False, 0.0), separator, lines[0] if lines else 0)


def _converted(column: pd.Series, separator: str) -> pd.Series:
    """Give a column that pandas left as text its type."""
    cells = column.str.strip().replace({"": None, "NA": None})
    distinct = pd.Series(cells.dropna().unique(), dtype=object)
    if distinct.str.fullmatch("(?i)true|false").all() and len(distinct):
        return cells.str.upper().map({"TRUE": True, "FALSE": False}).astype("boolean")
    if pd.to_numeric(distinct.replace({"NaN": "0", "nan": "0"}), errors="coerce").notna().all():
        return cells.astype(float)
    if distinct.str.fullmatch(_COMMA_NUMBER).all():
        if separator != ";" and distinct.str.fullmatch(_GROUPED_THOUSANDS).all():
            raise DataError(
                f"In column {column.name!r}, {distinct[distinct.str.contains(',')].iloc[0]!r} could have a decimal "
                "comma or a thousands separator. Save the numbers with a decimal point and no separator."
            )
        return cells.str.replace(",", ".").astype(float)
    if (blank := column.eq("")).any():
        warn(
            f"Column {column.name!r} is empty in {blank.sum()} rows. As in R's read.csv, an empty text is a level "
            "of its own; write NA for a missing value.",
            DataWarning,
        )
    return column


def _parse(text: str) -> pd.DataFrame:
    layout = max((_layout(text, separator) for separator in _SEPARATORS), key=lambda layout: layout.score)
    separator = layout.separator if layout.score[0] else ","
    body = text.split("\n", layout.header_line)[-1]
    body = re.sub(rf'\n(?:[ \t{separator}]|"")*(?=\n|\Z)', "", body)
    names = [
        name.strip() for name in next(csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True), [])
    ]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"More than one column is named {repeated[0]!r}. Rename all but one.")
    options = {"keep_default_na": False, "na_values": ["NA"], "skipinitialspace": True, "low_memory": False}
    frame = pd.read_csv(io.StringIO(body), sep=separator, **options)
    frame.columns = [name or f"X{i or ''}" for i, name in enumerate(names)]
    frame = frame.reset_index(drop=True)
    for name in frame.columns:
        if pd.api.types.infer_dtype(frame[name]) == "string":
            frame[name] = _converted(frame[name], separator)
    unnamed = [column for column, name in zip(frame.columns, names, strict=True) if not name]
    return frame.drop(columns=[name for name in unnamed if name == "X" or frame[name].isna().all()])


def read(path: str | os.PathLike[str], *, encoding: str = "utf-8") -> pd.DataFrame:
    """Read a delimited text file.

    The separator, decimal commas, a title above the header, empty rows and R's column of row names are
    recognised. As in R's `read.csv`, only `NA` and an empty numeric cell are missing.
    """
    file = Path(path)
    if file.suffix.lower() not in SUFFIXES:
        raise DataError(f"Cannot read {file}: its name must end in one of {', '.join(SUFFIXES)}.")
    try:
        return _parse(file.read_text(encoding=encoding).removeprefix("\ufeff"))
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"Cannot read {file} as {encoding} ({error}). Name its encoding with encoding= or --encoding, "
            "such as cp1252 or utf-16."
        ) from None
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise DataError(f"Cannot read {file} as a table: {str(error).strip()}") from None
