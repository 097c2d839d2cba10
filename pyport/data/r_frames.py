"""R's data frames as pandas frames."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyport.column_contrasts import with_contrasts
from pyport.data.r_times import broken_down_times, date_times, dates
from pyport.data.serialised import NA_INTEGER, NA_INTEGER64, RObject, read_objects
from pyport.data.value_labels import labelled_frame
from pyport.errors import DataError, suggest


def _contrasts(declared: RObject, levels: list[str]) -> str | pd.DataFrame:
    """A function's name, or a matrix of levels by columns, which may be one of the package Matrix."""
    if declared.kind == "character":
        return declared.value[0]
    if declared.kind == "S4":
        slots = declared.attributes
        shape, names = tuple(slots["Dim"].value), slots["Dimnames"].value[1]
        if "p" in slots:
            matrix = np.zeros(shape)
            matrix[slots["i"].value, np.repeat(np.arange(shape[1]), np.diff(slots["p"].value))] = slots["x"].value
        elif "diag" in slots:
            matrix = np.diag(slots["x"].value if len(slots["x"].value) else np.ones(shape[0]))
        else:
            matrix = slots["x"].value.reshape(shape, order="F")
    else:
        matrix = declared.array().reshape(len(levels), -1)
        names = declared.attributes["dimnames"].value[-1] if "dimnames" in declared.attributes else None
    return pd.DataFrame(matrix, levels, names.value if names else None)


def _factor(column: RObject) -> Any:
    """Levels of one name become one, as they do in R's `factor`."""
    levels = ["NA" if level is None else level for level in column.attributes["levels"].value]
    merged, distinct = pd.factorize(pd.Series(levels))
    codes = np.append(-1, merged)[np.maximum(column.value, 0)]
    factor = pd.Categorical.from_codes(codes, distinct, "ordered" in column.classes)
    if "contrasts" in column.attributes and len(distinct) == len(levels):
        return with_contrasts(factor, _contrasts(column.attributes["contrasts"], levels))
    return factor


def _declared_missing(values: pd.Series, attributes: dict[str, RObject]) -> Any:
    """The cells that hold one of SPSS's codes for a missing value, which haven keeps beside the data."""
    missing = np.zeros(len(values), dtype=bool)
    if "na_values" in attributes:
        missing |= values.isin(attributes["na_values"].value).to_numpy(bool)
    if "na_range" in attributes:
        present = values.notna().to_numpy()
        missing[present] |= values[present].between(*attributes["na_range"].value).to_numpy(bool)
    return missing


def _plain(column: RObject) -> pd.Series:
    if column.kind == "double":
        return pd.Series(column.array().ravel())
    if column.kind not in ("integer", "logical"):
        return pd.Series(column.value)
    values, missing = column.value.astype(np.int64 if column.kind == "integer" else bool), column.value == NA_INTEGER
    return pd.Series(pd.array(values)).mask(missing) if missing.any() else pd.Series(values)


def _series(column: RObject) -> Any:
    if "factor" in column.classes:
        return _factor(column)
    if "integer64" in column.classes:
        whole = column.value.view(np.int64)
        return pd.arrays.IntegerArray(whole, whole == NA_INTEGER64)
    if "Date" in column.classes:
        return dates(column)
    if "POSIXct" in column.classes:
        return date_times(column)
    if "POSIXlt" in column.classes:
        return broken_down_times(column)
    values = _plain(column)
    if "na_values" in column.attributes or "na_range" in column.attributes:
        return values.mask(_declared_missing(values, column.attributes))
    return values


def split_matrix(name: str, column: RObject) -> dict[str, Any]:
    """A column that is a matrix becomes several, named as in a model matrix."""
    if "dim" not in column.attributes or len(column.attributes["dim"].value) == 1:
        return {name: _series(column)}
    rows, *others = column.attributes["dim"].value.tolist()
    if column.kind in ("double", "integer"):
        parts = list(column.array().reshape(rows, np.prod(others)).T)
    else:
        cells = (column.value[i * rows : (i + 1) * rows] for i in range(np.prod(others)))
        parts = [_series(replace(column, value=own, attributes={})) for own in cells]
    labels = column.attributes["dimnames"].value[-1] if "dimnames" in column.attributes else None
    named = labels and len(set(filter(None, labels.value))) == len(parts)
    suffixes = [""] if len(parts) == 1 else labels.value if labels and named else range(1, len(parts) + 1)
    return {f"{name}{suffix}": part for suffix, part in zip(suffixes, parts, strict=True)}


def _columns(frame: RObject, prefix: str = "") -> Iterator[tuple[str, RObject]]:
    """The columns of a frame within a frame are named as R prints them."""
    for name, column in zip(frame.attributes["names"].value, frame.value, strict=True):
        if column and "data.frame" in column.classes:
            yield from _columns(column, f"{prefix}{name}.")
        elif column:
            yield f"{prefix}{name}", column


def to_frame(frame: RObject) -> pd.DataFrame:
    """Keep what the columns declare: levels, contrasts, time zones, and haven's labels and missing codes."""
    columns: list[tuple[str, Any]] = []
    labels = {}
    for name, column in _columns(frame):
        columns += split_matrix(name, column).items()
        if "haven_labelled" in column.classes and "labels" in column.attributes:
            labels[name] = {value: label for label, value in column.attributes["labels"].members.items()}
    table = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    table.columns = [name for name, _ in columns]
    return labelled_frame(table, labels)


def choose_object(file: Path, objects: dict[str, RObject], name: str | None, wanted: str, option: str) -> RObject:
    """Return the named one of a file's suitable objects, or the only one."""
    if not objects:
        raise DataError(f"{file} holds no {wanted}.")
    if name is None and len(objects) > 1:
        raise DataError(
            f"{file} holds more than one {wanted}: {', '.join(objects)}. Choose with {option}= or --{option}."
        )
    if name is not None and name not in objects:
        raise DataError(f"{file} holds no {wanted} named {name!r}. {suggest(str(name), objects)}")
    return objects[name or next(iter(objects))]


def read_r_frame(file: Path, table: str | None, encoding: str) -> pd.DataFrame:
    frames = {name: item for name, item in read_objects(file, encoding).items() if "data.frame" in item.classes}
    return to_frame(choose_object(file, frames, table, "data frame", "table"))
