"""R's answers on disk: versioned JSON that is tied to one model and one set of data."""

import json
from pathlib import Path
from typing import Any

from pyport.errors import RecordingError
from pyport.fit.declaration import Quantity
from pyport.parity.request import Request
from pyport.parity.transfer import data_hash
from pyport.storage import read_versioned, write_whole

FORMAT, VERSION = "pyport-r-answers", 1


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def _short(item: Any) -> Any:
    """Every digit stays: a probability near 1 is compared in its last ones."""
    return int(item) if isinstance(item, float) and item.is_integer() and abs(item) < 1e15 else item


def _layout(value: Any, indent: str = "") -> str:
    """Write each vector on one line, so that a diff shows which quantities changed."""
    if isinstance(value, dict) and value:
        inner = indent + " "
        entries = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    return json.dumps(value, separators=(",", ":"))


def _stable(answers: Any) -> Any:
    if isinstance(answers, dict):
        return {key: _stable(value) for key, value in answers.items() if key != "seconds"}
    return [_short(item) for item in answers] if isinstance(answers, list) else answers


def _identity(request: Request) -> dict[str, Any]:
    main = request.main
    return _plain(main.reading | {"model": main.model.script, "formula": main.fit.formula})


def write_recording(path: Path, request: Request, answers: dict[str, Any]) -> None:
    content = {"format": FORMAT, "version": VERSION, "call": _identity(request)}
    content["data_sha256"] = data_hash(request.main.data)
    try:
        write_whole(path, _layout(content | {"answers": _stable(answers)}) + "\n")
    except OSError as error:
        raise RecordingError(f"Cannot write the recording {path}: {error.strerror}.") from error


def _load(path: Path) -> dict[str, Any]:
    remedy = "Choose another path or delete it." if path.exists() else "Make it with record=True."
    return read_versioned(path, FORMAT, VERSION, (), "a recording of R's answers", RecordingError, remedy)


def require_replaceable(path: Path) -> None:
    """Recording must never overwrite some other file."""
    if path.exists():
        _load(path)


def _read(path: Path, call: dict[str, Any], digest: str) -> dict[str, Any]:
    """Return the recorded answers, if they are for this call on these data."""
    content = _load(path)
    try:
        recorded, answers = content["call"], content["answers"]
        whole = (
            all(key in answers[run] for run in ("default", "tight") if answers[run] for key in ("value", "said"))
            and answers["versions"]
        )
    except (KeyError, TypeError):
        whole = False
    if not whole:
        raise RecordingError(f"The recording {path} is incomplete. Make it again with record=True.")
    for key, value in _plain(call).items():
        if recorded.get(key) != value:
            raise RecordingError(
                f"{path} was recorded for another model: its {key} is {recorded.get(key)!r}, not {value!r}. "
                "Make it again with record=True."
            )
    if content.get("data_sha256") != digest:
        raise RecordingError(f"{path} was recorded for other data. Make it again with record=True.")
    return answers


def replay(path: Path, request: Request) -> tuple[dict[str, Quantity], dict[str, Any]]:
    """Return pyport's numbers and the recorded answers. A recording is compared on what it holds."""
    answers = _read(path, _identity(request), data_hash(request.main.data))
    quantities, earlier = request.quantities(), request.main.declaration.earlier
    held = {*(answers["tight"]["value"] or {}), *(answers.get("unavailable") or {})}
    if earlier and "df" not in held:
        quantities = earlier
    return {name: own for name, own in quantities.items() if name in held}, answers
