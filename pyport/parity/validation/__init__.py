"""Installation evidence: every model, fitted on this machine and compared with R."""

from functools import partial
from pathlib import Path

from pyport._version import __version__
from pyport.errors import silenced
from pyport.hints import with_hints
from pyport.parity.audit import audit
from pyport.parity.plan import audit_each
from pyport.parity.report import Report, Reports
from pyport.parity.validation.methods import results_of
from pyport.parity.validation.suite import SUITE, Check
from pyport.registry import fitting_function

RECORDINGS = Path(__file__).with_name("recordings")


def audit_check(check: Check, live: bool = False, record: bool = False) -> Report:
    with silenced():
        fit = fitting_function(check.model)(check.formula, check.data(), **check.options)
        results = results_of(check.name, fit)
    return audit(fit, *results, recording=None if live else RECORDINGS / f"{check.name}.json", record=record)


@with_hints
def validate(*, live: bool = False) -> Reports:
    """Check this installation, by fitting every model and comparing it with R's answers as they were shipped.

    Args:
        live: Compare with the R on this machine instead.

    Returns:
        A report for each check.

    Example:
        >>> pp.validate().passed
        True
    """
    title = f"Validation of pyport {__version__} against {'R on this machine' if live else 'recorded R'}"
    return audit_each(title, ((check.name, partial(audit_check, check, live)) for check in SUITE))
