"""Reports as JUnit XML, which CI servers display."""

import re
from collections.abc import Iterable
from itertools import groupby
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pyport.parity.comparison import Row
from pyport.parity.export import text
from pyport.parity.findings import Findings

Entry = tuple[str, Findings | None, str | None]  # A name with its report, or with the reason why there is none.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # In XML, even when escaped.


def _counted(element: Element) -> Element:
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    return element


def _add_text(parent: Element, tag: str, *parts: list[str]) -> None:
    if any(parts):
        SubElement(parent, tag).text = text.paragraphs(*parts)


def _add_verdicts(case: Element, report: Findings, rows: list[Row]) -> None:
    if failing := list(filter(report.fails, rows)):
        problem = "are no plain match, and the audit is strict" if report.strict else "differ from R"
        failure = SubElement(case, "failure", message=f"{len(failing)} of {len(rows)} {problem}")
        failure.text = "\n".join(text.table_lines(report, failing))
    elif all(row.verdict == "not-compared" for row in rows):
        SubElement(case, "skipped", message=rows[0].note)
    references = [f"Reference: {own}" for own in dict.fromkeys(row.reference for row in rows) if own]
    noted = [row for row in rows if row.verdict != "match" and not report.fails(row)]
    _add_text(case, "system-out", references, text.table_lines(report, noted) if noted else [])


def _properties(report: Findings) -> Element:
    facts = {"outcome": report.outcome, "strict": str(report.strict).lower(), "recorded": str(report.recorded).lower()}
    facts |= report.source | {"data SHA-256": report.data["sha256"]}
    facts |= {f"{name} version": version for name, version in report.versions.items()}
    properties = Element("properties")
    properties.extend(Element("property", name=name, value=value) for name, value in facts.items())
    return properties


def _suite(entry: Entry) -> Element:
    name, report, error = entry
    suite = Element("testsuite", name=name)
    if report is None:
        SubElement(SubElement(suite, "testcase", classname=name, name="audit"), "error", message=str(error))
        return suite
    suite.set("time", f"{sum(report.seconds.values()):.3f}")
    suite.append(_properties(report))
    if report.doubts:
        case = SubElement(suite, "testcase", classname=name, name="audit")
        SubElement(case, "error", type="inconclusive", message="Inconclusive: " + " ".join(report.doubts))
    for quantity, rows in groupby(report.rows, lambda row: row.quantity):
        _add_verdicts(SubElement(suite, "testcase", classname=name, name=quantity), report, list(rows))
    parts = text.remarks(report), text.call_lines(report), text.not_audited_lines(report), report.session.splitlines()
    _add_text(suite, "system-out", *parts)
    _add_text(suite, "system-err", text.message_lines(report))
    return suite


def junit_xml(title: str, entries: Iterable[Entry]) -> str:
    root = Element("testsuites", name=title)
    root.extend(_counted(_suite(entry)) for entry in entries)
    ElementTree.indent(_counted(root))
    xml = _FORBIDDEN.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'
