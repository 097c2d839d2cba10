"""Delimited text, as people really save it. A cell belongs to the name at its own position, or the file is refused."""

import io
import re
from collections import Counter
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pyport.data.cells import typed
from pyport.data.footer import without_notes, without_totals
from pyport.data.header import SAMPLE_ROWS, Row, find_header, find_separator, rows_of
from pyport.data.identifiers import holds_long
from pyport.data.ragged import check_lengths, check_quotes, is_empty, may_be_ragged
from pyport.errors import DataError, DataWarning, warn

_SAMPLE_CHARACTERS = 2_000_000


def _pointed_columns(sample: list[list[str]], separator: str) -> list[int]:
    """In a file with decimal commas, the columns whose points pandas must not take for decimal ones."""
    decimals = r"\d+" if separator == ";" else r"(?!\d{3}$)\d+"  # Elsewhere, 1,234 is no sign of them.
    if not any(re.fullmatch(rf"[-+]?[\d.]*,{decimals}", cell) for cells in sample for cell in cells if "," in cell):
        return []
    return sorted({i for cells in sample for i, cell in enumerate(cells) if re.fullmatch(r"[-+]?\d+\.\d{3}", cell)})


def _without_empty_rows(body: str, separator: str) -> str:
    empty = rf'\n(?:[ \t{separator}]|"")*+(?=\n|\Z)'
    if not re.search(empty, body):
        return body
    quoted = rf'("(?<![^\n {separator}]")(?:[^"]++|"")*+")'  # An empty line within a cell is part of its text.
    return re.sub(f"{quoted}|{empty}", r"\1", body) if '"' in body else re.sub(empty, "", body)


def _needs_its_text(column: pd.Series, from_sheet: bool) -> bool:
    """Whether pandas took an empty text for a missing one, or met numbers too long for it."""
    if column.dtype.kind != "O":
        return holds_long(column, "fu")
    if (kind := infer_dtype(column)) == "string":
        return bool(column.array.isna().any()) and not from_sheet
    return kind != "boolean"


def _below_header(content: bytes) -> io.BytesIO:
    stream = io.BytesIO(content)
    stream.readline()  # pandas' own skiprows= slows every row.
    return stream


def _read_cells(content: bytes, separator: str, width: int, pointed: list[int], from_sheet: bool) -> pd.DataFrame:
    """Parse rows into columns numbered by position."""
    padded = separator == " " or content.find(f"{separator} ".encode(), 0, content.find(b"\n")) >= 0
    if b'"' in content and content.find(f'{separator} "'.encode(), 0, _SAMPLE_CHARACTERS) >= 0:
        padded = True
    options = {
        "sep": separator,
        "header": None,
        "names": range(width + (separator == " ")),  # A space at the end of a line opens another cell.
        "keep_default_na": False,
        "skipinitialspace": padded and not from_sheet,
        "low_memory": False,
    }
    frame = pd.read_csv(
        _below_header(content),
        na_values=["NA", ""],
        float_precision="round_trip" if from_sheet else None,
        dtype=dict.fromkeys(pointed, str) or None,
        **options,
    )
    if again := [i for i, column in frame.items() if _needs_its_text(column, from_sheet)]:
        missing = ["NA", ""] if from_sheet else ["NA"]
        texts = pd.read_csv(_below_header(content), na_values=missing, dtype=dict.fromkeys(again, str), **options)
        frame.isetitem(again, texts[again])
    return frame


def _counts_rows(cells: Any) -> bool:
    """Whether a column only numbers the rows, as R's and pandas' writers do."""
    numbers = np.asarray(cells)
    return numbers.dtype.kind == "i" and any(np.array_equal(numbers, np.arange(len(numbers)) + i) for i in (0, 1))


def _has_row_names(frame: pd.DataFrame, header: Row, sample: list[Row], body: str, separator: str) -> bool:
    """R's rule: the header is one cell short, and no first cell recurs. A separator that ends most rows is no cell."""
    named = len(header.cells)
    if any(len(row.cells) != named + 1 for row in sample) or not sample:
        return False
    lines = body[:_SAMPLE_CHARACTERS].split("\n", len(sample) + 1)[1 : len(sample) + 1]
    open_ended = sum(line.rstrip(" ").endswith(separator) for line in lines)
    if 2 * open_ended > len(lines) or not frame[0].is_unique or frame[0].hasnans:
        return False
    quoted = lines[0].lstrip().startswith('"')
    if not quoted and (named == 1 or frame[0].dtype.kind == "f" or open_ended):
        raise DataError(
            f"Line {sample[0].line} has one cell more than the header, so either its first cell is a row name or its "
            "last has no name. Add a name at the start or at the end of the header."
        )
    if not (quoted and _counts_rows(frame[0])):
        warn(
            "The header is one cell short, so the first column is taken for row names, as in R, and left out. To keep "
            "every column, add a name at the start or at the end of the header.",
            DataWarning,
        )
    return True


def _named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Call columns without a name X, X.1 and so on, as R does, unless they are empty or only number the rows."""
    names = names + [""] * (frame.shape[1] - len(names))
    kept = [i for i, name in enumerate(names) if name or not is_empty(frame.iloc[:, i])]
    if len(kept) > 1 and not names[kept[0]] and _counts_rows(frame.iloc[:, kept[0]]):
        kept = kept[1:]
    spare = (name for i in count() if (name := f"X.{i}" if i else "X") not in names)
    names = [name or next(spare) for name in names]
    if len(kept) < len(names):
        frame = frame.take(kept, axis=1)
    frame.columns = [names[i] for i in kept]
    return frame


def parse_table(
    text: str, day_first: bool | None = None, header_line: int | None = None, from_sheet: bool = False
) -> pd.DataFrame:
    """Find the table in a text, and give its columns their types. A sheet's empty cells are all missing."""
    if header_line:
        text = "\n" * (header_line - 1) + "".join(text.split("\n", header_line - 1)[header_line - 1 :])
    separator = "," if from_sheet else find_separator(text[:_SAMPLE_CHARACTERS])
    sample = list(islice(rows_of(text, separator), SAMPLE_ROWS))
    if header_line and (not sample or sample[0].line != header_line):
        raise DataError(f"header={header_line} names a line that is empty. Lines count from 1.")
    header = sample[0] if header_line else find_header(sample)
    if (table := without_notes(text, separator, header)) != text:
        text = table
        sample = list(islice(rows_of(text, separator), SAMPLE_ROWS))
    names, sample = header.cells, [row for row in sample if row.line > header.line]
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise DataError(f"More than one column is named {repeated[0]!r}. Rename all but one.")

    def odd_rows(width: int) -> list[Row]:
        return [row for row in rows_of(text, separator, unless_width=width) if row.line > header.line]

    body = text.split("\n", header.last_line - 1)[-1].rstrip("\n")  # From the header's last line.
    if header.last_line > header.line:  # Its closing quotation mark would seem to open a cell.
        body = "names" + "".join(body.partition("\n")[1:])
    body = without_totals(_without_empty_rows(body, separator), separator)
    content = body.encode()
    pointed = _pointed_columns([row.cells for row in sample], separator)
    width = max(len(row.cells) for row in (header, *sample))
    try:
        frame = _read_cells(content, separator, width, pointed, from_sheet)
    except pd.errors.ParserError:  # A later row is longer, or a quotation never ends.
        odd = odd_rows(width)
        check_quotes(text, separator, odd, width)
        frame = _read_cells(content, separator, max([width, *(len(row.cells) for row in odd)]), pointed, from_sheet)

    row_names = _has_row_names(frame, header, sample, body, separator)
    expected = len(names) + row_names
    if not from_sheet and may_be_ragged(frame, content, separator, expected):
        odd = odd_rows(expected)
        last_named = row_names + max(i for i, name in enumerate(names) if name)
        check_quotes(text, separator, odd, expected)
        check_lengths(odd, separator, expected, last_named, frame[expected - 1])

    frame = _named(frame.iloc[:, 1:] if row_names else frame, names)
    for i, (_, column) in enumerate(frame.items()):
        is_text = column.dtype.kind == "O" and infer_dtype(column) == "string"
        if is_text and (converted := typed(column, separator == ";" or bool(pointed), day_first)) is not None:
            frame.isetitem(i, converted)
    return frame
