"""R's data frames as pandas frames."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyport.data.serialised import NA_INTEGER, RObject, read_objects
from pyport.data.value_labels import labelled_frame
from pyport.errors import DataError, suggest


def _series(column: RObject) -> Any:
    if column.kind == "character":
        return pd.Series(column.value)
    if "factor" in column.classes:
        levels = ["NA" if level is None else level for level in column.attributes["levels"].value]
        return pd.Categorical.from_codes(np.maximum(column.value, 0) - 1, levels, "ordered" in column.classes)
    if "integer64" in column.classes:
        return pd.arrays.IntegerArray(whole := column.value.view(np.int64), whole == -(2**63))
    if "Date" in column.classes or "POSIXct" in column.classes:
        return pd.to_datetime(column.array(), unit="D" if "Date" in column.classes else "s")
    if column.kind not in ("integer", "logical"):
        return pd.Series(column.value)
    values, missing = column.value.astype(np.int64 if column.kind == "integer" else bool), column.value == NA_INTEGER
    return pd.Series(pd.array(values)).mask(missing) if missing.any() else values


def split_matrix(name: str, column: RObject) -> dict[str, Any]:
    """A column that is a matrix becomes several, named as in a model matrix."""
    if "dim" not in column.attributes or column.kind not in ("double", "integer"):
        return {name: _series(column)}
    parts = column.array().reshape(column.attributes["dim"].value[0], -1).T
    labels = column.attributes["dimnames"].value[-1] if "dimnames" in column.attributes else None
    named = labels and len(set(filter(None, labels.value))) == len(parts)
    suffixes = [""] if len(parts) == 1 else labels.value if labels and named else range(1, len(parts) + 1)
    return {f"{name}{suffix}": part for suffix, part in zip(suffixes, parts, strict=True)}


def to_frame(frame: RObject) -> pd.DataFrame:
    """Keep factors' levels, and the value labels that haven attaches."""
    columns: list[tuple[str, Any]] = []
    labels = {}
    for name, column in zip(frame.attributes["names"].value, frame.value, strict=True):
        if column and "data.frame" not in column.classes and "POSIXlt" not in column.classes:
            columns += split_matrix(name, column).items()
            if "haven_labelled" in column.classes and "labels" in column.attributes:
                labels[name] = {value: label for label, value in column.attributes["labels"].members.items()}
    table = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    return labelled_frame(table.set_axis([name for name, _ in columns], axis=1), labels)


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
