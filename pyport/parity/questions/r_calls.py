"""Calls as a user of R would write them. They are shown in reports, and never run."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyport.formula.labels import quoted


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return r_call("list", [], value, dotted=False)
    if isinstance(value, list | tuple):
        return _written(value[0]) if len(value) == 1 else f"c({', '.join(map(_written, value))})"
    if isinstance(value, str):
        return value if value == "NA" or value.startswith("~") else quoted(value)
    return "NULL" if value is None else str(value).upper() if isinstance(value, bool) else str(value)


def r_call(function: str, first: Sequence[str], arguments: Mapping[str, Any], dotted: bool = True) -> str:
    named = (f"{name.replace('_', '.') if dotted else name} = {_written(own)}" for name, own in arguments.items())
    return f"{function}({', '.join([*first, *named])})"
