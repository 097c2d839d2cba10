"""Rows of a text that are too long or too short, or that a stray quotation mark has joined."""

import csv

import numpy as np
import pandas as pd

from pyport.data.header import Row, is_value
from pyport.errors import DataError, DataWarning, warn


def is_empty(column: pd.Series) -> bool:
    filled = column.dropna()
    return filled.empty or (filled.dtype.kind == "O" and not "".join(map(str, filled.unique())).strip())


def _count_separators(content: bytes, separator: str) -> int:
    """Count those below the header and outside quotation marks."""
    characters = np.frombuffer(content, np.uint8)[content.find(b"\n") :]
    separators = characters == ord(separator)
    if b'"' in content:
        separators &= ~np.logical_xor.accumulate(characters == ord('"'))
    return int(np.count_nonzero(separators))


def may_be_ragged(frame: pd.DataFrame, content: bytes, separator: str, width: int) -> bool:
    """Going through the rows in Python is slow, so it waits for a sign of a joined, long or short one."""
    if b'"' in content and len(frame) != content.count(b"\n"):
        return True
    if not all(is_empty(frame[i]) for i in frame.columns[width:]):
        return True
    if separator != " " and frame.shape[1] > width and f"{separator}NA\n".encode() in content + b"\n":
        return True
    last = frame[width - 1]
    if not last.hasnans and not (last.dtype.kind == "O" and last.eq("").any()):
        return False
    cells = width if separator == " " else frame.shape[1]
    return _count_separators(content, separator) != len(frame) * (cells - 1)


def check_quotes(text: str, separator: str, rows: list[Row], width: int) -> None:
    """A stray quotation mark joins the lines up to the next one into one cell."""
    lines = text.split("\n")
    for row in rows:
        if row.last_line == row.line:
            continue
        own = lines[row.line - 1 : row.last_line]
        try:
            list(csv.reader(own, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            raise DataError(
                f"A quotation mark on line {row.line} opens a cell that runs on to line {row.last_line}. Close it or "
                "delete it."
            ) from None
        if separator != " " and all(line.count(separator) == width - 1 > 0 for line in own):
            warn(f"Quotation marks join lines {row.line} to {row.last_line} into one row.", DataWarning)


def check_lengths(rows: list[Row], separator: str, width: int, last_named: int, last_column: pd.Series) -> None:
    """Refuse rows whose cells may have moved. Only a note may lie past the last name, and only the end be absent."""
    labels = {str(label).strip() for label in last_column.unique()} if last_column.dtype.kind == "O" else set()
    short, noted = [], []
    for row in rows:
        extra = [cell for cell in row.cells[width:] if cell]
        pushed_out = any(is_value(cell) or cell == "NA" or cell in labels for cell in extra)
        if pushed_out or (separator == " " and len(row.cells) != width):
            raise DataError(
                f"Expected {width} cells on line {row.line}, but found {len(row.cells)}. Name every column, write NA "
                f"for a missing value, and put quotation marks round any cell that holds {separator!r}."
            )
        if extra:
            noted.append(row.line)
        elif len(row.cells) <= last_named:
            short.append(row.line)
    if noted:
        warn(f"Text past the last named column, first on line {noted[0]}, is kept in a column of its own.", DataWarning)
    if short:
        warn(
            f"Some rows have fewer than {width} cells, first on line {short[0]}. As in R's read.csv, their last "
            "columns are taken to be empty.",
            DataWarning,
        )
