"""Delimited text, as people really save it."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pyport.data.dates import iso_dates
from pyport.errors import DataError, DataWarning, warn

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 2_000_000
_TITLE_ROWS = 30
# Each way to write numbers, by its decimal mark, with the marks that may group the thousands.
_CONVENTIONS = {
    decimal: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group} '’\xa0\u202f]\d{{3}})+|\d*)(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?(?<=\d)"
    )
    for decimal, group in (".,", ",.")
}
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_LOGICAL = {"TRUE": True, "FALSE": False}


class _Layout(NamedTuple):
    score: tuple[bool, float]
    separator: str
    header_line: int


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"NA|[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?", cell.strip()) for cell in cells)


def _cells(text: str, separator: str) -> Any:
    return csv.reader((line[0] for line in re.finditer("[^\n]*\n?", text)), delimiter=separator, skipinitialspace=True)


def _layout(text: str, separator: str) -> _Layout:
    """Find the header, the first row as full as the table is wide, and score how well the separator fits."""
    reader = _cells(text, separator)
    lines, rows, line = [], [], 0
    for cells in islice(reader, _SAMPLE_ROWS):
        if "".join(cells).strip():
            lines.append(line)
            rows.append(cells)
        line = reader.line_num
    widths = list(map(len, rows))
    width = Counter(widths[::-1]).most_common(1)[0][0] if rows else 0
    used = sum(
        bool("".join(column).strip()) for column in zip(*(cells for cells in rows if len(cells) == width), strict=True)
    )
    for position, cells in enumerate(rows[:_TITLE_ROWS]):
        # R's row names have an empty cell in the header, or none at all. A title can look like the latter.
        short = len(cells) == width - 1 > 1 and _has_number(rows[min(position + 1, len(rows) - 1)])
        row_names = _filled(cells) == used - 1 and (short or not cells[0].strip())
        if len(cells) <= width and (_filled(cells) >= used or row_names):
            regular = 1 + widths[position + 1 :].count(width)
            return _Layout((_filled(cells) > 1, regular / (len(rows) - position)), separator, lines[position])
    return _Layout((False, 0.0), separator, lines[0] if lines else 0)


def _as_numbers(name: str, labels: list[str], decimal_commas: bool) -> list[float] | None:
    """Read numbers by the one convention that fits them all. `decimal_commas` says that the file leans to those."""
    if labels and not re.search(r"\A[-+−.,\d]|(?i:\Ainf|\Anan)", labels[0]):
        return None
    labels = [label.replace("−", "-") for label in labels]
    readings = {
        decimal: [float(re.sub(rf"[^-+\deE{decimal}]", "", label).replace(",", ".")) for label in labels]
        for decimal, pattern in _CONVENTIONS.items()
        if all(map(pattern.fullmatch, labels))
    }
    if len(readings) == 2 and readings["."] != readings[","]:
        example = next(label for label, *pair in zip(labels, *readings.values(), strict=True) if pair[0] != pair[1])
        if ("," in example) != decimal_commas:
            raise DataError(
                f"In column {name!r}, {example!r} could have a decimal {'comma' if ',' in example else 'point'} or a "
                "thousands separator. Save the numbers with a decimal point and no separator."
            )
        return readings["," if decimal_commas else "."]
    if readings:
        return next(iter(readings.values()))
    try:  # Such as NaN and Inf.
        return None if any("_" in label for label in labels) else list(map(float, labels))
    except ValueError:
        return None


def _pointed_columns(sample: list[list[str]]) -> list[int]:
    """In a file with decimal commas, the columns whose points pandas must not take for decimal ones."""
    if not any(re.fullmatch(r"[-+]?[\d.]*,\d+", cell) for cells in sample for cell in cells):
        return []
    return sorted({i for cells in sample for i, cell in enumerate(cells) if re.fullmatch(r"[-+]?\d+\.\d{3}", cell)})


def _without_totals(body: str, separator: str) -> str:
    rest, _, last = body.rstrip("\n").rpartition("\n")
    label = next((cell.strip() for cell in last.replace('"', "").split(separator) if cell.strip()), "")
    if "\n" in rest and _TOTAL.fullmatch(label) and label not in rest.partition("\n")[2]:
        warn(f"The last row is headed {label!r}, so it was left out.", DataWarning)
        return rest
    return body


def _converted(column: pd.Series, separator: str, day_first: bool | None) -> Any:
    """Give a column that pandas left as text its type, working on its distinct cells. None leaves it as it is."""
    codes, distinct = pd.factorize(column)
    name, raw = str(column.name), distinct.tolist()
    stripped = list(map(str.strip, raw))
    labels = [label for label in stripped if label not in ("", "NA")]

    def spread(values: Any, dtype: Any = None) -> Any:
        meaning = dict(zip(labels, values, strict=True))
        return pd.Series(list(map(meaning.get, stripped)), dtype=dtype).array.take(codes, allow_fill=True)

    if labels and all(label.upper() in _LOGICAL for label in labels):
        return spread([_LOGICAL[label.upper()] for label in labels], "boolean")
    if (numbers := _as_numbers(name, labels, separator == ";")) is not None:
        whole = len(labels) == len(raw) and codes.min(initial=0) >= 0 and all(map(_WHOLE.fullmatch, labels))
        return spread(map(int, labels), np.int64) if whole else spread(numbers, np.float64)
    if dates := iso_dates(name, labels, day_first):
        return spread(dates)
    if "" in stripped:
        warn(
            f"Column {name!r} is empty in {column.str.strip().eq('').sum()} rows. As in R's read.csv, an empty text "
            "is a level of its own; write NA for a missing value.",
            DataWarning,
        )
    if stripped == raw or len(set(stripped)) < len(raw):  # Dropping the padding must not merge what R keeps apart.
        return None
    return pd.Series([None if label == "NA" else label for label in stripped]).array.take(codes, allow_fill=True)


def parse_table(text: str, day_first: bool | None = None, from_sheet: bool = False) -> pd.DataFrame:
    """Find the table in a text, and give its columns their types. A sheet's empty cells are all missing."""
    sample = text[:_SAMPLE_CHARACTERS]
    separators = [own for own in _SEPARATORS if own == "," or (own in sample and not from_sheet)]
    layout = max((_layout(sample, separator) for separator in separators), key=lambda layout: layout.score)
    separator = layout.separator if layout.score[0] else ","
    body = text.split("\n", layout.header_line)[-1]
    body = _without_totals(re.sub(rf'\n(?:[ \t{separator}]|"")*(?=\n|\Z)', "", body), separator)
    sample, content = body[:_SAMPLE_CHARACTERS], body.encode()
    names = [name.strip() for name in next(_cells(sample, separator), [])]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"More than one column is named {repeated[0]!r}. Rename all but one.")
    spaced = separator == " " or f'{separator} "' in sample or f"{separator} " in sample.partition("\n")[0]
    options = {
        "sep": separator,
        "keep_default_na": False,
        "skipinitialspace": spaced and not from_sheet,
        "low_memory": False,
    }
    pointed = _pointed_columns(list(islice(_cells(sample, separator), _SAMPLE_ROWS))) if separator == ";" else []
    precision = "round_trip" if from_sheet else None
    frame = pd.read_csv(
        io.BytesIO(content),
        na_values=["NA", ""],
        float_precision=precision,
        dtype=dict.fromkeys(pointed, str) or None,
        **options,
    )
    texts = [
        i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O" and infer_dtype(frame.iloc[:, i]) == "string"
    ]
    if not from_sheet and (gappy := [i for i in texts if frame.iloc[:, i].hasnans]):  # An empty text is not missing.
        again = pd.read_csv(
            io.BytesIO(content), na_values=["NA"], dtype=dict.fromkeys(frame.columns[gappy], str), **options
        )
        frame.isetitem(gappy, again.iloc[:, gappy])
    frame.columns, frame.index = [name or f"X{i or ''}" for i, name in enumerate(names)], pd.RangeIndex(len(frame))
    for i in texts:
        if (converted := _converted(frame.iloc[:, i], separator, day_first)) is not None:
            frame.isetitem(i, converted)
    unused = [
        own
        for own, name in zip(frame.columns, names, strict=True)
        if not name and (own == "X" or frame[own].isna().all())
    ]
    return frame.drop(columns=unused) if unused else frame
