"""A fit's call as the user typed it, so that R catches an option that pyport ignored or misread."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pyport.fit.declaration import describe_contrasts
from pyport.fit.fit import Fit, solution_of
from pyport.fit.model import model_of
from pyport.formula.coding import frame_name
from pyport.formula.contrasts import OTHERS, full_name, read_contrasts_option
from pyport.formula.design import Design
from pyport.formula.long_integers import is_long
from pyport.formula.specification import Specification, vector_name
from pyport.formula.syntax import Name, names_in
from pyport.parity.transfer import describe_call

_BY_ROW = ("weights", "offset", "subset")


def _is_plain(value: Any, rows: int) -> bool:
    """Whether a value is a setting. One for each row is data, and travels as a column."""
    if isinstance(value, Mapping):
        return all(_is_plain(own, rows) for own in value.values())
    if isinstance(value, list | tuple):
        return len(value) != rows and all(_is_plain(own, rows) for own in value)
    return value is None or isinstance(value, str | numbers.Real | np.bool_)


def _row_option(specification: Specification, option: str, typed: Any, as_read: str | None) -> str:
    """Return R's expression. An array is a column of the data."""
    columns = specification.table.columns
    if isinstance(typed, numbers.Real):
        return repr(float(typed))
    if not isinstance(typed, str):
        return as_read or Name(vector_name(option)).text
    if typed in columns:
        return Name(typed).text
    node = specification.row_options.get(option)
    has_long_digits = node is not None and any(is_long(columns.get(name)) for name in names_in(node))
    return as_read if has_long_digits and as_read else typed  # R's parser would round them.


def _contrasts(designs: Iterable[Design], chosen: dict[str, Any]) -> dict[str, Any]:
    """Return those that were typed for these equations' factors."""
    contrasts: dict[str, Any] = {}
    for design in designs:
        as_read = describe_contrasts(design)
        for name in (name for name in map(frame_name, design.coding.terms.variables) if name in chosen):
            own = chosen[name]
            matrix = as_read.get(name) or {"matrix": np.asarray(own), "names": None}  # Completed, as R completes it.
            contrasts[name] = full_name(own) if isinstance(own, str) else matrix
    return contrasts


def typed_call(fit: Fit, equations: Iterable[Design] = ()) -> dict[str, Any]:
    """`given` has the formula and the options that were typed. R's scripts supply their own defaults."""
    call, design = fit.call, solution_of(fit).design
    known, described = model_of(call.function).options, describe_call(design)
    row_options = dict(described["row_options"])
    given: dict[str, Any] = {"formula": call.formula}
    for option, typed in call.options.items():
        is_by_row = typed is not None and (option in row_options or option in _BY_ROW)
        if is_by_row:
            row_options[option] = _row_option(design.specification, option, typed, row_options.get(option))
        if option != "contrasts" and _is_plain(typed, len(design.specification.table)):
            given[option] = known[option].read(typed)
    chosen = read_contrasts_option(call.options.get("contrasts"))
    described |= {"contrasts": _contrasts([design], chosen), "other_contrasts": _contrasts(equations, chosen)}
    described["default_contrasts"] = list(chosen.get(OTHERS, ())) or None
    return described | {"row_options": row_options, "given": given, "called": call.model}
