"""What people write under a table: notes, and a row of totals."""

import re

from pyport.data.header import Row, is_value, rows_of
from pyport.errors import DataWarning, warn

_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_NOTE = re.compile(r"(?:notes?|sources?|abbreviations?) ?:|[*†#] ", re.IGNORECASE)
_PHRASE = re.compile(r"\w[:.,]? \S|:$")
_MOST_LINES = 50


def _lone_phrase(row: Row, header: Row) -> str:
    """The row's text, if that is all it holds and it stands at the table's left edge."""
    edge = next(i for i, name in enumerate(header.cells) if name)
    cell = max(row.cells[: edge + 1], key=len)
    return cell if row.filled == 1 and _PHRASE.search(cell) and not is_value(cell) else ""


def without_notes(text: str, separator: str, header: Row) -> str:
    """Cut off the lone phrases that end a text, from an empty line or a word such as "Note:" on."""
    if header.filled < 2:
        return text
    above, *lines = text.rsplit("\n", _MOST_LINES)
    start = None
    for i in reversed(range(len(lines))):
        row = next(rows_of(lines[i], separator), None)
        if row is None:
            start = i if any(rows_of("\n".join(lines[i:]), separator)) else None
            continue
        phrase = _lone_phrase(row, header)
        if not phrase or lines[i].count('"') % 2:  # An odd quotation mark ends a cell of several lines.
            break
        if _NOTE.match(phrase):
            start = i
    if start is None:
        return text
    table = "\n".join([above, *lines[:start]])
    last_line = table.count("\n") + 1
    if last_line <= header.last_line:
        return text
    warn(f"The text below line {last_line} is taken for notes on the table, and was left out.", DataWarning)
    return table


def without_totals(body: str, separator: str) -> str:
    first, last = body.find("\n"), body.rfind("\n")
    label = next((cell.strip() for cell in body[last + 1 :].replace('"', "").split(separator) if cell.strip()), "")
    if first < last and _TOTAL.fullmatch(label) and body.find(label, first, last) < 0:
        warn(f"The last row is headed {label!r}, so it was left out.", DataWarning)
        return body[:last]
    return body
