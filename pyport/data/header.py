"""Which line of a text or sheet names the columns, and what separates them."""

import csv
import re
from collections.abc import Iterator
from itertools import filterfalse, groupby, islice, pairwise, zip_longest
from statistics import median_high
from typing import NamedTuple

from pyport.data.dates import is_date
from pyport.errors import DataError, DataWarning, warn
from pyport.spelling import is_number, marks_missing

_SEPARATORS = ("\t", ";", ",", "|", " ")
_YEAR = re.compile(r"(?:19|20)\d\d")
_ELAPSED = re.compile(r"\d+(?:\.\d+)?")
_WRITE_TABLE = re.compile(r'"[^"\n]*"(?:(?: "[^"\n]*")+\n|\n"[^"\n]*" [^,;])')  # R's quoted names, between spaces.
SAMPLE_ROWS = 100
_TYPED_ROWS = 25  # Enough to tell a column of numbers.
_ROWS_PER_LABEL = 4  # With more, a label that occurs only once stands out.


class Row(NamedTuple):
    line: int  # From 1.
    last_line: int  # A quoted cell may hold line breaks.
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def rows_of(text: str, separator: str, unless_width: int | None = None) -> Iterator[Row]:
    """Yield the rows that are not empty, with their cells stripped. Single lines of `unless_width` are passed over."""
    lines = (match[0] for match in re.finditer("[^\n]*\n?", text))
    if separator == " ":
        lines = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if (len(cells) != unless_width or reader.line_num > line) and "".join(cells).strip():
            yield Row(line, reader.line_num, list(map(str.strip, cells)))
        line = reader.line_num + 1


def is_value(cell: str) -> bool:
    return is_number(cell) or cell in ("TRUE", "FALSE") or is_date(cell)


def _is_word(cell: str) -> bool:
    return not is_value(cell) and not marks_missing(cell) and not cell.startswith(("<", ">"))


def _is_time(cell: str) -> bool:
    return bool(_YEAR.fullmatch(cell)) or is_date(cell)


def _value_columns(rows: list[Row]) -> Iterator[int]:
    """The positions where most rows that say anything have a number or a date."""
    width = median_high([len(row.cells) for row in rows] or [0])
    by_position = zip_longest(*(row.cells[:width] for row in rows[:_TYPED_ROWS]), fillvalue="")
    columns = (list(filterfalse(marks_missing, cells)) for cells in by_position)
    return (i for i, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > len(cells))


def _heads_numbers(row: Row, below: list[Row]) -> bool:
    numbers = list(_value_columns(below))
    return bool(numbers) and all(_is_word(row.cell(i)) for i in numbers)


def _recurs(row: Row, below: list[Row], position: int) -> bool:
    return any(other.cell(position) == row.cell(position) for other in below)


def _label_columns(row: Row, below: list[Row], rows_per_label: float) -> list[int]:
    """The row's positions under which labels repeat, with more than so many rows for each."""
    columns = {i: [other.cell(i) for other in below if other.cell(i)] for i, cell in enumerate(row.cells) if cell}
    return [i for i, cells in columns.items() if len(cells) > rows_per_label * len(set(cells))]


def _is_among_labels(row: Row, below: list[Row]) -> bool:
    """Whether a row of words is like those below: its cells recur, apart from identifiers, which never do."""
    filled = [i for i, cell in enumerate(row.cells) if cell]
    return len(filled) > 1 and all(_recurs(row, below, i) for i in _label_columns(row, below, 1) or filled)


def _could_be_labels(row: Row, below: list[Row]) -> bool:
    """Whether a row of words could be data too: it heads no numbers, and does not stand out from the labels below."""
    if any(map(is_value, row.cells)) or _heads_numbers(row, below):
        return False
    positions = _label_columns(row, below, _ROWS_PER_LABEL)
    return not positions or any(_recurs(row, below, i) for i in positions)


def _are_occasions(values: dict[int, str], below: list[Row]) -> bool:
    """Wide tables are headed by years or dates, by 1, 2, 3, or by times that rise from a 0 which the data lack."""
    columns = {i: [row.cell(i) for row in below[:_TYPED_ROWS]] for i in values}
    if all(_is_time(cell) and 2 * sum(map(_is_time, columns[i])) < len(columns[i]) for i, cell in values.items()):
        return True
    if len(values) < 3 or 0 in values or not all(map(_ELAPSED.fullmatch, values.values())):
        return False
    times = list(map(float, values.values()))
    steps = [later - earlier for earlier, later in pairwise(times)]
    if times[0] in (0, 1) and set(steps) == {1}:
        return True
    return times[0] == 0 and min(steps) > 0 and values[min(values)] not in columns[min(values)]


def _could_be_names(row: Row, below: list[Row]) -> bool:
    """Whether something tells the row from the data below it."""
    values = {i: cell for i, cell in enumerate(row.cells) if is_value(cell)}
    if any(_is_word(row.cell(i)) for i in _value_columns(below)):
        return True
    if not values:
        unmeasured = any(row.cell(i) and marks_missing(row.cell(i)) for i in _value_columns(below))
        return not unmeasured and not _is_among_labels(row, below)
    return _are_occasions(values, below)


def _first_full(rows: list[Row]) -> int:
    """The first row with as many cells as most have. Only what lies above it can be a title."""
    usual = median_high(row.filled for row in rows)
    if usual == 1:  # One column, or a table that is mostly gaps.
        wider = next((i for i, row in enumerate(rows) if row.filled > 1 or any(map(is_value, row.cells))), 0)
        return wider if rows[wider].filled > 1 and _heads_numbers(rows[wider], rows[wider + 1 :]) else 0
    return next(i for i, row in enumerate(rows) if row.filled >= usual)


def _header_positions(rows: list[Row]) -> list[int]:
    """The rows that could be the header: the first full one, or those with gaps just above it."""
    full = _first_full(rows)
    below = rows[full + 1 :]
    is_data = not _could_be_names(rows[full], below)
    partial = [i for i in range(full) if rows[i].filled > 1]
    if full and not partial and rows[full].filled == 2 and (is_data or len(rows[full - 1].cells) > 1):
        partial = [full - 1]  # A lone cell is a title, unless it may name one column of two.
    elif full and not partial and not is_data and _could_be_labels(rows[full], below):
        partial = [full - 1]  # Or it may be the only name in a header.
    if is_data:
        partial = [i for i in partial if _could_be_names(rows[i], rows[full:])]
        return [i for i in partial if _adjoin(rows, i, partial[-1])]
    partial = [i for i in partial if _adjoin(rows, i, full)]
    if partial and _heads_numbers(rows[full], below):
        partial = [i for i in partial if rows[i].filled > 1 and _heads_numbers(rows[i], below)]
    # Words over every column of numbers, after an empty line, make what is above a preamble or another table.
    later = [i for i in range(full + 1, len(rows) - 1) if not _adjoin(rows, i - 1, i)]
    later = [i for i in later if rows[i].filled >= rows[full].filled]
    return [*partial, full, *(i for i in later[:1] if _heads_numbers(rows[i], rows[i + 1 :]))]


def _adjoin(rows: list[Row], first: int, last: int) -> bool:
    """Whether no empty line lies between two rows."""
    return all(upper.last_line + 1 == lower.line for upper, lower in pairwise(rows[first : last + 1]))


def find_header(rows: list[Row]) -> Row:
    """Return the header among the first rows of a table, or refuse if that takes a guess."""
    if not rows:
        raise ValueError("it is empty")
    found = [rows[i] for i in _header_positions(rows)]
    if not found:
        first = next((row for row in rows if row.filled > 1), rows[0])
        raise DataError(
            f"Line {first.line} looks like data, and no header above it names the columns. Add a row of names, or "
            f"pass header={first.line} if that line holds them."
        )
    if len(found) > 1:
        raise DataError(
            f"Line {found[-2].line} or line {found[-1].line} could be the header. Give every column a name and "
            "delete what is above them, or pass the header's line as header=."
        )
    if above := [row.line for row in rows if row.line < found[0].line and row.filled > 1]:
        warn(f"The header is on line {found[0].line}, so the cells on line {above[0]} were left out.", DataWarning)
    return found[0]


def _spaces_separate(rows: list[Row], marks: list[str]) -> bool:
    """Whether spaces divide a header and its columns, rather than the words of a label."""
    if not (found := _header_positions(rows)):
        return False
    names, below = rows[found[-1]].cells, rows[found[-1] + 1 :]
    if len(names) == 1 or any(mark in "".join(names) for mark in marks):
        return False
    return found[-1] == 0 or bool(list(_value_columns(below)))


def find_separator(text: str) -> str:
    """Return the separator that splits the longest run of rows. Spaces serve only if no other splits a header."""
    if _WRITE_TABLE.match(text):
        return " "
    present = [own for own in _SEPARATORS if own in text]
    if present in ([","], ["\t"]):
        return present[0]
    samples = {own: list(islice(rows_of(text, own), SAMPLE_ROWS)) for own in present}
    runs = {}
    for separator, rows in samples.items():
        split = [len(row.cells) > 1 for row in rows]
        if 2 * sum(split) >= len(split) > 0:
            runs[separator] = max(len(list(run)) for is_split, run in groupby(split) if is_split)
    marks = sorted((own for own in runs if own != " "), key=lambda own: -runs[own])
    if " " in runs and all(runs[" "] > runs[mark] for mark in marks):
        headers = [samples[mark][i] for mark in marks[:1] for i in _header_positions(samples[mark])]
        if all(len(row.cells) == 1 for row in headers) and _spaces_separate(samples[" "], marks):
            return " "
    if marks:
        return marks[0]
    return "\t" if "\t" in samples else ","
