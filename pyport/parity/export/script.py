"""The R side of an audit as one script, which needs no Python and holds no data."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyport._version import __version__
from pyport.formula.labels import RESERVED_WORDS
from pyport.formula.long_integers import is_long
from pyport.formula.specification import Specification, unit_variables, vector_name
from pyport.formula.syntax import names_in
from pyport.formula.values import Factor, Value, as_factor
from pyport.parity.installation import SCRIPTS
from pyport.parity.transfer import column_traits, column_uses
from pyport.storage import SPREADSHEET_FORMULA, csv_text, require_empty, save_text

_SOURCE = re.compile(r'^source\("(\w+\.R)", local = (\w+)\)$', re.MULTILINE)
_BY_ROW = ("fitted",)  # Hints from which rows could be recovered.
_MISSING = ("NA", "", "<NA>")


def _text(text: str) -> str:
    """Only printable ASCII is written as it is, so the script reads the same in any locale."""
    return (
        '"'
        + re.sub(
            r'[^ -~]|["\\]', lambda found: "\\" + (found[0] if found[0] in '"\\' else f"U{{{ord(found[0]):x}}}"), text
        )
        + '"'
    )


def literal(value: Any, indent: str = "") -> str:
    """Write a value as the R code for what the driver would make of it."""
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return f"array({literal(value.ravel(order='F'))}, {literal(list(value.shape))})"
    if isinstance(value, np.ndarray | np.generic):
        return literal(value.tolist()) if value.size else "numeric()"
    if isinstance(value, dict):
        if not all(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", key) and key not in RESERVED_WORDS for key in value):
            items = ", ".join(literal(item, indent) for item in value.values())
            return f"setNames(list({items}), {literal(list(value))})"
        entries = [f"{key} = {literal(item, indent + '  ')}" for key, item in value.items()]
        return (
            f"list({', '.join(entries)})"
            if sum(map(len, entries)) < 90
            else "list(" + ",".join(f"\n{indent}  {entry}" for entry in entries) + ")"
        )
    if isinstance(value, list | tuple):
        plain = value and any(all(isinstance(item, kind) for item in value) for kind in (str, int | float))
        return f"{'c' if plain else 'list'}({', '.join(literal(item, indent) for item in value)})"
    if isinstance(value, str):
        return _text(value)
    return (
        "NULL"
        if value is None
        else str(value).upper()
        if isinstance(value, bool)
        else repr(value).replace("inf", "Inf").replace("nan", "NaN")
    )


@cache
def _inlined(name: str) -> str:
    def inline(found: re.Match[str]) -> str:
        return _inlined(found[1]) if found[2] == "TRUE" else f"local(envir = {found[2]}, {{\n{_inlined(found[1])}}})"

    return _SOURCE.sub(inline, (SCRIPTS / name).read_text(encoding="utf-8"))


def _cells(value: Value) -> Any:
    if isinstance(value, Factor):
        return value.labels()
    if value.kind == "date-time":  # In UTC, since a zone's clock shows one hour twice a year.
        labels = as_factor(replace(value, zone="UTC")).labels()
        return [label and (label if " " in label else f"{label} 00:00:00") + "Z" for label in labels]
    return as_factor(value).labels() if value.kind in ("logical", "date") or is_long(value) else value.values


@dataclass(frozen=True, slots=True, eq=False)
class ScriptRequest:
    """What R was asked."""

    model: str
    call: dict[str, Any]
    hints: dict[str, Any]
    specification: Specification

    def _missing(self) -> list[str]:
        """The spellings of a missing value that no column uses as a label."""
        factors = [value for value in self.specification.table.columns.values() if isinstance(value, Factor)]
        return [text for text in _MISSING if not any(text in factor.levels for factor in factors)]

    def _layout(self) -> dict[str, Any]:
        """Identifiers are read as text, so that the script names no subject."""
        formula, options = self.specification.formula, self.specification.row_options
        units = {name for node in unit_variables(formula, options) for name in names_in(node)}
        coded = [formula.fixed, *(term.effects for term in formula.random)]
        units -= {name for terms in coded for node in terms.variables for name in names_in(node)}
        uses = column_uses(self.specification)
        columns: dict[str, Any] = {}
        for name, value in self.specification.table.columns.items():
            columns[name] = {"kind": "text" if name in units and isinstance(value, Factor) else value.kind}
            if isinstance(value, Factor) and columns[name]["kind"] != "text":
                columns[name]["levels"] = list(value.levels)
            if columns[name]["kind"] != "text":
                columns[name] |= column_traits(value) | uses.get(name, {})
        vectors = [name for name in map(vector_name, options) if name in columns]
        facts = {
            "rows": len(self.specification.table),
            "missing": self._missing(),
            "guard": SPREADSHEET_FORMULA.pattern,
        }
        return {"columns": columns, "vectors": vectors} | facts

    def script(self, by_row: bool = False) -> str:
        hints = {name: value for name, value in self.hints.items() if by_row or name not in _BY_ROW}
        return "\n".join(
            [
                f"# The R side of an audit by pyport {__version__}. Run: Rscript audit.R data.csv",
                "# The data are a UTF-8 CSV file with a header, or an RDS file. Answers stand in `found` afterwards.\n",
                f"model <- {literal(self.call)}\n",
                f"data_layout <- {literal(self._layout())}\n",
                "# pyport's results. R fits on its own, and turns to them only to settle a disagreement.",
                f"claims <- {literal(hints)}\n",
                _inlined("common.R"),
                "reference <- new.env()\nsuppressPackageStartupMessages(local(envir = reference, "
                f"{{\n{_inlined(f'{self.model}.R')}}}))\n",
                _inlined("standalone.R"),
            ]
        )

    def save(self, folder: Path) -> None:
        require_empty(folder, (".R", ".csv"))
        frame = pd.DataFrame({name: _cells(value) for name, value in self.specification.table.columns.items()})
        save_text(csv_text(frame, self._missing()[0]), folder / "data.csv")
        save_text(self.script(by_row=True), folder / "audit.R")
