"""Regression tests against R. pytest imports this package at every start, so it loads nothing heavy."""

import os
from typing import TYPE_CHECKING

import pyport
from pyport.hints import with_hints

if TYPE_CHECKING:
    from pyport.parity.report import Report


@with_hints
def assert_matches_r(
    fit: "pyport.Fit", recording: str | os.PathLike[str] | None = None, *, record: bool = False
) -> "Report":
    """Audit a fit, and raise `AssertionError` with the report if anything differs.

    Args:
        fit: Any pyport fit.
        recording: A file of R's answers to compare with instead, which needs no R.
        record: Run R, and save its answers as `recording`.

    Returns:
        The report, which has passed.

    Example:
        >>> from pyport.testing import assert_matches_r
        >>> report = assert_matches_r(fit, "answers.json", record=True)
    """
    __tracebackhide__ = True
    if not (report := pyport.audit(fit, recording=recording, record=record)).passed:
        raise AssertionError(repr(report))
    return report
