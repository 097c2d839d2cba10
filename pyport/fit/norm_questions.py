"""How an audit reads the results that every growth reference gives, and those with a value for each row."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyport.fit.declaration import Asker, Quantity, Question
from pyport.fit.fit import Fit, solution_of
from pyport.fit.model import model_of
from pyport.formula.table import as_frame
from pyport.results.call import MethodCall

_FRAMES = ("data", "newdata")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(own) for name, own in value.items()}
    return np.asarray(value).tolist()


def _frame(call: MethodCall) -> pd.DataFrame | None:
    given = (call.given.get(name) for name in _FRAMES)
    return next((as_frame(own) for own in given if own is not None), None)


def own_question(call: MethodCall, quantities: dict[str, Quantity], r_call: str, **further: Any) -> Question:
    """Ask the model's own script for `result_<method>`, with the arguments that were typed."""
    fit, frame = call.subject, _frame(call)
    typed = {name: _plain(own) for name, own in call.given.items() if own is not None and name not in _FRAMES}
    known = solution_of(fit).design.specification.table.columns
    # R cannot count the rows of a frame without columns.
    frames = {} if frame is None else {"newdata": frame[[name for name in frame if name in known] or frame.columns[:1]]}
    return Question(
        (fit,), model_of(fit.call.function).script, call.method, typed, quantities, r_call, frames, **further
    )


def _label(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"


def cells(table: pd.DataFrame, rows: Iterable[Any] | None = None) -> Quantity:
    """Return a table's numbers, each labelled by its row and its column."""
    labels = table.index if rows is None else rows
    return Quantity.of(np.ravel(table), [f"{_label(row)}, {_label(column)}" for row in labels for column in table])


def ages_as_labels(age: Any, ages: Iterable[float]) -> list[str]:
    return [f"{age} = {_label(own)}" for own in ages]


def valued_rows(result: Any, call: MethodCall) -> tuple[Any, dict[str, Quantity]]:
    """Return the rows that have values, and where their labels stand in the data, unless labels repeat."""
    frame, kept = _frame(call), result.dropna(how="all")
    labels = solution_of(call.subject).design.specification.table.index if frame is None else frame.index
    return kept, {"rows": Quantity.of(labels.get_indexer(kept.index) + 1)} if labels.is_unique else {}


def row_asker(quantity: str, r_call: str) -> Asker:
    def ask(series: pd.Series, call: MethodCall) -> Question:
        kept, rows = valued_rows(series, call)
        return own_question(call, rows | {quantity: Quantity.of(kept)}, r_call)

    return ask


def centile_askers(r_call: str) -> dict[str, Asker]:
    def ask_centiles(table: pd.DataFrame, call: MethodCall) -> Question:
        return own_question(call, {"centiles": cells(table, ages_as_labels(table.index.name, table.index))}, r_call)

    def ask_centile_errors(table: pd.DataFrame, call: MethodCall) -> Question:
        ages = ages_as_labels(table.columns[0], table.iloc[:, 0])
        terms = [f"{age}, {_label(cent)}" for age, cent in zip(ages, table.centile, strict=True)]
        left_out = ["The bootstrap errors and intervals of centile_errors(): R would draw other samples."]
        given = {name: own for name, own in call.given.items() if name in ("ages", "cent", "at")}
        estimates = MethodCall(Fit.centiles, (call.subject,), given)
        return own_question(estimates, {"centiles": Quantity.of(table.estimate, terms)}, r_call, not_audited=left_out)

    return {"centiles": ask_centiles, "centile_errors": ask_centile_errors}


def columns(table: pd.DataFrame, names: Sequence[str], terms: Iterable[Any]) -> dict[str, Quantity]:
    labels = list(map(str, terms))
    return {name: Quantity.of(table[name], labels) for name in names}
