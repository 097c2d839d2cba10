"""Refit a model in R and compare the two, number by number."""

import os
import platform
import time
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from pyport.errors import ModelError, silenced
from pyport.hints import with_hints
from pyport.parity.calls import call_pairs
from pyport.parity.comparison import Row, compare
from pyport.parity.export.script import ScriptRequest
from pyport.parity.findings import CallPair, not_compared
from pyport.parity.installation import SCRIPTS
from pyport.parity.privacy import PrivateData
from pyport.parity.provenance import chosen_options, own_versions, public_labels, summarise_data
from pyport.parity.recording import replay, require_replaceable, write_recording
from pyport.parity.report import Report
from pyport.parity.request import Audited, Request
from pyport.parity.session import DEFAULT_TIMEOUT, call_r
from pyport.parity.transfer import data_hash

_RUNS = {"default R": "default", "converged R": "tight"}


def _seconds(audited: Audited) -> float:
    """Time the fit again with its statistics, as R's are timed. The first time may have included compiling."""
    started = time.perf_counter()
    with silenced():
        audited.model.declare(audited.fit.update())
    return time.perf_counter() - started


def _own_doubts(request: Request) -> list[str]:
    """Return the reasons, known without R, for which the comparison would prove nothing."""
    doubts = [] if all(own.fit.converged for own in request.fits) else ["The fit did not converge."]
    return doubts + [doubt for own in request.fits for doubt in own.declaration.doubts]


def _doubts(request: Request, answers: dict[str, Any], rows: list[Row]) -> list[str]:
    doubts = _own_doubts(request) + (answers.get("doubts") or [])
    needed = [row for row in rows if row.quantity == "estimate"] or rows
    if all(row.verdict == "not-compared" for row in needed):
        doubts.append("No estimate was compared.")
    return list(dict.fromkeys(doubts))


def _private_data(request: Request, public: list[str]) -> PrivateData:
    """R's messages can quote any fit's data, and the rows that a result was given."""
    tables = [PrivateData.of_table(own.design.specification.table, public) for own in request.fits]
    frames = [frame for question in request.questions.values() for frame in question.frames.values()]
    parts = tables + [PrivateData.of_frame(pd.DataFrame(frame)) for frame in frames]
    labels = {label for part in parts for label in part.labels}.difference(public)
    return PrivateData(labels, [numbers for part in parts for numbers in part.numbers])


def _not_audited(request: Request, rows: list[Row]) -> list[str]:
    sentences = list(request.main.declaration.not_audited) if request.is_whole else []
    sentences += [text for question in request.questions.values() for text in question.not_audited]
    sentences += not_compared(rows)
    reported = {row.quantity for row in rows}
    if unrecorded := [name for name, own in request.quantities().items() if name not in reported and len(own.values)]:
        sentences.append(f"The recording does not hold {', '.join(unrecorded)}. Record again to compare them.")
    if not request.is_whole:
        sentences.append("The fit's own summary. pp.audit(fit, result) covers both.")
    sentences.append("Any result that is not among the calls shown. Pass it too, as in pp.audit(fit, fit.confint()).")
    return list(dict.fromkeys(sentences))


def _default_stopped(answers: dict[str, Any]) -> bool:
    return bool(answers["default"]) and not answers["default"]["value"]


def _default_error(request: Request, answers: dict[str, Any]) -> str:
    """A run has no value after an error, which is the last thing that it said."""
    if answers.get("default_stopped") or (request.is_whole and _default_stopped(answers)):
        return (answers["default"]["said"] or ["R gave no message"])[-1]
    return ""


def _ask_r(request: Request, timeout: float) -> dict[str, Any]:
    answers = call_r(request.main.call["script"], "answer", timeout=timeout, folder=str(SCRIPTS), **request.for_r())
    if _default_stopped(answers):  # A recording of values by row alone has no value either.
        answers["default_stopped"] = [True]
    return answers | {"session": call_r("session.R", "session_lines", timeout=timeout)}


def _for_recording(answers: dict[str, Any]) -> dict[str, Any]:
    """Keep the session's R and system. Its loaded packages depend on earlier audits, and `versions` has those used."""
    return answers | {"session": list(takewhile(lambda line: line != "locale:", answers["session"]))}


@with_hints
def audit(
    fit: Any,
    *results: Any,
    recording: str | os.PathLike[str] | None = None,
    record: bool = False,
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Give R the raw data and the call as it was typed, and compare the numbers that a user would report.

    Args:
        fit: Any pyport fit; or a result of one, such as a table of tests, marginal means or predictions.
        *results: Further results to audit in the same report.
        recording: A file of R's answers to compare with instead, which needs no R.
        record: Run R, and save its answers as `recording`.
        strict: Fail on any verdict but `match`, so also where default R is off or a number was not compared.
        timeout: Seconds after which R is stopped.

    Returns:
        The report. It prints as a table, and its `outcome` is "passed", "failed" or "inconclusive".

    Example:
        >>> pp.audit(fit).passed
        True
    """
    if record and recording is None:
        raise ModelError("record=True needs recording=, the file to write.")
    request = Request.of(fit, results)
    main, replaying = request.main, recording is not None and not record
    if recording is not None and replaying:
        quantities, answers = replay(Path(recording), request)
    else:
        if recording is not None:
            require_replaceable(Path(recording))
        quantities = request.quantities()
        answers = _ask_r(request, timeout)
        if recording is not None:
            write_recording(Path(recording), request, _for_recording(answers))
    runs = {side: answers[run] for side, run in _RUNS.items() if answers[run]}
    seconds = {} if replaying else {"pyport": _seconds(main)} | {side: run["seconds"][0] for side, run in runs.items()}
    summary = summarise_data(main.design, main.declaration.equations, data_hash(main.data))
    private = _private_data(request, public_labels(main.design, summary))
    exported = ScriptRequest.of(request, strict, list(map(private.warning, _own_doubts(request))))
    messages = {"pyport": main.fit.notes()} | {side: run["said"] for side, run in runs.items()}
    rows = compare(main.model.script, quantities, answers)
    return Report(
        model=main.model.name,
        formula=main.fit.formula,
        options=chosen_options(main.reading),
        rows=rows,
        data=summary,
        versions=own_versions() | {name: version for name, (version,) in answers["versions"].items()},
        messages={side: list(map(private.warning, own)) for side, own in messages.items()},
        seconds=seconds,
        recorded=replaying,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        platform=f"{platform.system()} {platform.machine()}",
        script=exported.script(),
        request=exported,
        strict=strict,
        default_error=private.warning(_default_error(request, answers)),
        not_audited=_not_audited(request, rows),
        calls=[CallPair(*map(private.call, pair)) for pair in call_pairs(request, answers)],
        session="\n".join(answers.get("session") or []).strip(),
        doubts=list(map(private.warning, _doubts(request, answers, rows))),
    )
