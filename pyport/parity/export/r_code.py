"""Python's values as R code, in lines of at most 120 columns."""

import re
from collections.abc import Sequence
from textwrap import wrap
from typing import Any

import numpy as np

from pyport.formula.labels import RESERVED_WORDS

_WIDTH = 120
_LONGEST_NAME = 36
_INLINE = _WIDTH - _LONGEST_NAME - 8  # What is left for a value after its name, with the indentation.
_PIECE = re.compile(r"(?:\\U\{\w+\}|\\.|[^\\])")  # One character, as it is written.
_PIECE_WIDTH = 50
_NUMBER = int | float | np.number | np.bool_


def _escaped(text: str) -> str:
    """Only printable ASCII is written as it is, so the script reads the same in any locale."""
    return re.sub(r"[^ -~]", lambda found: f"\\U{{{ord(found[0]):x}}}", re.sub(r'(["\\])', r"\\\1", text))


def comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in wrap(_escaped(text), _WIDTH - 2, break_on_hyphens=False))


def _call(function: str, arguments: Sequence[str], indent: str, packed: bool = True) -> str:
    inline = f"{function}({', '.join(arguments)})"
    if "\n" not in inline and len(indent + inline) <= _INLINE:
        return inline
    lines: list[str] = []
    for argument in arguments:
        if packed and lines and "\n" not in lines[-1] + argument and len(lines[-1] + argument) + 3 <= _WIDTH:
            lines[-1] += f", {argument}"
        else:
            lines.append(f"{indent}  {argument}")
    return f"{function}(\n" + ",\n".join(lines) + f"\n{indent})"


def _text(text: str, indent: str) -> str:
    escaped = _escaped(text)
    if len(escaped) <= _PIECE_WIDTH:
        return f'"{escaped}"'
    pieces = [""]
    for character in _PIECE.findall(escaped):
        if len(pieces[-1] + character) > _PIECE_WIDTH:
            pieces.append("")
        pieces[-1] += character
    return _call("paste0", [f'"{piece}"' for piece in pieces], indent)


def _number(value: float) -> str:
    return repr(value).removesuffix(".0").replace("inf", "Inf").replace("nan", "NaN")


def _named_list(value: dict[str, Any], indent: str) -> str:
    inner = indent + "  "
    if not all(0 < len(name) <= _LONGEST_NAME and name == _escaped(name) for name in value):
        items = _call("list", [literal(item, inner + "  ") for item in value.values()], inner)
        return _call("setNames", [items, literal(list(value), inner)], indent)
    entries = []
    for name, item in value.items():
        is_plain = re.fullmatch(r"[A-Za-z]\w*", name) and name not in RESERVED_WORDS
        entries.append(f"{name if is_plain else _text(name, inner)} = {literal(item, inner)}")
    return _call("list", entries, indent, packed=False)


def literal(value: Any, indent: str = "") -> str:
    """Write a value as the R code for what the driver would make of it."""
    inner = indent + "  "
    if isinstance(value, np.generic):
        return literal(value.item(), indent)
    if hasattr(value, "shape"):
        numbers = np.asarray(value, dtype=np.float64).ravel(order="F").tolist()
        if len(value.shape) > 1:
            return _call("array", [literal(np.array(numbers), inner), literal(value.shape, inner)], indent)
        return _call("c", [_number(number) for number in numbers], indent) if numbers else "numeric()"
    if isinstance(value, dict):
        return _named_list({str(name): item for name, item in value.items()}, indent)
    if isinstance(value, list | tuple):
        is_vector = value and any(all(isinstance(item, kind) for item in value) for kind in (str, _NUMBER))
        return _call("c" if is_vector else "list", [literal(item, inner) for item in value], indent)
    if isinstance(value, str):
        return _text(value, indent)
    if value is None:
        return "NULL"
    return str(value).upper() if isinstance(value, bool) else _number(value)
