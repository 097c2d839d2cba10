"""Reports, read back from their JSON."""

import math
import os
from pathlib import Path
from typing import Any

from pyport.errors import RecordingError
from pyport.hints import with_hints
from pyport.parity.comparison import Row
from pyport.parity.report import FORMAT, STORED_FIELDS, VERSION, Entry, Report, Reports
from pyport.storage import read_versioned

_NUMBERS = [name for name, kind in Row.__annotations__.items() if kind is float]


def _report(content: dict[str, Any]) -> Report:
    rows = [
        Row(**row | {name: math.nan if row[name] is None else float(row[name]) for name in _NUMBERS})
        for row in content["rows"]
    ]
    return Report(**{name: content[name] for name in STORED_FIELDS if name != "rows"}, rows=rows)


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
    try:
        if "audits" not in content:
            return _report(content)
        entries = [
            Entry(own["name"], own["report"] and _report(own["report"]), own["error"]) for own in content["audits"]
        ]
        return Reports(content["title"], entries)
    except (KeyError, TypeError, ValueError) as error:
        raise RecordingError(f"The report {path} is damaged: {error!r}.") from None
