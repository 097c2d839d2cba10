"""Reports as versioned JSON."""

import json
import math
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from pyport.errors import RecordingError
from pyport.parity.comparison import Row
from pyport.parity.report import Entry, Exportable, Report, Reports
from pyport.storage import read_versioned

FORMAT, VERSION = "pyport-audit", 1
_STORED = [field.name for field in fields(Report) if field.name != "request"]
_NUMBERS = [name for name, kind in Row.__annotations__.items() if kind is float]


def _strict(cell: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell


def _content(report: Exportable) -> dict[str, Any]:
    if isinstance(report, Reports):
        audits = [
            {"name": name, "error": error, "report": None if own is None else _content(own)}
            for name, own, error in report.entries
        ]
        return {"passed": report.passed, "title": report.title, "audits": audits}
    assert isinstance(report, Report)
    rows = [dict(zip(Row._fields, map(_strict, row), strict=True)) for row in report.rows]
    return {"passed": report.passed} | {name: getattr(report, name) for name in _STORED} | {"rows": rows}


def report_json(report: Exportable) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION} | _content(report), indent=1, allow_nan=False) + "\n"


def _report(content: dict[str, Any]) -> Report:
    rows = [
        Row(**row | {name: math.nan if row[name] is None else float(row[name]) for name in _NUMBERS})
        for row in content["rows"]
    ]
    return Report(**{name: content[name] for name in _STORED if name != "rows"}, rows=rows)


def read_report(path: str | os.PathLike[str]) -> Report | Reports:
    """Open a report that `to_json` wrote."""
    content = read_versioned(
        Path(path), FORMAT, VERSION, (), "an audit report", RecordingError, "to_json() writes one."
    )
    try:
        if "audits" not in content:
            return _report(content)
        entries = [
            Entry(own["name"], own["report"] and _report(own["report"]), own["error"]) for own in content["audits"]
        ]
        return Reports(content["title"], entries)
    except (KeyError, TypeError, ValueError) as error:
        raise RecordingError(f"The report {path} is damaged: {error!r}.") from None
