"""Refit a model in R and compare the two, number by number."""

import os
from pathlib import Path

from pyport._version import __version__
from pyport.errors import ModelError
from pyport.parity.comparison import compare
from pyport.parity.models import declare
from pyport.parity.recording import read_recording, require_replaceable, write_recording
from pyport.parity.report import Report
from pyport.parity.session import DEFAULT_TIMEOUT, call_r
from pyport.parity.transfer import data_hash, describe_call, describe_data
from pyport.results.fit import Fit


def audit(
    fit: Fit, *, recording: str | os.PathLike[str] | None = None, record: bool = False, timeout: float = DEFAULT_TIMEOUT
) -> Report:
    """Give R the fit's raw data and formula, and compare everything a user would report.

    Args:
        fit: Any pyport fit.
        recording: A file of R's answers to compare with instead, which needs no R.
        record: Run R, and save its answers as `recording`.
        timeout: Seconds after which R is stopped.
    """
    if record and recording is None:
        raise ModelError("record=True needs recording=, the file to write.")
    declaration = declare(fit)
    fit.design.require_original("An audit")
    call, data = describe_call(fit.design) | declaration.options, describe_data(fit.design)
    identity = call | {"model": declaration.model, "formula": fit.formula}
    replaying = recording is not None and not record
    if recording is not None and replaying:
        answers = read_recording(Path(recording), identity, data_hash(data))
    else:
        if recording is not None:
            require_replaceable(Path(recording))
        answers = call_r(f"{declaration.model}.R", "audit", timeout=timeout, model=call | data | declaration.hints)
        if recording is not None:
            write_recording(Path(recording), identity, data_hash(data), answers)
    return Report(
        "lm" if declaration.options.get("linear") else declaration.model,
        fit.formula,
        compare(declaration.model, declaration.quantities, answers),
        {"pyport": __version__} | {name: version for name, (version,) in answers["versions"].items()},
        {"pyport": fit.notes(), "default R": answers["default"]["said"], "converged R": answers["tight"]["said"]},
        replaying,
    )
