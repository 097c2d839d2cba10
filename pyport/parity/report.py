"""The result of an audit, and of several."""

import html
import json
import math
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from pyport.errors import ModelError
from pyport.hints import methods_with_hints
from pyport.parity.comparison import HEADINGS, VERDICTS, Row
from pyport.parity.export.script import ScriptRequest
from pyport.results.text import align
from pyport.storage import save_text

FORMAT, VERSION = "pyport-audit", 1
Target: TypeAlias = str | os.PathLike[str] | None


class Entry(NamedTuple):
    name: str
    report: "Report | None"
    error: str | None = None  # Why there is no report.

    @property
    def outcome(self) -> str:
        return "ERROR" if self.report is None else "PASSED" if self.report.passed else "FAILED"


@methods_with_hints
class Exportable(ABC):
    """Each export returns its text, and also writes it if given a path. None holds a row of the data."""

    @property
    @abstractmethod
    def passed(self) -> bool: ...

    @abstractmethod
    def _as_several(self) -> "Reports": ...

    def to_html(self, path: Target = None) -> str:
        """Export one self-contained page."""
        from pyport.parity.export.page import render

        return save_text(render(self._as_several()), path)

    def to_json(self, path: Target = None) -> str:
        """Export everything, in the form that `read_report` reads."""
        content = {"format": FORMAT, "version": VERSION} | _content(self)
        return save_text(json.dumps(content, indent=1, allow_nan=False) + "\n", path)

    def to_junit(self, path: Target = None) -> str:
        """Export JUnit XML, with a test case for each quantity of each model."""
        from pyport.parity.export.junit import junit_xml

        several = self._as_several()
        return save_text(junit_xml(several.title, several.entries), path)

    def __bool__(self) -> bool:
        return self.passed  # So that `assert audit(fit)` can fail.

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@methods_with_hints
@dataclass(frozen=True, eq=False, repr=False)
class Report(Exportable):
    """A fit beside R's answers, number by number. It prints as a readable table.

    Each export returns its text, and also writes it if given a path.
    """

    model: str
    formula: str
    options: dict[str, str]
    rows: list[Row]
    data: dict[str, Any]  # The hash, rows used and dropped, columns, factors and groups.
    versions: dict[str, str]
    messages: dict[str, list[str]]  # From pyport, default R and converged R.
    seconds: dict[str, float]  # Of the same three; empty if R did not run.
    recorded: bool  # R's answers came from a recording.
    created: str
    platform: str
    script: str
    request: ScriptRequest | None = None  # It holds the data, and is never exported.
    doubts: Sequence[str] = ()  # Why the audit is inconclusive.

    @property
    def passed(self) -> bool:
        """Whether the audit is conclusive, and nothing differs."""
        return not self.doubts and all(row.verdict != "differs" for row in self.rows)

    @property
    def compared(self) -> set[str]:
        """The quantities that were checked."""
        return {row.quantity for row in self.rows if row.verdict != "not-compared"}

    @property
    def tally(self) -> str:
        """How many rows got each verdict, in words."""
        counts = Counter(row.verdict for row in self.rows)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in (*VERDICTS[1:], VERDICTS[0]) if counts[verdict])

    def table(self) -> pd.DataFrame:
        """Return one row per quantity and term; long vectors appear by their worst element."""
        return pd.DataFrame(self.rows)

    def r_script(self, path: Target = None) -> str:
        """Export a script that repeats the R side without Python: `Rscript audit.R data.csv`."""
        return save_text(self.script, path)

    def save_r(self, folder: str | os.PathLike[str]) -> None:
        """Write that script as `audit.R` into a new or empty folder, with **the model's columns** as `data.csv`."""
        if self.request is None:
            raise ModelError("A stored report holds no data. Use r_script(), with your own copy of them.")
        self.request.save(Path(folder))

    def _as_several(self) -> "Reports":
        return Reports(f"Audit of {self.model}", [Entry(self.model, self)])

    def __repr__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return "\n".join(
            [
                f"Audit {'PASSED' if self.passed else 'FAILED'}: {self.model}({self.formula})",
                self.tally,
                *self.doubts,
                versions + (" (recorded answers)" if self.recorded else ""),
                "",
                *align([HEADINGS, *map(Row.texts, self.rows)], left=(0, 1, 7, 8)),
                *(f"{source}: {message}" for source, messages in self.messages.items() for message in messages),
            ]
        )


@methods_with_hints
@dataclass(frozen=True, eq=False, repr=False)
class Reports(Exportable):
    """Several audits. `reports["name"]` is one of them."""

    title: str
    entries: list[Entry]

    @property
    def passed(self) -> bool:
        """Whether every model was audited, and nothing differs."""
        return all(entry.outcome == "PASSED" for entry in self.entries)

    @property
    def errors(self) -> dict[str, str]:
        """Why some models could not be audited."""
        return {entry.name: entry.error for entry in self.entries if entry.error}

    @property
    def tally(self) -> str:
        """How many audits passed, failed or could not be made, in words."""
        counts = Counter(entry.outcome for entry in self.entries)
        words = {"PASSED": "passed", "FAILED": "failed", "ERROR": "could not be audited"}
        return ", ".join(f"{counts[outcome]} {word}" for outcome, word in words.items() if counts[outcome])

    def __getitem__(self, name: str) -> Report:
        if name in self.errors:
            raise ModelError(f"{name} could not be audited: {self.errors[name]}")
        return {entry.name: entry.report for entry in self.entries if entry.report is not None}[name]

    def table(self) -> pd.DataFrame:
        """Return all the tables, with each audit's `name`. One that could not be made has a row that `differs`."""
        rows: list[tuple[Any, ...]] = []
        for name, report, error in self.entries:
            own = report.rows if report is not None else [("error", "", *[float("nan")] * 5, "differs", error, "")]
            rows += [(name, *row) for row in own]
        return pd.DataFrame(rows, columns=["name", *Row._fields])

    def _as_several(self) -> "Reports":
        return self

    def __repr__(self) -> str:
        cells = [[own.outcome, own.name, own.error or self[own.name].tally] for own in self.entries]
        failures = [f"\n{own.name}\n{own.report!r}" for own in self.entries if own.outcome == "FAILED"]
        heading = f"{self.title}: {'PASSED' if self.passed else 'FAILED'} ({self.tally})"
        return "\n".join([heading, *align(cells, left=(0, 1, 2)), *failures])


STORED_FIELDS = [field.name for field in fields(Report) if field.name not in ("request", "doubts")]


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
    return {"passed": report.passed} | {name: getattr(report, name) for name in STORED_FIELDS} | {"rows": rows}
