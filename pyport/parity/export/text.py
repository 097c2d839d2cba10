"""A report in words and cells, for the console and for the other exports."""

from collections.abc import Iterable
from itertools import zip_longest
from textwrap import wrap

from pyport.parity.comparison import Row
from pyport.parity.findings import Findings
from pyport.results.text import align

_WORDS = ("quantity", "term", "verdict", "reference", "cause")
_CALL_WIDTH = 57


def _cells(row: Row) -> dict[str, str]:
    values = {"pyport": row.pyport, "default R": row.r_default, "converged R": row.r_converged}
    gaps = {"difference": row.difference, "tolerance": row.tolerance}
    numbers = {heading: f"{value:.9g}" for heading, value in values.items()}
    numbers |= {heading: f"{value:.1e}" if value else "0" for heading, value in gaps.items()}
    return {
        "quantity": row.quantity,
        "term": row.term,
        **{heading: text.replace("nan", "-") for heading, text in numbers.items()},
        "verdict": row.verdict,
        "reference": row.reference or "-",
        "cause": row.note,
    }


def headings(report: Findings) -> list[str]:
    runs = ["default R", "converged R"] if report.has_default_run else ["converged R"]
    return ["quantity", "term", "pyport", *runs, "difference", "tolerance", "verdict", "reference", "cause"]


def cells(report: Findings, row: Row) -> list[str]:
    own = _cells(row)
    return [own[heading] for heading in headings(report)]


def table_lines(report: Findings, rows: Iterable[Row]) -> list[str]:
    names = headings(report)
    return align([names, *(cells(report, row) for row in rows)], left=map(names.index, _WORDS))


def remarks(report: Findings) -> list[str]:
    """Return what a reader must know before the numbers."""
    lines = [f"Inconclusive: {doubt}" for doubt in report.doubts]
    if report.strict:
        lines.append("The audit is strict: any verdict but match fails it.")
    if not report.has_default_run:
        lines.append("There is no default R run, because no R package fits this model as it was typed.")
    if report.default_error:
        lines.append(f"Default R stopped with an error: {report.default_error}")
    return lines


def message_lines(report: Findings) -> list[str]:
    return [f"{side}: {message}" for side, messages in report.messages.items() for message in messages]


def call_lines(report: Findings) -> list[str]:
    rows = [("Python", "|", "R")]
    for pair in report.calls:
        python, r = (wrap(call, _CALL_WIDTH, subsequent_indent="  ", break_on_hyphens=False) for call in pair)
        rows += [(left, "|", right) for left, right in zip_longest(python, r, fillvalue="")]
    return align(rows, left=range(3)) if report.calls else []


def not_audited_lines(report: Findings) -> list[str]:
    return ["Not audited:", *(f"- {text}" for text in report.not_audited)] if report.not_audited else []


def paragraphs(*parts: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def report_text(report: Findings) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    opening = [
        f"Audit {report.outcome.upper()}: {report.model}({report.formula})",
        report.tally,
        *remarks(report),
        versions + (" (recorded answers)" if report.recorded else ""),
        *(f"{name}: {value}" for name, value in report.source.items()),
    ]
    return paragraphs(
        opening, call_lines(report), table_lines(report, report.rows), message_lines(report), not_audited_lines(report)
    )
