"""One cell such as `<0.1` turns a column of numbers into text, which must not become a factor unnoticed."""

from collections.abc import Iterable, Iterator

from pyport.errors import DataError, DataWarning, warn
from pyport.formula.syntax import FunctionCall, Literal, Name, Node
from pyport.formula.table import RawTable
from pyport.formula.values import Factor
from pyport.spelling import are_measurements, stray_cell, warn_of_lookalikes

# What these are given is text on purpose.
_TAKE_LABELS = {"factor", "as.factor", "ordered", "as.ordered", "as.character", "as.numeric", "as.double", "as.integer"}
_TAKE_LABELS |= {"C", "as.Date", "as.POSIXct", "difftime", "interaction", "is.na", "%in%"}


def _names_as_values(node: Node) -> Iterator[Name]:
    if isinstance(node, Name):
        yield node
    elif not isinstance(node, Literal):
        action = node.function if isinstance(node, FunctionCall) else getattr(node, "operator", "")
        with_text = action in ("==", "!=") and any(getattr(part, "kind", "") == "text" for part in node.operands)
        if action not in _TAKE_LABELS and not with_text:
            for operand in node.operands:
                yield from _names_as_values(operand)


def check_text_columns(table: RawTable, nodes: Iterable[Node]) -> None:
    """Check the text columns that these expressions use as they stand."""
    texts = {name: value for name, value in table.columns.items() if isinstance(value, Factor) and value.kind == "text"}
    if not texts:
        return
    for name in dict.fromkeys(own.name for node in nodes for own in _names_as_values(node) if own.name in texts):
        column = texts[name]
        warn_of_lookalikes(name, column.levels)
        if stray := stray_cell(column.levels, column.codes):
            message = (
                f"Column {name} holds numbers, but row {table.index[stray[0]]} holds "
                f"{column.levels[column.codes[stray[0]]]!r}, which makes it text. Correct that cell or write NA in it; "
                f"or, for a factor, write factor({Name(name).text})."
            )
            if stray[1]:
                raise DataError(message)
            warn(message, DataWarning)
        elif are_measurements(column.levels):
            raise DataError(
                f"Column {name} holds numbers stored as text, such as {column.levels[0]!r}. Convert them; or, for a "
                f"factor, write factor({Name(name).text})."
            )
