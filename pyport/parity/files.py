"""Audits that start from a file: R reads it too, and the report names it."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyport.data.examples import EXAMPLES
from pyport.errors import RError
from pyport.fit.fit import Fit, solution_of
from pyport.parity.comparison import Row
from pyport.parity.report import Report
from pyport.parity.session import call_r, require_r_packages
from pyport.parity.transfer import describe_data

_PACKAGES = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "readxl"),
    **dict.fromkeys((".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"), "haven"),
    ".ods": "readODS",
    ".parquet": "nanoparquet",
}


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _row(term: str, ours: float, theirs: float, note: str, reference: str) -> Row:
    verdict = "differs" if note else "match"
    return Row("file", term, ours, math.nan, theirs, ours - theirs, 0.0, verdict, note, reference)


def _compared(fit: Fit, file: Path, reading: dict[str, Any], timeout: float) -> list[Row]:
    """Return a row for the number of rows, and one for each column with the number of its cells that agree."""
    if package := _PACKAGES.get(file.suffix.lower()):
        require_r_packages(package)
    design, reference = solution_of(fit).design, package or "base R"
    count, columns = len(design.specification.table), describe_data(design)["columns"]
    found = call_r(
        "reading.R", "compare_file", timeout=timeout, path=str(file.absolute()), columns=columns, options=reading
    )
    rows = [_row("rows", count, found["rows"][0], "R reads other rows" * (found["rows"][0] != count), reference)]
    for name, column in found["columns"].items():
        note = f"R reads other values, first in data row {column['first'][0]:.0f}" if column["first"][0] else ""
        note = note or "R puts the levels in another order" * bool(column["reordered"][0])
        rows.append(_row(f"cells of {name}", count, column["agreeing"][0], note, reference))
    return rows


def with_file(report: Report, fit: Fit, name: str, folder: Path, reading: dict[str, Any], timeout: float) -> Report:
    """Add the file that `open_data` read, and R's own reading of the columns that the model uses."""
    if name in EXAMPLES:
        return replace(report, source={"Data": f"the example {name}"})
    file = folder / name
    report = replace(report, source={"File": file.name, "File's SHA-256": checksum(file)})
    if report.recorded:
        return replace(report, not_audited=[*report.not_audited, "R's own reading of the file, since R did not run"])
    typed = {option: value for option, value in reading.items() if value is not None}
    try:
        return replace(report, rows=[*_compared(fit, file, typed, timeout), *report.rows])
    except RError:  # Its message may quote a cell.
        doubt = "R's own reader could not read the columns that the model uses. Save the data as plain CSV."
        return replace(report, doubts=[*report.doubts, doubt])
