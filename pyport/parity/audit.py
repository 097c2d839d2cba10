"""Refit a model in R and compare the two, number by number."""

import os
import platform
import time
from datetime import UTC, datetime
from pathlib import Path

from pyport.errors import ModelError, silenced
from pyport.fit.fit import Fit, solution_of
from pyport.fit.model import model_of
from pyport.hints import with_hints
from pyport.parity.comparison import compare
from pyport.parity.export.script import Request
from pyport.parity.privacy import PrivateData
from pyport.parity.provenance import chosen_options, own_versions, public_labels, summarise_data
from pyport.parity.recording import read_recording, require_replaceable, write_recording
from pyport.parity.report import Report
from pyport.parity.session import DEFAULT_TIMEOUT, call_r
from pyport.parity.transfer import data_hash, describe_call, describe_data


def _seconds(fit: Fit) -> float:
    """Time the fit again with its statistics, as R's are timed. The first time may have included compiling."""
    started = time.perf_counter()
    with silenced():
        model_of(fit.call.function).declare(fit.update())
    return time.perf_counter() - started


@with_hints
def audit(
    fit: Fit, *, recording: str | os.PathLike[str] | None = None, record: bool = False, timeout: float = DEFAULT_TIMEOUT
) -> Report:
    """Give R the fit's raw data and formula, and compare everything a user would report.

    Args:
        fit: Any pyport fit.
        recording: A file of R's answers to compare with instead, which needs no R.
        record: Run R, and save its answers as `recording`.
        timeout: Seconds after which R is stopped.

    Returns:
        The report. It prints as a table, and `passed` says whether everything agrees.

    Example:
        >>> pp.audit(fit).passed
        True
    """
    if record and recording is None:
        raise ModelError("record=True needs recording=, the file to write.")
    design = solution_of(fit, "An audit").design
    design.require_original("An audit")
    model = model_of(fit.call.function)
    declaration = model.declare(fit)
    call, data = describe_call(design) | declaration.options, describe_data(design)
    identity = call | {"model": model.script, "formula": fit.formula}
    digest, replaying = data_hash(data), recording is not None and not record
    if recording is not None and replaying:
        answers = read_recording(Path(recording), identity, digest)
    else:
        if recording is not None:
            require_replaceable(Path(recording))
        answers = call_r(f"{model.script}.R", "audit", timeout=timeout, model=call | data | declaration.hints)
        if recording is not None:
            write_recording(Path(recording), identity, digest, answers)
    quantities = declaration.quantities
    if replaying and declaration.earlier and not quantities.keys() <= (answers["tight"]["value"] or {}).keys():
        quantities = declaration.earlier
    runs = {"default R": answers["default"], "converged R": answers["tight"]}
    seconds = {} if replaying else {"pyport": _seconds(fit)} | {side: run["seconds"][0] for side, run in runs.items()}
    request = Request(model.script, call, declaration.hints, design.specification)
    summary = summarise_data(design, declaration.equations, digest)
    private = PrivateData.of_table(design.specification.table, public_labels(design, summary))
    messages = {"pyport": fit.notes()} | {side: run["said"] for side, run in runs.items()}
    return Report(
        model=model.name,
        formula=fit.formula,
        options=chosen_options(call),
        rows=compare(model.script, quantities, answers),
        data=summary,
        versions=own_versions() | {name: version for name, (version,) in answers["versions"].items()},
        messages={side: list(map(private.warning, own)) for side, own in messages.items()},
        seconds=seconds,
        recorded=replaying,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        platform=f"{platform.system()} {platform.machine()}",
        script=request.script(),
        request=request,
    )
