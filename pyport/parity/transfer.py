"""Data on their way to R and back."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd

from pyport.formula.coding import frame_name
from pyport.formula.design import Design
from pyport.formula.specification import vector_name
from pyport.formula.values import Factor, Value
from pyport.parity.session import call_r


def describe_column(value: Value) -> dict[str, Any]:
    if isinstance(value, Factor):
        numbers = np.where(value.codes < 0, np.nan, value.codes + 1.0)
        return {"kind": value.kind, "values": numbers, "levels": list(value.levels)}
    return {"kind": value.kind, "values": value.floats, "levels": []}


def describe_call(design: Design) -> dict[str, Any]:
    """Return the formula and options as the user gave them."""
    specification = design.specification
    contrasts: dict[str, Any] = {}
    for node in design.coding.terms.variables:
        if frame_name(node) in specification.contrasts:
            contrast = design.coding.factors[node.text].contrast
            given = {"matrix": contrast.matrix, "names": list(contrast.suffixes)}
            contrasts[frame_name(node)] = contrast.name or given
    return {
        "formula": specification.formula.source,
        "row_options": {option: node.text for option, node in specification.row_options.items()},
        "contrasts": contrasts,
        "zero_weights": bool(len(design.zero_weight_rows)),
    }


def describe_data(design: Design) -> dict[str, Any]:
    """Return the raw columns, dropped rows included. Arrays given as options stay out of the frame, and of `.`."""
    columns = {name: describe_column(value) for name, value in design.specification.table.columns.items()}
    names = [vector_name(option) for option in design.specification.row_options]
    vectors = {name: columns.pop(name) for name in names if name in columns}
    return {"columns": columns, "vectors": vectors}


def data_hash(data: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, column in sorted((data["columns"] | data["vectors"]).items()):
        digest.update(json.dumps([name, column["kind"], column["levels"]]).encode())
        digest.update(np.where(np.isnan(column["values"]), np.nan, column["values"]).astype("<f8").tobytes())
    return digest.hexdigest()


def r_dataset(package: str, name: str) -> pd.DataFrame:
    """Return a data set of an installed R package, with its factor levels."""

    def series(kind: str, values: list[Any], levels: list[str] | None) -> Any:
        if kind == "character":
            return values
        numbers = pd.Series(values, dtype=np.float64)
        if levels is not None:
            return pd.Categorical.from_codes(numbers.fillna(0).astype(int) - 1, levels, ordered=kind == "ordered")
        if kind == "double":
            return numbers
        nullable, plain = ("Int64", "int64") if kind == "integer" else ("boolean", "bool")
        return numbers.astype(nullable if numbers.hasnans else plain)

    columns = call_r("common.R", "load_dataset", package=package, name=name)
    return pd.DataFrame({name: series(c["kind"][0], c["values"], c["levels"]) for name, c in columns.items()})
