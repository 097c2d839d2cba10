"""Reports as one HTML page."""

import math
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from pyport.parity.export import text
from pyport.parity.findings import Findings

_DECADES = range(-6, 5)  # Of the plot's axis, on which 1 is the tolerance.


class _Line(NamedTuple):
    """One quantity's places along the axis, from 0 to 1."""

    default: set[float]
    reference: set[tuple[float, bool]]  # With whether it differs.


def _place(difference: float, tolerance: float) -> float:
    """Exact agreement goes at the left end, and what is off the scale or has no counterpart at the right."""
    if difference == 0:
        return 0.0
    ratio = abs(difference) / tolerance if tolerance > 0 else math.inf
    decade = min(max(math.log10(ratio + 1e-300), _DECADES[0]), _DECADES[-1]) if ratio == ratio else _DECADES[-1]
    return round((decade - _DECADES[0]) / (len(_DECADES) - 1), 3)


def _lines(report: Findings) -> dict[str, _Line]:
    lines: dict[str, _Line] = {}
    for row in report.rows:
        differs = row.verdict == "differs"
        if differs or not (row.verdict == "not-compared" or math.isnan(row.difference)):
            line = lines.setdefault(row.quantity, _Line(set(), set()))
            line.reference.add((_place(row.difference, row.tolerance), differs))
            if not math.isnan(gap := row.pyport - row.r_default):
                line.default.add(_place(gap, row.tolerance))
    return lines


@cache
def _template() -> Template:
    loader = PackageLoader("pyport.parity.export", ".")
    options = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return options.get_template("page.html")


def render(reports: object) -> str:
    return _template().render(reports=reports, text=text, decades=_DECADES, lines_of=_lines)
