"""Reports, read back from their JSON."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyport.errors import RecordingError
from pyport.hints import with_hints
from pyport.parity.comparison import Row
from pyport.parity.findings import CallPair, not_compared
from pyport.parity.report import FORMAT, STORED_FIELDS, VERSION, Entry, Report, Reports
from pyport.storage import read_versioned

_NUMBERS = [name for name, kind in Row.__annotations__.items() if kind is float]


def _row(cells: dict[str, Any]) -> Row:
    numbers: dict[str, Any] = {name: math.nan if cells[name] is None else float(cells[name]) for name in _NUMBERS}
    return Row(**cells | numbers)


def _report(content: dict[str, Any]) -> Report:
    parts = {"rows": list(map(_row, content["rows"])), "calls": [CallPair(**pair) for pair in content["calls"]]}
    stored: dict[str, Any] = {name: content[name] for name in STORED_FIELDS} | parts
    return Report(**stored)


def _report_of_version_1(content: dict[str, Any]) -> Report:
    """What that version did not store is empty, each row's reference included. The outcome stays what it was."""
    absent = {"strict": False, "doubts": [], "default_error": "", "not_audited": [], "calls": [], "source": {}}
    report = _report(content | absent | {"session": ""})
    return replace(report, not_audited=not_compared(report.rows))


@with_hints
def read_report(path: str | os.PathLike[str]) -> Report | Reports:
    """Open a report that `to_json` wrote.

    Args:
        path: The JSON file.

    Returns:
        The report of one audit, or those of a plan. It holds no data, so `save_r` is refused.

    Example:
        >>> text = pp.audit(fit).to_json("audit.json")
        >>> pp.read_report("audit.json").passed
        True
    """
    content = read_versioned(
        Path(path), FORMAT, VERSION, (), "an audit report", RecordingError, "to_json() writes one."
    )
    read = _report_of_version_1 if content["version"] == 1 else _report
    try:
        if "audits" not in content:
            return read(content)
        entries = [Entry(own["name"], own["report"] and read(own["report"]), own["error"]) for own in content["audits"]]
        return Reports(content["title"], entries)
    except (KeyError, TypeError, ValueError) as error:
        raise RecordingError(f"The report {path} is damaged: {error!r}.") from None
