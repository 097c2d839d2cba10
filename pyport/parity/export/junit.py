"""Reports as JUnit XML, which CI servers display."""

import re
from collections.abc import Iterable
from itertools import groupby
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pyport.parity.comparison import HEADINGS
from pyport.parity.export.entries import Entry
from pyport.results.text import align

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # In XML, even when escaped.


def _counted(element: Element) -> Element:
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    return element


def _suite(entry: Entry) -> Element:
    name, report, error = entry
    suite = Element("testsuite", name=name)
    if report is None:
        SubElement(SubElement(suite, "testcase", classname=name, name="audit"), "error", message=str(error))
        return suite
    suite.set("time", f"{sum(report.seconds.values()):.3f}")
    for quantity, group in groupby(report.rows, lambda row: row.quantity):
        rows, case = list(group), SubElement(suite, "testcase", classname=name, name=quantity)
        if differing := [row.texts() for row in rows if row.verdict == "differs"]:
            failure = SubElement(case, "failure", message=f"{len(differing)} of {len(rows)} differ from R")
            failure.text = "\n".join(align([HEADINGS, *differing], left=(0, 1, 7, 8)))
        elif all(row.verdict == "not-compared" for row in rows):
            SubElement(case, "skipped", message=rows[0].note)
    return suite


def junit_xml(title: str, entries: Iterable[Entry]) -> str:
    root = Element("testsuites", name=title)
    root.extend(_counted(_suite(entry)) for entry in entries)
    ElementTree.indent(_counted(root))
    text = _FORBIDDEN.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
