"""Regression tests against R. pytest imports this package at every start, so it loads nothing heavy."""

import os
from typing import TYPE_CHECKING

import pyport

if TYPE_CHECKING:
    from pyport.parity.report import Report


def assert_matches_r(
    fit: "pyport.Fit", recording: str | os.PathLike[str] | None = None, *, record: bool = False
) -> "Report":
    """Audit a fit, and raise `AssertionError` with the report if anything differs.

    With `recording`, compare with that file of R's answers, which needs no R. `record=True` first writes it.
    """
    __tracebackhide__ = True
    if not (report := pyport.audit(fit, recording=recording, record=record)).passed:
        raise AssertionError(repr(report))
    return report
