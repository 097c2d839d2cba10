"""Everything pyport raises or warns of."""

import difflib
import inspect
import numbers
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class PyportError(Exception):
    """Base class of all pyport errors."""


class FormulaError(PyportError, ValueError):
    """A formula cannot be read, or names something that does not exist."""


class DataError(PyportError, ValueError):
    """The data cannot be used as given."""


class ModelError(PyportError, ValueError):
    """The model cannot be estimated, or an option makes no sense for it."""


class MissingPartError(ModelError):
    """A method needs something that this kind of fit does not have, such as a likelihood or random effects."""


class OptionError(ModelError, TypeError):
    """A call has an option that does not exist, or lacks one that it needs."""


class UnknownNameError(PyportError, AttributeError):
    """There is no such function, method or attribute."""


class LimitError(PyportError, ValueError):
    """The input is past one of the documented limits."""


class RError(PyportError):
    """R failed, crashed or ran out of time."""


class RNotFoundError(RError):
    """There is no R to run."""


class RecordingError(PyportError):
    """A recording of R's answers, or a stored report, is missing, damaged or belongs to another fit."""


class CheckpointError(PyportError):
    """A study's checkpoint is damaged, in use or belongs to another design."""


class PyportWarning(UserWarning):
    """Base class of all pyport warnings."""


class ConvergenceWarning(PyportWarning):
    """The optimiser did not reach a verified optimum."""


class SeparationWarning(ConvergenceWarning):
    """A term predicts some responses perfectly, so its coefficients have no finite estimate."""


class SingularFitWarning(PyportWarning):
    """The optimum lies on the boundary of the parameter space."""


class RankWarning(PyportWarning):
    """Columns of the model matrix were dropped because earlier columns determine them."""


class DataWarning(PyportWarning):
    """The data were usable, but probably not in the way intended."""


class Problem(NamedTuple):
    """What a fit warns of."""

    message: str
    category: type[PyportWarning]


_SILENT = ContextVar("silent", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop pyport's warnings in this thread only; `warnings.catch_warnings` would drop those of other threads too."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)


def warn(message: str, category: type[PyportWarning]) -> None:
    """Warn, pointing at the first caller outside pyport."""
    if _SILENT.get():
        return
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "pyport":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence proposing the nearest known name, or listing the first few."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    shown = ", ".join(map(repr, list(by_lower.values())[:12]))
    return f"Available: {shown or 'none'}{', ...' if len(by_lower) > 12 else ''}."


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of the choices of the named option."""
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{option}={value!r} is not valid. Use one of {', '.join(map(repr, choices))}.")


def require_count(option: str, value: object, limit: int | None = None) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ModelError(f"{option} must be a positive whole number, not {value!r}.")
    if limit is not None and int(value) > limit:
        raise LimitError(f"{option}={value:,} is past the limit, which here is {limit:,}.")
